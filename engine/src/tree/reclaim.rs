//! Giving memory back, so that it follows the live tree and not its history.

use slab::Slab;

use super::{DirId, FileId, Flags, Tree};

/// Holes are reused, so closing fewer bytes of them than this is not worth a pass over the tree.
const WORTH_COMPACTING: usize = 256 << 10;

impl<S> Tree<S> {
    pub(super) fn note_gone_child(&mut self, parent: DirId) {
        if !self.dir(parent).flags.contains(Flags::HAS_GONE) {
            self.dir_mut(parent).flags.insert(Flags::HAS_GONE);
            self.with_gone.push(parent);
        }
    }

    pub(super) fn free_gone(&mut self) {
        let mut parents = std::mem::take(&mut self.with_gone);
        // Deepest first, so that a directory is emptied before it is freed.
        parents.sort_unstable_by_key(|&id| self.dir(id).depth);
        while let Some(id) = parents.pop() {
            let dir = self.dir_mut(id);
            let (mut files, mut dirs) = (std::mem::take(&mut dir.files), std::mem::take(&mut dir.dirs));
            files.retain(|&file| {
                let gone = self.file(file).is_gone();
                if gone {
                    self.names.remove(self.files.remove(file.0 as usize).name);
                }
                !gone
            });
            dirs.retain(|&child| {
                let gone = self.dir(child).is_gone();
                if gone {
                    self.names.remove(self.dirs.remove(child.0 as usize).name);
                }
                !gone
            });
            let dir = self.dir_mut(id);
            (dir.files, dir.dirs) = (trimmed(files), trimmed(dirs));
            dir.flags.remove(Flags::HAS_GONE);
        }
        self.with_gone = trimmed(parents);
    }

    /// Whether the tree has shrunk so far that [`Tree::compact`] pays.
    pub(crate) fn is_sparse(&self) -> bool {
        let file_bytes = |count: usize| count * size_of::<super::File>();
        let free = file_bytes(self.peak_files - self.files.len()) + self.names.free_bytes();
        free > WORTH_COMPACTING.max((file_bytes(self.files.len()) + self.names.used_bytes()) / 4)
    }

    /// Closes the holes, right after a commit. Files get new ids: `moved` is told each old and new one.
    pub(crate) fn compact(&mut self, mut moved: impl FnMut(FileId, FileId)) {
        let mut packed = Slab::with_capacity(self.files.len());
        for file in self.dirs.iter_mut().flat_map(|(_, dir)| &mut dir.files) {
            let new = FileId(packed.insert(self.files.remove(file.0 as usize)) as u32);
            moved(std::mem::replace(file, new), new);
        }
        self.files = packed;
        self.peak_files = self.files.len();
        self.dirs.shrink_to_fit();
        self.dirs.iter_mut().flat_map(|(_, dir)| &mut dir.wide).for_each(|wide| wide.forget());
        let file_names = self.files.iter_mut().map(|(_, file)| &mut file.name);
        self.names.compact(file_names.chain(self.dirs.iter_mut().map(|(_, dir)| &mut dir.name)));
    }
}

pub(super) fn trimmed<T>(mut list: Vec<T>) -> Vec<T> {
    if list.capacity() > 64 + 4 * list.len() {
        list.shrink_to(2 * list.len());
    }
    list
}
