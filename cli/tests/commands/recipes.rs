//! Tests that run the recipes as they are written.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use treewake_testkit::{DEADLINE, digest};

use crate::helpers::{Site, kill, ops, text};
use crate::support::{BINARY, Ran};
use crate::talk::{Talk, has, with_treewake};

fn read(name: &str) -> String {
    std::fs::read_to_string(recipe(name)).expect("a recipe")
}

fn recipe(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../recipes", name].iter().collect()
}

#[test]
fn the_polling_loop_and_its_replacement_report_the_same_wakes() {
    if !has("jq") {
        return;
    }
    let site = Site::new();
    site.sh("mkdir ../logs; cd ../logs; touch agent{1..12}.log");
    let loops = ["status-poll.sh", "status-wait.sh"].map(|name| {
        let talk =
            Talk::start(with_treewake(&site, "treewake").args(["tether", "--"]).arg(recipe(name)).arg("../logs"));
        assert_eq!(talk.line(), "ready");
        talk
    });
    for agent in [3, 12, 3, 7] {
        site.sh(&format!(
            "cd ../logs; echo notes >notes; (cat agent{agent}.log; echo step) >../new; mv ../new agent{agent}.log"
        ));
        assert_eq!(loops.each_ref().map(Talk::line), [(); 2].map(|()| format!("wake agent{agent}.log")));
    }
    for talk in loops {
        kill_process(talk.pid(), Signal::TERM).expect("a signal");
        assert_eq!(talk.rest(), [""; 0]);
    }
}

#[test]
fn both_orchestrators_go_through_the_whole_cycle() {
    if !has("jq") || !has("python3") {
        return;
    }
    for name in ["orchestrate.sh", "orchestrate.py"] {
        let site = Site::new();
        site.sh("mkfifo ../go");
        let agent = ["sh", "-c", "mv docs/a.md ../a; read go <../go; mv ../a new.md"];
        let mut talk = Talk::start(with_treewake(&site, recipe(name)).args([".", "t1"]).args(agent));
        assert_eq!(talk.line(), r#"removed "docs/a.md""#, "{name}");
        site.sh("echo >../go");
        assert_eq!(talk.line(), r#"added "new.md""#);
        assert_eq!((talk.line(), talk.end()), (format!("sealed {}", digest(&site.git_source(&site.root))), Some(0)));
        assert_eq!(json!([site.status()["health"], site.status()["sealed"]]), json!(["stopped", true]));
    }
}

#[test]
fn the_stop_hook_blocks_only_while_a_helper_is_dead() {
    let (site, settings): (_, Value) = (Site::new(), serde_json::from_str(&read("stop-hook.json")).expect("JSON"));
    let hook =
        || Ran::of(with_treewake(&site, "sh").args(["-c", text(&settings["hooks"]["Stop"][0]["hooks"][0], "command")]));
    assert_eq!(hook().code, Some(0));
    kill(&site.ask("start", &[]));
    assert!(hook().code == Some(2) && hook().err.contains("treewake start"));
    site.recover();
    assert_eq!(hook().code, Some(0));
}

#[test]
fn the_systemd_unit_is_valid_and_its_command_says_when_it_is_ready() {
    let site = Site::new();
    site.sh(&format!("mkdir -p ~/.cargo/bin; ln -s '{BINARY}' ~/.cargo/bin/treewake"));
    if has("systemd-analyze") {
        let mut verify = site.command("systemd-analyze");
        let ran = Ran::of(
            verify.args(["--user", "verify"]).arg(recipe("treewake@.service")).env("XDG_RUNTIME_DIR", &site.top),
        );
        assert!(ran.code == Some(0) && !ran.err.contains("treewake"), "{}", ran.err);
    }
    let unit = read("treewake@.service");
    let socket = UnixDatagram::bind(site.top.join("notify")).expect("a socket");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).expect("a command");
    let script = format!("exec {}", line.replace("%h", "~").replace("%f", "\"$PWD\""));
    let _helper = Talk::start(site.command("sh").args(["-c", &script]).env("NOTIFY_SOCKET", site.top.join("notify")));
    socket.set_read_timeout(Some(DEADLINE)).expect("a deadline");
    let mut message = [0; 256];
    while !message.starts_with(b"READY=1") {
        socket.recv(&mut message).expect("a notification");
    }
    assert_eq!(site.status()["health"], "healthy");
}

#[test]
fn the_fork_budget_fails_a_step_that_is_over_it() {
    let site = Site::new();
    for (budget, code, words) in [("3", 0, "within the budget"), ("2", 1, "over the budget")] {
        let ran = Ran::of(with_treewake(&site, recipe("fork-budget.sh")).args([budget, "sh", "-c", "ls | wc"]));
        assert!(ran.code == Some(code) && ran.out.contains(words), "{}{}", ran.out, ran.err);
    }
}

#[test]
fn the_metrics_pass_promtool() {
    let site = Site::new();
    site.ask("start", &["--id", "task=a \"b\" \\ c"]);
    assert_eq!(Ran::of(with_treewake(&site, recipe("metrics.sh")).arg("..")).code, Some(0));
    site.sh("grep -q '^treewake_.*healthy' ../treewake.prom");
    if has("promtool") {
        site.sh("promtool check metrics <../treewake.prom >&2");
    }
}

#[test]
fn the_metrics_recipe_leaves_no_temporary_file_however_it_ends() {
    let site = Site::new();
    site.sh("mkdir ../bin ../metrics; echo old >../metrics/treewake.prom");
    // Each stand-in for treewake prints a partial listing, and then fails or has the recipe interrupted.
    for ending in ["exit 4", "kill -TERM $PPID", "kill -HUP $PPID"] {
        site.sh(&format!(
            "printf '#!/bin/sh\\necho partial; %s\\n' '{ending}' >../bin/treewake; chmod +x ../bin/treewake"
        ));
        let mut metrics = site.command("env");
        metrics.args(["--default-signal", "PATH=../bin:/usr/bin:/bin"]).arg(recipe("metrics.sh")).arg("../metrics");
        assert_ne!(Ran::of(&mut metrics).code, Some(0), "{ending}");
        assert_eq!(site.sh("ls -A ../metrics; cat ../metrics/*"), b"treewake.prom\nold\n", "{ending}");
    }
}

#[test]
fn tests_are_rerun_for_source_and_not_for_documents() {
    let site = Site::new();
    let talk = Talk::start(with_treewake(&site, recipe("rerun-tests.sh")).args(["sh", "-c", "cat $TREEWAKE_CHANGES"]));
    talk.line();
    site.sh("echo more >>docs/a.md; rm src/lib.rs");
    assert_eq!(ops(&serde_json::from_str(&talk.line()).expect("a batch")), ["removed src/lib.rs"]);
}
