//! `treewake status`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use treewake::{Figures, Status};

use crate::arguments::WorktreeArguments;
use crate::console::{Console, Outcome};
use crate::render::style::{DIM, STRONG, of_health};
use crate::render::units::{ago, bytes, counted, excluded_events, grouped, identity, path, short};

#[derive(Args)]
#[command(
    after_help = "Exits 0 for healthy and degraded, and otherwise 1.\n\nExample:\n  treewake status --json | jq -r .health"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    worktree: WorktreeArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let status = arguments.worktree.open(console)?.status()?;
    let verdict = console.decide(status.health.is_serving());
    console.answer(&status, |console| print(console, &status))?;
    Ok(verdict)
}

fn print(console: &mut Console, status: &Status) -> io::Result<()> {
    let palette = console.palette;
    let health = palette.paint(of_health(status.health), status.health.as_str());
    writeln!(
        console.out,
        "{health} {}  {}",
        palette.paint(STRONG, path(status.root.path())),
        palette.paint(DIM, &status.reason)
    )?;
    let figures = status.figures.as_ref();
    let source = status
        .files
        .zip(status.digest)
        .map(|(files, digest)| format!("{}, digest {}", counted(files, "file"), short(digest)));
    let last_change = status.last_change.map(|time| format!(", the last {}", ago(time))).unwrap_or_default();
    let seal = if status.quarantined { "quarantined: the source changed after it was sealed" } else { "sealed" };
    let rows = [
        ("helper", status.pid.map(|pid| helper(pid, status))),
        ("identity", status.identity.as_ref().filter(|owner| owner.is_owned()).map(identity)),
        ("source", source),
        ("changes", status.seq.map(|seq| counted(seq, "batch") + &last_change)),
        ("token", status.token.as_ref().map(ToString::to_string)),
        ("seal", status.sealed.then(|| seal.into())),
        ("coverage", figures.map(coverage)),
        ("excluded", figures.and_then(|figures| excluded_events(&figures.churn))),
        ("state", status.identity.as_ref().map(|_| path(&status.state_dir).to_string())),
        ("recovery", status.recovery.as_ref().map(ToString::to_string)),
    ];
    for (label, text) in rows {
        text.into_iter().try_for_each(|text| writeln!(console.out, "  {:9} {text}", palette.paint(DIM, label)))?;
    }
    console.warn_of(status.problems.as_deref().unwrap_or_default());
    Ok(())
}

fn helper(pid: u32, status: &Status) -> String {
    let figures = status.figures.as_ref();
    let parts = [
        Some(format!("pid {pid}")),
        status.incarnation.map(|incarnation| format!("start {}", grouped(incarnation))),
        figures.and_then(|figures| figures.rss_bytes).map(|size| bytes(size).to_string()),
        figures.map(|figures| format!("{:.1?} of CPU", Duration::from_millis(figures.cpu_ms))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn coverage(Figures { coverage, overflows, rescans, .. }: &Figures) -> String {
    let parts = [
        Some(format!("{}, {}", coverage.backend.as_str(), counted(coverage.watches, "watch"))),
        (coverage.polled_dirs > 0).then(|| format!("{} polled", counted(coverage.polled_dirs, "directory"))),
        (*overflows > 0).then(|| counted(*overflows, "overflow")),
        (*rescans > 0).then(|| counted(*rescans, "rescan")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
