//! Scenarios on Linux's source tree.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use serde_json::json;
use treewake_testkit::digest;

use super::floor::Names;
use super::scale::start_each;
use crate::Rig;
use crate::helper::Helper;
use crate::meter::Meter;
use crate::peers::{Kind, Watchman};
use crate::probe::{growth, sampling};
use crate::report::{Row, Unit};
use crate::timing::{RACY_WINDOW, SETTLING, in_turns, is_installed, time_of};
use crate::watcher::{Setup, Watcher};

/// This script hashes the tree with many b3sums that each read on one thread, which is its fastest form. It fails on
/// the tree's links to directories, which costs it no time.
const B3SUM: &str =
    "git ls-files -z | xargs -0 -P $((2 * $(nproc))) -n 2000 b3sum --num-threads 1 --no-mmap 2>/dev/null || :";

/// Starts watchman on the tree and connects to it, if it is installed.
fn watchman(rig: &Rig) -> Result<Option<(Watcher, Watchman)>> {
    let started =
        rig.arguments.peers.as_ref().map(|_| Watcher::start(rig, Kind::Watchman, rig.linux()?, Setup::default()));
    let connect = |server: Watcher| Watchman::connect(&server.scratch).map(|connection| (server, connection));
    Ok(started.transpose()?.and_then(Result::ok).and_then(connect))
}

/// Times the start of each watcher. treewake is ready when it has every hash, so watchman is also asked for those.
pub(super) fn watching(rig: &Rig) -> Result<()> {
    let root = rig.linux()?;
    rig.lab.git_source(root);
    let (ready, sample) = start_each(rig, root, "Linux", 5)?;
    let mut theirs = [f64::NAN; 2];
    if let Some((server, mut connection)) = watchman(rig)? {
        let began = std::time::Instant::now();
        connection.ask(&json!(["query", root, {"expression": ["type", "f"], "fields": ["content.sha1hex"]}]))?;
        theirs[0] = server.ready_seconds + began.elapsed().as_secs_f64();
        sleep(SETTLING);
        theirs[1] = server.sample().rss;
    }
    rig.add(
        Row::new("Linux: time until every file's hash is known", Unit::Seconds, ready).beside("watchman", theirs[0]),
    );
    rig.add(Row::new("Linux: RSS then", Unit::Bytes, sample.rss).beside("watchman", theirs[1]));
    Ok(())
}

/// Times `manifest --cold` beside b3sum, with a warm and with a cold cache.
pub(super) fn manifest(rig: &Rig) -> Result<()> {
    let root = rig.linux()?;
    let source = rig.lab.git_source(rig.linux()?);
    let answer = rig.treewake().args(["manifest", "--cold", "--digest"]).arg(root).output()?;
    ensure!(answer.stdout.trim_ascii() == digest(&source).as_bytes(), "the digest is not that of git's list");
    let names = Names::of(root, &source);
    let evict = || {
        rustix::fs::syncfs(File::open(root)?)?;
        let mut files =
            source.iter().filter(|(_, entry)| entry.0 != "120000").map(|(path, _)| root.join(OsStr::from_bytes(path)));
        files.try_for_each(|file| anyhow::Ok(fadvise(File::open(file)?, 0, None, Advice::DontNeed)?))
    };
    for (cache, rounds, prepare) in [("warm", 15, &(|| Ok(())) as &dyn Fn() -> Result<()>), ("cold", 3, &evict)] {
        let mut ours = || prepare().and_then(|()| time_of(rig.treewake().args(["manifest", "--cold"]).arg(root)));
        let mut b3sum = || {
            if !is_installed("b3sum") {
                return Ok(f64::NAN);
            }
            prepare()?;
            time_of(rig.lab.command("sh").args(["-c", B3SUM]).current_dir(root))
        };
        // The floor reads one file at a time, which a disk can beat.
        let mut floor = || if cache == "warm" { names.time_manifest() } else { Ok(f64::NAN) };
        let [ours, theirs, floor] = in_turns(rounds, [&mut ours, &mut b3sum, &mut floor])?;
        let row = Row::new(format!("Linux: `manifest --cold`, {cache} cache"), Unit::Seconds, ours);
        let row = row.beside("parallel b3sum", theirs.clone());
        if cache == "warm" {
            rig.add(row.beside("the floor", floor.clone()));
            rig.add(
                Row::new("the floor: list, read, hash and print", Unit::Seconds, floor)
                    .beside("parallel b3sum", theirs),
            );
        } else {
            rig.add(row);
        }
    }
    Ok(())
}

