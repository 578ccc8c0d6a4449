//! Following a process tree: with perf, which costs next to nothing, or else with ptrace.

mod perf;
mod ptrace;
pub mod record;
mod ring;

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

pub use self::perf::follow_host;
pub use super::procfs::host_counters;
use crate::process::child::shell_status;
use crate::process::trace::{ExitInfo, Sink, TraceError, TraceMethod};

/// Runs a command, and passes its tree's events to `sink` until the last process has ended or `sink` returns `Break`.
/// Without `low_latency`, events may be delivered long after they happened, which slows the tree less.
///
/// This needs a thread of its own, which must end afterwards, since that is what detaches the processes that are still
/// traced.
pub fn follow(
    only: Option<TraceMethod>,
    low_latency: bool,
    mut command: Command,
    sink: Sink<'_>,
) -> Result<(), TraceError> {
    // With any closure the command is forked, whereas glibc's `posix_spawn` would leave it two signals ignored.
    // SAFETY: the closure does nothing.
    unsafe { command.pre_exec(|| Ok(())) };
    let mut refusals = Vec::new();
    for method in
        [TraceMethod::Perf, TraceMethod::Ptrace].into_iter().filter(|&method| only.is_none_or(|only| only == method))
    {
        let followed = match method {
            TraceMethod::Perf => perf::follow(&mut command, low_latency, sink),
            TraceMethod::Ptrace => ptrace::follow(&mut command, sink),
        };
        match followed {
            Err(Failure::Refused(error)) => refusals.push((method, error)),
            Err(Failure::Unstartable(error)) => return Err(TraceError::Unstartable(error)),
            Ok(()) => return Ok(()),
        }
    }
    Err(TraceError::Refused(refusals))
}

/// Why one method could not begin to trace.
enum Failure {
    Refused(io::Error),
    Unstartable(io::Error),
}

/// The result of one `wait4`.
struct WaitStatus {
    task: u32,
    status: i32,
    usage: libc::rusage,
}

impl WaitStatus {
    /// Waits for a task to change state, and retries after a signal.
    fn for_task(task: i32, options: i32) -> io::Result<Self> {
        // SAFETY: `rusage` is plain integers, for which zeros are valid.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed() });
        loop {
            // SAFETY: both pointers are writable and of the right types.
            match u32::try_from(unsafe { libc::wait4(task, &raw mut status, options, &raw mut usage) }) {
                Ok(task) => return Ok(Self { task, status, usage }),
                Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return Err(io::Error::last_os_error()),
            }
        }
    }

    /// Returns the status and the CPU time of a task that has ended.
    fn exit(&self) -> ExitInfo {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let status = shell_status(ExitStatus::from_raw(self.status));
        ExitInfo { status, user: time(self.usage.ru_utime), system: time(self.usage.ru_stime) }
    }
}
