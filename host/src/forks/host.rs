//! How fast the whole host starts tasks.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use treewake_platform::clock;
use treewake_platform::process::trace::{HostCounters, follow_host, host_counters};

use super::account::Share;
use super::tally::Tally;
use crate::error::{Error, Result};

/// The host's activity over a stretch of time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HostRate {
    /// Processes and threads started. The kernel's counter does not tell them apart.
    pub tasks_per_second: f64,
    /// Always true, to say that.
    pub includes_threads: bool,
    /// The share of CPU time spent in the kernel.
    pub kernel_percent: f64,
    /// The share with nothing to run.
    pub idle_percent: f64,
    /// The load average of the last minute.
    pub load1: f64,
    /// The new processes by name. It takes `CAP_PERFMON`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_command: Option<Vec<Share>>,
    /// The same by their parents' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_parent: Option<Vec<Share>>,
    /// Why those two may be short.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub why_inexact: Vec<String>,
}

/// The counters at one moment.
pub(super) struct Mark(HostCounters, Duration);

impl Mark {
    pub(super) fn now() -> Result<Self> {
        Ok(Self(host_counters().map_err(|error| Error::io("read the host's counters", &error))?, clock::elapsed()))
    }

    pub(super) fn rate_since(&self) -> Result<HostRate> {
        let (Self(before, began), Self(after, ended)) = (self, Self::now()?);
        let ratio =
            |part: f64, whole: f64| if whole > 0.0 { (part / whole * 10.0 + 0.5) as u64 as f64 / 10.0 } else { 0.0 };
        let grown = |counter: fn(&HostCounters) -> u64| counter(&after).saturating_sub(counter(before)) as f64;
        let percent = |counter| ratio(100.0 * grown(counter), grown(|host| host.all_ticks));
        Ok(HostRate {
            tasks_per_second: ratio(grown(|host| host.tasks), (ended - *began).as_secs_f64()),
            includes_threads: true,
            kernel_percent: percent(|host| host.kernel_ticks),
            idle_percent: percent(|host| host.idle_ticks),
            load1: after.load,
            by_command: None,
            by_parent: None,
            why_inexact: Vec::new(),
        })
    }
}

impl HostRate {
    /// Watches the host for this long.
    pub fn measure(time: Duration) -> Result<Self> {
        let (mark, tally) = (Mark::now()?, Mutex::new(Tally::default()));
        let deadline = clock::elapsed().saturating_add(time);
        let followed = follow_host(deadline, &|step| {
            tally.lock().unwrap_or_else(PoisonError::into_inner).add(&step);
            ControlFlow::Continue(())
        });
        std::thread::sleep(deadline.saturating_sub(clock::elapsed()));
        let tally = tally.into_inner().unwrap_or_else(PoisonError::into_inner);
        let [by_command, by_parent] = tally.shares().map(|shares| followed.is_ok().then_some(shares));
        Ok(Self { by_command, by_parent, why_inexact: tally.doubts, ..mark.rate_since()? })
    }
}
