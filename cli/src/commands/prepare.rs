//! `treewake prepare`, which takes or reconciles the state and starts nothing.

use std::io::{self, Write};

use clap::Args;
use treewake::{Opening, Prepared, Root};

use crate::arguments::{HistorySwitch, ObserveArguments, WorktreeArguments};
use crate::console::{Answer, Console, Outcome};
use crate::render::style::{DIM, GOOD, STRONG};
use crate::render::units::{path, short};

#[derive(Args)]
#[command(after_help = "Example:\n  treewake prepare --id task=t1 --epoch 1")]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    #[command(flatten)]
    observe: ObserveArguments,
    #[command(flatten)]
    history: HistorySwitch,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let worktree = arguments.worktree.open(console)?;
    let options = arguments.observe.options(worktree.root(), console)?;
    let prepared = worktree.prepare(&arguments.history.apply(options))?;
    console.answer(&prepared, |console| print(console, "prepared", worktree.root(), "", &prepared))?;
    warn(console, &prepared);
    Ok(Answer::Yes)
}

/// Prints the one line that `prepare` and `start` end with. `lead` comes first among its details.
pub(super) fn print(console: &mut Console, verb: &str, root: &Root, lead: &str, prepared: &Prepared) -> io::Result<()> {
    let state = if prepared.opening == Opening::Reopened { "state reopened" } else { "baseline taken" };
    let details = format_args!("{lead}{state}, digest {}, token {}", short(prepared.digest), prepared.token);
    let palette = console.palette;
    writeln!(
        console.out,
        "{} {}  {}",
        palette.paint(GOOD, verb),
        palette.paint(STRONG, path(root.path())),
        palette.paint(DIM, details)
    )
}

/// Warns of state that was archived, and of problems that the output does not list.
pub(super) fn warn(console: &mut Console, prepared: &Prepared) {
    if prepared.opening == Opening::Replaced {
        console.warn("the stored state had another identity, and was archived; its tokens now give a reset, and its cursors and any seal are gone");
    }
    if !console.json {
        console.warn_of(&prepared.problems);
    }
}
