//! Tests of `run`, and of the flags and the loop protection of `watch -- CMD`.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use treewake_testkit::Lab;

use crate::helpers::{Site, await_end, kill, ops};
use crate::queries::both_ways;
use crate::support::{BINARY, Ran, command, run};
use crate::talk::{Talk, eventually, is_alive, pid, shell, status_line};

/// Returns a `run` on the cursor `c`.
fn job(lab: &Lab, flags: &[&str], words: &[&str]) -> Command {
    let mut job = command(lab, &[], &[&["run", "--cursor", "c"], flags, &["--"], words].concat());
    job.env("TMPDIR", &lab.top);
    job
}

/// Starts the binary with its two streams as one.
fn merged(lab: &Lab, arguments: &[&str]) -> Talk {
    Talk::start(
        lab.command("sh").args(["-c", "exec \"$0\" \"$@\" 2>&1", BINARY]).args(arguments).env("TMPDIR", &lab.top),
    )
}

/// Returns the next line that has `text`.
#[track_caller]
fn line_with(talk: &Talk, text: &str) -> String {
    let found = std::iter::repeat_with(|| talk.line()).take(100).find(|line| line.contains(text));
    found.unwrap_or_else(|| panic!("no line has {text}"))
}

fn batch(line: &str) -> Value {
    serde_json::from_str(line).expect("a batch")
}

fn terminate(talk: &mut Talk) -> Option<i32> {
    kill_process(talk.pid(), Signal::TERM).expect("a signal");
    talk.end()
}

fn unacknowledged(site: &Site) -> Vec<String> {
    ops(&site.ask("changes", &["--cursor", "c"]))
}

#[test]
fn run_acknowledges_only_what_succeeded() {
    both_ways(|site| {
        let ran = |words: &[&str]| Ran::of(job(site, &["--glob", "*.rs"], words).current_dir(site.root.join("docs")));
        site.sh("echo 2 >docs/a.md");
        assert_eq!(ran(&["false"]).code, Some(0), "nothing matches");
        site.sh("echo 2 >src/lib.rs; echo 1 >'./-rf x.rs'; rm src/main.rs");
        assert_eq!(ran(&["sh", "-c", "exit 7"]).code, Some(7));
        assert_eq!(ran(&["sh", "-c", "kill -9 $$"]).code, Some(137));
        assert_eq!(ran(&["missing"]).code, Some(4));
        let given = ran(&["sh", "-c", "cat $TREEWAKE_CHANGES; exit 1"]).json();
        assert_eq!(ops(&given), ["added -rf x.rs", "modified src/lib.rs", "removed src/main.rs"]);
        let listed = ran(&["sh", "-c", "ls \"$@\"; echo 1 >during.rs", "sh", "{}"]);
        assert_eq!((listed.code, listed.out.as_str()), (Some(0), "./-rf x.rs\n./src/lib.rs\n"));
        assert_eq!(ran(&["echo", "{}"]).out, "./during.rs\n");
        site.sh("rm during.rs");
        assert_eq!((ran(&["false", "{}"]).code, unacknowledged(site)), (Some(0), Vec::new()), "no path exists");
    });
}

#[test]
fn run_needs_state_and_a_command() {
    let site = Site::new();
    Ran::of(&mut job(&site, &["--json"], &["true"])).assert_error(3, "no_state", &["treewake start"]);
    assert!(!site.top.join("state").exists());
    let ran = run(&site, &["run", "--cursor", "c", "cargo", "test"]);
    assert!(ran.code == Some(2) && ran.err.contains("after '--'"), "{}", ran.err);
}

#[test]
fn too_many_paths_are_shared_out_and_acknowledged_together() {
    let site = Site::new();
    site.ask("prepare", &[]);
    site.sh("d=$(printf '%0200d/' 1 2 3 4); mkdir -p $d; cd $d; touch $(seq 400)");
    // The limit on arguments is a quarter of that on the stack.
    let ran = |script: &str| {
        let line = format!("ulimit -s 1024; exec '{BINARY}' run --cursor c -- sh -c '{script}' sh {{}}");
        Ran::of(site.command("bash").args(["-c", &line]))
    };
    assert_eq!(ran("mkdir ../once").code, Some(1), "the second share fails");
    let counts: Vec<usize> = ran("echo $#").out.lines().map(|line| line.parse().expect("a count")).collect();
    assert!(counts.len() > 1 && counts.iter().sum::<usize>() == 400, "{counts:?}");
    assert!(unacknowledged(&site).is_empty());
}

