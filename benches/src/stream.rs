//! What `watch` costs while it runs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use treewake_testkit::{apply, digest};

use crate::Rig;
use crate::process::{Running, Watchman, resident_kibibytes};
use crate::report::{Row, mebibytes, median, time};

/// Long enough for a process to finish what follows its last output.
const SETTLING: Duration = Duration::from_millis(500);

/// A repository of 2,000 files in 100 directories.
pub(crate) fn small_tree(rig: &Rig, name: &str) -> PathBuf {
    rig.lab.sh(&format!(
        "git init -q {name}; cd {name}; echo /target >.gitignore; mkdir -p target d{{1..10}}/e{{1..10}}
        for d in d*/e*; do for i in {{1..20}}; do printf '%4000s' $d$i >$d/file$i.rs; done; done; git add -A; git commit -qm s"
    ));
    rig.lab.root.join(name)
}

pub(crate) fn memory(rig: &Rig) -> Result<Vec<Row>> {
    let row = |(name, root): (&str, &Path)| {
        let (ours, _) = Running::treewake(rig, root, &[])?;
        let inotifywait = Running::inotifywait(&rig.lab, root, "modify")?.map(|peer| resident_kibibytes(peer.pid()));
        let watchman = Watchman::watch(&rig.lab, root)?;
        let watchman_with = |field| -> Result<String> {
            let Some(watchman) = &watchman else { return Ok(mebibytes(None)) };
            watchman.ask(&json!(["query", root, {"expression": ["type", "f"], "fields": [field]}]))?;
            sleep(SETTLING);
            Ok(mebibytes(Some(resident_kibibytes(watchman.pid()))))
        };
        let (plain, hashed) = (watchman_with("size")?, watchman_with("content.sha1hex")?);
        sleep(SETTLING);
        let beside = format!("watchman {hashed} with hashes, {plain} without; inotifywait {}", mebibytes(inotifywait));
        Ok(Row::new(format!("RSS once settled, {name}"), mebibytes(Some(resident_kibibytes(ours.pid()))), beside))
    };
    [("large tree", &*rig.tree), ("2,000 files", &small_tree(rig, "small"))].into_iter().map(row).collect()
}

/// Each watcher has a tree of its own, and they take turns. A write replaces eight bytes of a 4 KB file.
pub(crate) fn latency(rig: &Rig) -> Result<Vec<Row>> {
    let roots = ["fanotify", "inotify", "peer"].map(|name| small_tree(rig, name));
    let ours =
        |root, backend| Running::treewake(rig, root, &["--settle", "0", "--backend", backend]).map(|(watch, _)| watch);
    let mut watches = vec![ours(&roots[0], "fanotify")?, ours(&roots[1], "inotify")?];
    watches.extend(Running::inotifywait(&rig.lab, &roots[2], "modify")?);
    let mut samples = [const { Vec::new() }; 3];
    for round in 0..1000_u64 {
        for ((watch, root), samples) in watches.iter_mut().zip(&roots).zip(&mut samples) {
            let file = File::options().write(true).open(root.join("d5/e5/file5.rs"))?;
            sleep(Duration::from_millis(2));
            let began = Instant::now();
            file.write_all_at(&round.to_ne_bytes(), 0)?;
            watch.line()?;
            samples.push(began.elapsed());
        }
    }
    let [fanotify, inotify, peer] = samples.map(median);
    let row = |(backend, ours): (&str, Option<Duration>)| {
        let measure = format!("write to output line, median, `--settle 0`, {backend}");
        Ok(Row::timed(&measure, ours.context("no sample")?, &[("inotifywait", peer)]))
    };
    [("fanotify", fanotify), ("inotify", inotify)].into_iter().map(row).collect()
}

pub(crate) fn churn(rig: &Rig) -> Result<Vec<Row>> {
    let root = small_tree(rig, "small");
    let (watch, _) = Running::treewake(rig, &root, &[])?;
    sleep(SETTLING);
    let before = watch.wake_ups();
    for index in 0..100_000 {
        let dir = root.join(format!("target/{}", index % 64));
        std::fs::create_dir_all(&dir)?;
        std::fs::write(dir.join("unit.o"), "x").and_then(|()| std::fs::remove_file(dir.join("unit.o")))?;
    }
    let churned = watch.wake_ups();
    sleep(Duration::from_secs(20));
    Ok(vec![
        Row::new("wake-ups for 100,000 files made and removed in `target/`", (churned - before).to_string(), ""),
        Row::new("wake-ups in 20 s of idleness", (watch.wake_ups() - churned).to_string(), ""),
    ])
}

/// Runs a script under a watch, and checks that the stream leads from git's list before to git's list after.
fn during(rig: &Rig, measure: &str, root: &Path, script: &str) -> Result<Row> {
    let mut source = rig.lab.git_source(root);
    let (mut watch, ready) = Running::treewake(rig, root, &[])?;
    ensure!(ready["digest"] == digest(&source), "the first digest is not that of git's list");
    sleep(SETTLING);
    let (cpu, wake_ups, began, pid) = (watch.cpu_time(), watch.wake_ups(), Instant::now(), watch.pid());
    // The stream is read meanwhile, and checked later so that checking takes no core.
    let (took, lines) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let mut lines = vec![watch.line()?];
            while lines.last().is_some_and(|line| !line.contains("rig-is-done")) {
                lines.push(watch.line()?);
            }
            anyhow::Ok(lines)
        });
        rig.lab.sh_in(root, &format!("{script}; touch rig-is-done"));
        (began.elapsed(), reading.join().expect("the reader"))
    });
    let (lag, lines) = (began.elapsed() - took, lines?);
    sleep(SETTLING);
    let (cpu, wake_ups, memory) = (watch.cpu_time() - cpu, watch.wake_ups() - wake_ups, resident_kibibytes(pid));
    std::fs::remove_file(root.join("rig-is-done"))?;
    watch.terminate()?;
    let (mut changes, mut lines) = (0, lines.into_iter());
    let overflows = loop {
        let record = lines.next().map_or_else(|| watch.json(), |line| Ok(serde_json::from_str(&line)?))?;
        let Some(batch) = record["changes"].as_array() else { break record["overflows"].clone() };
        changes += batch.iter().filter(|change| change["path"] != "rig-is-done").count();
        apply(&mut source, &record);
    };
    ensure!(source == rig.lab.git_source(root), "the stream did not end at git's list");
    let (cpu, lag, memory) = (time(cpu), time(lag), mebibytes(Some(memory)));
    let ours = format!(
        "exact; {changes} changes, {overflows} overflows, {wake_ups} wake-ups, {cpu} CPU, done {lag} after, {memory}"
    );
    Ok(Row::new(measure, ours, format!("the command took {}", time(took))))
}

pub(crate) fn branch_switch(rig: &Rig) -> Result<Vec<Row>> {
    let row = during(rig, "a branch switch, large tree", &rig.tree, "git checkout -q other");
    rig.lab.sh_in(&rig.tree, "git checkout -q main");
    Ok(vec![row?])
}

/// In a clone of the checkout that the rig is run from.
pub(crate) fn build(rig: &Rig) -> Result<Vec<Row>> {
    rig.lab.sh_in(&std::env::current_dir()?, &format!("git clone -q . '{}'", rig.lab.root.display()));
    // The toolchain is found through the real home.
    let script =
        format!("HOME='{}' cargo build -q --locked --target-dir target --bin treewake", std::env::var("HOME")?);
    Ok(vec![during(rig, "`cargo build` of treewake itself", &rig.lab.root, &script)?])
}
