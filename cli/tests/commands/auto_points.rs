//! The switch of history, the helper's automatic points, and what `status` says about them.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use treewake_testkit::{digest, slow_syncs};

use crate::helpers::{Site, await_end, ops, pid_of, text};
use crate::support::{Ran, command, run};
use crate::talk::{Talk, eventually};
use crate::upgrade::FirstRelease;

/// Returns the points of every kind, newest first.
fn points(site: &Site) -> Vec<Value> {
    let ran = site.run("history", &["--all"]);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.out.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
}

/// Waits until the newest point has the source as git sees it now, and returns that point.
#[track_caller]
fn await_point(site: &Site) -> Value {
    let expected = digest(&site.git_source(&site.root));
    eventually("the source was kept", || points(site).first().is_some_and(|point| point["digest"] == expected));
    points(site).remove(0)
}

/// Waits until the helper is degraded, and returns the reason.
#[track_caller]
fn await_degraded(site: &Site) -> String {
    eventually("it was degraded", || site.status()["health"] == "degraded");
    text(&site.status(), "reason").into()
}

/// Runs a command with a limit on the store.
fn run_limited(site: &Site, limit: &str, arguments: &[&str]) -> Ran {
    Ran::of(command(site, &[], arguments).arg("--json").env("TREEWAKE_HISTORY_MAX", limit))
}

/// Returns whether the helper that an answer names has a thread for a point, or any file of the store open.
fn is_using_store(started: &Value) -> bool {
    let entries = |dir| std::fs::read_dir(format!("/proc/{}/{dir}", started["pid"])).expect("a helper").flatten();
    let has_thread = entries("task")
        .any(|task| std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "treewake-point\n"));
    has_thread || entries("fd").flat_map(|fd| fd.path().read_link()).any(|to| to.to_string_lossy().contains("sqlite"))
}

#[test]
fn quiet_source_is_kept_once_and_can_be_brought_back() {
    let site = Site::new();
    let started = site.ask("start", &["--history"]);
    await_point(&site);
    site.sh("echo work >notes");
    let point = await_point(&site);
    assert_eq!(point["kind"], "auto");
    eventually("it let go of the store", || !is_using_store(&started));

    // The stored setting holds, a start keeps what changed meanwhile, and the same source is not kept twice.
    site.ask("stop", &[]);
    let restarted = site.ask("start", &[]);
    eventually("it let go of the store", || !is_using_store(&restarted));
    site.ask("stop", &[]);
    site.sh("rm notes");
    site.ask("start", &[]);
    await_point(&site);
    let status = site.status();
    assert_eq!((&status["health"], &status["history"]["points"]), (&"healthy".into(), &3.into()));
    assert!(status["history"]["bytes"].as_u64() > Some(0));
    assert!(run(&site, &["status"]).out.contains("3 points"));
    let metrics = run(&site, &["ls", "--prometheus"]).out;
    assert!(metrics.lines().any(|line| line.starts_with("treewake_history_points{") && line.ends_with(" 3")));

    site.ask("undo", &["--since", text(&point, "point")]);
    assert_eq!(site.sh("cat notes").trim_ascii(), b"work");
}

#[test]
fn steady_writing_does_not_put_a_point_off_for_ever() {
    let site = Site::new();
    site.ask("start", &["--history"]);
    await_point(&site);
    let mut writes = 0;
    eventually("a point was made under steady writing", || {
        writes += 1;
        std::fs::write(site.root.join("counter"), writes.to_string()).unwrap();
        site.worktree().status().unwrap().history.unwrap().points > Some(1)
    });
    assert_eq!(points(&site).len(), 2);
}

#[test]
fn the_switch_works_under_a_live_helper_and_off_stores_nothing() {
    let site = Site::new();
    let started = site.ask("start", &[]);
    site.sh("echo 1 >one");
    site.ask("changes", &[]);
    assert_eq!(site.status().get("history"), Some(&Value::Null));
    assert!(!site.top.join("state/history").exists());

    assert_eq!(site.ask("start", &["--history"])["pid"], started["pid"]);
    await_point(&site);
    site.ask("prepare", &["--no-history"]);
    site.sh("echo 2 >two");
    // A second root's point shows that the time for one of this root has come and gone.
    let other = Site::new();
    other.ask("start", &["--history"]);
    for script in ["echo 1 >one", "echo 2 >two"] {
        other.sh(script);
        await_point(&other);
    }
    assert_eq!((points(&site).len(), &site.status()["history"]), (1, &Value::Null));

    site.ask("checkpoint", &[]);
    site.sh("echo 3 >three");
    assert_eq!(await_point(&site)["kind"], "auto");
}

