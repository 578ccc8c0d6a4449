//! `treewake completions`, which prints a shell's completion script.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::console::{Answer, Console, Outcome};

#[derive(Args)]
#[command(after_help = "Example:\n  treewake completions bash >~/.local/share/bash-completion/completions/treewake")]
pub(crate) struct Arguments {
    /// The shell
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    // clap's generators offer hidden commands too and panic at a closed output, so they get only the visible commands,
    // and a buffer.
    let all = Cli::command();
    let mut script = Vec::new();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("treewake").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(shown);
    clap_complete::generate(arguments.shell, &mut command, "treewake", &mut script);
    console.out.write_all(&script)?;
    Ok(Answer::Yes)
}