#[test]
fn a_run_that_is_ended_loses_nothing_and_frees_its_cursor() {
    let site = Site::new();
    site.ask("start", &[]);
    site.sh("echo 1 >a");
    for (signal, code) in [(Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::KILL, None)] {
        let script = "trap 'exit 0' TERM HUP; echo $$; read line";
        let mut talk = Talk::start(&mut job(&site, &[], &["sh", "-c", script]));
        let child = talk.pid_line();
        Ran::of(&mut job(&site, &["--json"], &["true"])).assert_error(3, "cursor_busy", &["'c'"]);
        assert_eq!(run(&site, &["run", "--cursor", "other", "--", "true"]).code, Some(0));
        kill_process(talk.pid(), signal).expect("a signal");
        assert_eq!(talk.end(), code);
        await_end(child);
        assert_eq!(unacknowledged(&site), ["added a"]);
    }
    assert_eq!(Ran::of(&mut job(&site, &[], &["echo", "{}"])).out, "./a\n");
}

#[test]
fn ctrl_c_is_no_success_even_if_the_command_says_so() {
    let site = Site::new();
    site.ask("prepare", &[]);
    site.sh("echo 1 >a");
    let mut terminal = shell(&site);
    terminal.send("treewake run --cursor c -- sh -c 'trap \"exit 0\" INT; echo up; read a'\n");
    terminal.expect("up");
    terminal.send("\x03");
    terminal.expect("prompt> ");
    assert_eq!(unacknowledged(&site), ["added a"]);
}

#[test]
fn a_damaged_cursor_delivers_every_file_and_is_mended() {
    let site = Site::new();
    site.ask("prepare", &[]);
    site.sh("echo 1 >a");
    Ran::of(&mut job(&site, &[], &["true"]));
    site.sh_in(&site.state_dir(), "for file in store-*/cursor-63; do echo damage >$file; done");
    assert_eq!(site.status()["cursors"], serde_json::json!([{"name": "c", "token": null}]));
    let ran = Ran::of(&mut job(&site, &["--glob", "docs"], &["echo", "{}"]));
    assert!(ran.out == "./docs/a.md\n" && ran.err.contains("every file"), "{}{}", ran.out, ran.err);
    assert!(unacknowledged(&site).is_empty());
}

#[test]
fn follow_tries_a_failed_batch_again_with_the_next_change() {
    both_ways(|site| {
        site.sh("echo 1 >a.rs");
        let script = "echo \"$@\"; read status; exit $status";
        let mut talk = Talk::start(&mut job(site, &["--follow", "--glob", "*.rs"], &["sh", "-c", script, "sh", "{}"]));
        assert_eq!(talk.line(), "./a.rs");
        talk.say("1");
        site.sh("echo 1 >notes; echo 1 >../b; mv ../b b.rs");
        assert_eq!(talk.line(), "./a.rs ./b.rs");
        talk.say("0");
        let status = site.status();
        if status["pid"].is_number() {
            crate::talk::eventually("it acknowledged", || unacknowledged(site).is_empty());
            kill(&status);
        }
        site.sh("echo 1 >../c; mv ../c c.rs");
        assert_eq!(talk.line(), "./c.rs");
        assert_eq!((terminate(&mut talk), unacknowledged(site)), (Some(0), vec!["added c.rs".into()]));
    });
}

#[test]
fn follow_names_a_loop_and_ends_while_it_waits() {
    let site = Site::new();
    site.ask("start", &[]);
    site.sh("echo 1 >a");
    let mut talk = merged(&site, &["run", "--cursor", "c", "--follow", "--", "sh", "-c", "echo x >>own.log"]);
    assert!(line_with(&talk, "warning").ends_with("--glob '!/own.log'"));
    line_with(&talk, "ok after");
    assert_eq!(terminate(&mut talk), Some(0));
}

#[test]
fn restart_sends_the_signal_and_then_kills() {
    let lab = Lab::repo();
    let script = "trap 'echo asked' USR1; echo $$; while :; do sleep 600 & wait; done";
    let flags = ["watch", "--restart", "--signal", "sigusr1", "--grace", "1s", "--", "sh", "-c", script];
    let mut talk = Talk::start(&mut command(&lab, &[], &flags));
    let first = talk.pid_line();
    lab.sh("echo 1 >a");
    assert_eq!(talk.line(), "asked");
    // The command was ended, so it is started again although the changes net to nothing.
    lab.sh("rm a");
    let second = talk.pid_line();
    assert!(!is_alive(first));
    assert_eq!((terminate(&mut talk), is_alive(second)), (Some(0), false));
    for flags in [&["--restart"][..], &["--signal", "HUP", "--", "true"], &["-r", "--signal", "NONE", "--", "true"]] {
        assert_eq!(run(&lab, &[&["watch"], flags].concat()).code, Some(2), "{flags:?}");
    }
}

#[test]
fn clear_wipes_a_terminal_before_each_run_and_ctrl_c_ends_a_restart() {
    let lab = Lab::repo();
    let mut terminal = shell(&lab);
    // A background job would ignore Ctrl-C, and so would be given the whole grace period.
    let script = "trap \"echo asked\" TERM; echo up; while :; do sleep 0.1; done";
    terminal.send(&format!("treewake watch -cr --grace 1h -- sh -c '{script}'; echo status $?\n"));
    terminal.expect("\x1b[2J");
    terminal.expect("up");
    lab.sh("echo 1 >a");
    terminal.expect("asked");
    terminal.send("\x03");
    terminal.expect("status 0");
}

