//! `treewake stop`.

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
    let (stopped, root) = (worktree.stop()?, path(worktree.root().path()));
    console.answer(&serde_json::json!({"stopped": stopped}), |console| match stopped {
        true => writeln!(console.out, "stopped the helper of {root}"),
        false => writeln!(console.out, "no helper was running for {root}"),
    })?;
    Ok(Answer::Yes)
}
