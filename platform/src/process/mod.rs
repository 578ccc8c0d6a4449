//! Processes: handles on exact ones, and the modules for running, inspecting and signalling them.
//!
//! A pid alone is not enough to name a process. It may have been reused, or may mean another process in this namespace.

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
pub use self::own::{claim_process, detach, lower_thread_priority, raise_descriptor_limit};
use crate::ipc::wait::{PollFor, await_one};
use crate::os::process as os;
pub use crate::os::process::{CpuPin, resident_bytes};

/// An identity that tells one process from every other, on any boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The process's pid in its own namespace.
    pub pid: u32,
    /// When the process started, in hundredths of a second by the clock of [`inspect::uptime`].
    start_time: u64,
    boot_id: String,
    pid_namespace: u64,
}

impl ProcessId {
    /// Returns this process's identity, or `None` if no `/proc` of its pid namespace is mounted.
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

/// A handle on one process. It never comes to refer to another, even if the pid is reused.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    fd: OwnedFd,
}

impl Process {
    /// Opens whichever process has this pid now.
    pub fn open(pid: u32) -> io::Result<Self> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
        Ok(Self { pid, fd: os::open(pid)? })
    }

    /// Returns whether an error of [`Self::open`] means that no process has the pid. A thread's id counts as no
    /// process.
    pub fn is_missing(error: &io::Error) -> bool {
        matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EINVAL | libc::ENOENT))
    }

    /// Opens the process with exactly this identity, if it exists and can be seen from this namespace.
    pub fn find(id: &ProcessId) -> Option<Self> {
        // The handle is opened first: if the pid still has this identity afterwards, so does the handle.
        let process = Self::open(id.pid).ok()?;
        (ProcessId::of(id.pid)? == *id).then_some(process)
    }

    /// Returns the process's pid in this namespace.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Opens whichever process has this pid, unless that one started after `uptime`.
    pub fn open_if_started_by(pid: u32, uptime: Duration) -> Option<Self> {
        let process = Self::open(pid).ok()?;
        // Where processes cannot be inspected, there is only the pid to go by.
        if os::pid_namespace().is_some() && inspect::process_info(pid).ok()?.started > uptime {
            return None;
        }
        Some(process)
    }

    /// Sends the process a signal.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(os::signal(self.fd.as_fd(), self.pid, signal)?)
    }

    /// Sends the process SIGTERM.
    pub fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)
    }

    /// Sends the process SIGCONT, which resumes it if it was stopped.
    pub fn thaw(&self) -> io::Result<()> {
        self.signal(Signal::CONT)
    }

    /// Sends the process SIGKILL.
    pub fn kill(&self) -> io::Result<()> {
        self.signal(Signal::KILL)
    }

    /// Waits for the process to end, and returns whether it did by `deadline`.
    pub fn ends_by(&self, deadline: Duration) -> bool {
        await_one((self.fd.as_fd(), PollFor::Input), Some(deadline)).unwrap_or(false)
    }
}

impl AsFd for Process {
    /// Returns a descriptor that is readable once the process has ended.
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
