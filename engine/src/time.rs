//! The time, which the engine is given with each step.

use std::time::Duration;

use crate::limits::{MIN_BACKOFF, RACY_WINDOW};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The monotonic time since some fixed moment. Deadlines are on this clock.
    pub elapsed: Duration,
    /// The nanoseconds since the Unix epoch. File timestamps are on this clock.
    pub wall: i64,
}

impl Now {
    /// Returns whether a file that last changed at `changed_at`, and is read from now on, could change again without a
    /// stat showing it.
    pub(crate) fn is_racy(self, changed_at: i64) -> bool {
        self.wall.saturating_sub(changed_at) < RACY_WINDOW.as_nanos() as i64
    }

    /// Returns the deadline that is `wait` from now.
    pub(crate) fn after(self, wait: Duration) -> Duration {
        self.elapsed.saturating_add(wait)
    }
}

/// Returns a wait that doubles with each failure in a row, up to `longest`.
pub(crate) fn backoff(failures: u8, longest: Duration) -> Duration {
    (MIN_BACKOFF * (1 << failures.min(16))).min(longest)
}
