//! Counting what happens in excluded trees.

use std::sync::Arc;
use std::time::Duration;

use super::Hint;
use crate::churn::{Category, Counters};
use crate::rules::Exclusion;

/// Counts the events of one excluded directory. It applies the rules itself, so a platform need not know them.
#[derive(Clone, Debug)]
pub struct ChurnCounter {
    exclusion: Exclusion,
    counters: Arc<Counters>,
}

impl ChurnCounter {
    pub(crate) fn new(exclusion: Exclusion, counters: &Arc<Counters>) -> Self {
        Self { exclusion, counters: Arc::clone(counters) }
    }

    /// Counts one event on a name in this directory.
    pub fn count(&self, name: &[u8], hint: Hint) {
        self.counters.count(self.exclusion.of_child(name, hint.contains(Hint::DIRECTORY)).category, hint);
    }

    /// Returns the counter for a subdirectory, or `None` if that subdirectory must not be watched.
    pub fn subdirectory(&self, name: &[u8]) -> Option<Self> {
        let exclusion = self.exclusion.of_child(name, true);
        (exclusion.category != Category::Control).then(|| Self::new(exclusion, &self.counters))
    }
}

/// The work that is left after a call of [`ChurnWatches::count_churn`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ChurnWork {
    /// Whether some directories are not yet watched.
    pub is_arming: bool,
    /// When to call again, unless an event comes first.
    pub deadline: Option<Duration>,
}

/// Watches on excluded trees, which have a queue of their own and never take a watch that source needs.
///
/// The engine names the top of each tree, and only if its settings ask for counting. A platform that cannot count keeps
/// the default methods.
pub trait ChurnWatches {
    /// Starts counting below an excluded directory, or checks that a known one is still the same directory.
    fn start_counting(&mut self, _path: &[u8], _counter: ChurnCounter, _is_new: bool) {}

    /// Stops counting below a directory.
    fn stop_counting(&mut self, _path: &[u8]) {}

    /// Counts a bounded number of events, and places some watches if `may_arm` is true.
    fn count_churn(&mut self, _now: Duration, _may_arm: bool) -> ChurnWork {
        ChurnWork::default()
    }
}
