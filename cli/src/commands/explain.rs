//! `treewake explain` says why each path is source or not.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use treewake::{Explanation, Worktree};

use crate::arguments::{PolicyArguments, resolve_root};
use crate::console::{Answer, Console, Outcome};
use crate::render::style::{DIM, GOOD, STRONG, WARNING};
use crate::render::units::path;

#[derive(Args)]
#[command(after_help = "Example:\n  treewake explain src/main.rs target/debug")]
pub(crate) struct Arguments {
    /// From the current directory if that is inside the root, else from the root. They need not exist
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The directory [default: the enclosing git worktree's top, else the current directory]
    #[arg(long)]
    root: Option<OsString>,
    #[command(flatten)]
    policy: PolicyArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let root = resolve_root(arguments.root.as_ref())?;
    let here = std::env::current_dir().unwrap_or_default();
    let from_here = |given: &PathBuf| {
        let joined = here.join(given);
        if here.starts_with(root.path()) || joined.starts_with(root.path()) { joined } else { given.clone() }
    };
    let options = super::manifest::options(&arguments.policy, &root, console)?;
    for explanation in Worktree::new(root.clone()).explain_with(&options, arguments.paths.iter().map(from_here))? {
        console.answer(&explanation, |console| print(console, &explanation))?;
    }
    Ok(Answer::Yes)
}

/// Prints one explanation as a line for a person.
fn print(console: &mut Console, explanation: &Explanation) -> io::Result<()> {
    let Explanation { source, category, rule, matched, exists, .. } = explanation;
    let palette = console.palette;
    let verdict = match category {
        _ if *source => palette.paint(GOOD, "source".to_owned()),
        Some(category) => palette.paint(WARNING, format!("excluded ({})", category.as_str())),
        None => palette.paint(WARNING, "skipped".to_owned()),
    };
    let mut reason = rule.to_string();
    if *matched != explanation.path {
        reason += &format!(", at {}", path(matched));
    }
    if !exists {
        reason += "; nothing is there now";
    }
    writeln!(
        console.out,
        "{}: {verdict}  {}",
        palette.paint(STRONG, path(&explanation.path)),
        palette.paint(DIM, reason)
    )
}
