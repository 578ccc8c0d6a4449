//! `treewake undo`, which takes back the changes since a point.

use clap::Args;
use treewake::{Printable, UndoOptions};

use super::POINT_HELP;
use crate::arguments::WorktreeArguments;
use crate::console::{Console, Outcome};
use crate::filter::FilterArgs;
use crate::habits::{POINT_OR_PATH, if_root_is_mistaken};
use crate::render::undone::write_undone;

/// A terminal is shown this many of the changes that were made, so that what was left stays in sight.
const MAX_CHANGES_SHOWN: usize = 40;

#[derive(Args)]
#[command(after_help = format!("{POINT_HELP}\n\nIt takes back what `diff` shows for the same arguments, and first saves the \
    source as a point, so that it can be undone itself. It touches no ignored file and nothing of git's. The exit code is 1 \
    if something could not be taken back.\n\nExample:\n  treewake undo --since last --glob 'src/**' --dry-run"))]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// Take back the changes since this point
    #[arg(long, value_name = "POINT")]
    since: String,
    /// Keep the changes that came after this point
    #[arg(long, value_name = "POINT")]
    until: Option<String>,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless the source has this digest; its first 12 digits will do
    #[arg(long, value_name = "DIGEST")]
    expect: Option<String>,
    /// With --until, also restore the paths that have changed again since
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    console.bar.verb = "undoing";
    let worktree = arguments.worktree.open(console)?;
    let mut options = UndoOptions::since(&arguments.since)
        .dry_run(arguments.dry_run)
        .force(arguments.force)
        .filter(arguments.filter.filter()?);
    if let Some(until) = &arguments.until {
        options = options.until(until);
    }
    if let Some(digest) = &arguments.expect {
        options = options.expect(digest);
    }
    let undone = worktree.undo(&options).map_err(if_root_is_mistaken(&worktree, POINT_OR_PATH))?;
    let verdict = console.decide(undone.is_complete());
    let limit = if console.is_terminal && !arguments.dry_run { MAX_CHANGES_SHOWN } else { usize::MAX };
    let palette = console.palette;
    console.answer(&undone, |console| write_undone(&mut console.out, palette, &undone, arguments.dry_run, limit))?;
    if let Some(moved) = &undone.head_moved {
        let [from, to] = [&moved.from, &moved.to].map(|commit| Printable(&commit.as_bytes()[..commit.len().min(12)]));
        console.warn(format_args!(
            "git's HEAD has moved from {from} to {to} since that point; undo leaves commits and the index as they are, \
             so see `git status`"
        ));
    }
    Ok(verdict)
}
