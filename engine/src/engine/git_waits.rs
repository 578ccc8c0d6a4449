//! The directories whose rules wait for an answer from git, and which of them a barrier waits for.
//!
//! A waiting directory keeps its last good rules and is kept current under them. One that has none yet keeps the
//! entries that it has, and nothing below it is visited. When git answers, the directory's rules are loaded again, and
//! comparing them with the old ones tells how far it must be swept.
//!
//! A barrier waits for each directory that is waiting at the end of its round, until that gives any other result, and
//! then for the waits that this result turns up further down. Waits that later edits start do not hold it up, so it
//! passes however often git's files change.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::platform::Platform;
use crate::tree::DirId;

#[derive(Default)]
pub(super) struct GitWaits {
    /// Each waiting directory, and whether the barrier waits for it.
    dirs: BTreeMap<DirId, bool>,
    /// The directories that the barrier waited for, and whose waits have ended in this round.
    released: BTreeSet<DirId>,
    /// Whether git has answered since the last round began.
    pub(super) has_answers: bool,
}

impl GitWaits {
    /// Makes the barrier wait for every directory that is waiting now.
    pub(super) fn owe_barrier(&mut self) {
        for blocks_barrier in self.dirs.values_mut() {
            *blocks_barrier = true;
        }
    }

    pub(super) fn owes_barrier(&self) -> bool {
        self.dirs.values().any(|&blocks_barrier| blocks_barrier)
    }

    /// Ends a directory's wait, if it has one.
    pub(super) fn end(&mut self, dir: DirId) {
        if self.dirs.remove(&dir) == Some(true) {
            self.released.insert(dir);
        }
    }

    /// Returns whether the round that ends now did work which the barrier was waiting for.
    pub(super) fn end_round(&mut self) -> bool {
        !std::mem::take(&mut self.released).is_empty()
    }
}

impl<P: Platform> Engine<P> {
    /// Returns whether some directory's rules wait for git. The platform's wait ends when git does.
    pub fn is_waiting_for_git(&self) -> bool {
        !self.git_waits.dirs.is_empty()
    }

    /// Notes that a directory's rules cannot be loaded until git answers.
    pub(super) fn wait_for_git(&mut self, dir: DirId) {
        let blocks_barrier = self.tree.ancestors(dir).any(|ancestor| self.git_waits.released.contains(&ancestor));
        *self.git_waits.dirs.entry(dir).or_default() |= blocks_barrier;
        // Excluded names cannot be counted in a directory that has no rules.
        self.missed_churn |= self.ready && !self.tree.state(dir).has_rules();
    }

    /// Takes git's answers, and has the next round load the rules that waited for them.
    pub(super) fn collect_git_answers(&mut self) {
        if !self.rules.collect_git_answers(&mut self.platform) {
            return;
        }
        for &dir in self.git_waits.dirs.keys() {
            if !self.rules.awaits_git(dir) {
                self.dirty.mark_rules_stale(&mut self.tree, dir);
                self.git_waits.has_answers = true;
            }
        }
    }
}
