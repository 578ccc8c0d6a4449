//! Measuring how fast the whole host starts tasks.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use treewake_platform::clock;
use treewake_platform::process::trace::{HostCounters, follow_host, host_counters};

use super::account::Share;
use super::counts::Counts;
use crate::error::{Error, Result};

/// The host's activity over a stretch of time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HostRate {
    /// The number of processes and threads started each second. The kernel's counter does not tell them apart.
    pub tasks_per_second: f64,
    /// This is always true, and tells readers of the JSON that the rate includes threads.
    pub includes_threads: bool,
    /// The share of CPU time spent in the kernel.
    pub kernel_percent: f64,
    /// The share of CPU time in which there was nothing to run.
    pub idle_percent: f64,
    /// The load average of the last minute.
    pub load1: f64,
    /// The new processes by name. Listing them needs `CAP_PERFMON`, and without it this is `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_command: Option<Vec<Share>>,
    /// The new processes by their parents' names, under the same condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_parent: Option<Vec<Share>>,
    /// Each reason why `by_command` and `by_parent` may be incomplete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub why_inexact: Vec<String>,
}

/// The host's counters, and the time at which they were read.
pub(super) struct CounterSample {
    counters: HostCounters,
    taken_at: Duration,
}

impl CounterSample {
    pub(super) fn now() -> Result<Self> {
        let counters = host_counters().map_err(|error| Error::io("read the host's counters", error))?;
        Ok(Self { counters, taken_at: clock::elapsed() })
    }

    /// Reads the counters again, and returns the host's activity since this sample.
    pub(super) fn rate_since(&self) -> Result<HostRate> {
        let Self { counters: before, taken_at: began } = self;
        let Self { counters: after, taken_at: ended } = Self::now()?;
        // Each figure is rounded to one decimal.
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
    /// Measures the host's activity for `time`.
    pub fn measure(time: Duration) -> Result<Self> {
        let sample = CounterSample::now()?;
        let counts = Mutex::new(Counts::default());
        let deadline = clock::elapsed().saturating_add(time);
        let followed = follow_host(deadline, &|event| {
            counts.lock().unwrap_or_else(PoisonError::into_inner).add(&event);
            ControlFlow::Continue(())
        });
        std::thread::sleep(deadline.saturating_sub(clock::elapsed()));
        let counts = counts.into_inner().unwrap_or_else(PoisonError::into_inner);
        let [by_command, by_parent] = counts.shares().map(|shares| followed.is_ok().then_some(shares));
        Ok(Self { by_command, by_parent, why_inexact: counts.why_inexact, ..sample.rate_since()? })
    }
}
