//! Measures whole processes beside their peers, in one run, and prints a Markdown table.

mod budget;
mod helper;
mod process;
mod report;
mod scan;
mod stream;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use treewake_testkit::Lab;

use crate::report::Row;

#[derive(Parser)]
struct Arguments {
    /// The binary to measure
    #[arg(long)]
    treewake: PathBuf,
    /// A large repository with the branches `main` and `other`, as `scripts/linux-tree` makes. Its files are rewritten
    #[arg(long)]
    tree: PathBuf,
    /// Run only the scenarios whose names hold this
    #[arg(default_value = "")]
    filter: String,
}

/// What every scenario is given.
struct Rig {
    treewake: PathBuf,
    tree: PathBuf,
    lab: Lab,
}

type Scenario = fn(&Rig) -> Result<Vec<Row>>;

const SCENARIOS: &[(&str, Scenario)] = &[
    ("manifest", scan::manifest),
    ("cold", scan::cold_manifest),
    ("memory", stream::memory),
    ("latency", stream::latency),
    ("churn", stream::churn),
    ("branch-switch", stream::branch_switch),
    ("build", stream::build),
    ("query", helper::query),
    ("restart", helper::restart),
    ("helper-memory", helper::memory),
    ("counted-churn", budget::counted_churn),
    ("polled-sweep", budget::polled_sweep),
    ("budget", budget::survey),
];

fn main() -> Result<()> {
    let Arguments { treewake, tree, filter } = Arguments::parse();
    let [treewake, tree] = [treewake, tree].map(|path| path.canonicalize().with_context(|| path.display().to_string()));
    let (treewake, tree) = (treewake?, tree?);
    report::print_header();
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| name.contains(&filter)) {
        let rig = Rig { treewake: treewake.clone(), tree: tree.clone(), lab: Lab::empty() };
        scenario(&rig).with_context(|| format!("in the scenario {name}"))?.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}
