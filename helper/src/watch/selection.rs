//! The part of the engine's changes that a watcher reports.

use treewake_engine::{Engine, Problem, tree};
use treewake_platform::System;

use crate::api::filter::Filter;

/// A watcher's filter, and what is known of the batch that is being reported.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) filter: Filter,
    /// How many of the batch's changes pass the filter.
    len: usize,
    /// The positions, among all of the batch's changes, of the removals whose files are still there.
    on_disk: Vec<usize>,
    /// The problems as of the last batch.
    problems: Vec<Problem>,
}

impl Selection {
    /// Takes in a settled step, and returns whether it has a change that passes, or other problems than the last had.
    pub(super) fn take_batch(&mut self, engine: &mut Engine<System>) -> bool {
        if !engine.has_news() {
            return false;
        }
        let has_other_problems = self.note_problems(engine);
        self.len = self.changes(engine.tree()).count();
        self.on_disk = if self.len > 0 { engine.removals_on_disk() } else { Vec::new() };
        self.len > 0 || has_other_problems || engine.tree().changes().len() == 0
    }

    /// Remembers the engine's problems, and returns whether their paths or kinds differ from those before.
    pub(super) fn note_problems(&mut self, engine: &Engine<System>) -> bool {
        let (before, now) = (&self.problems, engine.problems());
        let is_same = |(before, now): (&Problem, &Problem)| before.path == now.path && before.kind == now.kind;
        let differ = before.len() != now.len() || !before.iter().zip(now).all(is_same);
        if differ {
            self.problems = now.to_vec();
        }
        differ
    }

    /// Returns how many of the batch's changes pass the filter.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns the changes that pass the filter, each with whether its file is still on the disk.
    pub(super) fn changes<'a, S>(
        &'a self,
        tree: &'a tree::Tree<S>,
    ) -> impl Iterator<Item = (tree::Change<'a, S>, bool)> {
        tree.changes()
            .enumerate()
            .filter(|(_, change)| self.filter.is_empty() || change.path.with(|path| self.filter.matches_bytes(path)))
            .map(|(position, change)| (change, self.on_disk.binary_search(&position).is_ok()))
    }
}
