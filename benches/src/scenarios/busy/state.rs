//! Busy scenarios in which the helper's own state is the burden: stale cursors, and slow syncs.

use std::ops::Range;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use treewake_testkit::{Source, digest, entries, replay};

use super::case::{Case, Requests};
use super::{repository, shown, token_of, write_files};
use crate::Rig;
use crate::helper::Helper;
use crate::probe::peak_rss;
use crate::report::{Row, Unit};
use crate::timing::SETTLING;
use crate::trees::{self, NARROW};

const CURSORS: usize = 64;
/// The most snapshots' worth of state that all cursors together may cost.
const MAX_SNAPSHOTS: f64 = 3.0;
/// Even the smallest tree has outrun the retained journal after this many rewrites.
const MAX_REWRITES: usize = 1000;

/// The bytes in a helper's state folder.
#[derive(Clone, Copy, Default)]
struct StateSize {
    total: f64,
    /// The size of the baseline, which is one snapshot.
    snapshot: f64,
    /// All that a helper without cursors would not have: it keeps a baseline, a checkpoint and two segments of journal.
    for_cursors: f64,
}

impl StateSize {
    fn of(helper: &Helper<'_>) -> Result<Self> {
        let status: serde_json::Value = serde_json::from_slice(&helper.command("status", &[]).output()?.stdout)?;
        let mut files = Vec::new();
        list_files(Path::new(status["state_dir"].as_str().context("a state folder")?), &mut files)?;
        files.sort();
        let mut size = Self::default();
        let mut segments = 0;
        for (name, bytes) in files.into_iter().rev() {
            let bytes = bytes as f64;
            size.total += bytes;
            if name == "baseline" {
                size.snapshot = bytes;
            } else if name.starts_with("journal-") && segments < 2 {
                segments += 1;
            } else if name != "checkpoint" {
                size.for_cursors += bytes;
            }
        }
        Ok(size)
    }

    fn report(self, rig: &Rig, case: &Case<'_>, what: &str) {
        let row = |measure, bytes| {
            Row::new(format!("{what}: {measure}"), Unit::Bytes, bytes).beside("one snapshot", self.snapshot)
        };
        rig.add(row("all state", self.total));
        case.target(row("state for the cursors", self.for_cursors), MAX_SNAPSHOTS * self.snapshot);
    }
}

/// Adds the name and the size of each file under `dir` to `files`, except those that are still being written.
fn list_files(dir: &Path, files: &mut Vec<(String, u64)>) -> Result<()> {
    for entry in std::fs::read_dir(dir)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => list_files(&entry.path(), files)?,
            Ok(metadata) if !name.ends_with(".tmp") => files.push((name, metadata.len())),
            _ => {}
        }
    }
    Ok(())
}

/// Returns the files that are edited just before a cursor is set, so that each cursor stands at a token of its own.
fn edited_for(cursor: usize, files: usize) -> Range<usize> {
    let count = (files / 1000).max(1);
    cursor * count..(cursor + 1) * count
}

/// Rewrites every file until the journal no longer reaches back to `token`.
fn outrun(helper: &Helper<'_>, requests: &Requests, token: &str, files: usize) -> Result<()> {
    for round in 0..MAX_REWRITES {
        write_files(&helper.root, 0..files, 2 + round)?;
        let mut changes = helper.rig.treewake();
        changes.args(["changes", "--name-only", "--since", token]).arg(&helper.root);
        // With `--name-only`, a reset is exit 1.
        if requests.run(changes, &[0, 1]) == Some(1) {
            return Ok(());
        }
    }
    bail!("the journal was never compacted")
}

