//! `treewake idle`, which reports forgotten terminal sessions.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use treewake::{Printable, StateHome};
use treewake_host::{Idle, IdleReport, Notifier, Verdict};

use crate::arguments::duration;
use crate::console::{Answer, Console, Outcome};
use crate::render::style::{DIM, GOOD, STRONG, WARNING};
use crate::render::units::{bytes, counted, path, span};

/// The table cuts a command line after this many characters.
const MAX_COMMAND_WIDTH: usize = 70;

#[derive(Args)]
#[command(after_help = "It never signals a process. TREEWAKE_DISABLE_IDLE=1 makes it do nothing.\n\n\
    Example:\n  treewake idle --match my-agent --under ~/worktrees --notify 'mail -s idle \"$USER\"'")]
pub(crate) struct Arguments {
    /// Processes whose command line matches [default: any session leader]
    #[arg(long = "match", value_name = "REGEX", allow_hyphen_values = true)]
    matching: Option<String>,
    /// Only those whose current directory is under this one
    #[arg(long, value_name = "DIR")]
    under: Option<PathBuf>,
    /// Only those that have been idle for this long
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, default_value = "48h")]
    older: Duration,
    /// Leave out the pids and directories that this file lists, one a line
    #[arg(long, value_name = "FILE")]
    mapped: Option<PathBuf>,
    /// Take idle time from the mtime of this path, with {pid} and {cwd} filled in, and not from the terminal
    #[arg(long, value_name = "TEMPLATE")]
    activity: Option<OsString>,
    /// A session is busy while a command line in its tree matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    busy: Option<String>,
    /// Run this with `sh -c`, with the JSON on its input, when there is a new session
    #[arg(long, value_name = "CMD")]
    notify: Option<OsString>,
    /// Append a line of JSON for each new session
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    if std::env::var_os("TREEWAKE_DISABLE_IDLE").is_some_and(|value| !value.is_empty() && value != "0") {
        return Ok(Answer::Yes);
    }
    let mut report = filters(arguments)?.survey()?;
    if arguments.notify.is_some() || arguments.log.is_some() {
        let mut notifier = Notifier::new(StateHome::from_env()?.path());
        if let Some(script) = &arguments.notify {
            notifier = notifier.command(script);
        }
        if let Some(log) = &arguments.log {
            notifier = notifier.log(log);
        }
        notifier.tell(&mut report)?;
    }
    console.answer(&report, |console| print(console, &report, arguments.older))?;
    if let Some(error) = &report.notify_error {
        console.warn(format_args!("the --notify command failed ({error}); it is tried again next time"));
    }
    Ok(Answer::Yes)
}

/// Returns the filters that the flags describe.
fn filters(arguments: &Arguments) -> treewake_host::Result<Idle> {
    let mut idle = Idle::new().older(arguments.older);
    if let Some(pattern) = &arguments.matching {
        idle = idle.matching(pattern)?;
    }
    if let Some(pattern) = &arguments.busy {
        idle = idle.busy(pattern)?;
    }
    if let Some(dir) = &arguments.under {
        idle = idle.under(dir)?;
    }
    if let Some(file) = &arguments.mapped {
        idle = idle.mapped(file);
    }
    if let Some(template) = &arguments.activity {
        idle = idle.activity(template);
    }
    Ok(idle)
}

fn print(console: &mut Console, IdleReport { sessions, notified, .. }: &IdleReport, older: Duration) -> io::Result<()> {
    let palette = console.palette;
    let out = &mut console.out;
    let older = humantime::format_duration(older);
    if sessions.is_empty() {
        return writeln!(out, "no session has been idle for {older}");
    }
    writeln!(out, "{}", palette.paint(DIM, "    PID  VERDICT    IDLE   AGE      MEMORY  COMMAND"))?;
    for session in sessions {
        let verdict =
            palette.paint(if session.verdict == Verdict::Safe { GOOD } else { WARNING }, session.verdict.as_str());
        let idle = session.idle.map_or("?".into(), span);
        let age = span(session.age);
        let mut command = Printable(session.command.as_bytes()).to_string();
        if let Some((cut, _)) = command.char_indices().nth(MAX_COMMAND_WIDTH) {
            command.replace_range(cut.., "…");
        }
        let memory = bytes(session.rss_bytes);
        writeln!(out, "{:>7}  {verdict:9} {idle:>5} {age:>5} {memory:>11}  {command}", session.pid)?;
        let [tty, cwd] = [&session.tty, &session.cwd]
            .map(|place| place.as_deref().map_or("?".into(), |place| path(place).to_string()));
        writeln!(out, "{:9}{}", "", palette.paint(DIM, format_args!("{tty} in {cwd}: {}", session.reason)))?;
    }
    let safe: Vec<_> = sessions.iter().filter(|session| session.verdict == Verdict::Safe).collect();
    let held = bytes(safe.iter().map(|session| session.rss_bytes).sum());
    let all = counted(sessions.len(), "idle session");
    let notified = if *notified { "; notified" } else { "" };
    writeln!(out, "{}, {} safe to end, holding {held}{notified}", palette.paint(STRONG, all), safe.len())
}
