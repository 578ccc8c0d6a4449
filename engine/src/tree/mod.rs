//! The manifest: a Merkle tree in two slabs.
//!
//! Edits happen in rounds. Within one, a removed node is only marked *gone*, so ids stay valid and a name that comes
//! back finds its node again. [`Tree::settle`] then nets the changes and updates the digests along their paths, and
//! [`Tree::commit`] forgets the changes and frees what is gone.

mod changes;
mod digest;
mod edit;
mod file;
mod file_slab;
mod names;
mod order;
mod reclaim;
mod sort;
mod wide;

use std::collections::BinaryHeap;

use slab::Slab;

pub use self::changes::Change;
use self::changes::Logged;
pub use self::file::CachedStat;
pub(crate) use self::file::{File, FileFlag, INODE_BITS};
use self::file_slab::FileSlab;
use self::names::{Name, Names};
pub use self::order::{FilePath, Walk};
pub(crate) use self::reclaim::Compaction;
use self::reclaim::Freeing;
use self::sort::Sort;
use self::wide::Wide;
use crate::entry::Digest;
use crate::limits::MAX_BATCH;

/// A directory of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirId(pub(crate) u32);

impl DirId {
    /// The root, which always exists.
    pub const ROOT: Self = Self(0);
}

/// A file of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId(u32);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    struct Flags: u8 {
        /// The directory was removed in the current round, and is freed at the next commit.
        const GONE = 1;
        /// The directory's digest is out of date.
        const STALE = 2;
        /// The directory has children that are gone.
        const HAS_GONE = 4;
    }
}

/// One directory of the tree.
pub(crate) struct Dir<S> {
    pub(crate) state: S,
    /// The directory's digest, or `None` if there is no entry below it.
    digest: Option<Digest>,
    /// The directory's files, sorted by name.
    files: Vec<FileId>,
    /// The directory's subdirectories, sorted by name with a slash added.
    dirs: Vec<DirId>,
    /// The partial hashes of the listing, if the directory has many children.
    wide: Option<Box<Wide>>,
    parent: DirId,
    name: Name,
    depth: u16,
    /// The length of the directory's path, relative to the root.
    path_len: u16,
    flags: Flags,
}

impl<S> Dir<S> {
    /// Returns this directory's files, including those removed in the current round.
    pub(crate) fn files(&self) -> &[FileId] {
        &self.files
    }

    /// Returns this directory's subdirectories, including those removed in the current round.
    pub(crate) fn dirs(&self) -> &[DirId] {
        &self.dirs
    }

    /// Returns this directory's parent. The root is its own parent.
    pub(crate) fn parent(&self) -> DirId {
        self.parent
    }

    pub(crate) fn depth(&self) -> u16 {
        self.depth
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.flags.contains(Flags::GONE)
    }
}

/// The tree of source files. Each directory carries an `S` for the tree's owner.
pub struct Tree<S> {
    files: FileSlab,
    dirs: Slab<Dir<S>>,
    names: Names,
    /// How many files have an entry.
    entries: usize,
    /// Whether changes are logged, which they are from the first commit on.
    logging: bool,
    log: Vec<Logged>,
    sort: Sort,
    /// The directories whose digests are out of date. Each comes after its parent.
    stale: Vec<DirId>,
    /// The buffer in which a listing is hashed. It has room for any, but only the pages that are used take memory.
    listing: Vec<u8>,
    /// The directories with removed children, by depth.
    with_gone: BinaryHeap<(u16, DirId)>,
    freeing: Option<Freeing>,
}

impl<S: Default> Default for Tree<S> {
    fn default() -> Self {
        let mut names = Names::new();
        let name = names.add(b"").expect("an empty buffer has room");
        let mut dirs = Slab::new();
        dirs.insert(Dir::new(DirId::ROOT, name, 0, 0));
        Self {
            files: FileSlab::default(),
            dirs,
            names,
            entries: 0,
            logging: false,
            log: Vec::with_capacity(MAX_BATCH),
            stale: Vec::with_capacity(1),
            listing: Vec::with_capacity(digest::MAX_NARROW_LISTING),
            with_gone: BinaryHeap::new(),
            sort: Sort::new(),
            freeing: None,
        }
    }
}

