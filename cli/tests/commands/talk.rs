//! Talking to a running command line by line, and inspecting other processes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use treewake_testkit::{DEADLINE, Lab, Terminal};

use crate::helpers::await_end;
use crate::support::BINARY;

/// A running command with piped input and output. It is killed when it is dropped.
pub(crate) struct Talk {
    pub(crate) child: Child,
    lines: Receiver<String>,
}

impl Talk {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a command");
        let (sender, lines) = channel();
        let output = BufReader::new(child.stdout.take().expect("its output"));
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, lines }
    }

    /// Waits for the next line of output.
    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(DEADLINE).expect("a line")
    }

    /// Waits for the next line of output, which must be a pid.
    #[track_caller]
    pub(crate) fn pid_line(&self) -> Pid {
        pid(&self.line())
    }

    /// Writes a line to the command's input.
    pub(crate) fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().expect("its input"), "{line}").expect("a line");
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Waits for the command's end, and returns its exit code.
    #[track_caller]
    pub(crate) fn end(&mut self) -> Option<i32> {
        await_end(self.pid());
        self.child.wait().expect("its end").code()
    }

    /// Returns the lines that are left, once every writer has ended.
    pub(crate) fn rest(&self) -> Vec<String> {
        std::iter::from_fn(|| self.lines.recv_timeout(DEADLINE).ok()).collect()
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
pub(crate) fn pid(text: &str) -> Pid {
    text.trim().parse().ok().and_then(Pid::from_raw).unwrap_or_else(|| panic!("no pid: {text:?}"))
}

/// Returns one field of a process's status, or nothing if it has been reaped.
pub(crate) fn status_line(pid: Pid, key: &str) -> String {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(line).unwrap_or_default()
}

pub(crate) fn is_alive(pid: Pid) -> bool {
    status_line(pid, "State").starts_with(['R', 'S', 'D', 'T', 't'])
}

/// Polls until a condition holds. This is for states that the kernel announces to nobody.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns a command that finds the binary under test as `treewake`.
pub(crate) fn with_treewake(lab: &Lab, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = lab.command(program);
    let bin = BINARY.trim_end_matches("/treewake");
    command.env("PATH", format!("{bin}:{}", std::env::var("PATH").expect("a PATH")));
    command
}

/// Starts an interactive shell with job control, at its prompt.
pub(crate) fn shell(lab: &Lab) -> Terminal {
    let mut bash = with_treewake(lab, "bash");
    bash.args(["--norc", "--noprofile", "--noediting", "-ib"])
        .env("PS1", "prompt> ")
        .env("NO_COLOR", "1")
        .env("LC_ALL", "C");
    let mut terminal = Terminal::run(bash);
    terminal.expect("prompt> ");
    terminal.send("stty -echo\n");
    terminal.expect("prompt> ");
    terminal
}

/// Returns whether a program is installed. If not, the test is skipped.
pub(crate) fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_there = std::env::split_paths(&path).any(|dir| dir.join(program).exists());
    if !is_there {
        treewake_testkit::skip(&format!("{program} is not installed"));
    }
    is_there
}
