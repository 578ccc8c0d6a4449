//! The edits that names, sweeps and lanes all make to the tree, each with its bookkeeping.

use super::Engine;
use super::problems::Subject;
use super::sweep::Reach;
use crate::entry::{Digest, Entry};
use crate::error::Error;
use crate::inputs::Trace;
use crate::platform::{Fault, Kind, Platform, Reading, Stat};
use crate::rules::Markers;
use crate::time::Now;
use crate::tree::{DirId, FileId};

impl<P: Platform> Engine<P> {
    /// Acts on a read that began no earlier than `began`.
    pub(super) fn apply_reading(&mut self, file: FileId, reading: Reading, began: Now) {
        match reading {
            Reading::Unchanged => {}
            Reading::Hashed(stat, hash) => {
                self.links.note_change(&stat);
                self.background.forget(&mut self.platform, file);
                self.record_hash(file, &stat, hash, began);
            }
            Reading::Large(stat) => {
                self.links.note_change(&stat);
                self.links.remember(self.tree.file_mut(file), &stat);
                self.hash_in_background(file, Some(stat.size));
            }
            Reading::Unstable => self.hash_in_background(file, None),
            Reading::Failed(Fault::Absent) => self.remove_file(file),
            Reading::Failed(fault) => {
                self.background.forget(&mut self.platform, file);
                self.record_failure(file, fault);
            }
        }
    }

    pub(super) fn record_hash(&mut self, id: FileId, stat: &Stat, hash: Digest, began: Now) {
        let Kind::File(mode) = stat.kind else { return self.remove_file(id) };
        let entry = Some(Entry::new(mode, stat.size, hash));
        if self.tree.file(id).entry() != entry {
            self.note_activity(id);
        }
        self.tree.set_entry(id, entry);
        self.tree.note_ctime(id, stat.changed_at);
        let file = self.tree.file_mut(id);
        file.fingerprint = (!began.is_racy(stat.changed_at)).then_some(stat.fingerprint);
        self.links.remember(file, stat);
        self.problems.clear(Subject::File(id));
        // A write through another hard link gives no event on this name.
        if self.ready && Markers::is_input(self.tree.file_name(id), false) {
            let dir = self.tree.file(id).parent();
            self.dirty.mark_rules_stale(&mut self.tree, dir);
            self.dirty.has_read_rules = true;
        }
    }

    /// The file keeps its last good entry.
    pub(super) fn record_failure(&mut self, file: FileId, fault: Fault) {
        self.tree.file_mut(file).fingerprint = None;
        self.problems.set_fault(Subject::File(file), fault);
    }

    pub(super) fn remove_file(&mut self, file: FileId) {
        self.background.forget(&mut self.platform, file);
        self.problems.clear(Subject::File(file));
        self.links.forget(self.tree.file_mut(file));
        self.note_activity(file);
        self.tree.remove_file(file);
    }

    /// Removes a directory with all below it.
    pub(super) fn remove_dir(&mut self, top: DirId) {
        let mut pending = vec![top];
        while let Some(dir) = pending.pop() {
            self.remove_files_and_watch(dir);
            pending.extend(self.tree.dir(dir).dirs().iter().filter(|&&child| self.tree.is_live(child)));
            self.inputs.replace(&mut self.platform, dir, Trace::default());
            self.rules.leave(dir);
            self.git_waits.end(dir);
            self.stop_counting(dir);
            self.problems.clear(Subject::Dir(dir));
            self.problems.clear(Subject::Rules(dir));
            self.tree.state_mut(dir).reset();
            self.tree.remove_dir(dir);
        }
    }

    /// Empties a directory and stops watching it.
    pub(super) fn close_dir(&mut self, dir: DirId) {
        self.remove_dirs_unless(dir, |_| false);
        self.remove_files_and_watch(dir);
        self.problems.clear(Subject::Dir(dir));
    }

    pub(super) fn remove_dirs_unless(&mut self, dir: DirId, keep: impl Fn(&[u8]) -> bool) {
        for index in 0..self.tree.dir(dir).dirs().len() {
            let child = self.tree.dir(dir).dirs()[index];
            if self.tree.is_live(child) && !keep(self.tree.dir_name(child)) {
                self.remove_dir(child);
            }
        }
    }

    fn remove_files_and_watch(&mut self, dir: DirId) {
        for index in 0..self.tree.dir(dir).files().len() {
            self.remove_file(self.tree.dir(dir).files()[index]);
        }
        self.set_watch_mode(dir, None);
        self.sweep.needs_rest = true;
    }

    /// Acts on a directory called `name` being in `parent`. With `recheck`, a known one is swept too.
    pub(super) fn found_dir(&mut self, parent: DirId, name: &[u8], recheck: bool) -> Result<(), Error> {
        let path = self.paths.child(&self.tree, parent, name);
        let scope = self.tree.state(parent).scope();
        let class = self.rules.dir_class(scope, path);
        if let Some(category) = self.rules.dir_exclusion(scope, path, class) {
            return self.found_excluded_dir(parent, name, category, recheck);
        }
        let dir = self.tree.add_dir(parent, name)?;
        if self.tree.state(dir).is_counted() {
            self.stop_counting(dir);
            self.tree.state_mut(dir).admit();
        }
        let state = self.tree.state(dir);
        if recheck || !state.has_rules() || state.scope().inherited != class {
            self.visit(dir, Reach::Deep);
        }
        Ok(())
    }
}
