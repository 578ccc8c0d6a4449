//! Running a command in a process group of its own, which gets the terminal and follows job control as if it were in
//! ours.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use treewake_platform::clock;
use treewake_platform::process::child::{ChildState, Leader, WatchdogOptions, shell_status};
use treewake_platform::process::signals::{Caught, Signal, note_withheld_interrupt, undergo};
use treewake_platform::process::terminal::{Modes, Terminal};

use crate::error::{Error, Result};

/// The signals that this process handles while a group runs.
const HANDLED: [Signal; 7] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::TSTP, Signal::CONT, Signal::CHILD];
/// How long to wait for a group after SIGKILL. A process that is stuck in the kernel for longer is left behind.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// An event that the owner of a [`ProcessGroup`] has to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupEvent {
    /// The command itself has ended, with this status. This is reported once.
    Ended(u8),
    /// This process was asked to end, by this signal.
    Signalled(Signal),
}

/// A running command and its process group.
///
/// It handles this process's signals for as long as it exists, and dropping it kills what is left of the group. If this
/// process is killed, a watchdog in the group ends it as [`Self::end`] would.
pub struct ProcessGroup {
    leader: Leader,
    signals: Caught,
    terminal: Option<Terminal>,
    /// The terminal's settings from before the group first had it. This is `None` until the group needs the terminal.
    saved_modes: Option<Modes>,
    options: WatchdogOptions,
    has_ended: bool,
}

impl ProcessGroup {
    /// Starts a command. `grace` is the time between SIGTERM and SIGKILL when its group is ended.
    ///
    /// While the group has the terminal, Ctrl-C does not reach this process. With `reports_interrupts` it is reported
    /// as [`GroupEvent::Signalled`] all the same.
    pub fn spawn(command: Command, grace: Duration, reports_interrupts: bool) -> Result<Self> {
        let signals = Caught::new(&HANDLED).map_err(|error| Error::io("handle signals", error))?;
        let terminal = Terminal::open();
        // A script's background job and a pipeline share the foreground with others, who keep it until the command
        // asks.
        let lent = terminal.clone().filter(|terminal| terminal.is_input_and_output() && terminal.is_foreground(None));
        let saved_modes = lent.as_ref().and_then(Terminal::modes);
        let program = command.get_program().to_owned();
        let options = WatchdogOptions { grace, reports_interrupts };
        match Leader::spawn(command, lent.clone(), options) {
            Ok(leader) => Ok(Self { leader, signals, terminal, saved_modes, options, has_ended: false }),
            Err(error) => {
                if let Some(terminal) = lent {
                    terminal.set_foreground(None);
                }
                Err(Error::unstartable(&program, error))
            }
        }
    }

    /// Sends a signal to the group, and continues stopped members so that they act on it.
    pub fn signal(&self, signal: Signal) {
        self.leader.signal(signal);
        self.leader.signal(Signal::CONT);
    }

    /// Returns whether any member of the group is left.
    pub fn has_members(&self) -> bool {
        !self.leader.group_ends_by(Duration::ZERO)
    }

