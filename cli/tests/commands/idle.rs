//! Tests of `idle`, with real terminals.

use std::collections::BTreeMap;
use std::fs::{File, FileTimes};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use treewake_testkit::{Lab, Terminal};

use crate::support::{Ran, command, run};
use crate::talk::{Talk, has};

const QUIET: &str = "echo up; sleep 600; :";

/// Starts a session in a directory of its own, and dates its last input `hours` ago.
fn session(lab: &Lab, name: &str, hours: u64, script: &str) -> Terminal {
    std::fs::create_dir_all(lab.root.join(name)).expect("its directory");
    let mut shell = lab.command("bash");
    shell.args(["-c", script, "agent"]).current_dir(lab.root.join(name));
    let mut terminal = Terminal::run(shell);
    terminal.expect("up");
    let device = File::options().read(true).custom_flags(libc::O_NOCTTY).open(&terminal.path).expect("its device");
    device.set_times(FileTimes::new().set_accessed(SystemTime::now() - Duration::from_hours(hours))).expect("its time");
    terminal
}

#[track_caller]
fn idle(lab: &Lab, flags: &[&str]) -> Value {
    let ran = run(lab, &[&["idle", "--json", "--under", "."], flags].concat());
    assert_eq!((ran.code, ran.out.lines().count()), (Some(0), 1), "{}{}", ran.out, ran.err);
    ran.json()
}

/// Returns a report's verdicts, by the name of each session's directory.
fn verdicts(report: &Value) -> Value {
    let sessions = report["sessions"].as_array().into_iter().flatten();
    let name = |session: &Value| session["cwd"].as_str().and_then(|cwd| cwd.rsplit('/').next()).map(String::from);
    json!(sessions.filter_map(|session| Some((name(session)?, &session["verdict"]))).collect::<BTreeMap<_, _>>())
}

#[test]
fn sessions_are_filtered_and_judged() {
    let lab = Lab::empty();
    let old = session(&lab, "old", 72, "bash -c 'echo up; sleep 600; :' agent; :");
    let _others = [
        session(&lab, "fresh", 1, QUIET),
        session(&lab, "spins", 60, "echo up; (while :; do :; done); :"),
        session(&lab, "forks", 60, "echo up; while :; do /bin/true; done"),
        session(&lab, "remote", 50, "(echo up; exec -a ssh-tunnel sleep 600); :"),
    ];
    let report = idle(&lab, &["--match", "agent$", "--busy", "^ssh"]);
    assert_eq!(verdicts(&report), json!({"old": "safe", "spins": "busy", "forks": "busy", "remote": "busy"}));
    let first = &report["sessions"][0];
    assert_eq!(json!([first["pid"], first["tty"]]), json!([old.child.id(), old.path]));
    assert!(first["idle_s"].as_u64() >= Some(72 * 3600) && first["rss_bytes"].as_u64() > Some(0), "{first}");
    assert_eq!(verdicts(&idle(&lab, &["--older", "70h"])), json!({"old": "safe"}));
    assert_eq!(verdicts(&idle(&lab, &["--match", "^nothing"])), json!({}));

    let list = format!("\u{feff}{}\r\n\r\n  {1}/spins/ \r\n{1}/fork\r\n", old.child.id(), lab.root.display());
    std::fs::write(lab.top.join("mapped"), list).expect("a list");
    assert_eq!(verdicts(&idle(&lab, &["--mapped", "../../mapped"])), json!({"forks": "busy", "remote": "safe"}));
    assert!(!lab.top.join("state").exists());
}

#[test]
fn a_process_whose_main_thread_has_exited_is_seen_through_its_other_threads() {
    let lab = Lab::empty();
    std::fs::write(lab.top.join("headless.c"), include_str!("headless.c")).expect("its source");
    lab.sh_in(&lab.top, "cc -pthread headless.c -o headless");
    let rests = session(&lab, "rests", 72, "exec ../../../headless rest agent");
    let _others = [
        session(&lab, "spins", 72, "exec ../../../headless spin agent"),
        session(&lab, "child-spins", 72, "../../../headless spin; :"),
        session(&lab, "child-matches", 72, "../../../headless rest tunnel; :"),
        session(&lab, "grandchild-spins", 72, "../../../headless fork; :"),
    ];
    let report = idle(&lab, &["--match", "agent$", "--busy", "^[^;]* tunnel$"]);
    let expected = json!({
        "rests": "safe", "spins": "busy", "child-spins": "busy", "child-matches": "busy", "grandchild-spins": "busy",
    });
    assert_eq!(verdicts(&report), expected);
    let mut sessions = report["sessions"].as_array().into_iter().flatten();
    let resting = sessions.find(|session| session["pid"] == rests.child.id()).expect("its session");
    assert_eq!(json!([resting["command"], resting["tty"]]), json!(["../../../headless rest agent", rests.path]));
    assert!(resting["rss_bytes"].as_u64() > Some(0), "{resting}");
}

