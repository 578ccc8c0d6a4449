//! `treewake diff`, which shows how the source's contents differ between two points, or from one to now.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use treewake::{Diff, DiffQuery};

use super::POINT_HELP;
use crate::arguments::WorktreeArguments;
use crate::console::{Console, Failure, Outcome};
use crate::filter::FilterArgs;
use crate::habits::{POINT_OR_PATH, if_root_is_mistaken};
use crate::pager::PagerArguments;
use crate::render::patch::PatchWriter;
use crate::render::stat::{screen_width, write_stat};
use crate::render::units::path;

#[derive(Args)]
#[command(after_help = format!("{POINT_HELP}\n\nThe output is a patch that `git apply` reads. The exit code is 1 if content \
    that it needs is missing.\n\nExample:\n  treewake diff --since @10m --stat"))]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// Start from this point [default: last]
    #[arg(long, value_name = "POINT")]
    since: Option<String>,
    /// End at this point [default: the source as it is now]
    #[arg(long, value_name = "POINT")]
    until: Option<String>,
    /// Count the changed lines of each file, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Exit 1 if anything differs
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    pager: PagerArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let worktree = arguments.worktree.open(console)?;
    let mut query = DiffQuery::new().filter(arguments.filter.filter()?);
    if let Some(since) = &arguments.since {
        query = query.since(since);
    }
    if let Some(until) = &arguments.until {
        query = query.until(until);
    }
    let diff = worktree.diff(&query).map_err(if_root_is_mistaken(&worktree, POINT_OR_PATH))?;
    let problems = diff.problems().to_vec();
    let may_pass = !arguments.exit_code || diff.is_empty();
    let (printed, missing) = if console.json || arguments.stat {
        print_summary(arguments, console, diff)?
    } else {
        print_patch(arguments, console, diff)?
    };
    let verdict = console.decide(may_pass && missing.is_empty());
    printed?;
    if !console.json {
        console.warn_of(&problems);
    }
    console.warn_of_each(&missing, "more missing path", |missing| {
        format!("{} is missing from the diff: its content was not kept, or is damaged", path(missing))
    });
    Ok(verdict)
}

/// How the printing went, and the paths whose content is missing. Those decide the exit code even if the reader has left.
type Shown = (io::Result<()>, Vec<PathBuf>);

fn print_summary(arguments: &Arguments, console: &mut Console, diff: Diff) -> Result<Shown, Failure> {
    let summary = diff.summarize()?;
    let printed = console.answer(&summary, |console| {
        let palette = console.palette;
        write_stat(&mut arguments.pager.open(console), palette, screen_width(), &summary.changes)
    });
    Ok((printed, summary.missing))
}

fn print_patch(arguments: &Arguments, console: &mut Console, diff: Diff) -> Result<Shown, Failure> {
    let writer = PatchWriter::new(console.palette, console.is_terminal);
    let mut out = arguments.pager.open(console);
    let mut printed = Ok(());
    let missing = diff.for_each_line(|line| {
        printed = writer.write_line(&mut out, &line);
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok((printed.and_then(|()| out.flush()), missing))
}
