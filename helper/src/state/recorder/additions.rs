//! Tells files that were just written from old ones that only became source because an ignore rule went.
//!
//! Removing a sealed worktree gives the second kind, when it gets to an ignore file before the files that this ignores.

use treewake_engine::ledger::Additions;
use treewake_engine::{Engine, Ticket};
use treewake_platform::{System, clock};

/// File timestamps come from a clock that lags by up to a timer tick. This is the longest tick, in nanoseconds.
const TIMESTAMP_LAG: i64 = 10_000_000;

/// Remembers the last moment at which all source was known to be recorded.
pub(super) struct AdditionClassifier {
    /// A barrier that has not passed yet, and the time at which it was requested. The first scan counts as a barrier
    /// without a ticket, since a helper that starts after the seal may never be asked for another.
    pending: Option<(Option<Ticket>, i64)>,
    /// The request time of the last such barrier that passed, and the version of the rules after it.
    passed: Option<(i64, u32)>,
}

impl AdditionClassifier {
    /// Creates a classifier for an engine whose first scan has not begun.
    pub(super) fn new() -> Self {
        Self { pending: Some((None, clock::now().wall)), passed: None }
    }

    /// Notes that a barrier has just been requested.
    pub(super) fn note_barrier(&mut self, ticket: Ticket) {
        self.pending.get_or_insert_with(|| (Some(ticket), clock::now().wall));
    }

    /// Classifies the additions of the batch that has just settled.
    pub(super) fn classify(&mut self, engine: &Engine<System>) -> Additions {
        // A file that is older than a barrier would have been recorded by it, had it been source then.
        let is_uncovered = self.passed.is_some_and(|(time, rules_version)| {
            engine.rules_version() != rules_version
                && engine.newest_ctime().is_some_and(|ctime| ctime < time - TIMESTAMP_LAG)
        });
        if let Some((_, time)) =
            self.pending.take_if(|(ticket, _)| ticket.is_none_or(|ticket| engine.has_passed(ticket)))
        {
            self.passed = Some((time, engine.rules_version()));
        }
        if is_uncovered { Additions::Uncovered } else { Additions::Written }
    }
}
