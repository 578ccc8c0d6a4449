//! Exact processes. A pid alone may by now be another process's, or mean another in our namespace.

pub mod child;
pub mod crash;
pub mod inspect;
mod own;
pub mod signals;
pub mod terminal;
pub mod trace;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

pub(crate) use self::own::is_own_process;
pub use self::own::{claim_process, detach, raise_descriptor_limit};
use crate::ipc::wait::{PollFor, await_one};
use crate::os::process as os;
pub use crate::os::process::{CpuPin, pin_to_cpu, resident_bytes};

/// What tells one process from every other, ever.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// In its own namespace.
    pub pid: u32,
    /// In hundredths of a second, by the clock of [`inspect::uptime`].
    start_time: u64,
    boot_id: String,
    pid_namespace: u64,
}

impl ProcessId {
    /// This process, unless there is no `/proc` of its namespace to tell.
    pub fn current() -> Option<Self> {
        Self::of(std::process::id())
    }

    fn of(pid: u32) -> Option<Self> {
        let started = inspect::process_info(pid).ok()?.started;
        Some(Self {
            pid,
            start_time: started.as_millis() as u64 / 10,
            boot_id: inspect::boot_id()?,
            pid_namespace: os::pid_namespace()?,
        })
    }
}

/// A handle on one process. It never comes to mean another.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    fd: OwnedFd,
}

impl Process {
    /// Whichever process has this pid now.
    pub fn open(pid: u32) -> io::Result<Self> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
        Ok(Self { pid, fd: os::open(pid)? })
    }

    /// Whether an error of [`Self::open`] means that no process has the pid. A thread's id is none.
    pub fn is_missing(error: &io::Error) -> bool {
        matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EINVAL | libc::ENOENT))
    }

    /// That very process, if it is there and can be told from here.
    pub fn find(id: &ProcessId) -> Option<Self> {
        // Opened first: if the pid is then still that process's, so is the handle.
        Self::open(id.pid).ok().filter(|_| ProcessId::of(id.pid).as_ref() == Some(id))
    }

    /// Its pid in our namespace.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Whichever process has this pid, unless that one started after `uptime`.
    pub fn open_if_started_by(pid: u32, uptime: Duration) -> Option<Self> {
        // Where processes cannot be looked at, there is only the pid to go by.
        let is_that = |_: &Self| {
            os::pid_namespace().is_none() || inspect::process_info(pid).is_ok_and(|seen| seen.started <= uptime)
        };
        Self::open(pid).ok().filter(is_that)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(os::signal(self.fd.as_fd(), self.pid, signal)?)
    }

    /// Asks it to end.
    pub fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)
    }

    /// Lets it go on, if it was stopped.
    pub fn thaw(&self) -> io::Result<()> {
        self.signal(Signal::CONT)
    }

    /// Ends it.
    pub fn kill(&self) -> io::Result<()> {
        self.signal(Signal::KILL)
    }

    /// Waits for its end, and says whether that came by `deadline`.
    pub fn ends_by(&self, deadline: Duration) -> bool {
        await_one((self.fd.as_fd(), PollFor::Input), Some(deadline)).unwrap_or(false)
    }
}

impl AsFd for Process {
    /// Readable once it has ended.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_process_is_found() {
        let id = ProcessId::current().unwrap();
        assert!(Process::find(&id).is_some());
        let others = [
            ProcessId { start_time: id.start_time - 1, ..id.clone() },
            ProcessId { boot_id: "earlier".into(), ..id.clone() },
            ProcessId { pid_namespace: 1, ..id.clone() },
            ProcessId { pid: 0, ..id },
        ];
        assert!(others.iter().all(|other| Process::find(other).is_none()));
    }
}
