//! `treewake guard`.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use treewake::{CommandLine, Health, Result};
use treewake_platform::ipc::channel::read_until;

use crate::arguments::WorktreeArguments;
use crate::console::{Answer, Console, Outcome};
use crate::render::units::path;

const HOOK_INPUT_TIME: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(
    after_help = "Exits 0 in silence, or 2 with the reason and the recovery command.\n\nExample:\n  treewake guard --if-present"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// Also require that a `changes --wait` is waiting on this cursor
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// Let a root with no state pass
    #[arg(long)]
    if_present: bool,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let objection = objection(arguments, console).unwrap_or_else(|error| Some(error.to_string()));
    let Some(objection) = objection.filter(|_| !was_blocked_before()) else { return Ok(Answer::Yes) };
    console.block(objection);
    Ok(Answer::Blocked)
}

fn objection(arguments: &Arguments, console: &Console) -> Result<Option<String>> {
    let worktree = arguments.worktree.open(console)?;
    let status = worktree.status()?;
    let (root, health, identity) =
        (path(status.root.path()), status.health.as_str(), status.identity.clone().unwrap_or_default());
    Ok(match (status.health, &arguments.cursor) {
        (Health::Absent, _) if arguments.if_present => None,
        (failing, _) if !failing.is_serving() => {
            let recovery = status.recovery.unwrap_or_else(|| CommandLine::new("start", &status.root, &identity));
            Some(format!("the helper of {root} is {health}: {}; run `{recovery}`", status.reason))
        }
        (_, Some(cursor)) if !worktree.is_awaited(cursor)? => {
            let wait =
                CommandLine::new("changes", &status.root, &identity).with(format!("--cursor={cursor}")).with("--wait");
            Some(format!("nothing is waiting on that cursor of {root}; run `{wait}` in the background"))
        }
        _ => None,
    })
}

/// An agent that has been sent back once by its stop hook says so, and must not be kept in a loop.
pub(crate) fn was_blocked_before() -> bool {
    let (stdin, parse) = (std::io::stdin(), |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).ok());
    let is_whole = |bytes: &[u8]| bytes.trim_ascii_end().ends_with(b"}") && parse(bytes).is_some();
    !stdin.is_terminal()
        && parse(&read_until(&stdin, HOOK_INPUT_TIME, is_whole)).is_some_and(|input| input["stop_hook_active"] == true)
}
