//! `treewake log`, which prints the retained journal.

use std::io::{self, Write};
use std::ops::ControlFlow;

use clap::Args;
use treewake::{LogEvent, LogRecord};

use crate::arguments::WorktreeArguments;
use crate::console::{Answer, Console, Outcome};
use crate::render::changes::write_changes;
use crate::render::style::DIM;
use crate::render::units::{counted, short};

#[derive(Args)]
#[command(after_help = "Example:\n  treewake log --json | jq 'select(.type == \"end\").reason'")]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let mut printed = Ok(());
    arguments.worktree.open(console)?.log(|record| {
        printed = console.answer(&record, |console| print(console, &record));
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(printed.map(|()| Answer::Yes)?)
}

fn print(
    console: &mut Console,
    LogRecord { event, time, seq, incarnation, token, digest, .. }: &LogRecord,
) -> io::Result<()> {
    let palette = console.palette;
    let out = &mut console.out;
    write!(out, "{}  ", palette.paint(DIM, humantime::format_rfc3339_seconds(*time)))?;
    match event {
        LogEvent::Changes { late, changes, .. } => {
            let batch = if *late { "late".into() } else { format!("batch {seq}") };
            writeln!(out, "{batch}: {}  {}", counted(changes.len(), "change"), palette.paint(DIM, token))?;
            write_changes(out, palette, "  ", changes.iter().cloned(), usize::MAX)
        }
        LogEvent::Seal => writeln!(out, "sealed as {}", short(*digest)),
        LogEvent::Start { pid, .. } => writeln!(out, "helper {incarnation} started, pid {pid}"),
        LogEvent::End { reason, .. } => writeln!(out, "helper {incarnation} ended: {reason}"),
        other => writeln!(out, "{other:?}"),
    }
}
