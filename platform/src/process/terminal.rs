//! The controlling terminal, and which process group has it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use crate::process::child::group_of;
use crate::process::signals::{Signal, while_blocked};

/// This process's terminal. Clones share it.
#[derive(Clone, Debug)]
pub struct Terminal(Arc<OwnedFd>);

/// A terminal's settings, such as whether it echoes.
#[derive(Debug)]
pub struct Modes(Termios);

fn group_or_own(group: Option<u32>) -> Option<Pid> {
    group.map_or_else(|| group_of(0), |group| Pid::from_raw(group as i32))
}

impl Terminal {
    /// `None` if this process has none.
    pub fn open() -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(c"/dev/tty", flags, Mode::empty()).ok().map(|fd| Self(Arc::new(fd)))
    }

    /// Whether it is standard input and output too.
    pub fn is_input_and_output(&self) -> bool {
        [rustix::stdio::stdin(), rustix::stdio::stdout()].into_iter().all(|stream| tcgetpgrp(stream).is_ok())
    }

    /// Whether a group, or else this process's own, is in the foreground.
    pub fn is_with(&self, group: Option<u32>) -> bool {
        tcgetpgrp(&*self.0).is_ok_and(|foreground| Some(foreground) == group_or_own(group))
    }

    /// Puts a group, or else this process's own, in the foreground. This is safe between a fork and an exec.
    pub fn give_to(&self, group: Option<u32>) {
        // It fails only if the terminal or the group has gone.
        let _ = group_or_own(group).map(|group| while_blocked(Signal::TTOU, || tcsetpgrp(&*self.0, group)));
    }

    /// Its settings now.
    pub fn modes(&self) -> Option<Modes> {
        tcgetattr(&*self.0).ok().map(Modes)
    }

    /// Puts settings back.
    pub fn restore(&self, modes: &Modes) {
        let _ = tcsetattr(&*self.0, OptionalActions::Now, &modes.0);
    }
}
