//! A command in a process group of its own, which has the terminal and follows job control as if it were in ours.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use treewake_platform::clock;
use treewake_platform::process::child::{ChildState, Leader, shell_status};
use treewake_platform::process::signals::{Caught, Signal, note_withheld_interrupt, undergo};
use treewake_platform::process::terminal::{Modes, Terminal};

use crate::error::{Error, Result};

const HANDLED: [Signal; 7] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::TSTP, Signal::CONT, Signal::CHILD];
/// A killed process that is in the kernel for longer than this is not waited for.
const DYING: Duration = Duration::from_secs(2);

/// What a [`ProcessGroup`] has to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupEvent {
    /// The command itself has ended, with this status. It is told once.
    Ended(u8),
    /// This process is asked to end.
    Signalled(Signal),
}

/// A running command. It handles this process's signals for as long as it exists, and its drop kills what is left.
pub struct ProcessGroup {
    leader: Leader,
    signals: Caught,
    terminal: Option<Terminal>,
    /// The terminal's settings from before the group first had it. `None` while the group has no use for it.
    lent: Option<Modes>,
    /// A member that only dies of Ctrl-C, which we do not hear while the group has the terminal.
    listener: Option<Child>,
    listens: bool,
    has_ended: bool,
}

impl ProcessGroup {
    /// With `listens`, Ctrl-C is told as a signal to this process even while the group has the terminal.
    pub fn spawn(command: Command, listens: bool) -> Result<Self> {
        let signals = Caught::new(&HANDLED).map_err(|error| Error::io("handle signals", &error))?;
        let terminal = Terminal::open();
        // A script's background job and a pipeline share the foreground with others, who keep it until the command asks.
        let lending =
            terminal.clone().filter(|terminal| terminal.is_input_and_output() && terminal.is_foreground(None));
        let (lent, program) = (lending.as_ref().and_then(Terminal::modes), command.get_program().to_owned());
        let leader = Leader::spawn(command, lending.clone()).map_err(|error| {
            lending.iter().for_each(|terminal| terminal.set_foreground(None));
            Error::unstartable(&program, &error)
        })?;
        let mut group = Self { leader, signals, terminal, lent, listener: None, listens, has_ended: false };
        group.listen();
        Ok(group)
    }

    fn listen(&mut self) {
        if self.listens && self.lent.is_some() && self.listener.is_none() {
            // It also ends when we do. Without it, only a command that dies of Ctrl-C tells of one.
            let mut cat = Command::new("cat");
            cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            self.listener = cat.process_group(self.leader.pid() as i32).spawn().ok();
        }
    }

    /// Sends a signal to the group, and lets a stopped member act on it.
    pub fn signal(&self, signal: Signal) {
        self.leader.signal(signal);
        self.leader.signal(Signal::CONT);
    }

    /// Whether any member is left.
    pub fn has_members(&self) -> bool {
        !self.leader.group_ends_by(Duration::ZERO)
    }

    /// Does what job control asks for, and returns without waiting.
    pub fn next_event(&mut self) -> Option<GroupEvent> {
        while let Some((signal, _)) = self.signals.take() {
            match signal {
                Signal::CHILD => {}
                Signal::CONT => self.resume(),
                Signal::TSTP => {
                    self.leader.signal(signal);
                    self.follow_stop(signal);
                }
                _ => return Some(GroupEvent::Signalled(signal)),
            }
        }
        let is_interrupt = |signal| self.listens && [Signal::INT, Signal::QUIT].map(Signal::as_raw).contains(&signal);
        let state = self.leader.state().filter(|_| !self.has_ended);
        if let Some(listener) = &mut self.listener {
            // A signal that is fatal decides the status when it is sent, so this one does not hide it.
            let status = match state {
                Some(ChildState::Ended(_)) => listener.kill().and_then(|()| listener.wait()).ok(),
                _ => listener.try_wait().ok().flatten(),
            };
            self.listener.take_if(|_| status.is_some());
            if status.and_then(|status| status.signal()).is_some_and(is_interrupt) {
                return Some(GroupEvent::Signalled(Signal::INT));
            }
        }
        match state? {
            ChildState::Ended(status) => {
                self.has_ended = true;
                let had_terminal = self.take_terminal_back(self.listens || status.signal().is_some());
                let was_interrupted = had_terminal && status.signal() == Some(Signal::INT.as_raw());
                if was_interrupted {
                    note_withheld_interrupt();
                }
                return Some(if was_interrupted && self.listens {
                    GroupEvent::Signalled(Signal::INT)
                } else {
                    GroupEvent::Ended(shell_status(status))
                });
            }
            ChildState::Stopped(Signal::TTIN | Signal::TTOU) if self.is_in_foreground() => {
                self.lent = self.lent.take().or_else(|| self.terminal.as_ref()?.modes());
                self.resume();
            }
            ChildState::Stopped(signal @ (Signal::TTIN | Signal::TTOU)) => self.follow_stop(signal),
            ChildState::Stopped(_) if self.has_terminal() => self.follow_stop(Signal::TSTP),
            // Whoever froze it will thaw it.
            ChildState::Stopped(_) => {}
        }
        None
    }

    fn is_in_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.is_foreground(None))
    }

    fn has_terminal(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.is_foreground(Some(self.leader.pid())))
    }

    /// Stops as the command has, so that the shell takes over.
    fn follow_stop(&mut self, signal: Signal) {
        // Had the group not had the terminal, the signal would have reached all of ours.
        undergo(signal, self.take_terminal_back(false));
        // Where no shell is in charge the kernel drops the stop. A reader in the background would only stop again.
        if signal == Signal::TSTP {
            self.resume();
        }
    }

    fn resume(&mut self) {
        if self.lent.is_some() && !self.has_ended && self.is_in_foreground() {
            self.terminal.iter().for_each(|terminal| terminal.set_foreground(Some(self.leader.pid())));
            self.listen();
        }
        self.leader.signal(Signal::CONT);
    }

    /// Returns whether the group had it. With `undoes_modes`, its settings are as before too.
    fn take_terminal_back(&self, undoes_modes: bool) -> bool {
        let Some(terminal) = self.terminal.as_ref().filter(|_| self.has_terminal()) else { return false };
        terminal.set_foreground(None);
        self.lent.iter().filter(|_| undoes_modes).for_each(|modes| terminal.restore(modes));
        true
    }

    /// Sends the group SIGTERM, and after `grace` SIGKILL. Returns when it is gone.
    pub fn end(self, grace: Duration) {
        for (signal, time) in [(Signal::TERM, grace), (Signal::KILL, DYING)] {
            self.signal(signal);
            if self.leader.group_ends_by(clock::elapsed().saturating_add(time)) {
                break;
            }
        }
    }
}

impl AsFd for ProcessGroup {
    /// Readable when there may be news.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.take_terminal_back(true);
        if let Some(mut listener) = self.listener.take() {
            let _ = listener.kill().and_then(|()| listener.wait());
        }
    }
}
