//! A child that leads a process group of its own.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::os::process::die_with_parent;
use crate::process::Process;
use crate::process::inspect;
use crate::process::signals::Signal;
use crate::process::terminal::Terminal;

/// An exit status as a shell gives it: 128 and the signal's number, for a process that was killed.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255) as u8
}

/// A process's group, or for pid zero this one's. rustix cannot express the zero of a group in another pid namespace.
pub(crate) fn group_of(pid: u32) -> Option<Pid> {
    // SAFETY: the call takes only a number.
    Pid::from_raw(unsafe { libc::getpgid(pid as libc::pid_t) }.max(0))
}

/// What has become of a group's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildState {
    /// This signal stopped it.
    Stopped(Signal),
    /// It has ended.
    Ended(ExitStatus),
}

/// The leader is reaped only at the drop. Until then its number cannot come to mean another group.
#[derive(Debug)]
pub struct Leader(std::process::Child);

impl Leader {
    /// Starts a command, which takes `terminal` before it can read it. Where the system can, the command is sent
    /// SIGTERM when the calling thread ends.
    pub fn spawn(mut command: Command, terminal: Option<Terminal>) -> io::Result<Self> {
        let before_exec = move || {
            terminal.iter().for_each(|terminal| terminal.set_foreground(None));
            die_with_parent();
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
        unsafe { command.process_group(0).pre_exec(before_exec) };
        command.spawn().map(Self)
    }

    /// Its pid, which is also the group's number.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Signals the whole group.
    pub fn signal(&self, signal: Signal) {
        // It fails only if nobody is left whom we may signal.
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }

    /// Its end, or a stop that has not been told yet.
    pub fn state(&self) -> Option<ChildState> {
        let look = |options| waitid(WaitId::Pid(Pid::from_child(&self.0)), options | WaitIdOptions::NOHANG).ok()?;
        let ended = look(WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let raw = ended.and_then(|seen| seen.exit_status().map(|code| code << 8).or(seen.terminating_signal()));
        let stopped =
            || Signal::from_named_raw(look(WaitIdOptions::STOPPED)?.stopping_signal()?).map(ChildState::Stopped);
        raw.map(|raw| ChildState::Ended(ExitStatus::from_raw(raw))).or_else(stopped)
    }

    /// Waits for every member of the group to end, and says whether they had by `deadline`.
    pub fn group_ends_by(&self, deadline: Duration) -> bool {
        let is_member = |&pid: &u32| group_of(pid).is_some_and(|group| group == Pid::from_child(&self.0));
        loop {
            let members = inspect::pids().unwrap_or_else(|_| vec![self.pid()]).into_iter().filter(is_member);
            match members.filter_map(|pid| Process::open(pid).ok()).find(|member| !member.ends_by(Duration::ZERO)) {
                Some(member) if member.ends_by(deadline) => {}
                member => return member.is_none(),
            }
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.try_wait();
    }
}
