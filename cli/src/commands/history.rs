//! `treewake history`, which lists a root's points.

use std::io::{self, Write};
use std::ops::ControlFlow;

use clap::Args;
use treewake::HistoryQuery;

use crate::arguments::WorktreeArguments;
use crate::console::{Answer, Console, Outcome};
use crate::filter::FilterArgs;
use crate::habits::if_root_is_mistaken;
use crate::pager::PagerArguments;
use crate::render::points::write_point;

#[derive(Args)]
#[command(
    after_help = "The newest point comes first. +, ~ and - count the files that were added, modified and removed \
    since the point below. With --glob, the points at which a matching path changed are listed.\n\n\
    Example:\n  treewake history --all --glob src/parser.rs"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
    /// List automatic points too
    #[arg(long)]
    all: bool,
    /// Also list the points of state that was replaced, which only their ids reach
    #[arg(long)]
    archived: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    pager: PagerArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let worktree = arguments.worktree.open(console)?;
    let filter = arguments.filter.filter()?;
    let why_none = match (filter.is_empty(), arguments.all) {
        (true, true) => "there are no points; `treewake checkpoint` makes one",
        (true, false) => "there are no checkpoints; `treewake checkpoint` makes one, and --all lists automatic points",
        (false, true) => "no matching path changed at any point",
        (false, false) => "no matching path changed at any checkpoint; --all lists automatic points",
    };
    let query = HistoryQuery::new().all(arguments.all).archived(arguments.archived).filter(filter);
    let (json, palette) = (console.json, console.palette);
    let (mut printed, mut is_empty) = (Ok(()), true);
    let mut out = arguments.pager.open(console);
    let listed = worktree.history(&query, |point| {
        is_empty = false;
        printed = if json {
            serde_json::to_writer(&mut out, &point).map_err(io::Error::from).and_then(|()| writeln!(out))
        } else {
            write_point(&mut out, palette, &point)
        }
        .and_then(|()| out.flush());
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    drop(out);
    listed.map_err(if_root_is_mistaken(&worktree, "write --glob PATH for a path"))?;
    if is_empty && !json {
        console.remark(|out, _| writeln!(out, "{why_none}"));
    }
    Ok(printed.map(|()| Answer::Yes)?)
}
