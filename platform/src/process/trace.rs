//! Following the processes that a command starts, without privileges.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

pub use crate::os::trace::{follow, follow_host, host_counters};
use crate::process::inspect::Name;

/// A kernel facility that reports on a process tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceMethod {
    /// perf events, which record forks, execs and exits.
    Perf,
    /// ptrace, set to stop only at forks, execs and exits.
    Ptrace,
}

/// A reason why events may be missing from a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The kernel's ring buffer was full.
    LostRecords,
    /// The kernel stopped reporting on this process, as it does at an exec that gains privileges.
    Detached(u32),
    /// This process did not get its program's privileges, because it is traced.
    Unprivileged(u32),
    /// A CPU went online or offline.
    CpusChanged,
}

/// How the traced command itself ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitInfo {
    /// The exit status, as a shell gives it.
    pub status: u8,
    /// The command's user CPU time, with that of the descendants that were waited for.
    pub user: Duration,
    /// The command's system CPU time, with that of the same descendants.
    pub system: Duration,
}

/// One event in a process tree. A process's events come in order, and after its parent's earlier ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    /// The command's own process exists, with this pid, and is traced by this method.
    Started(TraceMethod, u32),
    /// A process started another.
    Forked {
        /// The pid of the process that forked.
        parent: u32,
        /// The pid of the new process.
        child: u32,
    },
    /// A process started a thread.
    ThreadStarted,
    /// A process began to run another program.
    Executed(u32, Name),
    /// A process's last thread ended.
    Ended(u32),
    /// The command's own process was stopped by a signal.
    Stopped,
    /// The command's own process has been reaped.
    Finished(ExitInfo),
    /// The trace may be incomplete.
    Gap(Gap),
}

/// The callback that receives each event. From [`TraceEvent::Finished`] on, it may end the trace by returning `Break`.
pub type Sink<'a> = &'a (dyn Fn(TraceEvent) -> ControlFlow<()> + Sync);

/// Why a trace could not begin. The command has not run.
#[derive(Debug)]
pub enum TraceError {
    /// The kernel refused each method that was tried, with these errors.
    Refused(Vec<(TraceMethod, io::Error)>),
    /// This system has no way to trace.
    Unsupported(io::Error),
    /// The command could not be started.
    Unstartable(io::Error),
}

/// The kernel's counters for the whole host, since boot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostCounters {
    /// The number of processes and threads started.
    pub tasks: u64,
    /// The CPU time spent in the kernel, interrupts included.
    pub kernel_ticks: u64,
    /// The CPU time in which there was nothing to run.
    pub idle_ticks: u64,
    /// The CPU time of all kinds.
    pub all_ticks: u64,
    /// The load average of the last minute.
    pub load: f64,
}
