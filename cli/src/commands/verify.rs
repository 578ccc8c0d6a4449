//! `treewake verify`, which checks the stored state and the source.

use std::io::Write;

use clap::Args;

use crate::arguments::WorktreeArguments;
use crate::console::{Console, Outcome};
use crate::render::style::{BAD, GOOD, STRONG};
use crate::render::units::{counted, path};

#[derive(Args)]
#[command(after_help = "Exits 1 if anything is off.\n\nExample:\n  treewake verify && git commit -a")]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let verification = arguments.worktree.open(console)?.verify()?;
    let palette = console.palette;
    let verdict = console.decide(verification.ok);
    console.answer(&verification, |console| {
        for finding in &verification.findings {
            if let Some(subject) = &finding.path {
                write!(console.out, "{} ", palette.paint(STRONG, path(subject)))?;
            }
            writeln!(console.out, "{}", finding.message)?;
        }
        let verdict = match verification.findings.len() {
            0 => palette.paint(GOOD, "verified".into()),
            count => palette.paint(BAD, counted(count, "finding")),
        };
        writeln!(console.out, "{verdict} {}", verification.digest)
    })?;
    Ok(verdict)
}
