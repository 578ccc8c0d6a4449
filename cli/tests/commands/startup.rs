//! Confirming a start-up, with a script standing in for the helper's program.

use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use treewake::{ErrorKind, Health, Phase, Result, StartOptions, Started};

use crate::helpers::{Site, kill};
use crate::support::BINARY;

/// Starts a helper whose program is `script`, in which `say JSON` sends a report.
fn start_with(site: &Site, script: &str, options: StartOptions) -> Result<Started> {
    let program = site.top.join("stand-in");
    let say = r#"say() { echo "{\"protocol\":1,\"body\":$1}"; }"#;
    // The script is written by another process, so that no thread of this one can hold it open while it is run.
    site.sh(&format!(
        "cat >../../stand-in <<'END'\n#!/bin/sh\necho $$ >\"$0.pid\"\n{say}\n{script}\nEND\nchmod +x ../../stand-in"
    ));
    site.worktree().start(&options.program(program))
}

fn is_stand_in_alive(site: &Site) -> bool {
    let pid = std::fs::read_to_string(site.top.join("stand-in.pid")).expect("its pid");
    test_kill_process(pid.trim().parse().ok().and_then(Pid::from_raw).expect("a pid")).is_ok()
}

#[test]
fn slow_phases_that_each_fit_the_window_are_confirmed() {
    let site = Site::new();
    let script = format!(
        r#"for phase in lock identity scan; do sleep 0.5; say "{{\"phase\":\"$phase\"}}"; done
        for bytes in 1 2 3 4; do sleep 0.5; say "{{\"scanning\":{{\"bytes\":$bytes}}}}"; done; exec '{BINARY}' "$@""#
    );
    let started = start_with(&site, &script, StartOptions::new().phase_timeout(Duration::from_secs(3))).unwrap();
    let status = site.worktree().status().unwrap();
    assert_eq!((started.attached, status.health, status.pid), (false, Health::Healthy, started.pid));
}

#[test]
fn a_stall_in_each_phase_is_reaped_and_named() {
    let site = Site::new();
    for has_leftovers in [false, true] {
        if has_leftovers {
            kill(&site.ask("start", &[]));
        }
        let mut script = String::new();
        for phase in [Phase::Spawn, Phase::Lock, Phase::Identity, Phase::Scan, Phase::Beacon] {
            if phase != Phase::Spawn {
                script += &format!("say '{{\"phase\":\"{}\"}}'\n", phase.as_str());
            }
            let options = StartOptions::new().phase_timeout(Duration::from_secs(1));
            let error = start_with(&site, &format!("{script}exec sleep 600"), options).unwrap_err();
            assert_eq!(
                (error.kind(), error.phase(), is_stand_in_alive(&site)),
                (ErrorKind::ConfirmationTimeout, Some(phase), false)
            );
            assert_eq!(serde_json::to_value(&error).unwrap()["phase"], phase.as_str());
        }
    }
}

#[test]
fn a_dead_helpers_leftovers_are_no_first_answer() {
    let site = Site::new();
    kill(&site.ask("start", &[]));
    let script = r#"say '{"phase":"beacon"}'; say '{"ready":"reopened"}'; exec sleep 600"#;
    let error = start_with(&site, script, StartOptions::new().phase_timeout(Duration::from_secs(1))).unwrap_err();
    assert_eq!(
        (error.kind(), error.phase(), is_stand_in_alive(&site)),
        (ErrorKind::ConfirmationTimeout, Some(Phase::Beacon), false)
    );
}

#[test]
fn a_program_that_is_no_helper_is_named() {
    let site = Site::new();
    let failure = |script| {
        start_with(&site, script, StartOptions::new()).map_err(|error| (error.kind(), error.to_string())).unwrap_err()
    };
    assert!(matches!(failure("exit 7"), (ErrorKind::StartFailed, message) if message.contains("exit status: 7")));
    assert!(
        matches!(failure(r#"echo '{"protocol":2}'"#), (ErrorKind::ProtocolMismatch, message) if message.contains("protocol 2"))
    );
    let missing = site.worktree().start(&StartOptions::new().program("/nonexistent")).unwrap_err();
    assert_eq!((missing.kind(), missing.phase()), (ErrorKind::StartFailed, Some(Phase::Spawn)));
}
