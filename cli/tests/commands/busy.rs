//! A helper that is busy, or waits for its disk, goes on answering. One that is frozen is noticed.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use treewake::Query;
use treewake_testkit::{DEADLINE, Lab, slow_syncs};

use crate::helpers::{Site, await_end, ops, pid_of, text};
use crate::support::{backends, command};

/// Starts a helper under a command prefix, and returns once it is ready.
fn start_under(site: &Site, prefix: &[String]) -> (Child, Value) {
    let mut helper = command(site, prefix, &["start", "--foreground", "--json"]);
    let mut helper = helper.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("a helper");
    let mut line = String::new();
    BufReader::new(helper.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("a line");
    (helper, line.parse().expect("JSON"))
}

/// Runs `work`, and asserts that the helper is healthy whenever it is asked meanwhile.
fn while_healthy(site: &Site, work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            assert_eq!(site.status()["health"], "healthy");
            std::thread::park_timeout(Duration::from_millis(50));
        }
    });
}

#[test]
fn a_slow_disk_fails_no_request_and_stalls_nothing() {
    // One sync outlasts the time that `status` waits, and an acknowledgement's two outlast `--phase-timeout`.
    let Some(prefix) = slow_syncs(Duration::from_secs(2)) else { return };
    let site = Site::new();
    site.ask("prepare", &[]);
    let (mut helper, started) = start_under(&site, &prefix);
    site.sh("echo x >new");
    let worktree = site.worktree();
    let token = worktree.changes(&Query::baseline()).unwrap().token;
    while_healthy(&site, || {
        std::thread::scope(|scope| {
            for cursor in 0..50 {
                let (worktree, token) = (&worktree, &token);
                scope.spawn(move || worktree.ack(&cursor.to_string(), token).unwrap());
            }
            assert_eq!(site.ask("start", &["--phase-timeout", "3s"])["pid"], started["pid"]);
            site.sh("echo y >newer");
            assert_eq!(ops(&site.ask("changes", &["--since", token.as_str()])), ["added newer"]);
        });
    });
    site.ask("stop", &[]);
    assert!(helper.wait().unwrap().success(), "the helper was killed while it finished its writes");
    for cursor in ["0", "49"] {
        assert_eq!(ops(&site.ask("changes", &["--cursor", cursor])), ["added newer"]);
    }
}

#[test]
fn a_stream_of_acknowledgements_does_not_keep_a_helper_from_stopping() {
    let Some(prefix) = slow_syncs(Duration::from_millis(300)) else { return };
    let site = Site(Lab::empty());
    site.ask("prepare", &[]);
    let (mut helper, _) = start_under(&site, &prefix);
    let worktree = site.worktree();
    let token = worktree.changes(&Query::baseline()).unwrap().token;
    let began = Instant::now();
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| site.ask("stop", &[]));
        // Each arrives while earlier ones are being synced, so the helper's writes never run out.
        while !stop.is_finished() && began.elapsed() < DEADLINE {
            scope.spawn(|| worktree.ack("tests", &token).unwrap());
            std::thread::park_timeout(Duration::from_millis(100));
        }
        assert!(stop.is_finished(), "the helper stopped only once the acknowledgements had ended");
    });
    assert!(helper.wait().unwrap().success());
}

#[test]
fn a_helper_that_loses_its_root_during_a_slow_sync_is_held_at_once() {
    let Some(prefix) = slow_syncs(Duration::from_secs(2)) else { return };
    let site = Site(Lab::empty());
    site.ask("prepare", &[]);
    site.ask("seal", &[]);
    let (mut helper, _) = start_under(&site, &prefix);
    site.sh("echo x >late");
    // The quarantine shows from the moment at which its syncs begin.
    let began = Instant::now();
    while site.status()["quarantined"] == false {
        assert!(began.elapsed() < DEADLINE);
    }
    std::fs::remove_dir_all(&site.root).unwrap();
    assert_eq!(site.status()["health"], "held");
    assert_eq!((helper.wait().unwrap().code(), &site.status()["quarantined"]), (Some(4), &true.into()));
}

#[test]
fn a_failed_background_sync_ends_the_helper_with_its_cause() {
    let Some(mut prefix) = slow_syncs(Duration::from_millis(1)) else { return };
    let site = Site(Lab::empty());
    site.ask("prepare", &[]);
    let journal = site.state_dir().join("store-1/journal-0000000000000000");
    prefix.retain(|word| !word.starts_with("--inject"));
    prefix.extend(["--inject=fsync,fdatasync:error=EIO".into(), format!("--trace-path={}", journal.display())]);
    let (mut helper, started) = start_under(&site, &prefix);
    site.sh("echo x >new");
    await_end(pid_of(&started));
    let status = site.status();
    assert!(status["health"] == "dead" && text(&status, "reason").contains("Input/output error"), "{status}");
    assert_eq!((helper.wait().unwrap().code(), ops(&site.ask("changes", &[]))), (Some(4), vec!["added new".into()]));
}

#[test]
fn clients_are_served_under_steady_writes_without_a_settle_time() {
    let site = Site::new();
    site.ask("start", &["--settle", "0"]);
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0u32..).take_while(|_| !is_done.load(Ordering::Relaxed) && began.elapsed() < DEADLINE) {
                std::fs::write(site.root.join(format!("docs/{}", round % 500)), round.to_string()).unwrap();
            }
        });
        while_healthy(&site, || {
            for round in 0..10 {
                std::fs::write(site.root.join("mine"), round.to_string()).unwrap();
                assert!(ops(&site.ask("changes", &[])).contains(&"added mine".into()));
            }
        });
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(began.elapsed() < DEADLINE, "the clients were served only once the writes had ended");
}

/// Returns the number of sockets that a process has open.
fn sockets(pid: Pid) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).expect("a live process");
    let targets = descriptors.filter_map(|descriptor| descriptor.ok()?.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[test]
fn a_wait_notices_a_helper_that_freezes_later() {
    let notices = |backend: &str| {
        let site = Site::new();
        let helper = pid_of(&site.ask("start", &["--backend", backend]));
        let mut waiter = command(&site, &[], &["changes", "--wait", "--json"]);
        let waiter = waiter.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        // Nothing announces that the wait has begun, but only a wait keeps its connection through several answers.
        let began = Instant::now();
        while !(0..5).all(|_| site.status()["pid"].is_number() && sockets(helper) > 1) {
            assert!(began.elapsed() < DEADLINE);
        }
        kill_process(helper, Signal::STOP).unwrap();
        site.sh("echo x >new");
        await_end(Pid::from_child(&waiter));
        let answer: Value = serde_json::from_slice(&waiter.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(answer["error"]["code"], "helper_stalled", "{backend}");
    };
    std::thread::scope(|scope| {
        for backend in backends(&Lab::empty()).into_iter().chain(["poll"]) {
            scope.spawn(move || notices(backend));
        }
    });
}
