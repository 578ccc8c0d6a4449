//! Showing long output through the user's pager.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, ChildStdin, Command, Stdio};

use clap::Args;
use treewake_platform::process::signals::{Caught, Signal};

use crate::arguments::command_of;
use crate::console::Console;

#[derive(Args)]
pub(crate) struct PagerArguments {
    /// Do not use a pager on a terminal
    #[arg(long)]
    no_pager: bool,
}

impl PagerArguments {
    /// Returns a writer for the command's output, which goes through a pager if a person is reading it.
    pub(crate) fn open<'a>(&self, console: &'a mut Console) -> Paged<'a> {
        let is_wanted = console.is_terminal && !console.json && !self.no_pager;
        Paged { console, unstarted: is_wanted.then(chosen_pager).flatten(), pager: None }
    }
}

/// Standard output, or a pager in front of it. The pager starts at the first write, so an error or an empty answer has
/// none. Dropping this waits until the user has left the pager.
pub(crate) struct Paged<'a> {
    console: &'a mut Console,
    unstarted: Option<Command>,
    pager: Option<Pager>,
}

struct Pager {
    input: BufWriter<ChildStdin>,
    child: Child,
    /// Holds back the keyboard's signals. Dying of one would give the terminal to the shell while the pager still uses it.
    held_signals: Option<Caught>,
}

impl Pager {
    fn start(mut command: Command) -> Option<Self> {
        let held_signals = Caught::new(&[Signal::INT, Signal::QUIT]).ok();
        let mut child = command.stdin(Stdio::piped()).spawn().ok()?;
        Some(Self { input: BufWriter::new(child.stdin.take()?), child, held_signals })
    }
}

impl Write for Paged<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.console.bar.clear();
        if let Some(command) = self.unstarted.take() {
            self.pager = Pager::start(command);
        }
        match &mut self.pager {
            Some(pager) => pager.input.write(bytes),
            None => self.console.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.pager {
            Some(pager) => pager.input.flush(),
            None => self.console.out.flush(),
        }
    }
}

impl Drop for Paged<'_> {
    fn drop(&mut self) {
        self.console.bar.clear();
        if let Some(Pager { input, mut child, held_signals }) = self.pager.take() {
            drop(input);
            // How the pager ends has no bearing on the command's answer.
            let _ = child.wait();
            drop(held_signals);
        }
    }
}

/// Returns the pager that the environment asks for, or `None` if it asks for none.
fn chosen_pager() -> Option<Command> {
    let line = ["TREEWAKE_PAGER", "PAGER"].into_iter().find_map(std::env::var_os);
    let mut command = parse_command(&line.unwrap_or_else(|| OsString::from("less")))?;
    if std::env::var_os("LESS").is_none() {
        // With these, less ends at once if the text fits, passes colours on, and leaves the text on the screen.
        command.env("LESS", "FRX");
    }
    Some(command)
}

/// Reads a pager's command line. Plain words are run without a shell, so that a missing program is noticed in time to do
/// without it.
fn parse_command(line: &OsStr) -> Option<Command> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" -_./+,:".contains(byte);
    let words: Vec<_> = if line.as_bytes().iter().all(is_plain) {
        line.to_str()?.split_whitespace().map(OsString::from).collect()
    } else {
        vec!["/bin/sh".into(), "-c".into(), line.into()]
    };
    (!words.is_empty() && words != ["cat"]).then(|| command_of(&words))
}
