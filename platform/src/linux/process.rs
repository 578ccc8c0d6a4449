//! Linux's handles on processes, which are pidfds, and this process's own settings.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::procfs;

/// The directory that lists this process's descriptors.
pub(crate) const OWN_DESCRIPTORS: &str = "/proc/self/fd";

/// Opens a descriptor that is readable once the process has ended.
pub(crate) fn open(pid: Pid) -> Result<OwnedFd, Errno> {
    pidfd_open(pid, PidfdFlags::empty())
}

/// Sends a signal through a descriptor from [`open`].
pub(crate) fn signal(handle: BorrowedFd<'_>, _: Pid, signal: Signal) -> Result<(), Errno> {
    pidfd_send_signal(handle, signal)
}

/// Returns the id of this process's pid namespace, or `None` if `/proc` belongs to another.
pub(crate) fn pid_namespace() -> Option<u64> {
    if !procfs::is_ours() {
        return None;
    }
    Some(std::fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

/// Returns this process's resident memory, in bytes.
pub fn resident_bytes() -> Option<u64> {
    Some(procfs::parse_numbers(&std::fs::read("/proc/self/status").ok()?, "VmRSS:").first()? * 1024)
}

/// Asks for SIGTERM when the thread that started this process ends.
pub(crate) fn die_with_parent() {
    let _ = set_parent_process_death_signal(Some(Signal::TERM));
}

/// Keeps the current thread, and the threads that it starts, on one CPU. The drop gives this thread its former CPUs back.
#[derive(Debug)]
#[must_use]
pub struct CpuPin(CpuSet);

impl CpuPin {
    /// Pins the current thread to `cpu`.
    pub fn new(cpu: usize) -> io::Result<Self> {
        if cpu >= CpuSet::MAX_CPU {
            return Err(Errno::INVAL.into());
        }
        let previous = sched_getaffinity(None)?;
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only)?;
        Ok(Self(previous))
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}

/// Returns whether a signal came from a process, and not from a terminal or the kernel.
pub(crate) fn was_sent(info: &libc::siginfo_t) -> bool {
    info.si_code <= 0
}
