//! What it costs to do with few watches, to count churn, and to look at the budget.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::Rig;
use crate::helper::{Helper, git_status, medians};
use crate::process::{Running, time_of};
use crate::report::Row;

/// Each watcher sees the same churn by itself. inotifywait prints to nowhere, so that no reader slows it.
pub(crate) fn counted_churn(rig: &Rig) -> Result<Vec<Row>> {
    let root = &rig.lab.root;
    rig.lab.sh("mkdir -p target/d{0..7}/e{0..7}");
    let cost = |watch: &Running| -> Result<Duration> {
        let before = watch.cpu_time();
        for index in 0..100_000 {
            let name = root.join(format!("target/d{}/e{}/{index}.o", index % 8, index / 8 % 8));
            File::create(&name).and_then(|_| std::fs::remove_file(&name))?;
        }
        std::thread::sleep(Duration::from_millis(500));
        Ok(watch.cpu_time() - before)
    };
    let peer = Running::inotifywait(&rig.lab, &root.join("target"), "create,delete,move -o /dev/null")?;
    let peer = peer.map(|peer| cost(&peer)).transpose()?;
    let row = |backend| {
        let (mut watch, _) = Running::treewake(rig, root, &["--churn", "count", "--backend", backend])?;
        let ours = cost(&watch)?;
        let before = watch.wake_ups();
        std::thread::sleep(Duration::from_secs(2));
        ensure!(watch.wake_ups() == before, "it did not go quiet after the churn");
        let churn = watch.terminate().and_then(|()| watch.json())?["churn"].take();
        ensure!(churn["complete"] == true && churn["categories"]["build"]["removed"] == 100_000, "{churn}");
        Ok(Row::timed(
            &format!("CPU for 200,000 operations under `--churn count`, {backend}"),
            ours,
            &[("inotifywait", peer)],
        ))
    };
    ["fanotify", "inotify"].into_iter().map(row).collect()
}

pub(crate) fn polled_sweep(rig: &Rig) -> Result<Vec<Row>> {
    let helper = Helper::start(rig, &rig.tree, &["--backend", "poll", "--poll-interval", "1h"])?;
    let mut sweep = || time_of(&mut helper.command("changes", &["--since", helper.token()]));
    let [ours, git] = medians(15, [&mut sweep, &mut || git_status(rig)])?;
    Ok(vec![Row::timed("a query that sweeps the fully polled large tree", ours, &[("`git status`", Some(git))])])
}

/// The rig holds the watches itself, as many of 200,000 as the host's limit allows.
pub(crate) fn survey(rig: &Rig) -> Result<Vec<Row>> {
    rig.lab.sh("mkdir {1..5000}");
    let instances = (0..40).map(|_| inotify::init(CreateFlags::CLOEXEC)).collect::<Result<Vec<_>, _>>()?;
    let wanted = instances.iter().flat_map(|instance| (1..=5000).map(move |name| (instance, name)));
    let held = wanted
        .filter(|(instance, name)| {
            inotify::add_watch(instance, rig.lab.root.join(name.to_string()), WatchFlags::DELETE_SELF).is_ok()
        })
        .count();
    let mut budget = || time_of(rig.lab.command(&rig.treewake).args(["budget", "--json"]));
    let mut cat = || time_of(rig.lab.command("sh").args(["-c", "cat /proc/[0-9]*/fdinfo/* 2>/dev/null || :"]));
    let [ours, theirs] = medians(11, [&mut budget, &mut cat])?;
    Ok(vec![Row::timed(
        &format!("`budget` with {held} watches held"),
        ours,
        &[("`cat` of every fdinfo", Some(theirs))],
    )])
}
