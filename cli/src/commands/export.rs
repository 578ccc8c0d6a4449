//! `treewake export`, which writes the source of a point into another directory.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::POINT_HELP;
use crate::arguments::WorktreeArguments;
use crate::console::{Console, Outcome};
use crate::filter::FilterArgs;
use crate::render::style::{DIM, GOOD, STRONG, WARNING};
use crate::render::units::{counted, path, short};

#[derive(Args)]
#[command(after_help = format!("{POINT_HELP}\n\nIt works even when ROOT is gone. The exit code is 1 if some content is \
    missing.\n\nExample:\n  treewake export ~/deleted-worktree --at last --to ~/rescued"))]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// The point whose source is written
    #[arg(long, value_name = "POINT")]
    at: String,
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    filter: FilterArgs,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    console.bar.verb = "exporting";
    let worktree = arguments.worktree.open(console)?;
    let exported = worktree.export(&arguments.at, &arguments.to, &arguments.filter.filter()?)?;
    let is_whole = exported.missing.is_empty();
    let verdict = console.decide(is_whole);
    let palette = console.palette;
    console.answer(&exported, |console| {
        let verb = if is_whole { palette.paint(GOOD, "exported") } else { palette.paint(WARNING, "exported only") };
        writeln!(
            console.out,
            "{verb} {} to {}  {}",
            counted(exported.files, "file"),
            palette.paint(STRONG, path(&arguments.to)),
            palette.paint(DIM, format_args!("digest {}", short(exported.digest)))
        )
    })?;
    console.warn_of_each(&exported.missing, "more missing path", |missing| {
        format!("{} is missing from the export: its content was not kept, or is damaged", path(missing))
    });
    Ok(verdict)
}
