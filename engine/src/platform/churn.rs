//! Counting in excluded trees.

use std::time::Duration;

use crate::rules::Exclusion;

/// What is left for [`ChurnWatches::count_churn`] to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChurnWork {
    /// Some directories are not yet watched.
    pub is_arming: bool,
    /// When to call again, unless an event comes first.
    pub deadline: Option<Duration>,
}

/// Counting what happens in excluded trees, on a queue of its own and never at source's expense. The engine only names the
/// trees, and only if its settings say so. A platform that cannot count leaves all this as it is.
pub trait ChurnWatches {
    /// Counts below an excluded directory from now on, or makes sure that it is still the same one.
    fn start_counting(&mut self, _path: &[u8], _exclusion: Exclusion, _is_new: bool) {}

    /// Counts there no more.
    fn stop_counting(&mut self, _path: &[u8]) {}

    /// Does a bounded piece of the work. It places watches only if it `may_arm`.
    fn count_churn(&mut self, _now: Duration, _may_arm: bool) -> ChurnWork {
        ChurnWork::default()
    }
}
