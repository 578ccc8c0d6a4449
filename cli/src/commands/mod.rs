//! One file a command.

mod explain;
mod manifest;
mod watch;

use clap::Subcommand;

use crate::console::{Console, Outcome};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Stream changes to the source until interrupted
    Watch(watch::Arguments),
    /// List the source with its hashes, or print its one digest
    Manifest(manifest::Arguments),
    /// Say why paths are source or not
    Explain(explain::Arguments),
}

impl Command {
    pub(crate) fn run(&self, console: &mut Console) -> Outcome {
        match self {
            Self::Watch(arguments) => watch::run(arguments, console),
            Self::Manifest(arguments) => manifest::run(arguments, console),
            Self::Explain(arguments) => explain::run(arguments, console),
        }
    }
}
