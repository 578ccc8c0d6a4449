//! What a helper costs, and what asking it does.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Rig;
use crate::process::{Watchman, resident_kibibytes, time_of};
use crate::report::{Row, mebibytes, median};
use crate::stream::small_tree;

/// Files that changed less than this long ago are read again, as git rereads those as new as its index.
const RACY_WINDOW: Duration = Duration::from_millis(2100);

/// A helper that is stopped on drop.
pub(crate) struct Helper<'a> {
    rig: &'a Rig,
    root: &'a Path,
    started: Value,
}

impl<'a> Helper<'a> {
    pub(crate) fn start(rig: &'a Rig, root: &'a Path, flags: &[&str]) -> Result<Self> {
        sleep(RACY_WINDOW);
        let mut helper = Self { rig, root, started: Value::Null };
        helper.started = helper.ask("start", flags)?;
        Ok(helper)
    }

    pub(crate) fn command(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = self.rig.lab.command(&self.rig.treewake);
        command.args([name, "--json"]).arg(self.root).args(flags);
        command
    }

    pub(crate) fn ask(&self, name: &str, flags: &[&str]) -> Result<Value> {
        let output = self.command(name, flags).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub(crate) fn token(&self) -> &str {
        self.started["token"].as_str().unwrap_or_default()
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        let _ = self.ask("stop", &[]);
    }
}

pub(crate) fn git_status(rig: &Rig) -> Result<Duration> {
    time_of(rig.lab.command("git").args(["status", "--porcelain"]).current_dir(&rig.tree))
}

/// The median of each measurement. They take turns, so that a noisy neighbour slows them all.
pub(crate) fn medians<const N: usize>(
    rounds: usize,
    mut measure: [&mut dyn FnMut() -> Result<Duration>; N],
) -> Result<[Duration; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        measure
            .iter_mut()
            .zip(&mut samples)
            .try_for_each(|(measure, samples)| measure().map(|time| samples.push(time)))?;
    }
    Ok(samples.map(|samples| median(samples).unwrap_or_default()))
}

pub(crate) fn query(rig: &Rig) -> Result<Vec<Row>> {
    let (helper, watchman) = (Helper::start(rig, &rig.tree, &[])?, Watchman::watch(&rig.lab, &rig.tree)?);
    let clock = watchman
        .as_ref()
        .map(|watchman| watchman.ask(&json!(["query", rig.tree, {"expression": ["false"]}])))
        .transpose()?;
    let mut since = || match (&watchman, clock.as_ref().and_then(|answer| answer["clock"].as_str())) {
        (Some(watchman), Some(clock)) => time_of(watchman.client().arg("since").arg(&rig.tree).arg(clock)),
        _ => Ok(Duration::ZERO),
    };
    let mut changes = || time_of(&mut helper.command("changes", &["--since", helper.token()]));
    let [ours, git, theirs] = medians(31, [&mut changes, &mut || git_status(rig), &mut since])?;
    let peers = [("`git status`", Some(git)), ("`watchman since`", watchman.as_ref().map(|_| theirs))];
    Ok(vec![Row::timed("`changes --since`, whole process, nothing changed", ours, &peers)])
}

pub(crate) fn restart(rig: &Rig) -> Result<Vec<Row>> {
    let helper = Helper::start(rig, &rig.tree, &[])?;
    let mut restart = || helper.ask("stop", &[]).and_then(|_| time_of(&mut helper.command("start", &[])));
    let [ours, git] = medians(11, [&mut restart, &mut || git_status(rig)])?;
    Ok(vec![Row::timed("`start` on stored state, unchanged large tree", ours, &[("`git status`", Some(git))])])
}

pub(crate) fn memory(rig: &Rig) -> Result<Vec<Row>> {
    let row = |(name, root): (&str, &Path)| {
        let helper = Helper::start(rig, root, &[])?;
        helper.ask("seal", &[])?;
        (0..64).try_for_each(|index| {
            helper.ask("ack", &["--cursor", &index.to_string(), "--through", helper.token()]).map(drop)
        })?;
        let pid = helper.ask("status", &[])?["pid"].as_u64().context("a pid")?;
        Ok(Row::new(
            format!("a helper's RSS with a seal and 64 cursors, {name}"),
            mebibytes(Some(resident_kibibytes(pid as u32))),
            "",
        ))
    };
    [("large tree", &*rig.tree), ("2,000 files", &small_tree(rig, "small"))].into_iter().map(row).collect()
}
