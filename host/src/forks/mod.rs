//! Counting the processes that a command's whole tree starts.

mod account;
mod compare;
mod counts;
mod host;
mod run;

use std::num::NonZeroU32;
use std::process::Command;
use std::time::Duration;

pub use self::account::{Account, CpuTime, Method, Share};
pub use self::compare::{Comparison, Side};
pub use self::host::HostRate;
use crate::error::Result;

/// A builder that runs a command and counts the processes in its tree.
///
/// The command keeps its streams, its process group and its signals. Several threads can count at once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Forks {
    method: Option<Method>,
    budget: Option<u64>,
    limit: Option<Duration>,
    waits_for_all: bool,
    relays_signals: bool,
}

impl Forks {
    /// Returns a counter that uses perf, or ptrace where perf is forbidden, and counts until the command ends.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses only this method. A run fails if the kernel forbids it.
    pub fn method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Sets the most processes that pass, the command's own included.
    pub fn budget(self, processes: u64) -> Self {
        Self { budget: Some(processes), ..self }
    }

    /// Counts until the whole tree has ended, and ends the tree after `time`. This is for a loop that never ends.
    pub fn stop_after(self, time: Duration) -> Self {
        Self { limit: Some(time), ..self }
    }

    /// Sets whether to count until the last descendant has ended, and not only the command.
    pub fn wait_all(self, waits_for_all: bool) -> Self {
        Self { waits_for_all, ..self }
    }

    /// Sets whether this process stands in for the command.
    ///
    /// If so, it passes its signals on to the command, stops when the command is stopped from the terminal, and
    /// outlives Ctrl-C in order to report. A process can have only one such run at a time.
    pub fn relay_signals(self, relays_signals: bool) -> Self {
        Self { relays_signals, ..self }
    }

    /// Runs the command once.
    pub fn run(&self, command: Command) -> Result<Account> {
        run::run(self, command)
    }

    /// Runs a command several times, and returns the median of each figure. No run follows one that was interrupted.
    pub fn run_many(&self, runs: NonZeroU32, mut command: impl FnMut() -> Command) -> Result<Account> {
        self.repeat(runs, || self.run(command()))
    }

    fn repeat(&self, runs: NonZeroU32, mut run: impl FnMut() -> Result<Account>) -> Result<Account> {
        let mut accounts = vec![run()?];
        while accounts.len() < runs.get() as usize && !accounts.iter().any(|account| account.interrupted) {
            accounts.push(run()?);
        }
        Ok(Account::median(&accounts))
    }
}
