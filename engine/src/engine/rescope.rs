//! Following changes to the rules: what must be swept again when an ignore file, a `.git` or an index changes.

use super::Engine;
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
    pub(super) fn doubt_all_rules(&mut self) {
        self.inputs.owners().for_each(|owner| self.marks.doubt_rules(&mut self.tree, owner));
        self.schedule.mark(self.now);
    }

    /// Works out the scopes that were doubted again, parents first.
    pub(super) fn rescope_doubted(&mut self) -> Result<bool, Error> {
        self.marks.has_read_rules = false;
        let mut doubted = std::mem::take(&mut self.marks.stale_rules);
        doubted.retain(|&dir| self.tree.is_live(dir) && std::mem::take(&mut self.tree.state_mut(dir).rules_stale));
        doubted.sort_unstable_by_key(|&dir| self.tree.dir(dir).depth());
        let any = !doubted.is_empty();
        for dir in doubted.drain(..) {
            if self.tree.is_live(dir) && !self.is_only_tallied(dir) {
                self.rescope(dir)?;
            }
        }
        self.marks.stale_rules = doubted;
        Ok(any)
    }

    /// Works out one scope without a listing, and queues a sweep of what that changes.
    pub(super) fn rescope(&mut self, dir: DirId) -> Result<(), Error> {
        self.tree.seek(&mut self.cursor, dir);
        let reach = match Markers::probe(&mut self.platform, &mut self.cursor) {
            Ok(markers) => self.enter(dir, markers)?,
            Err(error) => self.rules_failed(dir, error).map(|()| None)?,
        };
        if let Some(reach) = reach {
            self.visit(dir, reach);
        }
        Ok(())
    }

    /// Works out a directory's scope, and returns how far its verdicts may have changed. This moves the cursor.
    pub(super) fn enter(&mut self, dir: DirId, markers: Markers) -> Result<Option<Reach>, Error> {
        self.tree.seek(&mut self.cursor, dir);
        let parent = (dir != DirId::ROOT).then(|| &self.tree.state(self.tree.dir(dir).parent()).scope);
        let mut tracer = Tracer::new(&mut self.platform, self.now);
        let result = self.rules.enter(&mut tracer, dir, &mut self.cursor, parent, markers);
        let trace = tracer.trace;
        // After an error too: the file at fault is in the trace, so mending it is noticed.
        self.inputs.replace(&mut self.platform, dir, trace);
        let entered = match result {
            Ok(entered) => entered,
            Err(error) => return self.rules_failed(dir, error).map(|()| None),
        };
        self.problems.clear(Subject::Rules(dir));
        let state = self.tree.state_mut(dir);
        let is_same = state.entered && state.closed == entered.closed && state.scope.hands_down_same(&entered.scope);
        let is_first = !state.entered;
        let builds_differ = state.scope.builds_here != entered.scope.builds_here;
        if (!is_first && !is_same) || entered.indexes.is_some() {
            self.rules_version = self.rules_version.wrapping_add(1).max(1);
        }
        (state.entered, state.closed, state.has_git) = (true, entered.closed, markers.git);
        state.scope.update(entered.scope);
        self.set_tally(dir, entered.closed.then_some(Category::Nested), is_first);
        if entered.closed {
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
            self.tree.seek(&mut self.cursor, dir);
            let mut names = path.split(|&byte| byte == b'/').peekable();
            while let Some(name) = names.next().filter(|name| name.len() <= MAX_NAME) {
                self.cursor.push(name);
                if self.rules.depends_on_index(&self.tree.state(dir).scope, &self.cursor) {
                    self.visit(dir, Reach::Shallow);
                }
                let Some(child) = self.tree.live_dir(dir, name) else { break };
                // Whether it is a nested repository or a submodule hangs on what the index has at and below it.
                if names.peek().is_none() || self.tree.state(child).has_git || self.inputs.has_trace(child) {
                    self.visit(child, Reach::Shallow);
                }
                dir = child;
            }
        });
    }
}
