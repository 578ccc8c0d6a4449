//! `treewake budget`, which shows the limits on kernel watches and who holds them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};

use clap::Args;
use treewake::{Printable, Result, Root, Worktree};
use treewake_host::Budget;

use crate::console::{Console, Outcome};
use crate::render::style::{BAD, DIM, GOOD, WARNING};
use crate::render::units::{counted, grouped};

const MAX_HOLDERS_SHOWN: usize = 10;

#[derive(Args)]
#[command(after_help = "Exits 1 if the roots do not fit.\n\nExample:\n  treewake budget ~/worktrees/*")]
pub(crate) struct Arguments {
    /// Also say what watching these would take
    #[arg(value_name = "ROOT")]
    roots: Vec<OsString>,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let roots = arguments.roots.iter().map(Root::new).collect::<Result<BTreeSet<_>>>()?;
    let needs = roots.into_iter().map(|root| Worktree::new(root).watches_needed()).collect::<Result<Vec<_>>>()?;
    let budget = Budget::survey(&needs)?;
    let verdict = console.decide(budget.need.fits);
    console.answer(&budget, |console| print(console, &budget))?;
    if budget.unreadable_processes > 0 && !console.json {
        let hidden = counted(budget.unreadable_processes, "process");
        console.warn(format_args!(
            "{hidden} of this user could not be read, so more may be in use; run this outside any sandbox to see all"
        ));
    }
    Ok(verdict)
}

fn print(console: &mut Console, Budget { inotify, fanotify, holders, need, .. }: &Budget) -> io::Result<()> {
    let palette = console.palette;
    let out = &mut console.out;
    writeln!(out, "{}", palette.paint(DIM, format_args!("{:18} {:>10} {:>13} {:>13}", "", "USED", "LIMIT", "FREE")))?;
    let limits = [
        ("fanotify marks", fanotify.used_marks, fanotify.max_marks),
        ("fanotify groups", fanotify.used_groups, fanotify.max_groups),
        ("inotify watches", inotify.used_watches, inotify.max_watches),
        ("inotify instances", inotify.used_instances, inotify.max_instances),
    ];
    for (name, used, limit) in limits {
        let free = limit.saturating_sub(used);
        let free = palette.paint(if free <= limit / 10 { WARNING } else { GOOD }, grouped(free));
        writeln!(out, "{name:18} {:>10} {:>13} {free:>13}", grouped(used), grouped(limit))?;
    }
    if !holders.is_empty() {
        writeln!(out, "\n{}", palette.paint(DIM, "    PID    WATCHES  INSTANCES      MARKS  GROUPS  COMMAND"))?;
    }
    for holder in holders.iter().take(MAX_HOLDERS_SHOWN) {
        let [watches, instances, marks, groups] =
            [holder.watches, holder.instances, holder.marks, holder.groups].map(grouped);
        writeln!(
            out,
            "{:>7} {watches:>10} {instances:>10} {marks:>10} {groups:>7}  {}",
            holder.pid,
            Printable(holder.command.as_bytes())
        )?;
    }
    if let Some(rest @ 1..) = holders.len().checked_sub(MAX_HOLDERS_SHOWN) {
        writeln!(
            out,
            "{}",
            palette.paint(DIM, format_args!("… and {}; --json lists them all", counted(rest, "smaller holder")))
        )?;
    }
    let wanted = format!("{} would take at most {}", counted(need.instances, "root"), counted(need.watches, "watch"));
    if need.instances == 0 {
        return Ok(());
    }
    match &need.remedy {
        None => writeln!(out, "\n{} {wanted}", palette.paint(GOOD, "fits:")),
        Some(remedy) => writeln!(
            out,
            "\n{} {wanted}, so some directories would be polled. To make room:\n  {remedy}",
            palette.paint(BAD, "does not fit:")
        ),
    }
}
