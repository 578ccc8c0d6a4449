//! Scenarios for the ways in which watchers come to miss a change.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::trials;
use crate::Rig;
use crate::helper::Helper;
use crate::report::{Row, Unit};
use crate::trees::{self, NARROW, write};
use crate::watcher::{Setup, Watcher};

const FILES: usize = 400;

/// Adds a row with the changes that each watcher misses under `work`.
fn misses(rig: &Rig, what: &str, work: impl Fn(&mut Watcher) -> Result<()>) -> Result<()> {
    let results = trials(rig, Setup::default(), || trees::fresh(rig, FILES), work)?;
    rig.add(Row::of_watchers(format!("missed: {what}"), Unit::Count, &results, |(_, missed)| *missed));
    Ok(())
}

/// The watcher is frozen while more happens than the kernel's queue holds, at any scale.
pub(super) fn overflow(rig: &Rig) -> Result<()> {
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")?.trim().parse()?;
    let files = queue.min(100_000) + 4000;
    misses(rig, &format!("{} files in a queue overflow", Unit::Count.show(files as f64)), |watcher| {
        watcher.signal(Signal::STOP)?;
        for index in 0..files {
            write(&watcher.root, &format!("{}-{index}", trees::path(index % FILES, NARROW)), "new")?;
        }
        watcher.signal(Signal::CONT)
    })
}

pub(super) fn mkdir_race(rig: &Rig) -> Result<()> {
    let count = rig.scaled(1000);
    misses(rig, &format!("{} files, each right after `mkdir -p`", Unit::Count.show(count as f64)), |watcher| {
        for index in 0..count {
            write(&watcher.root, &format!("new{index}/a/b/file"), "new")?;
        }
        Ok(())
    })
}

/// Directories are renamed, moved out and moved back in, and then written to.
pub(super) fn renames(rig: &Rig) -> Result<()> {
    misses(rig, "writes in renamed directories", |watcher| {
        let mut random = rig.random();
        let root = &watcher.root;
        let mut places: Vec<_> =
            (0..FILES / NARROW).map(|index| root.join(format!("crate0/part0/mod{index}"))).collect();
        for round in 0..rig.scaled(200).max(20) {
            let place = &mut places[random.usize(..FILES / NARROW)];
            let parent = [&watcher.scratch, root, &root.join("crate0")][random.usize(..3)].clone();
            fs::rename(std::mem::replace(place, parent.join(format!("moved{round}"))), &*place)?;
            std::thread::sleep(Duration::from_millis(random.u64(..4)));
            write(place, &format!("written{round}"), "new")?;
        }
        Ok(())
    })
}

pub(super) fn atomic_saves(rig: &Rig) -> Result<()> {
    misses(rig, "atomic saves", |watcher| {
        let mut random = rig.random();
        for round in 0..rig.scaled(2000) {
            let file = watcher.root.join(trees::path(random.usize(..FILES), NARROW));
            fs::write(file.with_extension("tmp"), round.to_string())?;
            fs::rename(file.with_extension("tmp"), file)?;
        }
        Ok(())
    })
}

/// Half of the files are edited on the other branch, and the others are in renamed directories.
pub(super) fn branch_switch(rig: &Rig) -> Result<()> {
    let files = rig.scaled(10_000).max(2 * NARROW);
    let root = trees::fresh(rig, files)?;
    for index in 0..files / 2 {
        write(&root, &trees::path(index, NARROW), "other")?;
    }
    for index in (files / 2..files).step_by(NARROW) {
        let dir = root.join(trees::path(index, NARROW)).with_file_name("");
        fs::rename(&dir, dir.with_extension("renamed"))?;
    }
    rig.lab.sh_in(&root, "git checkout -qb other; git add -A; git commit -qm other");
    let switch = |branch| drop(rig.lab.sh_in(&root, &format!("git checkout -q {branch}")));
    let on_main = || {
        switch("main");
        Ok(&root)
    };
    let results = trials(rig, Setup::default(), on_main, |_| {
        switch("other");
        Ok(())
    })?;
    let measure = format!("missed: a branch switch of {} files", Unit::Count.show(files as f64));
    rig.add(Row::of_watchers(measure, Unit::Count, &results, |(_, missed)| *missed));
    Ok(())
}

/// A helper is killed in the middle of random writes. Each time, the token from before must give the net change.
pub(super) fn kill(rig: &Rig) -> Result<()> {
    let root = trees::fresh(rig, FILES)?;
    let mut random = rig.random();
    let kills = rig.scaled(100).max(3);
    let mut source = rig.lab.git_source(&root);
    let mut helper = Helper::start(rig, &root, &["--settle", "1ms"])?;
    for _ in 0..kills {
        let is_over = AtomicBool::new(false);
        let mut choices = random.fork();
        let lifetime = random.u64(..40);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    let path = trees::path(choices.usize(..2 * FILES), NARROW);
                    if choices.bool() || fs::remove_file(root.join(&path)).is_err() {
                        write(&root, &path, choices.u8(..3).to_string())?;
                    }
                }
                anyhow::Ok(())
            });
            std::thread::sleep(Duration::from_millis(lifetime));
            let killed =
                Pid::from_raw(helper.pid as i32).context("a pid").and_then(|pid| Ok(kill_process(pid, Signal::KILL)?));
            let restarted = killed.and_then(|()| helper.restart(&[]));
            is_over.store(true, Ordering::Relaxed);
            restarted.and(writer.join().ok().context("the writer")?)
        })?;
        helper.check_changes(&mut source)?;
    }
    rig.add(Row::new(format!("missed or false: {kills} times `kill -9` during random writes"), Unit::Count, 0.0));
    Ok(())
}
