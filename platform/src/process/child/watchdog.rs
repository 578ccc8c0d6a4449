//! A process that ends a child's group if this process dies without doing so, as it does under `kill -9`.
//!
//! The watchdog is a shell that blocks reading a pipe, of which this process holds the only other end. It is a member
//! of the group, and signals only "my own group", so it can never reach a reused pid or group number. A shell is used
//! and not a fork of this process, because a fork would keep a copy of a large heap, and would have this program's
//! name, which is what people kill by.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, setpgid};

/// A line on the pipe dismisses the watchdog, and the pipe's end sets it off. `$1` is the grace period in seconds.
///
/// A shell cannot trap a signal that was ignored when it started, so the first trap acts only where interrupts are to
/// be reported.
const SCRIPT: &str = "trap 'exit 130' INT QUIT; read -r line && exit; trap '' INT QUIT; \
    kill -TERM 0; kill -CONT 0; sleep \"$1\"; kill -KILL 0";
/// The status with which the script reports an interrupt.
const INTERRUPTED: i32 = 130;
/// No system has a signal with a higher number.
const MAX_SIGNAL: i32 = 64;

/// How a group's watchdog behaves.
#[derive(Clone, Copy, Debug)]
pub struct WatchdogOptions {
    /// The time between the SIGTERM and the SIGKILL that the group gets after this process has died.
    pub grace: Duration,
    /// Whether the watchdog reports SIGINT and SIGQUIT, which a terminal sends only to its foreground group.
    pub reports_interrupts: bool,
}

/// A running watchdog. Dropping it ends the watchdog, and leaves the group alone.
#[derive(Debug)]
pub(super) struct Watchdog(Child);

impl Watchdog {
    /// Starts a watchdog in `group`, whose leader must be a child of this process that has not been reaped.
    pub(super) fn spawn(group: u32, options: WatchdogOptions) -> io::Result<Self> {
        let mut path = OsString::from("/usr/bin:/bin");
        if let Some(inherited) = std::env::var_os("PATH") {
            path.push(":");
            path.push(inherited);
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "watchdog", &options.grace.as_secs_f64().to_string()]);
        // Nothing in the environment may configure the shell, and it must keep no directory or stream of ours in use.
        shell.env_clear().env("PATH", path).current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let group = Pid::from_raw(group as i32).ok_or(io::ErrorKind::InvalidInput)?;
        let join_group = move || {
            for signal in 1..=MAX_SIGNAL {
                let is_reported = options.reports_interrupts && matches!(signal, libc::SIGINT | libc::SIGQUIT);
                // The shell needs SIGCHLD to wait for `sleep`.
                if !is_reported && signal != libc::SIGCHLD {
                    // SAFETY: no handler is installed. For a signal that cannot be ignored the call only fails.
                    unsafe { libc::signal(signal, libc::SIG_IGN) };
                }
            }
            // This comes last, since a stop signal to the group would otherwise hold up the exec, and the spawn with it.
            Ok(setpgid(None, Some(group))?)
        };
        // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
        unsafe { shell.pre_exec(join_group) };
        shell.spawn().map(Self)
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Returns how the watchdog ended, if it has.
    pub(super) fn try_wait(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok()?
    }

    /// Asks the watchdog to exit, and returns how it ended. Unlike a kill, this cannot hide a pending interrupt.
    pub(super) fn dismiss(mut self) -> Option<ExitStatus> {
        if let Some(status) = self.try_wait() {
            return Some(status);
        }
        // The write fails only if the watchdog has ended meanwhile.
        let _ = self.0.stdin.as_mut()?.write_all(b"\n");
        // It may have been stopped with its group. It is not reaped yet, so the pid is still its own.
        let _ = kill_process(Pid::from_child(&self.0), Signal::CONT);
        self.0.wait().ok()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The kill comes first, because waiting closes the pipe, which would set the watchdog off.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns whether a watchdog ended of an interrupt: through its trap, or of the signal itself before the trap was set.
pub(super) fn was_interrupted(status: ExitStatus) -> bool {
    status.code() == Some(INTERRUPTED) || matches!(status.signal(), Some(libc::SIGINT | libc::SIGQUIT))
}