/// Lets 64 cursors fall behind the retained journal, each at its own token, and restarts the helper on that state.
///
/// Every file differs from every cursor during the compactions. Most are then put back while the helper is stopped,
/// which gives the restart a compaction of its own, and keeps the 64 answers small enough to check.
pub(crate) fn stale_cursors(rig: &Rig) -> Result<()> {
    Case::run(rig, |case| {
        let files = rig.scaled(100_000).max(1000);
        let root = repository(rig)?;
        write_files(&root, 0..files, 0)?;
        let mut at_cursor = rig.lab.git_source(&root);
        let mut helper = Helper::start(rig, &root, &[])?;
        let mut edits: Vec<Source> = Vec::new();
        let edit = |helper: &Helper<'_>, step: usize, since: &str| {
            write_files(&root, edited_for(step, files), 1)?;
            anyhow::Ok(token_of(&helper.ask("changes", &["--since", since])?))
        };
        for cursor in 0..CURSORS {
            helper.token = edit(&helper, cursor, &helper.token)?;
            helper.ask("ack", &["--cursor", &cursor.to_string(), "--through", &helper.token])?;
            let paths: Vec<_> = edited_for(cursor, files).map(|index| trees::path(index, NARROW)).collect();
            edits.push(entries(&root, paths.iter().map(String::as_bytes)));
        }
        let after_cursors = edit(&helper, CURSORS, &helper.token)?;

        let what = format!("{CURSORS} stale cursors on {} files", shown(files));
        let memory = case.during(&what, &helper, |requests| outrun(&helper, requests, &after_cursors, files));
        case.peak(&what, memory.peak, memory.before);
        case.idle(&what, &helper);
        StateSize::of(&helper)?.report(rig, case, &what);

        let what = "a restart with those cursors";
        helper.ask("stop", &[])?;
        write_files(&root, files / 20..files, 0)?;
        let now = rig.lab.git_source(&root);
        let (started, seconds) = case.start(what, &mut helper)?;
        rig.add(Row::new(format!("{what}: `start`"), Unit::Seconds, seconds));
        ensure!(started["digest"] == digest(&now), "the digest after the restart is not that of git's list");
        case.peak(what, peak_rss(helper.pid), memory.before);

        let what = "a query of each of those cursors";
        let reading = case.during(what, &helper, |requests| {
            for (cursor, edit) in edits.into_iter().enumerate() {
                at_cursor.extend(edit);
                let Some(answer) = requests.ask(helper.command("changes", &["--cursor", &cursor.to_string()])) else {
                    continue;
                };
                let mut source = at_cursor.clone();
                ensure!(answer["reset"] == false, "cursor {cursor} was reset");
                replay(&mut source, &answer).map_err(|wrong| anyhow!("cursor {cursor} has a false change: {wrong}"))?;
                ensure!(source == now && answer["digest"] == started["digest"], "cursor {cursor} misses a change");
            }
            Ok(())
        });
        case.peak(what, reading.peak, memory.before);
        case.idle(what, &helper);
        StateSize::of(&helper)?.report(rig, case, what);
        Ok(())
    })
}

/// Sends 50 `ack`s at once to a helper whose every sync is slow, with a `start` beside them.
pub(crate) fn slow_syncs(rig: &Rig) -> Result<()> {
    Case::run(rig, |case| {
        for millis in [20, 100, 3000] {
            let delay = Duration::from_millis(rig.scaled(millis) as u64);
            let acks = rig.scaled(50).clamp(10, CURSORS);
            let what = format!("{acks} `ack`s at {} a sync", Unit::Seconds.show(delay.as_secs_f64()));
            case.check(&what, acks_at_once(rig, case, &what, acks, delay));
        }
        Ok(())
    })
}

fn acks_at_once(rig: &Rig, case: &Case<'_>, what: &str, acks: usize, delay: Duration) -> Result<()> {
    let Some(prefix) = treewake_testkit::slow_syncs(delay) else { return Ok(()) };
    let root = repository(rig)?;
    write_files(&root, 0..NARROW, 0)?;
    let mut helper = Helper::start_under(rig, &root, &prefix)?;
    write_files(&root, 0..1, 1)?;
    let token = token_of(&helper.ask("changes", &[])?);
    let mut seconds = f64::NAN;
    let memory = case.during(what, &helper, |requests| {
        let began = Instant::now();
        let started = std::thread::scope(|scope| {
            for cursor in 0..acks {
                let ack = helper.command("ack", &["--cursor", &cursor.to_string(), "--through", &token]);
                scope.spawn(move || {
                    // The probes are to time the helper, and not their own wait for a CPU among fifty new processes.
                    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
                    requests.run(ack, &[0])
                });
            }
            sleep(delay.min(SETTLING));
            requests.ask(helper.start_command(&[]))
        });
        seconds = began.elapsed().as_secs_f64();
        if let Some(started) = started {
            ensure!(started["result"] == "attached" && started["pid"] == helper.pid, "`start` replaced the helper");
        }
        Ok(())
    });
    rig.add(Row::new(format!("{what}: time for all"), Unit::Seconds, seconds).beside("one sync", delay.as_secs_f64()));
    case.peak(what, memory.peak, memory.before);
    // The journal's own background sync may still be under way.
    sleep(delay);
    case.idle(what, &helper);

    helper.kill_foreground();
    for cursor in 0..acks {
        let answer = helper.ask("changes", &["--cursor", &cursor.to_string()])?;
        ensure!(answer["changes"] == serde_json::json!([]), "the `ack` of cursor {cursor} did not survive `kill -9`");
    }
    Ok(())
}
