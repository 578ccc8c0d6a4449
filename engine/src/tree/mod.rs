//! The manifest: a Merkle tree in two slabs.
//!
//! Edits happen in rounds. Within one, a removed node is only marked *gone*, so ids stay valid and a name that comes
//! back finds its node again. [`Tree::settle`] then nets the changes and updates the digests along their paths, and
//! [`Tree::commit`] forgets the changes and frees what is gone.

mod changes;
mod digest;
mod edit;
mod names;
mod order;
mod reclaim;
mod wide;

use slab::Slab;

pub use self::changes::Change;
use self::changes::Logged;
use self::names::{Name, Names};
pub use self::order::{FilePath, Walk};
use self::wide::Wide;
use crate::entry::{Digest, Entry, Mode};
use crate::limits::RESERVED_CHANGES;
use crate::platform::Fingerprint;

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
        const GONE = 1;
        /// A file that is in the change log.
        const LOGGED = 2;
        /// A directory whose digest is out of date.
        const STALE = 4;
        /// A directory with children that are gone.
        const HAS_GONE = 8;
    }
}

/// What the engine remembers of a file besides its content.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FileStatus {
    /// Its name is in the dirty ring.
    pub(crate) queued: bool,
    /// It had several hard links when it was read.
    pub(crate) linked: bool,
}

/// What lets a stat stand in for reading a file, and finds its other names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CachedStat {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) inode: u32,
    pub(crate) linked: bool,
}

pub(crate) struct File {
    hash: Digest,
    size: u64,
    /// `None` until it has been read.
    mode: Option<Mode>,
    /// `None` if no stat can vouch for the entry, so that the next sweep reads the file.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The low bits of the inode number, by which the other names of a hard link are found.
    pub(crate) inode: u32,
    pub(crate) status: FileStatus,
    parent: DirId,
    name: Name,
    flags: Flags,
}

const _: () = assert!(size_of::<File>() == 64);

impl File {
    pub(crate) fn entry(&self) -> Option<Entry> {
        self.mode.map(|mode| Entry::new(mode, self.size, self.hash))
    }

    fn cached_stat(&self) -> Option<CachedStat> {
        self.fingerprint.map(|fingerprint| CachedStat { fingerprint, inode: self.inode, linked: self.status.linked })
    }

    pub(crate) fn parent(&self) -> DirId {
        self.parent
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.flags.contains(Flags::GONE)
    }
}

pub(crate) struct Dir<S> {
    pub(crate) state: S,
    /// `None` if there is no entry below.
    digest: Option<Digest>,
    /// Sorted by name.
    files: Vec<FileId>,
    /// Sorted by name with a slash added.
    dirs: Vec<DirId>,
    wide: Option<Box<Wide>>,
    parent: DirId,
    name: Name,
    depth: u16,
    path_len: u16,
    flags: Flags,
}

impl<S> Dir<S> {
    /// Those that are gone too.
    pub(crate) fn files(&self) -> &[FileId] {
        &self.files
    }

    /// Those that are gone too.
    pub(crate) fn dirs(&self) -> &[DirId] {
        &self.dirs
    }

    /// The root is its own parent.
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

/// The tree. Each directory carries an `S` for its owner.
pub struct Tree<S> {
    files: Slab<File>,
    dirs: Slab<Dir<S>>,
    names: Names,
    entries: usize,
    /// The most file slots ever in use since the last compaction.
    peak_files: usize,
    logging: bool,
    log: Vec<Logged>,
    stale: Vec<DirId>,
    with_gone: Vec<DirId>,
}

impl<S: Default> Default for Tree<S> {
    fn default() -> Self {
        let mut names = Names::new();
        let name = names.add(b"").expect("an empty buffer has room");
        let mut dirs = Slab::new();
        dirs.insert(Dir::new(DirId::ROOT, name, 0, 0));
        Self {
            files: Slab::new(),
            dirs,
            names,
            entries: 0,
            peak_files: 0,
            logging: false,
            log: Vec::with_capacity(RESERVED_CHANGES),
            stale: Vec::with_capacity(1),
            with_gone: Vec::new(),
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
    /// How many files have an entry.
    pub fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn file(&self, id: FileId) -> &File {
        &self.files[id.0 as usize]
    }

    pub(crate) fn file_mut(&mut self, id: FileId) -> &mut File {
        &mut self.files[id.0 as usize]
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

    /// For an id that was kept across a commit, and so may be vacant.
    pub(crate) fn has_dir(&self, id: DirId) -> bool {
        self.dirs.contains(id.0 as usize)
    }

    pub(crate) fn is_live(&self, id: DirId) -> bool {
        self.has_dir(id) && !self.dir(id).is_gone()
    }

    /// Returns the directories above `id`, nearest first.
    pub(crate) fn ancestors(&self, id: DirId) -> impl Iterator<Item = DirId> {
        let parent = |&id: &DirId| (id != DirId::ROOT).then(|| self.dir(id).parent);
        std::iter::successors(parent(&id), parent)
    }

    pub(crate) fn file_name(&self, id: FileId) -> &[u8] {
        self.names.get(self.file(id).name)
    }

    pub(crate) fn dir_name(&self, id: DirId) -> &[u8] {
        self.names.get(self.dir(id).name)
    }

    /// Finds a file, even one that is gone.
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

    /// In no particular order.
    pub(crate) fn live_files(&self) -> impl Iterator<Item = (FileId, &File)> {
        self.files.iter().filter(|(_, file)| !file.is_gone()).map(|(key, file)| (FileId(key as u32), file))
    }

    /// Makes the next sweep read every file.
    pub(crate) fn forget_fingerprints(&mut self) {
        self.files.iter_mut().for_each(|(_, file)| file.fingerprint = None);
    }

    /// In no particular order.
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
