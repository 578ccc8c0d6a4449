//! Following the processes that a command starts, without privileges.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

pub use crate::os::trace::{follow, follow_host, host_counters};
use crate::process::inspect::Name;

/// A kernel's way of telling about a process tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// perf's records of forks, execs and exits.
    Perf,
    /// ptrace, stopping at those alone.
    Ptrace,
}

/// Why steps may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The kernel's ring was full.
    LostRecords,
    /// The kernel stopped reporting on this process, as it does at an exec that gains privileges.
    Detached(u32),
    /// This process did not get its program's privileges, because it is traced.
    Unprivileged(u32),
    /// A CPU came or went.
    CpusChanged,
}

/// How the command itself ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// As a shell gives it.
    pub status: u8,
    /// Its CPU time outside the kernel, with that of the descendants that were waited for.
    pub user: Duration,
    /// The same inside the kernel.
    pub system: Duration,
}

/// One thing that happened. A process's steps come in their order, and after its parent's earlier ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The command's own process exists.
    Began(Means, u32),
    /// A process started another.
    Forked {
        /// The one that did.
        parent: u32,
        /// The new one.
        child: u32,
    },
    /// A process started a thread.
    Threaded,
    /// A process began to run another program.
    Executed(u32, Name),
    /// A process's last thread ended.
    Ended(u32),
    /// The command's own process was stopped by a signal.
    Stopped,
    /// The command's own process has been reaped.
    Finished(Ending),
    /// The account may be incomplete.
    Doubt(Doubt),
}

/// Takes each step. From [`Step::Finished`] on, it may say that it has heard enough.
pub type Sink<'a> = &'a (dyn Fn(Step) -> ControlFlow<()> + Sync);

/// Why nothing was followed. The command has not run.
#[derive(Debug)]
pub enum NotFollowed {
    /// Each means that was tried, and what the kernel said.
    Refused(Vec<(Means, io::Error)>),
    /// This system has no means.
    Unsupported(io::Error),
    /// The command could not be started.
    Unstartable(io::Error),
}

/// The kernel's counters for the whole host, since boot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostCounters {
    /// Processes and threads started.
    pub tasks: u64,
    /// CPU time in the kernel, interrupts included.
    pub kernel_ticks: u64,
    /// CPU time with nothing to run.
    pub idle_ticks: u64,
    /// All CPU time.
    pub all_ticks: u64,
    /// The load average of the last minute.
    pub load: f64,
}
