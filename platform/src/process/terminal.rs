//! The controlling terminal, and which process group has it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use crate::process::child::group_of;
use crate::process::signals::{Signal, while_blocked};

/// A handle on this process's controlling terminal. Clones share the descriptor.
#[derive(Clone, Debug)]
pub struct Terminal(Arc<OwnedFd>);

/// A terminal's settings, such as whether it echoes.
#[derive(Debug)]
pub struct Modes(Termios);

fn group_or_own(group: Option<u32>) -> Option<Pid> {
    group.map_or_else(|| group_of(0), |group| Pid::from_raw(group as i32))
}

impl Terminal {
    /// Opens the controlling terminal, if this process has one.
    pub fn open() -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(c"/dev/tty", flags, Mode::empty()).ok().map(|fd| Self(Arc::new(fd)))
    }

    /// Returns whether this terminal is also standard input and standard output.
    pub fn is_input_and_output(&self) -> bool {
        [rustix::stdio::stdin(), rustix::stdio::stdout()].into_iter().all(|stream| tcgetpgrp(stream).is_ok())
    }

    /// Returns whether `group` is in the foreground. `None` stands for this process's own group.
    pub fn is_foreground(&self, group: Option<u32>) -> bool {
        tcgetpgrp(&*self.0).is_ok_and(|foreground| Some(foreground) == group_or_own(group))
    }

    /// Puts `group` in the foreground. `None` stands for this process's own group. This is safe between a fork and an
    /// exec.
    pub fn set_foreground(&self, group: Option<u32>) {
        // This fails only if the terminal or the group has gone.
        if let Some(group) = group_or_own(group) {
            let _ = while_blocked(Signal::TTOU, || tcsetpgrp(&*self.0, group));
        }
    }

    /// Returns the terminal's current settings.
    pub fn modes(&self) -> Option<Modes> {
        tcgetattr(&*self.0).ok().map(Modes)
    }

    /// Applies settings that [`Self::modes`] returned earlier.
    pub fn restore(&self, modes: &Modes) {
        let _ = tcsetattr(&*self.0, OptionalActions::Now, &modes.0);
    }
}
