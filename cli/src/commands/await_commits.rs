//! `treewake await`, which waits for files to be committed.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use clap::Args;
use treewake::{Backend, CommitEvent, CommitObserver, Error, ErrorKind, Receipts, Root};

use crate::arguments::{BackendName, command_of, duration};
use crate::console::{Answer, Console, Failure, Outcome};
use crate::render::style::{BAD, DIM, GOOD, STRONG};
use crate::render::units::{bytes, counted, path, short};

/// Without `--timeout`, the wait goes on for this long after the command has failed. The command may have handed the
/// work to something else first, but most likely nothing will come.
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Example:\n  treewake await out/report.json --timeout 5m -- ./submit-job")]
pub(crate) struct Arguments {
    /// The files; their directories must exist
    #[arg(value_name = "FILE", required_unless_present = "check")]
    files: Vec<PathBuf>,
    /// How many commits to wait for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Exit 1 after this long [default: never, or 10s after CMD has failed]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// First append each line to this hash-chained log, synced
    #[arg(long, value_name = "LOG")]
    receipts: Option<PathBuf>,
    /// How commits are learned of [default: auto]
    #[arg(long)]
    backend: Option<BackendName>,
    /// Only verify a log of receipts; exit 1 if its chain is broken
    #[arg(long, value_name = "LOG", conflicts_with_all = ["files", "receipts", "command"])]
    check: Option<PathBuf>,
    /// Started once the watches are in place, and left running
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    if let Some(log) = &arguments.check {
        return check(log, console);
    }
    let is_awaited = |log: &&PathBuf| arguments.files.iter().any(|file| Root::new(file).ok() == Root::new(log).ok());
    if let Some(log) = arguments.receipts.iter().find(is_awaited) {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{} is both awaited and the log of receipts; name another log", path(log)),
        )
        .into());
    }
    let observer = CommitObserver::arm(&arguments.files, arguments.backend.map_or(Backend::Auto, Backend::from))?;
    let mut receipts = arguments.receipts.as_ref().map(Receipts::open).transpose()?;
    let mut report = |console: &mut Console, event: &CommitEvent| -> Result<(), Failure> {
        if let Some(receipts) = &mut receipts {
            receipts.append(event)?;
        }
        Ok(console.answer(event, |console| print(console, event))?)
    };
    console.decide(false);
    report(console, &observer.armed())?;
    let mut wait = Wait::start(observer, arguments)?;
    // With receipts, the wait goes on after its reader has left, so that the next commit still reaches the log.
    if arguments.receipts.is_none() {
        console.end_when_unread();
    }
    for seen in 0..arguments.count {
        let Some(commit) = wait.next_commit(console)? else {
            let cause = wait.failure.map(|(status, _)| format!("; the command had failed ({status})"));
            let expected = counted(arguments.count, "commit");
            console.warn(format_args!("timed out after {seen} of {expected}{}", cause.unwrap_or_default()));
            return Ok(Answer::No);
        };
        console.decide(seen + 1 == arguments.count);
        report(console, &commit)?;
    }
    Ok(Answer::Yes)
}

/// What the threads of a [`Wait`] send.
enum Message {
    /// The observer's next result. `None` is the end of `--timeout`.
    Commit(treewake::Result<Option<CommitEvent>>),
    /// The command ended without success.
    CommandFailed(ExitStatus),
}

/// A wait for commits that also notices the command's failure. The observer and the command each have a thread.
struct Wait {
    messages: Receiver<Message>,
    has_timeout: bool,
    /// How and when the command failed, if it has.
    failure: Option<(ExitStatus, Instant)>,
}

impl Wait {
    /// Starts the command, if there is one, and the clock of `--timeout`.
    fn start(observer: CommitObserver, arguments: &Arguments) -> Result<Self, Error> {
        let (sender, messages) = sync_channel(0);
        if let Some(program) = arguments.command.first() {
            let mut child = command_of(&arguments.command).spawn().map_err(|error| {
                let message = format!("cannot run {}: {error}; check its name and mode", path(program.as_ref()));
                Error::new(ErrorKind::StartFailed, message)
            })?;
            let sender = sender.clone();
            spawn_thread(move || {
                if let Ok(status) = child.wait()
                    && !status.success()
                {
                    let _ = sender.send(Message::CommandFailed(status));
                }
            })?;
        }
        let Arguments { count, timeout, .. } = *arguments;
        spawn_thread(move || observe(observer, count, timeout.unwrap_or(Duration::MAX), &sender))?;
        Ok(Self { messages, has_timeout: timeout.is_some(), failure: None })
    }

    /// Returns the next commit, or `None` when the time is up. A failure of the command is reported as it happens.
    fn next_commit(&mut self, console: &mut Console) -> Result<Option<CommitEvent>, Error> {
        loop {
            let message = match self.failure {
                Some((_, failed_at)) if !self.has_timeout => {
                    self.messages.recv_timeout(TIMEOUT_AFTER_FAILURE.saturating_sub(failed_at.elapsed())).ok()
                }
                _ => self.messages.recv().ok(),
            };
            match message {
                Some(Message::Commit(commit)) => return commit,
                Some(Message::CommandFailed(status)) => {
                    self.failure = Some((status, Instant::now()));
                    let limit = if self.has_timeout {
                        "until --timeout".into()
                    } else {
                        format!("for {}s more (--timeout sets another limit)", TIMEOUT_AFTER_FAILURE.as_secs())
                    };
                    console.warn(format_args!("the command failed ({status}); still waiting for a commit {limit}"));
                }
                None => return Ok(None),
            }
        }
    }
}

/// Sends the observer's next `count` results, or as many as are received.
fn observe(mut observer: CommitObserver, count: u64, timeout: Duration, sender: &SyncSender<Message>) {
    let began = Instant::now();
    for _ in 0..count {
        let commit = observer.next_commit(timeout.saturating_sub(began.elapsed()));
        if sender.send(Message::Commit(commit)).is_err() {
            break;
        }
    }
}

fn spawn_thread(body: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    match std::thread::Builder::new().spawn(body) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::new(
            ErrorKind::Io,
            format!("cannot start a thread: {error}; check this user's limits (ulimit -a)"),
        )),
    }
}

fn print(console: &mut Console, event: &CommitEvent) -> io::Result<()> {
    let out = &mut console.out;
    let palette = console.palette;
    match event {
        CommitEvent::Armed { watches, paths, .. } => {
            writeln!(
                out,
                "{}",
                palette.paint(
                    DIM,
                    format_args!("armed: {} with {}", counted(paths.len(), "file"), counted(*watches, "watch"))
                )
            )
        }
        CommitEvent::Committed { path: file, size, hash, .. } => {
            let details = format_args!("{}, hash {}", bytes(*size), short(*hash));
            writeln!(
                out,
                "{} {}  {}",
                palette.paint(GOOD, "committed"),
                palette.paint(STRONG, path(file)),
                palette.paint(DIM, details)
            )
        }
        other => writeln!(out, "{other:?}"),
    }
}

/// Runs `await --check`.
fn check(log: &Path, console: &mut Console) -> Outcome {
    let check = Receipts::check(log)?;
    let palette = console.palette;
    let verdict = console.decide(check.ok);
    console.answer(&check, |console| match &check.fault {
        None => writeln!(
            console.out,
            "{} {}, the last {}",
            palette.paint(GOOD, "verified"),
            counted(check.lines, "receipt"),
            check.head
        ),
        Some(fault) => writeln!(console.out, "{} {fault}", palette.paint(BAD, "broken:")),
    })?;
    Ok(verdict)
}
