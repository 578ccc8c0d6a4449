//! `treewake forks`, which counts the processes that a command or the host starts.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use serde::Serialize;
use treewake::{Error, ErrorKind};
use treewake_host::{Forks, HostRate, Method};

use crate::arguments::{command_of, duration};
use crate::console::{Answer, Console, Failure, Outcome};
use crate::render::forks::{write_account, write_comparison, write_host};
use crate::render::style::Palette;
use crate::render::units::path;

/// How long `--host` measures without `--for`.
const DEFAULT_HOST_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, ValueEnum)]
enum MethodName {
    Auto,
    Perf,
    Ptrace,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["command", "compare", "host"]))]
#[command(
    override_usage = "treewake forks [OPTIONS] -- CMD...\n       treewake forks [OPTIONS] --compare BEFORE AFTER\n       \
    treewake forks --host [--for DURATION] [--max-rate N]"
)]
#[command(
    after_help = "Exits with CMD's status if it failed, else 1 if it is over budget, or inexact with a budget.\n\n\
    Examples:\n  treewake forks --budget 40 -- ./one-cycle.sh\n  treewake forks --compare ./old.sh ./new.sh"
)]
pub(crate) struct Arguments {
    /// The most processes that pass, CMD's own included
    #[arg(long, value_name = "N")]
    budget: Option<u64>,
    /// Run this often, and give the medians
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroU32,
    /// End the whole tree after this long; with --host, how long to watch [default with --host: 10s]
    #[arg(long = "for", value_name = "DURATION", value_parser = time, allow_hyphen_values = true)]
    time: Option<Duration>,
    /// Count until the last descendant has ended
    #[arg(long)]
    wait_all: bool,
    /// How to count; auto takes perf where it is allowed
    #[arg(long, default_value = "auto")]
    method: MethodName,
    /// Write the report here
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run both with `sh -c`; exit 1 unless output and status are identical and AFTER is within any budget
    #[arg(long, num_args = 2, value_names = ["BEFORE", "AFTER"], action = clap::ArgAction::Set)]
    compare: Vec<OsString>,
    /// Measure the whole host instead
    #[arg(long, conflicts_with_all = ["budget", "runs", "wait_all", "method"])]
    host: bool,
    /// Exit 1 if the host starts more tasks a second
    #[arg(long, value_name = "N", value_parser = rate, conflicts_with_all = ["command", "compare"])]
    max_rate: Option<f64>,
    /// The command to count; it keeps its input and output, and the report goes to standard error
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Parses the value of `--for`.
fn time(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if time.is_zero() { Err("give a time above zero".into()) } else { Ok(time) }
}

/// Parses the value of `--max-rate`.
fn rate(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|rate| *rate >= 0.0).ok_or("give a number of tasks a second")
}

fn unwritable(file: &Path, error: &io::Error) -> Failure {
    Error::new(ErrorKind::Io, format!("cannot write the report to {}: {error}; name another --output", path(file)))
        .into()
}

/// Where the report goes.
///
/// An output file is opened before the run, so that a long run is not in vain, and is emptied only once there is a
/// report.
struct Destination<'a> {
    file: Option<(&'a Path, File)>,
    is_stdout: bool,
    json: bool,
}

impl Destination<'_> {
    /// Writes `report` as JSON, or else as `render` shows it.
    fn write(
        self,
        console: &mut Console,
        report: &impl Serialize,
        render: impl FnOnce(&mut Vec<u8>, Palette) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut text = Vec::new();
        let is_terminal = if self.is_stdout { console.is_terminal } else { io::stderr().is_terminal() };
        if self.json {
            writeln!(text, "{}", serde_json::to_string(report).map_err(io::Error::from)?)?;
        } else {
            render(&mut text, Palette::for_stream(self.file.is_none() && is_terminal))?;
        }
        match self.file {
            Some((name, mut file)) => {
                // This fails for a pipe or a device, which need no emptying.
                let _ = file.set_len(0);
                file.write_all(&text).map_err(|error| unwritable(name, &error))
            }
            None if self.is_stdout => Ok(console.out.write_all(&text)?),
            // The exit code must still be CMD's if nobody reads this.
            None => io::stderr().write_all(&text).or(Ok(())),
        }
    }
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let open = |name| File::options().append(true).create(true).open(name).map_err(|error| unwritable(name, &error));
    let file = arguments.output.as_deref().map(|name| open(name).map(|file| (name, file))).transpose()?;
    let destination = Destination { file, is_stdout: arguments.command.is_empty(), json: console.json };
    if arguments.host {
        let rate = HostRate::measure(arguments.time.unwrap_or(DEFAULT_HOST_TIME))?;
        let verdict = console.decide(arguments.max_rate.is_none_or(|limit| rate.tasks_per_second <= limit));
        destination.write(console, &rate, |out, palette| write_host(out, palette, &rate, arguments.max_rate))?;
        return Ok(verdict);
    }
    let mut forks = Forks::new().wait_all(arguments.wait_all).relay_signals(true);
    if let Some(budget) = arguments.budget {
        forks = forks.budget(budget);
    }
    if let Some(time) = arguments.time {
        forks = forks.stop_after(time);
    }
    let forks = match arguments.method {
        MethodName::Auto => forks,
        MethodName::Perf => forks.method(Method::Perf),
        MethodName::Ptrace => forks.method(Method::Ptrace),
    };
    if let [before, after] = &arguments.compare[..] {
        let shell = |script: &OsString| command_of(&["sh".into(), "-c".into(), script.clone()]);
        let comparison = forks.compare(arguments.runs, || shell(before), || shell(after))?;
        let verdict = console.decide(comparison.passed());
        destination.write(console, &comparison, |out, _| write_comparison(out, &comparison, [before, after]))?;
        return Ok(verdict);
    }
    let account = forks.run_many(arguments.runs, || command_of(&arguments.command))?;
    destination.write(console, &account, |out, palette| write_account(out, palette, &account))?;
    Ok(if account.failed() { Answer::Status(account.status) } else { account.passed().into() })
}
