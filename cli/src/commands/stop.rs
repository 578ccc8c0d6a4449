//! `treewake stop`, which ends a root's helper.

use std::io::Write;

use clap::Args;

use crate::arguments::WorktreeArguments;
use crate::console::{Answer, Console, Outcome};
use crate::render::units::path;

#[derive(Args)]
#[command(after_help = "Example:\n  treewake stop --id task=t1 --epoch 1")]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// Do without the identity of owned state
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let worktree = arguments.worktree.open(console)?.force(arguments.force);
    let stopped = worktree.stop()?;
    let root = path(worktree.root().path());
    let verb = if stopped { "stopped the helper of" } else { "no helper was running for" };
    console.answer(&serde_json::json!({"stopped": stopped}), |console| writeln!(console.out, "{verb} {root}"))?;
    Ok(Answer::Yes)
}
