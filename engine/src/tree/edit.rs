//! Editing the tree. Only `add_file` and `add_dir` make it grow.

use super::names::Name;
use super::order::Child;
use super::reclaim::trimmed;
use super::{Dir, DirId, File, FileFlag, FileId, Flags, Tree};
use crate::entry::Entry;
use crate::error::Error;
use crate::limits::MAX_NODES;

impl<S: Default> Tree<S> {
    /// Finds, revives or adds a file. A new one has no entry yet.
    pub fn add_file(&mut self, dir: DirId, name: &[u8]) -> Result<FileId, Error> {
        let files = &self.dir(dir).files;
        let comes_last = files.last().is_none_or(|&last| self.file_name(last) < name);
        let position = if comes_last { Err(files.len()) } else { self.file_position(dir, name) };
        match position {
            Ok(index) => {
                let id = files[index];
                self.file_mut(id).set(FileFlag::Gone, false);
                Ok(id)
            }
            Err(index) => {
                let file = File::new(dir, self.add_name(name)?);
                let id = self.files.insert(file);
                self.dir_mut(dir).files.insert(index, id);
                Ok(id)
            }
        }
    }

    /// Finds, revives or adds a directory.
    pub fn add_dir(&mut self, parent: DirId, name: &[u8]) -> Result<DirId, Error> {
        match self.dir_position(parent, name) {
            Ok(index) => {
                let id = self.dir(parent).dirs[index];
                self.dir_mut(id).flags.remove(Flags::GONE);
                Ok(id)
            }
            Err(index) => {
                let path_len = self.child_path_len(parent, name) as u16;
                let dir = Dir::new(parent, self.add_name(name)?, self.dir(parent).depth + 1, path_len);
                let id = DirId(self.dirs.insert(dir) as u32);
                self.dir_mut(parent).dirs.insert(index, id);
                // An edit must be able to mark every directory as stale without allocating.
                self.stale.reserve(self.dirs.len() - self.stale.len());
                Ok(id)
            }
        }
    }

    /// Makes room for a directory's first listing, so that its list of files has no slack.
    pub(crate) fn expect_files(&mut self, dir: DirId, count: usize) {
        let files = &mut self.dir_mut(dir).files;
        if files.is_empty() {
            files.reserve_exact(count);
        }
    }

    /// Gives back the room for listed files that turned out not to be source.
    pub(crate) fn trim_files(&mut self, dir: DirId) {
        let files = &mut self.dir_mut(dir).files;
        *files = trimmed(std::mem::take(files));
    }

    /// Gives back the room that each directory's list of files took in growing one file at a time.
    pub(crate) fn shrink_lists(&mut self) {
        self.dirs.iter_mut().for_each(|(_, dir)| dir.files.shrink_to_fit());
    }

    fn add_name(&mut self, name: &[u8]) -> Result<Name, Error> {
        if self.files.len() + self.dirs.len() < MAX_NODES
            && let Some(name) = self.names.add(name)
        {
            return Ok(name);
        }
        Err(Error::TooManyFiles)
    }

    /// Records what a file holds.
    #[inline]
    pub fn set_entry(&mut self, id: FileId, entry: Option<Entry>) {
        let old = self.file(id).entry();
        if old == entry {
            return;
        }
        self.log_change(id, old);
        self.entries = self.entries + usize::from(entry.is_some()) - usize::from(old.is_some());
        let file = self.file_mut(id);
        file.set_entry(entry);
        let parent = file.parent();
        self.note_line(parent, Child::File(id), old.is_some() != entry.is_some());
        self.mark_stale(parent);
    }

    /// Marks a file as gone.
    pub fn remove_file(&mut self, id: FileId) {
        self.set_entry(id, None);
        let file = self.file_mut(id);
        file.fingerprint = None;
        file.set(FileFlag::Gone, true);
        let parent = file.parent();
        self.note_gone_child(parent);
    }

    /// Marks one directory as gone. The caller removes all that is below it too.
    pub(crate) fn remove_dir(&mut self, id: DirId) {
        let dir = self.dir_mut(id);
        dir.flags.insert(Flags::GONE);
        let parent = dir.parent;
        self.note_gone_child(parent);
    }
}
