//! Having the kernel end git when this process dies without the chance to, as under `kill -9`.

use std::io;
use std::process::Command;

/// While this lives, so may the command's process group.
///
/// It is the write end of a pipe whose read end the command and its children inherit. That end is set to send SIGKILL
/// to their group when it becomes readable, which happens only when the write end is closed.
#[cfg(target_os = "linux")]
pub(super) struct Lifeline {
    _writer: io::PipeWriter,
}

#[cfg(target_os = "linux")]
impl Lifeline {
    /// Ties a command to the result and to the calling thread. The command must be set to lead a new process group.
    pub(super) fn attach(command: &mut Command) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        use std::os::unix::process::CommandExt;

        use rustix::process::{Signal, getpid, set_parent_process_death_signal};

        /// The `libc` crate lacks this command, whose number is the same on every architecture that Rust supports.
        const F_SETSIG: libc::c_int = 10;

        let (reader, writer) = io::pipe()?;
        let before_exec = move || {
            // This covers a git that closes the descriptors it inherits, although not its children.
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            let group = -getpid().as_raw_pid();
            let steps = [
                (libc::F_SETOWN, group),
                (F_SETSIG, libc::SIGKILL),
                (libc::F_SETFL, libc::O_ASYNC),
                (libc::F_SETFD, 0),
            ];
            for (operation, argument) in steps {
                // SAFETY: the closure owns the descriptor, and each of these operations takes a plain integer.
                if unsafe { libc::fcntl(reader.as_raw_fd(), operation, argument) } == -1 {
                    break;
                }
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe system calls, and allocates nothing.
        unsafe { command.pre_exec(before_exec) };
        Ok(Self { _writer: writer })
    }
}

/// macOS has no such facility. A git that outlives this process ends when it next writes to its closed output.
#[cfg(target_os = "macos")]
pub(super) struct Lifeline;

#[cfg(target_os = "macos")]
impl Lifeline {
    pub(super) fn attach(_: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }
}
