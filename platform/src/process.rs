//! Exact processes. A pid alone may by now be another process's, or mean another in our namespace.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, pidfd_open, pidfd_send_signal, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::channel::await_readable;

/// What tells one process from every other, ever.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// In its own namespace.
    pub pid: u32,
    /// In clock ticks since boot.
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
        // Otherwise this `/proc` is another namespace's, and its numbers are not ours.
        std::fs::read_link("/proc/self").ok().filter(|own| own.as_os_str() == &*std::process::id().to_string())?;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name may hold anything, so fields are counted from its end.
        let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        Some(Self {
            pid,
            start_time: fields.split_whitespace().nth(19)?.parse().ok()?,
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into(),
            pid_namespace: std::fs::metadata("/proc/self/ns/pid").ok()?.ino(),
        })
    }
}

/// A handle on one process. It never comes to mean another.
#[derive(Debug)]
pub struct Process {
    pid: u32,
    fd: OwnedFd,
}

impl Process {
    /// Whichever process has this pid now.
    pub fn open(pid: u32) -> io::Result<Self> {
        let raw = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
        Ok(Self { pid, fd: pidfd_open(raw, PidfdFlags::empty())? })
    }

    /// That very process, if it is there and can be told from here.
    pub fn find(id: &ProcessId) -> Option<Self> {
        // Opened first: if the pid is then still that process's, so is the handle.
        Self::open(id.pid).ok().filter(|_| ProcessId::of(id.pid).as_ref() == Some(id))
    }

    /// Its pid in our namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Asks it to end.
    pub fn terminate(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.fd, Signal::TERM)?)
    }

    /// Lets it go on, if it was stopped.
    pub fn thaw(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.fd, Signal::CONT)?)
    }

    /// Ends it.
    pub fn kill(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.fd, Signal::KILL)?)
    }

    /// Waits for its end, and says whether that came by `deadline`.
    pub fn ends_by(&self, deadline: Duration) -> bool {
        await_readable(self.fd.as_fd(), Some(deadline)).unwrap_or(false)
    }
}

impl AsFd for Process {
    /// Readable once it has ended.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// This process's resident memory, in bytes.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// Keeps this thread, and those that it starts, on one CPU.
pub fn pin_to_cpu(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(Some(cpu).filter(|&cpu| cpu < CpuSet::MAX_CPU).ok_or(rustix::io::Errno::INVAL)?);
    Ok(sched_setaffinity(None, &set)?)
}

/// Takes as many descriptors as this process may have, up to what hundreds of clients or helpers need.
pub fn raise_descriptor_limit() {
    const ENOUGH: u64 = 8192;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.map_or(ENOUGH, |maximum| maximum.min(ENOUGH))));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Lets go of this process's caller: its session, and every descriptor that it passed on. Returns what was standard
/// output, which no longer blocks.
pub fn detach() -> io::Result<OwnedFd> {
    // It fails only for a process that leads a group already, which was then started by hand.
    let _ = rustix::process::setsid();
    let number = |entry: io::Result<std::fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    let open: Vec<i32> =
        std::fs::read_dir("/proc/self/fd").map_or_else(|_| (0..1024).collect(), |dir| dir.filter_map(number).collect());
    // SAFETY: the call takes no pointer, and only fails for a number that is not open.
    for fd in open.into_iter().filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0) {
        // SAFETY: it lacks `FD_CLOEXEC`, which all that Rust opens has, so it was inherited and nothing here owns it.
        unsafe { libc::close(fd) };
    }
    let output = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdout(), 3)?;
    rustix::fs::fcntl_setfl(&output, OFlags::NONBLOCK)?;
    rustix::stdio::dup2_stdout(rustix::fs::open(c"/dev/null", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?)?;
    Ok(output)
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