#[test]
fn prepare_makes_no_point_and_a_refused_command_changes_no_setting() {
    let site = Site::new();
    let assert_bad_limit_is_refused = |arguments| {
        let ran = run_limited(&site, "lots", arguments);
        assert!(ran.code == Some(2) && ran.err.contains("TREEWAKE_HISTORY_MAX"), "{}", ran.err);
    };
    assert_bad_limit_is_refused(&["start", "--history"][..]);
    assert!(!site.top.join("state").exists());
    site.ask("prepare", &["--history", "--id", "task=a"]);
    assert_eq!(site.status()["history"], json!({"points": 0, "bytes": 0}));
    assert_bad_limit_is_refused(&["start", "--id", "task=a"]);
    site.run("prepare", &["--no-history", "--id", "task=b"]).assert_error(3, "identity_mismatch", &[]);
    assert_eq!(site.ask("prepare", &["--id", "task=b", "--epoch", "1"])["result"], "replaced");
    assert_eq!(site.status()["history"]["points"], 0);
    assert_eq!(run_limited(&site, "lots", &["start", "--no-history", "--id", "task=b", "--epoch", "1"]).code, Some(0));
    assert_eq!(site.status()["history"], Value::Null);
}

#[test]
fn a_full_store_degrades_health_until_a_point_fits() {
    let site = Site::new();
    assert_eq!(run_limited(&site, "2MiB", &["start", "--history"]).code, Some(0));
    await_point(&site);
    site.sh("head -c 4M /dev/urandom >large");
    let reason = await_degraded(&site);
    assert!(reason.contains("full") && reason.contains("TREEWAKE_HISTORY_MAX"), "{reason}");
    assert_eq!(ops(&site.ask("changes", &[])), ["added large"]);
    site.sh("rm large");
    eventually("it was healthy again", || site.status()["health"] == "healthy");
    await_point(&site);
}

#[test]
fn a_checkpoint_that_finds_the_store_full_degrades_health_too() {
    let site = Site::new();
    site.sh("head -c 1M /dev/urandom >large");
    site.ask("start", &["--history"]);
    await_point(&site);
    run_limited(&site, "512KiB", &["checkpoint"]).assert_error(4, "history_full", &[]);
    assert!(await_degraded(&site).contains("full"));
    site.ask("checkpoint", &[]);
    assert_eq!(site.status()["health"], "healthy");
}

#[test]
fn points_that_keep_failing_degrade_health_until_one_succeeds() {
    let site = Site::new();
    site.ask("prepare", &[]);
    let obstacle = site.top.join("state/history");
    std::fs::write(&obstacle, "").unwrap();
    site.ask("start", &["--history"]);
    eventually("it named the failure", || await_degraded(&site).contains("automatic points keep failing"));
    assert!(await_degraded(&site).contains("state/history"));
    std::fs::remove_file(&obstacle).unwrap();
    site.ask("start", &["--history"]);
    await_point(&site);
    eventually("it was healthy again", || site.status()["health"] == "healthy");
}

#[test]
fn a_held_store_lock_stalls_neither_queries_nor_a_stop() {
    let site = Site::new();
    let started = site.ask("start", &["--history"]);
    await_point(&site);
    eventually("it let go of the store", || !is_using_store(&started));
    let holder = rusqlite::Connection::open(site.top.join("state/history/store.sqlite")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    site.sh("echo 1 >one");
    eventually("it began a point", || is_using_store(&started));
    site.sh("echo 2 >two");
    assert_eq!(ops(&site.ask("changes", &[])), ["added one", "added two"]);
    assert_eq!(site.ask("status", &[])["history"]["points"], 1);
    site.ask("stop", &[]);
    await_end(pid_of(&started));
    // A helper that had to be killed would not have recorded its end.
    assert_eq!(site.ask("log", &[])["type"], "end");

    drop(holder);
    site.ask("start", &[]);
    await_point(&site);
}

#[test]
fn a_helper_in_its_last_syncs_is_not_healthy() {
    let Some(prefix) = slow_syncs(Duration::from_secs(2)) else { return };
    let site = Site::new();
    site.ask("prepare", &[]);
    let helper = Talk::start(&mut command(&site, &prefix, &["start", "--foreground", "--json"]));
    helper.line();
    site.sh("echo x >new");
    let mut stop = command(&site, &[], &["stop"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("it stopped serving", || site.status()["health"] != "healthy");
    assert_eq!(site.status()["health"], "stopped");
    assert!(stop.try_wait().unwrap().is_none(), "it was healthy until it had gone");
    assert!(stop.wait().unwrap().success());
}

#[test]
fn a_helper_of_the_first_release_is_not_said_to_make_points() {
    let Some(first) = FirstRelease::find() else { return };
    let site = Site::new();
    let started = first.ask(&site, &["start"]);
    assert_eq!(site.ask("start", &["--history"])["pid"], started["pid"]);
    assert!(await_degraded(&site).contains("makes no automatic points"));
    site.ask("stop", &[]);
    site.ask("start", &[]);
    await_point(&site);
    assert_eq!(site.status()["health"], "healthy");
}
