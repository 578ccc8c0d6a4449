//! Following changes to the rules: what must be swept again when an ignore file, a `.git` or an index changes.

use super::Engine;
use super::dir_state::Status;
use super::problems::Subject;
use super::sweep::Reach;
use crate::churn::Category;
use crate::error::Error;
use crate::git::Index;
use crate::inputs::Tracer;
use crate::limits::MAX_NAME;
use crate::platform::Platform;
use crate::rules::Markers;
use crate::tree::DirId;

impl<P: Platform> Engine<P> {
    pub(super) fn mark_all_rules_stale(&mut self) {
        self.inputs.owners().for_each(|owner| self.dirty.mark_rules_stale(&mut self.tree, owner));
        self.schedule.mark(self.now);
    }

    /// Works out the scopes that were doubted again, parents first.
    pub(super) fn reload_stale_rules(&mut self) -> Result<bool, Error> {
        self.dirty.has_read_rules = false;
        let mut doubted = std::mem::take(&mut self.dirty.stale_rules);
        doubted.retain(|&dir| self.tree.is_live(dir) && self.tree.state_mut(dir).take_stale_rules());
        doubted.sort_unstable_by_key(|&dir| self.tree.dir(dir).depth());
        let any = !doubted.is_empty();
        for dir in doubted.drain(..) {
            if self.can_enter(dir) {
                self.reload_rules(dir)?;
            }
        }
        self.dirty.stale_rules = doubted;
        Ok(any)
    }

    /// Returns whether a directory's rules can be loaded. One whose parent has no rules yet is visited when it does.
    pub(super) fn can_enter(&self, dir: DirId) -> bool {
        self.tree.is_live(dir)
            && !self.tree.state(dir).is_counted()
            && (dir == DirId::ROOT || self.tree.state(self.tree.dir(dir).parent()).is_open())
    }

    /// Works out one scope without a listing, and queues a sweep of what that changes.
    pub(super) fn reload_rules(&mut self, dir: DirId) -> Result<(), Error> {
        let reach = match Markers::probe(&mut self.platform, self.paths.dir(&self.tree, dir)) {
            Ok(markers) => self.enter(dir, markers)?,
            Err(error) => self.rules_failed(dir, error).map(|()| None)?,
        };
        if let Some(reach) = reach {
            self.visit(dir, reach);
        }
        Ok(())
    }

    /// Works out a directory's scope, and returns how far its verdicts may have changed.
    pub(super) fn enter(&mut self, dir: DirId, markers: Markers) -> Result<Option<Reach>, Error> {
        let parent = (dir != DirId::ROOT).then(|| self.tree.state(self.tree.dir(dir).parent()).scope());
        let mut tracer = Tracer::new(&mut self.platform, self.now);
        let result = self.rules.enter(&mut tracer, dir, self.paths.dir(&self.tree, dir), parent, markers);
        let trace = tracer.trace;
        // After an error too: the file at fault is in the trace, so mending it is noticed.
        self.inputs.replace(&mut self.platform, dir, trace);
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
        let is_same = state.status() == status && state.scope().hands_down_same(&entered.scope);
        let is_first = !state.has_rules();
        let builds_differ = state.scope().builds_here != entered.scope.builds_here;
        if (!is_first && (!is_same || builds_differ)) || entered.indexes.is_some() {
            self.rules_version = self.rules_version.wrapping_add(1).max(1);
        }
        if !entered.closed {
            self.stop_counting(dir);
        }
        self.tree.state_mut(dir).load_rules(entered.scope, entered.closed, markers.git);
        if entered.closed {
            self.start_counting(dir, Category::Nested, is_first);
            self.close_dir(dir);
            return Ok(None);
        }
        if !is_same {
            return Ok(Some(Reach::Deep));
        }
        if let Some((old, new)) = entered.indexes {
            self.follow_index(dir, &old, &new, entered.prefix_len);
        }
        Ok(builds_differ.then_some(Reach::Shallow))
    }

    /// Rules that cannot be read end the first scan. Later the last good ones stay in force, and it is a problem.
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

    /// Queues the directories in which a path that entered or left the index makes a difference. Most make none.
    fn follow_index(&mut self, owner: DirId, old: &Index, new: &Index, prefix_len: usize) {
        old.differences(new, |path| {
            // A sparse directory at or above the owner is part of the owner's scope.
            let Some(path) = path.get(prefix_len..) else { return };
            let mut dir = owner;
            let mut names = path.split(|&byte| byte == b'/').peekable();
            while let Some(name) = names.next().filter(|name| name.len() <= MAX_NAME) {
                let path = self.paths.child(&self.tree, dir, name);
                if self.rules.depends_on_index(self.tree.state(dir).scope(), path) {
                    self.visit(dir, Reach::Shallow);
                }
                let Some(child) = self.tree.live_dir(dir, name) else { break };
                // Whether it is a nested repository or a submodule hangs on what the index has at and below it.
                if names.peek().is_none() || self.tree.state(child).has_git() || self.inputs.has_trace(child) {
                    self.visit(child, Reach::Shallow);
                }
                dir = child;
            }
        });
    }
}