impl<S: Default> Dir<S> {
    fn new(parent: DirId, name: Name, depth: u16, path_len: u16) -> Self {
        let (files, dirs, flags) = (Vec::new(), Vec::new(), Flags::empty());
        Self { state: S::default(), digest: None, files, dirs, wide: None, parent, name, depth, path_len, flags }
    }
}

impl<S> Tree<S> {
    /// Returns how many files have an entry.
    pub fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn file(&self, id: FileId) -> &File {
        &self.files[id]
    }

    pub(crate) fn file_mut(&mut self, id: FileId) -> &mut File {
        &mut self.files[id]
    }

    pub(crate) fn dir(&self, id: DirId) -> &Dir<S> {
        &self.dirs[id.0 as usize]
    }

    pub(crate) fn state(&self, id: DirId) -> &S {
        &self.dir(id).state
    }

    pub(crate) fn state_mut(&mut self, id: DirId) -> &mut S {
        &mut self.dir_mut(id).state
    }

    fn dir_mut(&mut self, id: DirId) -> &mut Dir<S> {
        &mut self.dirs[id.0 as usize]
    }

    /// Returns whether an id that was kept across a commit names a directory, removed or not.
    pub(crate) fn has_dir(&self, id: DirId) -> bool {
        self.dirs.contains(id.0 as usize)
    }

    /// Returns whether an id names a directory that has not been removed.
    pub(crate) fn is_live(&self, id: DirId) -> bool {
        self.has_dir(id) && !self.dir(id).is_gone()
    }

    /// Returns the directories above `id`, nearest first.
    pub(crate) fn ancestors(&self, id: DirId) -> impl Iterator<Item = DirId> {
        let parent = |&id: &DirId| (id != DirId::ROOT).then(|| self.dir(id).parent);
        std::iter::successors(parent(&id), parent)
    }

    #[inline]
    pub(crate) fn file_name(&self, id: FileId) -> &[u8] {
        self.names.get(self.file(id).name)
    }

    #[inline]
    pub(crate) fn dir_name(&self, id: DirId) -> &[u8] {
        self.names.get(self.dir(id).name)
    }

    /// Finds a file, even one that was removed in the current round.
    pub(crate) fn find_file(&self, dir: DirId, name: &[u8]) -> Option<FileId> {
        self.file_position(dir, name).ok().map(|index| self.dir(dir).files[index])
    }

    pub(crate) fn live_file(&self, dir: DirId, name: &[u8]) -> Option<FileId> {
        self.find_file(dir, name).filter(|&file| !self.file(file).is_gone())
    }

    pub(crate) fn live_dir(&self, dir: DirId, name: &[u8]) -> Option<DirId> {
        let found = self.dir_position(dir, name).ok().map(|index| self.dir(dir).dirs[index]);
        found.filter(|&child| !self.dir(child).is_gone())
    }

    /// Returns a directory's files from `name` on, including those removed in the current round.
    pub(crate) fn files_from(&self, dir: DirId, name: &[u8]) -> &[FileId] {
        let (Ok(index) | Err(index)) = self.file_position(dir, name);
        &self.dir(dir).files[index..]
    }

    /// Returns how many slots there are for files, holes included.
    pub(crate) fn file_slots(&self) -> usize {
        self.files.slots()
    }

    /// Returns the file in a slot, unless the slot is a hole or the file has been removed.
    pub(crate) fn live_file_in_slot(&self, slot: usize) -> Option<FileId> {
        let id = FileId(slot as u32);
        (!self.files.get(id)?.is_gone()).then_some(id)
    }

    /// Returns the directories that have not been removed, in no particular order.
    pub(crate) fn live_dirs(&self) -> impl Iterator<Item = (DirId, &Dir<S>)> {
        self.dirs.iter().filter(|(_, dir)| !dir.is_gone()).map(|(key, dir)| (DirId(key as u32), dir))
    }

    fn file_position(&self, dir: DirId, name: &[u8]) -> Result<usize, usize> {
        self.dir(dir).files.binary_search_by(|&file| self.file_name(file).cmp(name))
    }

    fn dir_position(&self, dir: DirId, name: &[u8]) -> Result<usize, usize> {
        self.dir(dir).dirs.binary_search_by(|&child| order::compare((self.dir_name(child), true), (name, true)))
    }
}

#[cfg(test)]
mod tests;
