//! Naming excluded trees to the platform, when churn is to be counted. Only their tops are in the tree.

use std::time::Duration;

use super::Engine;
use crate::churn::Category;
use crate::error::Error;
use crate::platform::{ChurnCounter, Platform};
use crate::tree::DirId;

impl<P: Platform> Engine<P> {
    /// Returns when it next has to be called. Source takes its watches first, so none is placed during a round.
    pub(super) fn tend_tallies(&mut self) -> Option<Duration> {
        if !self.counts_churn {
            return None;
        }
        let work = self.platform.count_churn(self.now.elapsed, self.round.is_none());
        self.is_arming = work.is_arming;
        work.deadline
    }

    /// Whether a directory is in the tree only so that its churn is counted.
    pub(super) fn is_only_tallied(&self, dir: DirId) -> bool {
        let state = self.tree.state(dir);
        state.tally.is_some() && !state.closed
    }

    /// Acts on an excluded directory being in `parent`.
    pub(super) fn found_excluded_dir(
        &mut self,
        parent: DirId,
        name: &[u8],
        category: Category,
        doubted: bool,
    ) -> Result<(), Error> {
        let wanted = self.counts_churn && category != Category::Control && !self.cursor.is_too_long();
        let known = self.tree.live_dir(parent, name);
        let stays = |&dir: &DirId| wanted && self.is_only_tallied(dir) && self.tree.state(dir).tally == Some(category);
        let stays = known.filter(stays);
        if let (Some(known), None) = (known, stays) {
            self.remove_dir(known);
        }
        if wanted && (stays.is_none() || doubted) {
            let dir = self.tree.add_dir(parent, name)?;
            self.set_tally(dir, Some(category), known.is_none());
        }
        Ok(())
    }

    /// This moves the cursor.
    pub(super) fn set_tally(&mut self, dir: DirId, category: Option<Category>, is_new: bool) {
        let category = category.filter(|_| self.counts_churn);
        if std::mem::replace(&mut self.tree.state_mut(dir).tally, category).or(category).is_none() {
            return;
        }
        self.tree.seek(&mut self.cursor, dir);
        match category {
            Some(category) => self.platform.start_counting(
                self.cursor.relative(),
                ChurnCounter::new(self.rules.exclusion(category), &self.counters),
                is_new && self.ready,
            ),
            None => self.platform.stop_counting(self.cursor.relative()),
        }
        self.is_arming |= category.is_some();
    }
}
