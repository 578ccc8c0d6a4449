//! The `treewake` command, which parses arguments and renders results. The libraries do all the work.
#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod console;
mod filter;
mod habits;
mod pager;
mod render;

use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::commands::Command;
use crate::commands::guard::was_blocked_before;
use crate::console::{Answer, Console};

/// Says exactly what changed in a worktree's source, and costs nothing while builds churn.
#[derive(Parser)]
#[command(name = "treewake", version, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 yes or done, 1 no, 2 bad usage, 3 refused with nothing changed, 4 failed.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object a line
    #[arg(long, global = true, display_order = 900)]
    json: bool,
}

fn main() -> ExitCode {
    treewake_platform::process::claim_process();
    match &std::env::args_os().skip(1).take(3).collect::<Vec<_>>()[..] {
        // This is the detached helper that `start` spawns. It lives long, so it is spared the parser's heap and stack.
        [command, request] if command == "serve" => {
            let outcome = treewake::serve_detached(request).map(|()| Answer::Yes);
            Console::new(false).finish(outcome.map_err(Into::into))
        }
        _ => run_command(),
    }
}

/// Parses the arguments and runs their command. Inlined, its large stack frame would be a helper's too.
#[inline(never)]
fn run_command() -> ExitCode {
    let is_command = |name: &str| std::env::args_os().nth(1).is_some_and(|given| given == name);
    let Cli { command, json } = match Cli::try_parse() {
        Ok(cli) => cli,
        // Bad usage also exits 2, which blocks an agent, so a mistyped stop hook would block it for ever.
        Err(error) if error.use_stderr() && is_command("guard") && was_blocked_before() => return ExitCode::SUCCESS,
        Err(mut error) => {
            let is_word = error.get(ContextKind::InvalidArg).is_some_and(|given| !given.to_string().starts_with('-'));
            if is_command("watch") && is_word && error.kind() == ErrorKind::UnknownArgument {
                let tip = "a command to rerun comes after '--', as in 'treewake watch -- cargo test'";
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        }
    };
    let mut console = Console::new(json);
    let outcome = command.run(&mut console);
    console.finish(outcome)
}