/// Returns the other member of the group of a command that has no children.
fn watchdog_of(command: Pid) -> Option<Pid> {
    let pids = treewake_platform::process::inspect::pids().expect("all processes");
    let mut others = pids.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)).filter(|&pid| pid != command);
    others.find(|&pid| status_line(pid, "NSpgid") == command.to_string() && status_line(pid, "Name") == "sh")
}

#[test]
fn ctrl_c_during_a_restart_counts_even_if_the_command_ends_before_the_watchdog_runs() {
    let lab = Lab::repo();
    let mut terminal = shell(&lab);
    let script = "trap \"trap - TERM; echo asked\" TERM; echo up $$ .; read a; read b";
    terminal.send(&format!("treewake watch -r --grace 1h -- sh -c '{script}'; echo status $?\n"));
    terminal.expect("up ");
    let watchdog = watchdog_of(pid(&terminal.expect(" ."))).expect("a watchdog");
    lab.sh("echo 1 >a");
    terminal.expect("asked");
    // The watch follows its signal with a SIGCONT, which may still be to come.
    eventually("the watchdog was stopped", || {
        kill_process(watchdog, Signal::STOP).is_ok() && status_line(watchdog, "State").starts_with('T')
    });
    terminal.send("\x03");
    assert!(!terminal.expect("status 0").contains("up"));
}

#[test]
fn a_command_that_passes_its_restart_signal_on_to_its_group_does_not_end_the_watch() {
    let lab = Lab::repo();
    let mut terminal = shell(&lab);
    let script = "trap \"echo asked; read a; trap - INT; kill -INT 0\" INT; echo up $$ .; read a; read b";
    terminal.send(&format!("treewake watch -r --signal INT --grace 1h -- sh -c '{script}'; echo status $?\n"));
    terminal.expect("up ");
    terminal.expect(" .");
    lab.sh("echo 1 >a");
    terminal.expect("asked");
    terminal.send("\n");
    terminal.expect("up ");
    terminal.send("\n\n");
    terminal.expect("waiting for changes");
    terminal.send("\x03");
    terminal.expect("status 0");
}

#[test]
fn postpone_waits_for_the_first_change() {
    let lab = Lab::repo();
    let talk = Talk::start(&mut command(&lab, &[], &["watch", "--json", "--postpone", "--clear", "--", "echo", "ran"]));
    assert_eq!(batch(&talk.line())["type"], "ready");
    lab.sh("rm docs/a.md");
    assert_eq!((ops(&batch(&talk.line())), talk.line()), (vec!["removed docs/a.md".into()], "ran".into()));
}

#[test]
fn changes_that_wait_for_a_server_are_pointed_out_once() {
    let lab = Lab::repo();
    let mut talk = merged(&lab, &["watch", "--", "sh", "-c", "echo up; read line"]);
    assert_eq!(talk.line(), "up");
    lab.sh("echo 1 >a");
    assert!(talk.line().contains("--restart"));
    lab.sh("echo 1 >b");
    talk.say("");
    assert!(talk.line().starts_with("ok after"));
}

#[test]
fn a_run_whose_changes_net_to_nothing_gives_no_other() {
    for work in ["(sleep .2; echo lib) >src/lib.rs", "echo 1 >scratch; sleep .2; rm scratch"] {
        let lab = Lab::repo();
        let mut talk = merged(&lab, &["watch", "--", "sh", "-c", &format!("echo began; read line; {work}")]);
        assert_eq!(talk.line(), "began");
        talk.say("");
        assert!(talk.line().starts_with("ok after"));
        lab.sh("sleep .2; rm docs/a.md");
        assert_eq!([talk.line(), talk.line()], ["removed   docs/a.md", "began"]);
        assert_eq!(terminate(&mut talk), Some(0));
    }
}

#[test]
fn the_flag_that_is_named_ends_a_loop_through_tee() {
    let lab = Lab::repo();
    let start = |flag: &str| {
        let line = format!("exec '{BINARY}' watch {flag} -- echo ran 2>&1 > >(tee -a \"it's [out]\" >/dev/null)");
        Talk::start(lab.command("bash").args(["-c", &line]))
    };
    let mut talk = start("");
    let warning = line_with(&talk, "warning");
    assert_eq!(terminate(&mut talk), Some(0));
    let flag = warning.split_once("end the loop with ").expect("a flag").1;
    let listed = lab.sh(&format!("'{BINARY}' manifest {flag}"));
    assert!(warning.contains("it's [out] changed") && !String::from_utf8_lossy(&listed).contains("[out]"), "{warning}");
}
