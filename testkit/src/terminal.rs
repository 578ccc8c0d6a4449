//! Running a command on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::DEADLINE;

/// A command that leads a session on a terminal of its own. Dropping it kills its group, and hangs up on the rest of
/// the session.
#[derive(Debug)]
pub struct Terminal {
    master: File,
    /// The terminal's device.
    pub path: PathBuf,
    /// The session's leader.
    pub child: Child,
    unread: String,
}

impl Terminal {
    /// Starts `command` as the leader of a new session on a new terminal.
    pub fn run(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).expect("a terminal");
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).expect("its flags");
        let name =
            grantpt(&master).and_then(|()| unlockpt(&master)).and_then(|()| ptsname(&master, [])).expect("its name");
        let path = PathBuf::from(std::ffi::OsStr::from_bytes(name.as_bytes()));
        let open =
            || File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path).expect("its device");
        let adopt =
            || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
        // SAFETY: the closure makes only system calls.
        unsafe { command.stdin(open()).stdout(open()).stderr(open()).pre_exec(adopt) };
        Self { master: master.into(), child: command.spawn().expect("a session"), path, unread: String::new() }
    }

    /// Types `keys` on the terminal.
    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("typing");
    }

    /// Reads until `text` is shown, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let deadline = Instant::now() + DEADLINE;
        let mut piece = [0; 4096];
        loop {
            if let Some((before, after)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            let left = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            let is_ready = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], left.as_ref()) == Ok(1);
            let count = if is_ready { rustix::io::read(&self.master, &mut piece).unwrap_or(0) } else { 0 };
            assert!(count > 0, "{text:?} was never shown, only {:?}", self.unread);
            self.unread += &String::from_utf8_lossy(&piece[..count]);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let group = rustix::process::Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
