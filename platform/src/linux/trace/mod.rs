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
use crate::process::trace::{Ending, Means, NotFollowed, Sink};

/// Runs a command, and tells its tree's steps until the last process has ended or `sink` has heard enough. Unless
/// it `is_prompt`, steps may be told long after they were taken, which slows the tree less.
///
/// It needs a thread of its own, which must then end: that is what lets go of processes that are still traced.
pub fn follow(only: Option<Means>, is_prompt: bool, mut command: Command, sink: Sink<'_>) -> Result<(), NotFollowed> {
    // With any closure the command is forked, whereas glibc's `posix_spawn` would leave it two signals ignored.
    // SAFETY: this one does nothing.
    unsafe { command.pre_exec(|| Ok(())) };
    let mut refusals = Vec::new();
    for means in [Means::Perf, Means::Ptrace].into_iter().filter(|&means| only.is_none_or(|only| only == means)) {
        let followed = match means {
            Means::Perf => perf::follow(&mut command, is_prompt, sink),
            Means::Ptrace => ptrace::follow(&mut command, sink),
        };
        match followed {
            Err(Failure::Refused(error)) => refusals.push((means, error)),
            Err(Failure::Unstartable(error)) => return Err(NotFollowed::Unstartable(error)),
            Ok(()) => return Ok(()),
        }
    }
    Err(NotFollowed::Refused(refusals))
}

enum Failure {
    Refused(io::Error),
    Unstartable(io::Error),
}

/// What one wait said.
struct Waited {
    task: u32,
    status: i32,
    usage: libc::rusage,
}

impl Waited {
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

    fn ending(&self) -> Ending {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let status = shell_status(ExitStatus::from_raw(self.status));
        Ending { status, user: time(self.usage.ru_utime), system: time(self.usage.ru_stime) }
    }
}
