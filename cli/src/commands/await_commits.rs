//! `treewake await`, which waits for files to be committed.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use clap::Args;
use treewake::{Backend, CommitEvent, CommitObserver, Error, ErrorKind, Receipts, Root};

use crate::arguments::{BackendName, duration};
use crate::console::{Answer, Console, Outcome};
use crate::render::style::{BAD, DIM, GOOD, STRONG};
use crate::render::units::{bytes, counted, path, short};

#[derive(Args)]
#[command(after_help = "Example:\n  treewake await out/report.json --timeout 5m -- ./submit-job")]
pub(crate) struct Arguments {
    /// The files; their directories must exist
    #[arg(value_name = "FILE", required_unless_present = "check")]
    files: Vec<PathBuf>,
    /// How many commits to wait for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Exit 1 after this long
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
    let mut observer = CommitObserver::arm(&arguments.files, arguments.backend.map_or(Backend::Auto, Backend::from))?;
    let mut receipts = arguments.receipts.as_ref().map(Receipts::open).transpose()?;
    let mut report = |console: &mut Console, event: &CommitEvent| -> Outcome {
        receipts.iter_mut().try_for_each(|receipts| receipts.append(event))?;
        Ok(console.answer(event, |console| print(console, event)).map(|()| Answer::Yes)?)
    };
    console.decide(false);
    report(console, &observer.armed())?;
    if let [program, rest @ ..] = &arguments.command[..] {
        let unstartable = |error| {
            Error::new(
                ErrorKind::StartFailed,
                format!("cannot run {}: {error}; check its name and mode", path(program.as_ref())),
            )
        };
        warn_if_it_fails(Command::new(program).args(rest).spawn().map_err(unstartable)?);
    }
    // With receipts, the wait goes on after its reader has left, so that the next commit still reaches the log.
    if arguments.receipts.is_none() {
        console.end_when_unread();
    }
    let began = Instant::now();
    for seen in 0..arguments.count {
        let Some(commit) =
            observer.next_commit(arguments.timeout.unwrap_or(Duration::MAX).saturating_sub(began.elapsed()))?
        else {
            console.warn(format_args!("timed out after {seen} of {}", counted(arguments.count, "commit")));
            return Ok(Answer::No);
        };
        console.decide(seen + 1 == arguments.count);
        report(console, &commit)?;
    }
    Ok(Answer::Yes)
}

/// The wait goes on, since what the command set off may still commit.
fn warn_if_it_fails(mut child: Child) {
    let warn = move || {
        if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
            Console::new(false).warn(format_args!("the command failed ({status}); still waiting for a commit"));
        }
    };
    // Without a thread there is only no warning.
    let _ = std::thread::Builder::new().spawn(warn);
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
