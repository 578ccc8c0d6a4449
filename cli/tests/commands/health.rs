//! Health that tells the truth after crashes and races, on a full or slow disk, and with few descriptors.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;
use treewake::Health;
use treewake_testkit::{fail_system_calls, limited, slow_syncs};

use crate::helpers::{Site, await_end, kill, pid_of, text};
use crate::support::{BINARY, Ran, command};
use crate::talk::{Talk, eventually, status_line};

/// Ends the helper that an answer names with a signal, and returns the reason that `status` then gives for its death.
#[track_caller]
fn reason_after(site: &Site, answer: &Value, signal: Signal) -> String {
    let pid = pid_of(answer);
    prlimit(Some(pid), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).expect("no core file");
    kill_process(pid, signal).expect("a signal");
    await_end(pid);
    let status = site.status();
    assert_eq!(status["health"], "dead", "{status}");
    text(&status, "reason").into()
}

/// Runs `test` while another thread asks for the status as fast as it can, and returns each health that was seen.
fn healths_during(site: &Site, test: impl FnOnce()) -> Vec<Health> {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let observer = scope.spawn(|| {
            let mut seen = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                let health = site.worktree().status().expect("a status").health;
                if !seen.contains(&health) {
                    seen.push(health);
                }
            }
            seen
        });
        let done = Done(&is_done);
        test();
        drop(done);
        observer.join().expect("the observer")
    })
}

#[test]
fn a_crash_leaves_its_cause_for_that_death_alone() {
    let site = Site::new();
    for (signal, name) in [(Signal::SEGV, "SIGSEGV"), (Signal::ABORT, "SIGABRT"), (Signal::XCPU, "ulimit -t")] {
        let reason = reason_after(&site, &site.ask("start", &[]), signal);
        assert!(reason.contains(name) && reason.matches("signal").count() == 1, "{reason}");
    }
    let reason = reason_after(&site, &site.ask("start", &[]), Signal::KILL);
    assert!(reason.contains("left no cause"), "{reason}");

    let foreground = Talk::start(&mut command(&site, &[], &["start", "--foreground", "--json"]));
    let started = serde_json::from_str(&foreground.line()).unwrap();
    assert!(reason_after(&site, &started, Signal::BUS).contains("SIGBUS"));
    let log = std::fs::read_to_string(site.state_dir().join("crash.log")).unwrap();
    assert_eq!(log.matches("fatal signal").count(), 4, "{log}");
}

#[test]
fn a_full_disk_is_named_and_does_not_keep_a_helper_from_stopping() {
    let Some(prefix) = limited(&[]) else { return };
    let site = Site::new();
    let script = format!(
        r#"t='{BINARY}'; state=$TREEWAKE_STATE_DIR; mkdir $state; mount -t tmpfs -o size=512k,mode=700 none $state
        trap '$t stop >/dev/null' EXIT
        fill() {{ ! cat /dev/zero 2>/dev/null >>$state/filler; }}
        start() {{ rm -f $state/filler; pid=$($t start --json | sed 's/.*"pid":\([0-9]*\).*/\1/'); fill; }}
        status() {{ $t status --json || :; }}
        await_death() {{ for _ in {{1..3000}}; do status | grep -q '"dead"' && break; sleep 0.01; done; }}
        ulimit -c 0
        start; $t stop >/dev/null; status
        start; touch a-file-with-a-name-that-is-long-{{1..300}}; await_death; status; fill; $t stop >/dev/null; status
        start; kill -ABRT $pid; await_death; status"#
    );
    let ran = Ran::of(site.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-ec", &script]));
    let statuses: Vec<Value> = ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected =
        [("stopped", "on request"), ("dead", "No space left"), ("stopped", "on request"), ("dead", "SIGABRT")];
    assert_eq!((ran.code, statuses.len()), (Some(0), expected.len()), "{}{}", ran.out, ran.err);
    for (status, (health, cause)) in statuses.iter().zip(expected) {
        assert!(status["health"] == health && text(status, "reason").contains(cause), "{status}");
    }
}

#[test]
fn stop_works_where_even_an_overwrite_needs_a_free_block() {
    let site = Site::new();
    kill(&site.ask("start", &[]));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            fail_system_calls(&[libc::SYS_write, libc::SYS_pwrite64], libc::ENOSPC);
            assert!(site.worktree().stop().is_ok());
        });
    });
    assert_eq!(site.status()["health"], "stopped");
}

#[test]
fn a_start_that_races_stop_or_forget_ends_as_one_of_the_two_orders() {
    let site = Site::new();
    let seen = healths_during(&site, || {
        for round in 0..60 {
            let rival = ["stop", "forget"][round % 2];
            if round % 4 < 2 {
                site.ask("prepare", &[]);
            }
            let ran = std::thread::scope(|scope| {
                scope.spawn(|| site.ask("start", &[]));
                // This is no wait for anything. It moves the rival through the phases of the start-up.
                std::thread::sleep(Duration::from_micros(round as u64 * 500));
                site.run(rival, &[])
            });
            let health = site.status()["health"].clone();
            if ran.code != Some(0) {
                ran.assert_error(3, "helper_running", &[]);
            }
            assert!(health == "healthy" || (health == "stopped" && ran.json()["stopped"] == true), "{health}");
            site.ask("stop", &[]);
            site.ask("forget", &[]);
        }
    });
    assert!(!seen.contains(&Health::Dead) && !seen.contains(&Health::Held), "{seen:?}");
}