/// Times a helper's queries and restarts beside `git status`.
pub(super) fn helper(rig: &Rig) -> Result<()> {
    let root = rig.linux()?;
    let mut git = || time_of(rig.lab.command("git").args(["status", "--porcelain"]).current_dir(root));
    sleep(RACY_WINDOW);
    let mut peer = watchman(rig)?;
    let clock = peer.as_mut().map(|(_, connection)| connection.watch(root)).transpose()?;
    let mut since = || {
        let Some(((server, _), clock)) = peer.as_ref().zip(clock.as_ref()) else { return Ok(f64::NAN) };
        let socket = format!("--sockname={}", server.scratch.join("sockname").display());
        time_of(
            rig.lab
                .command("watchman")
                .args([&socket, "--no-spawn", "--no-local", "--no-pretty", "since"])
                .arg(root)
                .arg(clock),
        )
    };
    let helper = Helper::start(rig, root, &[])?;
    let [ours, by_git, theirs] = in_turns(31, [&mut || helper.time_query(), &mut git, &mut since])?;
    rig.add(
        Row::new("Linux: `changes --since`, whole process", Unit::Seconds, ours)
            .beside("`git status`", by_git)
            .beside("`watchman since`", theirs),
    );
    drop(peer);

    let owner = ["--owner-pid", &std::process::id().to_string()].map(String::from);
    let mut restart = || helper.ask("stop", &[]).and_then(|_| time_of(helper.command("start", &[]).args(&owner)));
    let names = Names::of(root, &rig.lab.git_source(root));
    let [ours, by_git, floor, stats] =
        in_turns(15, [&mut restart, &mut git, &mut || names.time_watched_stats(), &mut || names.time_stats()])?;
    let row = Row::new("Linux: `start` on stored state", Unit::Seconds, ours).beside("`git status`", by_git.clone());
    rig.add(row.beside("the floor", floor.clone()));
    rig.add(Row::new("the floor: watch and stat", Unit::Seconds, floor).beside("`git status`", by_git.clone()));
    rig.add(Row::new("the stats alone", Unit::Seconds, stats).beside("`git status`", by_git));
    rig.add(Row::new("Linux: a helper's RSS with a seal and 64 cursors", Unit::Bytes, helper.rss_when_full()?));
    drop(helper);

    let polling = Helper::start(rig, root, &["--backend", "poll", "--poll-interval", "1h"])?;
    let [ours, by_git] = in_turns(15, [&mut || polling.time_query(), &mut git])?;
    rig.add(Row::new("Linux: a query with every directory polled", Unit::Seconds, ours).beside("`git status`", by_git));
    Ok(())
}

/// Measures the CPU time of the first start in a new worktree, whose files another root has read, beside the least that
/// reading and hashing them takes.
pub(super) fn first_start(rig: &Rig) -> Result<()> {
    let (first, root) = (Helper::start(rig, rig.linux()?, &[])?, rig.lab.root.join("fresh"));
    let clone = ["-c", "checkout.workers=0", "clone", "-q", "--shared"];
    time_of(rig.lab.command("git").args(clone).args([&first.root, &root]))?;
    let names = Names::of(&root, &rig.lab.git_source(&root));
    crate::trees::settle(rig)?;
    let fresh = Helper::unstarted(rig, &root);
    let mut start = || {
        let meter = Meter::new();
        meter.output(fresh.start_command(&[]), "")?;
        let used = meter.usage()?.cpu_seconds;
        fresh.ask("stop", &[]).and_then(|_| fresh.ask("forget", &[])).map(|_| used)
    };
    let [ours, hashing, reading] =
        in_turns(7, [&mut start, &mut || names.cpu_for_reads(true), &mut || names.cpu_for_reads(false)])?;
    let row = Row::new("Linux: CPU for the first start in a fresh worktree", Unit::Seconds, ours);
    rig.add(row.beside("reading and hashing each file", hashing).beside("only reading", reading));
    Ok(())
}

/// Measures the CPU time that following a branch switch takes.
pub(super) fn branch_switch(rig: &Rig) -> Result<()> {
    let root = rig.linux()?;
    let before = rig.lab.git_source(root);
    let mut watcher = Watcher::treewake(rig, root, Setup::default())?;
    let (took, series) = sampling(&[watcher.pid()], Duration::MAX, || {
        let took = time_of(rig.lab.command("git").args(["checkout", "-q", "other"]).current_dir(root));
        watcher.catch_up().and(took)
    });
    let checked = watcher.check_stream(&before, &rig.lab.git_source(root));
    rig.lab.sh_in(root, "git checkout -q main");
    let series = series.first().context("its looks")?;
    let took = checked.and(took)?;
    let cpu = growth(series, |sample| sample.cpu_seconds);
    rig.add(
        Row::new("Linux: CPU for an exact branch switch of 10,000 paths", Unit::Seconds, cpu)
            .beside("git's time", took),
    );
    rig.add(Row::new("Linux: wake-ups for that", Unit::Count, growth(series, |sample| sample.wake_ups)));
    Ok(())
}
