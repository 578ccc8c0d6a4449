//! The scenarios, and the trial that most of them share.

mod budget;
mod exactness;
mod fleet;
mod host;
mod latency;
mod linux;
mod scale;
mod stress;

use std::path::Path;

use anyhow::Result;

use crate::Rig;
use crate::watcher::{Setup, Watcher};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nature {
    /// Its checks hold on any machine, however loaded.
    Untimed,
    Timed,
    /// It needs the Linux tree.
    OnLinux,
}

type Scenario = fn(&Rig) -> Result<()>;

pub(crate) const SCENARIOS: &[(&str, Nature, Scenario)] = &[
    ("overflow", Nature::Untimed, exactness::overflow),
    ("mkdir-race", Nature::Untimed, exactness::mkdir_race),
    ("renames", Nature::Untimed, exactness::renames),
    ("atomic-saves", Nature::Untimed, exactness::atomic_saves),
    ("branch-switch", Nature::Untimed, exactness::branch_switch),
    ("kill", Nature::Untimed, exactness::kill),
    ("budgets", Nature::Untimed, budget::fixed),
    ("neighbour", Nature::Untimed, budget::neighbour),
    ("stress", Nature::Untimed, stress::churn),
    ("pruned-churn", Nature::Untimed, stress::pruned_churn),
    ("build", Nature::Timed, stress::build),
    ("soak", Nature::Untimed, stress::soak),
    ("counted-churn", Nature::Timed, stress::counted_churn),
    ("latency", Nature::Timed, latency::to_event),
    ("huge-file", Nature::Untimed, latency::beside_huge_file),
    ("scale", Nature::Timed, scale::sizes),
    ("fleet", Nature::Untimed, fleet::fleet),
    ("linux", Nature::OnLinux, linux::watching),
    ("linux-manifest", Nature::OnLinux, linux::manifest),
    ("linux-helper", Nature::OnLinux, linux::helper),
    ("linux-switch", Nature::OnLinux, linux::branch_switch),
    ("survey", Nature::Timed, budget::survey),
    ("forks", Nature::Timed, host::forks),
    ("quiet", Nature::Timed, host::quiet),
];

/// Gives each watcher in turn a tree from `tree` and the same `work`, and returns what that gave and how many changes
/// were missed.
fn trials<T, R: AsRef<Path>>(
    rig: &Rig,
    setup: Setup<'_>,
    tree: impl Fn() -> Result<R>,
    work: impl Fn(&mut Watcher) -> Result<T>,
) -> Result<Vec<Result<(T, f64), String>>> {
    let trial = |&kind| {
        let root = tree()?;
        let before = rig.lab.git_source(root.as_ref());
        let mut watcher = match Watcher::start(rig, kind, root.as_ref(), setup)? {
            Ok(watcher) => watcher,
            Err(why) => return Ok(Err(why)),
        };
        let result = work(&mut watcher)?;
        watcher.catch_up()?;
        Ok(Ok((result, watcher.missed(&before, &rig.lab.git_source(root.as_ref()))?)))
    };
    rig.watchers().iter().map(trial).collect()
}