#[test]
fn a_start_that_is_stopped_in_its_scan_begins_again_unless_a_signal_ended_it() {
    let site = Site::new();
    site.sh("truncate -s 1T huge");
    let scanning = || {
        eventually("it scans", || text(&site.status(), "reason").contains("scan phase"));
        site.status()
    };
    std::thread::scope(|scope| {
        let start = scope.spawn(|| site.run("start", &[]));
        let first = scanning();
        assert_eq!(site.ask("stop", &[])["stopped"], true);
        let second = scanning();
        assert_ne!(first["pid"], second["pid"]);
        kill_process(pid_of(&second), Signal::TERM).unwrap();
        start.join().unwrap().assert_error(4, "start_failed", &["signal"]);
    });
}

#[test]
fn on_a_slow_disk_a_helper_is_starting_from_its_first_write() {
    let Some(slow) = slow_syncs(Duration::from_secs(2)) else { return };
    let site = Site::new();
    site.ask("start", &[]);
    let seen = healths_during(&site, || {
        let flags = ["start", "--json", "--epoch", "1", "--phase-timeout", "1500ms"];
        // The tracer outlives the command, so the end of its output cannot be waited for.
        let mut start = Talk::start(command(&site, &slow, &flags).stderr(Stdio::null()));
        let answer = start.line();
        assert_eq!(start.end(), Some(0), "{answer}");
    });
    assert!(seen.contains(&Health::Starting), "{seen:?}");
    assert!(seen.iter().all(|health| matches!(health, Health::Starting | Health::Healthy)), "{seen:?}");
}

#[test]
fn stop_waits_for_a_helper_whose_last_writes_outlast_its_time_out() {
    let Some(slow) = slow_syncs(Duration::from_secs(3)) else { return };
    let site = Site::new();
    site.ask("prepare", &[]);
    let mut helper = Talk::start(&mut command(&site, &slow, &["start", "--foreground"]));
    helper.line();
    site.sh("echo x >new");
    let seen = healths_during(&site, || assert_eq!(site.ask("stop", &[])["stopped"], true));
    assert_eq!(helper.end(), Some(0));
    assert!(seen.iter().all(|health| matches!(health, Health::Healthy | Health::Stopped)), "{seen:?}");
}

#[test]
fn a_holder_of_the_gate_that_waits_for_the_disk_is_waited_for() {
    let Some(slow) = slow_syncs(Duration::from_secs(13)) else { return };
    let site = Site::new();
    kill(&site.ask("start", &[]));
    let mut holder = Talk::start(&mut command(&site, &slow, &["stop"]));
    eventually("the holder syncs", || site.status()["health"] == "stopped");
    site.ask("changes", &[]);
    assert_eq!(holder.end(), Some(0));
}

#[test]
fn a_helper_that_is_frozen_before_it_listens_is_stalled_and_can_be_stopped() {
    let Some(slow) = slow_syncs(Duration::from_secs(2)) else { return };
    let site = Site::new();
    site.ask("prepare", &[]);
    // The delay holds the helper in the identity phase. Its tracer is then ended, since a traced process is never frozen.
    let helper = Talk::start(&mut command(&site, &slow, &["start", "--foreground", "--epoch", "1"]));
    eventually("it starts", || site.status()["health"] == "starting");
    assert_eq!(pid_of(&site.status()), helper.pid());
    // A running tracer could take the helper's signal, and die before it has passed that on.
    let tracer = crate::talk::pid(&status_line(helper.pid(), "TracerPid"));
    kill_process(tracer, Signal::STOP).unwrap();
    eventually("the tracer is frozen", || status_line(tracer, "State").starts_with('T'));
    kill_process(helper.pid(), Signal::STOP).unwrap();
    kill_process(tracer, Signal::KILL).unwrap();
    eventually("it is stalled", || site.status()["health"] == "stalled");
    assert_eq!(site.ask("stop", &["--force"])["stopped"], true);
    assert_eq!(site.status()["health"], "stopped");
}

#[test]
fn a_listing_is_whole_with_few_descriptors_or_fails() {
    let site = Site::new();
    let mut expected = Vec::new();
    for index in 0..45 {
        let root = format!("../root-{index:02}");
        std::fs::create_dir(site.root.join(&root)).unwrap();
        let health = ["stalled", "stalled", "stalled", "healthy", "stopped"][index % 5];
        let answer = site.ask(if health == "stopped" { "prepare" } else { "start" }, &[&root]);
        if health == "stalled" {
            kill_process(pid_of(&answer), Signal::STOP).unwrap();
        }
        expected.push((Value::from(health), Value::from(0)));
    }
    for limit in [20, 9, 6, 5, 4] {
        let prefix = ["sh", "-c", &format!("ulimit -n {limit}; exec \"$@\""), "sh"].map(String::from);
        let ran = Ran::of(&mut command(&site, &prefix, &["ls", "--json"]));
        if limit == 20 || ran.code == Some(0) {
            let statuses = ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let listed: Vec<_> = statuses.map(|status| (status["health"].clone(), status["files"].clone())).collect();
            assert_eq!((ran.code, &listed), (Some(0), &expected), "{limit}: {}", ran.err);
        } else {
            ran.assert_error(4, "io", &["ulimit"]);
        }
    }
}

#[test]
fn status_does_not_wait_for_a_journal_that_takes_too_long_to_read() {
    let site = Site::new();
    site.ask("prepare", &[]);
    site.ask("seal", &[]);
    // Opening a pipe that has no writer takes for ever.
    site.sh("for journal in ../../state/*/store-1/journal-*; do rm $journal; mkfifo $journal; done");
    let mut asking = Talk::start(&mut command(&site, &[], &["status", "--json"]));
    let status: Value = serde_json::from_str(&asking.line()).unwrap();
    assert_eq!(
        (&status["health"], &status["token"], &status["sealed"]),
        (&"stopped".into(), &Value::Null, &true.into())
    );
    assert_eq!(asking.end(), Some(1));
}
