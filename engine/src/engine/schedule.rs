//! Every deadline of the engine but the lanes'. With nothing marked, polled or failing, only the audit's is left.

use std::time::Duration;

use super::Settings;
use crate::limits::{MAX_BACKOFF, MAX_COALESCE, MAX_RETRY_DELAY, POLL_REST_FACTOR, SETTLE_CEILING};
use crate::time::{Now, backoff};

/// What a round is to do, besides the marks.
#[derive(Clone, Copy, Default)]
pub(super) struct Agenda {
    /// Sweep the whole tree.
    pub(super) sweep_all: bool,
    /// Look at what has no watch.
    pub(super) poll: bool,
    /// Try again what failed.
    pub(super) retry: bool,
}

/// Marks that wait for quiet.
#[derive(Clone, Copy)]
struct Burst {
    quiet_at: Duration,
    latest: Duration,
}

pub(super) struct Schedule {
    settle: Duration,
    audit: Option<Duration>,
    poll_interval: Duration,
    burst: Option<Burst>,
    pub(super) nap_until: Duration,
    /// The one pending rescan, and when it may start.
    rescan_at: Option<Duration>,
    rescans: u64,
    /// Rescans that followed closely on another.
    rescan_streak: u8,
    /// When the last rescan ended, and what it cost.
    last_rescan: Option<(Duration, Duration)>,
    is_rescanning: bool,
    audit_at: Option<Duration>,
    poll_at: Option<Duration>,
    retry_at: Option<Duration>,
    retry_streak: u8,
}

fn is_due(deadline: Option<Duration>, now: Now) -> bool {
    deadline.is_some_and(|deadline| deadline <= now.elapsed)
}

impl Schedule {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            settle: settings.settle,
            audit: settings.audit,
            poll_interval: settings.poll_interval,
            burst: None,
            nap_until: Duration::ZERO,
            rescan_at: None,
            rescans: 0,
            rescan_streak: 0,
            last_rescan: None,
            is_rescanning: false,
            audit_at: None,
            poll_at: None,
            retry_at: None,
            retry_streak: 0,
        }
    }

    pub(super) fn rescans(&self) -> u64 {
        self.rescans
    }

    /// Events came, so more are likely. A batch would wait for those anyway.
    pub(super) fn heard(&mut self, now: Now) {
        self.nap_until = now.after((self.settle / 4).min(MAX_COALESCE));
    }

    /// An event marked something.
    pub(super) fn mark(&mut self, now: Now) {
        let latest = self.burst.map_or(now.after(self.settle.saturating_mul(SETTLE_CEILING)), |burst| burst.latest);
        self.burst = Some(Burst { quiet_at: now.after(self.settle), latest });
    }

    /// A lane changed the tree. That has waited long enough, unless it can join a batch to come.
    pub(super) fn mark_result(&mut self, now: Now) {
        let latest = now.after(self.settle.saturating_mul(SETTLE_CEILING));
        self.burst.get_or_insert(Burst { quiet_at: now.elapsed, latest });
    }

    /// Returns false if a rescan was pending already.
    pub(super) fn want_rescan(&mut self, now: Now) -> bool {
        if self.rescan_at.is_some() {
            return false;
        }
        let recent = self.last_rescan.filter(|&(ended, _)| now.elapsed < ended.saturating_add(MAX_BACKOFF));
        let recent = recent.or(self.is_rescanning.then_some((now.elapsed, Duration::ZERO)));
        self.rescan_streak = recent.map_or(0, |_| self.rescan_streak.saturating_add(1));
        let rest = |cost: Duration| backoff(self.rescan_streak, MAX_BACKOFF).max(cost);
        self.rescan_at = Some(recent.map_or(now.elapsed, |(ended, cost)| ended.saturating_add(rest(cost))));
        self.mark(now);
        true
    }

    fn burst_deadline(&self) -> Option<Duration> {
        self.burst.map(|burst| burst.quiet_at.min(burst.latest))
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let rescan = self.rescan_at.max(self.rescan_at.and(self.burst_deadline()));
        [self.burst_deadline(), rescan, self.audit_at, self.poll_at, self.retry_at].into_iter().flatten().min()
    }

    pub(super) fn is_due(&self, now: Now) -> bool {
        is_due(self.deadline(), now)
    }

    /// Takes what is due. Returns too whether the round's changes go out: those of an unfinished burst wait for the rest.
    pub(super) fn start_round(&mut self, now: Now, is_barrier: bool) -> (Agenda, bool) {
        let publishes = is_barrier || self.burst.is_none() || is_due(self.burst_deadline(), now);
        if publishes {
            self.burst = None;
        }
        self.is_rescanning = self.rescan_at.take_if(|at| is_barrier || (publishes && *at <= now.elapsed)).is_some();
        self.rescans += u64::from(self.is_rescanning);
        let sweep_all = self.is_rescanning || is_due(self.audit_at, now);
        (Agenda { sweep_all, poll: is_due(self.poll_at, now), retry: is_due(self.retry_at, now) }, publishes)
    }

    /// `cost` is the CPU time that the round took.
    pub(super) fn end_round(&mut self, now: Now, done: Agenda, cost: Duration, needs_poll: bool, needs_retry: bool) {
        if std::mem::take(&mut self.is_rescanning) {
            self.last_rescan = Some((now.elapsed, cost));
        }
        if done.sweep_all {
            self.audit_at = self.audit.map(|audit| now.after(audit));
        }
        let next_poll = match done.poll || done.sweep_all {
            true => now.after(self.poll_interval.max(cost.saturating_mul(POLL_REST_FACTOR))),
            false => self.poll_at.unwrap_or(now.after(self.poll_interval)),
        };
        self.poll_at = needs_poll.then_some(next_poll);
        self.retry_streak = if needs_retry { self.retry_streak.saturating_add(done.retry.into()) } else { 0 };
        let next_retry = self.retry_at.filter(|_| !done.retry);
        self.retry_at =
            needs_retry.then(|| next_retry.unwrap_or(now.after(backoff(self.retry_streak, MAX_RETRY_DELAY))));
    }
}
