//! `treewake ack`, which moves a durable cursor forward.

use clap::Args;

use crate::arguments::WorktreeArguments;
use crate::console::{Answer, Console, Outcome};

#[derive(Args)]
#[command(after_help = "Example:\n  treewake ack --cursor tests --through \"$(jq -r .token answer.json)\"")]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// The cursor; a root can have 64
    #[arg(long, value_name = "NAME")]
    cursor: String,
    /// The token of the answer that has been dealt with; one behind the cursor changes nothing
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    through: String,
}

pub(crate) fn run(Arguments { worktree, cursor, through }: &Arguments, console: &mut Console) -> Outcome {
    worktree.open(console)?.ack(cursor, &through.into())?;
    console.answer(&serde_json::json!({"cursor": cursor, "through": through}), |_| Ok(()))?;
    Ok(Answer::Yes)
}
