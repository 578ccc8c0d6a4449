//! Time as an input.

use std::time::Duration;

use crate::limits::{MIN_BACKOFF, RACY_WINDOW};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic time since any fixed moment. Deadlines are on this clock.
    pub elapsed: Duration,
    /// Nanoseconds since the Unix epoch, the clock that file timestamps are on.
    pub wall: i64,
}

impl Now {
    /// Whether a file last changed at `changed_at`, and read from now on, could change again unnoticed by a stat.
    pub(crate) fn is_racy(self, changed_at: i64) -> bool {
        self.wall.saturating_sub(changed_at) < RACY_WINDOW.as_nanos() as i64
    }

    pub(crate) fn after(self, wait: Duration) -> Duration {
        self.elapsed.saturating_add(wait)
    }
}

/// A wait that doubles with each failure in a row.
pub(crate) fn backoff(failures: u8, longest: Duration) -> Duration {
    (MIN_BACKOFF * (1 << failures.min(16))).min(longest)
}