    /// Does what job control asks for, and returns the next event if there is one. This does not wait.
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
        let state = if self.has_ended { None } else { self.leader.state() };
        match state {
            Some(ChildState::Ended(status)) => return Some(self.finish(status)),
            _ if self.was_interrupted() => return Some(GroupEvent::Signalled(Signal::INT)),
            Some(ChildState::Stopped(signal)) => self.handle_stop(signal),
            None => {}
        }
        None
    }

    /// Does what job control asks for when the command has been stopped by `signal`.
    fn handle_stop(&mut self, signal: Signal) {
        match signal {
            Signal::TTIN | Signal::TTOU if self.is_in_foreground() => {
                if self.saved_modes.is_none() {
                    self.saved_modes = self.terminal.as_ref().and_then(Terminal::modes);
                }
                self.resume();
            }
            Signal::TTIN | Signal::TTOU => self.follow_stop(signal),
            _ if self.group_has_terminal() => self.follow_stop(Signal::TSTP),
            // This is not job control, so whoever stopped the command will continue it.
            _ => {}
        }
    }

    /// Returns whether a Ctrl-C that reaches the group is to be reported.
    fn wants_interrupts(&self) -> bool {
        self.options.reports_interrupts && self.saved_modes.is_some()
    }

    /// Returns whether the watchdog has acted on a Ctrl-C that is to be reported.
    fn was_interrupted(&mut self) -> bool {
        self.leader.check_watchdog() && self.wants_interrupts()
    }

    /// Does what [`Self::was_interrupted`] does, but waits for the watchdog, since a Ctrl-C can end the command before
    /// that has run. Take the terminal back first, so that any later Ctrl-C comes to this process.
    fn was_interrupted_at_all(&mut self) -> bool {
        if self.wants_interrupts() { self.leader.sync_watchdog() } else { self.was_interrupted() }
    }

    /// Takes the terminal back from a command that has ended, and returns the event for its end.
    fn finish(&mut self, status: ExitStatus) -> GroupEvent {
        self.has_ended = true;
        let had_terminal = self.take_terminal_back(self.options.reports_interrupts || status.signal().is_some());
        if self.was_interrupted_at_all() {
            return GroupEvent::Signalled(Signal::INT);
        }
        if had_terminal && status.signal() == Some(Signal::INT.as_raw()) {
            note_withheld_interrupt();
            if self.options.reports_interrupts {
                return GroupEvent::Signalled(Signal::INT);
            }
        }
        GroupEvent::Ended(shell_status(status))
    }

    /// Returns whether this process's own group has the terminal.
    fn is_in_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.is_foreground(None))
    }

    fn group_has_terminal(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.is_foreground(Some(self.leader.pid())))
    }

    /// Stops this process as the command has stopped, so that the shell takes over.
    fn follow_stop(&mut self, signal: Signal) {
        // If the command's group had the terminal, it took a signal that was meant for all of ours.
        undergo(signal, self.take_terminal_back(false));
        // Where no shell is in charge the kernel drops the stop, so go on. A reader in the background would only stop
        // again.
        if signal == Signal::TSTP {
            self.resume();
        }
    }

    /// Continues the group, and gives it the terminal if it needs that and this process has it.
    fn resume(&mut self) {
        if self.saved_modes.is_some()
            && !self.has_ended
            && let Some(terminal) = &self.terminal
            && terminal.is_foreground(None)
        {
            terminal.set_foreground(Some(self.leader.pid()));
        }
        self.leader.signal(Signal::CONT);
    }

    /// Takes the terminal back, and returns whether the group had it. With `restores_modes`, its settings are put back
    /// too.
    fn take_terminal_back(&self, restores_modes: bool) -> bool {
        let Some(terminal) = &self.terminal else { return false };
        if !self.group_has_terminal() {
            return false;
        }
        terminal.set_foreground(None);
        if restores_modes {
            self.restore_modes();
        }
        true
    }

    fn restore_modes(&self) {
        if let Some((terminal, modes)) = self.terminal.as_ref().zip(self.saved_modes.as_ref()) {
            terminal.restore(modes);
        }
    }

    /// Sends the group SIGTERM, and SIGKILL after the grace period. Returns when the group is gone.
    pub fn end(self) {
        self.end_with(Signal::TERM);
    }

    /// Does what [`Self::end`] does, with `first` in place of SIGTERM. Returns whether the group meanwhile got a Ctrl-C
    /// that is to be reported.
    pub fn end_with(mut self, first: Signal) -> bool {
        let mut was_interrupted = self.was_interrupted();
        let mut is_gone = false;
        if first != Signal::KILL {
            self.signal(first);
            is_gone = self.leader.group_ends_by(clock::elapsed().saturating_add(self.options.grace));
        }
        let had_terminal = self.take_terminal_back(false);
        // The watchdog cannot tell the terminal's signals from ours, nor from those that the command passes on to its group.
        if !matches!(first, Signal::INT | Signal::QUIT) {
            // This comes before the SIGKILL, which ends the watchdog too.
            was_interrupted |= self.was_interrupted_at_all();
        }
        if !is_gone {
            self.signal(Signal::KILL);
            self.leader.group_ends_by(clock::elapsed() + KILL_TIMEOUT);
        }
        if had_terminal {
            self.restore_modes();
        }
        was_interrupted
    }
}

impl AsFd for ProcessGroup {
    /// Returns a descriptor that is readable when there may be an event.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.take_terminal_back(true);
    }
}
