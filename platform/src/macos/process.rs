//! A kqueue in the place of a pidfd, and this process's own settings.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::kqueue::Kqueue;
use crate::ipc::wait::{PollFor, await_one};

/// Lists this process's descriptors.
pub(crate) const OWN_DESCRIPTORS: &str = "/dev/fd";

/// A descriptor that is readable once the process has ended. Its event is never taken, so it stays so.
pub(crate) fn open(pid: Pid) -> Result<OwnedFd, Errno> {
    let queue = Kqueue::new()?;
    queue.change(pid.as_raw_pid(), libc::EVFILT_PROC, libc::EV_ADD, libc::NOTE_EXIT, 0).map(|()| queue.into())
}

/// A signal goes by pid. To reach another process, all pids would have to be used up between the look and the call.
pub(crate) fn signal(handle: BorrowedFd<'_>, pid: Pid, signal: Signal) -> Result<(), Errno> {
    match await_one((handle, PollFor::Input), Some(Duration::ZERO)) {
        Ok(false) => kill_process(pid, signal),
        _ => Err(Errno::SRCH),
    }
}

/// There is only one.
pub(crate) fn pid_namespace() -> Option<u64> {
    Some(0)
}

/// This process's resident memory, in bytes.
pub fn resident_bytes() -> Option<u64> {
    super::inspect::usage(std::process::id()).map(|usage| usage.ri_resident_size)
}

/// The kernel sends no signal for a parent's end.
pub(crate) fn die_with_parent() {}

/// It always fails.
pub fn pin_to_cpu(_: usize) -> io::Result<()> {
    Err(super::unsupported::lacks("way to keep a process on one CPU"))
}

/// Whether a signal came from a process, and not from a terminal or the kernel.
pub(crate) fn was_sent(info: &libc::siginfo_t) -> bool {
    info.si_pid != 0
}