#[test]
fn an_activity_file_stands_in_for_the_terminal() {
    let lab = Lab::empty();
    let sessions =
        [("{pid}", 0), ("lively", 72), ("unknown", 72)].map(|(name, hours)| session(&lab, name, hours, QUIET));
    lab.sh(&format!(
        "touch -d '3 days ago' '{{pid}}/{}.log'; touch lively/{}.log",
        sessions[0].child.id(),
        sessions[1].child.id()
    ));
    assert_eq!(
        verdicts(&idle(&lab, &["--activity", "{cwd}/{pid}.log"])),
        json!({"{pid}": "safe", "unknown": "uncertain"})
    );
}

#[test]
fn odd_names_stay_text_while_processes_come_and_go() {
    let lab = Lab::empty();
    let name = "a) S (\x1b[2J\nb";
    std::fs::copy("/bin/sh", lab.top.join(name)).expect("a program");
    let _odd = session(&lab, name, 72, "exec ../../../a*b -c 'echo up; sleep 600; :'");
    let _churn = Talk::start(lab.command("bash").args(["-c", "while :; do (:); done"]));
    for _ in 0..3 {
        assert_eq!(verdicts(&idle(&lab, &["--busy", "^never"])), json!({name: "safe"}));
    }
    let shown = run(&lab, &["idle", "--under", "."]).out;
    assert!(shown.lines().count() == 4 && shown.contains("1 safe to end") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn each_session_is_reported_once_and_a_failure_is_tried_again() {
    let lab = Lab::empty();
    let flags = ["--notify", "echo noise; test -e works && cat >>pushes", "--log", "rows"];
    let reported = || {
        let notified = idle(&lab, &flags)["notified"].clone();
        let lines = |name| std::fs::read_to_string(lab.root.join(name)).unwrap_or_default().lines().count();
        json!([notified, lines("pushes"), lines("rows")])
    };
    let first = session(&lab, "first", 72, QUIET);
    assert_eq!(reported(), json!([false, 0, 1]));
    lab.sh("touch works");
    assert_eq!([reported(), reported()], [json!([true, 1, 1]), json!([false, 1, 1])]);
    let _second = session(&lab, "second", 72, QUIET);
    let off = Ran::of(
        command(&lab, &[], &[&["idle", "--under", "."][..], &flags].concat()).env("TREEWAKE_DISABLE_IDLE", "1"),
    );
    assert_eq!((off.code, off.out.as_str()), (Some(0), ""));
    assert_eq!(reported(), json!([true, 2, 2]));
    drop(first);
    assert_eq!(reported(), json!([false, 2, 2]));
    assert_eq!(idle(&lab, &["--older", "47h", "--notify", "true"])["notified"], true);
    assert_eq!(run(&lab, &["ls", "--json"]).out, "");
}

#[test]
fn it_makes_no_call_that_could_touch_a_process() {
    let lab = Lab::empty();
    let _session = session(&lab, "old", 72, QUIET);
    if has("strace") {
        let calls = "trace=kill,tkill,tgkill,rt_sigqueueinfo,pidfd_open,pidfd_send_signal,ptrace,setpriority,prlimit64";
        let strace = ["strace", "-fqq", "-e", calls].map(String::from);
        let ran = Ran::of(&mut command(&lab, &strace, &["idle", "--json", "--under", ".", "--log", "rows"]));
        assert_eq!(verdicts(&ran.json()), json!({"old": "safe"}));
        assert!(ran.err.lines().all(|line| line.starts_with("prlimit64(0,")), "{}", ran.err);
    }
}

#[test]
fn bad_input_names_the_cause() {
    let lab = Lab::empty();
    for (flags, code, words) in [
        (["--match", "a("], 2, "not a regex"),
        (["--busy", "[z-a]"], 2, "not a regex"),
        (["--under", "no"], 2, "name a directory"),
        (["--mapped", "no"], 4, "check the path"),
    ] {
        let ran = run(&lab, &[&["idle"][..], &flags].concat());
        assert!(ran.code == Some(code) && ran.err.contains(words), "{}", ran.err);
    }
}
