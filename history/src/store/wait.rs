//! Decides how long to wait for a turn at the store.

use std::time::{Duration, Instant};

use super::{LOCK_TIMEOUT, Store};

/// However busy others are, a wait ends after this long.
const MAX_WAIT: Duration = Duration::from_secs(600);
const MAX_PAUSE: Duration = Duration::from_millis(400);

/// One wait. It outlasts a crowd whose members each get their turn, but not a holder that is frozen.
pub(super) struct Wait<'a> {
    store: &'a Store,
    began: Instant,
    /// A number that changes with each commit of another process, and the time at which it was first seen.
    last_commit: (Option<i64>, Instant),
}

impl<'a> Wait<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        let began = Instant::now();
        Self { store, began, last_commit: (None, began) }
    }

    /// Pauses after an attempt that has failed. Returns false if it is time to give up.
    pub(super) fn pause(&mut self) -> bool {
        let version = self.store.number("PRAGMA data_version").ok();
        if version.is_some() && version != self.last_commit.0 {
            self.last_commit = (version, Instant::now());
        }
        // A hundred waiters that never rested would take the processor from the one that holds the lock.
        std::thread::sleep((self.began.elapsed() / 8).min(MAX_PAUSE));
        self.last_commit.1.elapsed() < LOCK_TIMEOUT && self.began.elapsed() < MAX_WAIT
    }
}
