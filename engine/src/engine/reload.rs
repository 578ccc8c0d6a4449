//! Loading a directory's rules, and telling what must be swept again when an ignore file, a `.git` or an index changes.

use std::cmp::Reverse;

use super::Engine;
use super::dir_state::Status;
use super::index_changes::IndexChanges;
use super::problems::Subject;
use super::sweep::Reach;
use crate::budget::cost;
use crate::churn::Category;
use crate::error::Error;
use crate::inputs::Tracer;
use crate::platform::Platform;
use crate::rules::Markers;
use crate::tree::DirId;

impl<P: Platform> Engine<P> {
    /// Has the next round load the rules of every directory that reads any by an absolute path.
    pub(super) fn mark_all_rules_stale(&mut self) {
        for owner in self.inputs.owners() {
            self.dirty.mark_rules_stale(&mut self.tree, owner);
        }
        self.schedule.mark(self.now);
    }

    /// Has this round load the rules that are marked as stale, parents first.
    pub(super) fn queue_stale_rules(&mut self) {
        self.dirty.has_read_rules = false;
        for dir in self.dirty.stale_rules.drain(..) {
            if self.tree.has_dir(dir) && self.tree.state_mut(dir).take_stale_rules() {
                self.sweep.reloads.push(dir);
            }
        }
        self.sweep.reloads.sort_unstable_by_key(|&dir| Reverse(self.tree.dir(dir).depth()));
    }

    /// Returns whether a directory's rules can be loaded. One whose parent has no rules yet is visited when it does.
    pub(super) fn can_enter(&self, dir: DirId) -> bool {
        self.tree.is_live(dir)
            && !self.tree.state(dir).is_counted()
            && (dir == DirId::ROOT || self.tree.state(self.tree.dir(dir).parent()).is_open())
    }

    /// Loads a directory's rules without listing it, and queues a sweep of what they change.
    pub(super) fn reload_rules(&mut self, dir: DirId) -> Result<(), Error> {
        self.budget.spend(cost::SYSTEM_CALLS);
        if !self.can_enter(dir) {
            return Ok(());
        }
        match Markers::probe(&mut self.platform, self.paths.dir(&self.tree, dir)) {
            Ok(markers) => {
                if let Some(reach) = self.enter(dir, markers)? {
                    self.visit(dir, reach);
                }
                Ok(())
            }
            Err(error) => self.rules_failed(dir, error),
        }
    }

    /// Loads a directory's rules, and returns how far its verdicts may have changed.
    pub(super) fn enter(&mut self, dir: DirId, markers: Markers) -> Result<Option<Reach>, Error> {
        let parent = self.tree.ancestors(dir).next().map(|parent| self.tree.state(parent).scope());
        let mut tracer = Tracer::new(&mut self.platform, self.now);
        let result = self.rules.enter(&mut tracer, dir, self.paths.dir(&self.tree, dir), parent, markers);
        let trace = tracer.trace;
        // The trace is installed after an error too: it has the file at fault, so mending that is noticed.
        self.inputs.replace(&mut self.platform, dir, trace);
        if self.inputs.has_trace(dir) {
            // It has read a repository's files, which can be of any size.
            self.budget.spend(self.budget.size());
        }
        let entered = match result {
            Ok(entered) => entered,
            Err(Error::GitPending) => {
                self.wait_for_git(dir);
                return Ok(None);
            }
            Err(error) => return self.rules_failed(dir, error).map(|()| None),
        };
        self.git_waits.end(dir);
        self.problems.clear(Subject::Rules(dir));
        let state = self.tree.state(dir);
        let status = if entered.closed { Status::Nested } else { Status::Open };
        let is_first = !state.has_rules();
        let is_same = state.status() == status && state.scope().hands_down_same(&entered.scope);
        let builds_differ = state.scope().builds_here != entered.scope.builds_here;
        if (!is_first && (!is_same || builds_differ)) || entered.indexes.is_some() {
            self.rules_version = self.rules_version.wrapping_add(1).max(1);
        }
        if !entered.closed {
            self.stop_counting(dir);
        }
        self.tree.state_mut(dir).load_rules(entered.scope, entered.closed, markers.git);
        // Loading took a verdict on the directory itself, and may have parsed as many patterns as one tries.
        self.spend_on_verdict(dir);
        if entered.closed {
            self.start_counting(dir, Category::Nested, is_first);
            self.close_dir(dir);
            return Ok(None);
        }
        if !is_same {
            return Ok(Some(Reach::Deep));
        }
        if let Some((old, new)) = entered.indexes {
            self.sweep.index_changes.push(IndexChanges::new(dir, &old, &new, entered.prefix_len));
        }
        Ok(builds_differ.then_some(Reach::Shallow))
    }

    /// Acts on rules that cannot be read. That ends the first scan. Later it is a problem, and the last good rules stay
    /// in force.
    fn rules_failed(&mut self, dir: DirId, error: Error) -> Result<(), Error> {
        self.git_waits.end(dir);
        let is_fatal = match error {
            Error::RuleFileTooLarge { .. } => true,
            Error::Unreadable { .. } | Error::NotFetched { .. } => !self.ready && dir == DirId::ROOT,
            _ => !self.ready,
        };
        if is_fatal {
            return Err(error);
        }
        self.problems.set_error(Subject::Rules(dir), &error);
        Ok(())
    }

    /// Spends what one verdict on a name in `dir` may cost.
    pub(super) fn spend_on_verdict(&mut self, dir: DirId) {
        self.budget.spend(cost::NODE + self.rules.match_cost(self.tree.state(dir).scope()));
    }
}
