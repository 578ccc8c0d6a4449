//! The net changes since the last commit: each touched file, with the entry that it had then.

use super::{FileId, FilePath, Flags, Tree};
use crate::entry::Entry;
use crate::limits::RESERVED_CHANGES;

pub(super) struct Logged {
    file: FileId,
    old: Option<Entry>,
    /// The ctime that the file had when it was last read.
    changed_at: i64,
}

/// One net change. `old` and `new` differ.
pub struct Change<'a, S> {
    /// Where.
    pub path: FilePath<'a, S>,
    /// The entry at the last commit, unless the file was added.
    pub old: Option<Entry>,
    /// The entry now, unless the file was removed.
    pub new: Option<Entry>,
}

impl<S> Tree<S> {
    pub(super) fn log_change(&mut self, id: FileId, old: Option<Entry>) {
        if self.logging && !self.file(id).flags.contains(Flags::LOGGED) {
            self.file_mut(id).flags.insert(Flags::LOGGED);
            self.log.push(Logged { file: id, old, changed_at: i64::MIN });
        }
    }

    /// Drops the changes that undid themselves, sorts the rest by path, and brings the digests up to date.
    pub fn settle(&mut self) {
        let mut log = std::mem::take(&mut self.log);
        log.retain(|logged| {
            let file = self.file_mut(logged.file);
            let differs = file.entry() != logged.old;
            file.flags.set(Flags::LOGGED, differs);
            differs
        });
        log.sort_unstable_by(|a, b| self.compare_paths(a.file, b.file));
        self.log = log;
        self.refresh_digests();
    }

    /// The changes, between a settle and a commit.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_, S>> {
        self.changes_from(0)
    }

    /// Returns what [`Self::changes`] does, without the first `index` of them.
    pub fn changes_from(&self, index: usize) -> impl ExactSizeIterator<Item = Change<'_, S>> {
        let rest = self.log.get(index..).unwrap_or_default();
        rest.iter().map(|&Logged { file, old, .. }| Change { path: self.path(file), old, new: self.file(file).entry() })
    }

    /// Records the ctime of a file that has just been read, if it is among the changes.
    pub(crate) fn note_ctime(&mut self, id: FileId, changed_at: i64) {
        // A file has no room for its place in the log, which is nearly always at the end.
        if self.file(id).flags.contains(Flags::LOGGED)
            && let Some(logged) = self.log.iter_mut().rfind(|logged| logged.file == id)
        {
            logged.changed_at = changed_at;
        }
    }

    /// Returns the latest ctime among the added and modified files, between a settle and a commit.
    pub(crate) fn newest_ctime(&self) -> Option<i64> {
        self.log.iter().filter(|logged| self.file(logged.file).mode.is_some()).map(|logged| logged.changed_at).max()
    }

    /// Makes the settled tree the base of the next changes. Before the first commit, no change is logged.
    pub fn commit(&mut self) {
        for logged in self.log.drain(..) {
            self.files[logged.file.0 as usize].flags.remove(Flags::LOGGED);
        }
        if self.log.capacity() > RESERVED_CHANGES {
            self.log = Vec::with_capacity(RESERVED_CHANGES);
        }
        self.logging = true;
        self.free_gone();
    }
}
