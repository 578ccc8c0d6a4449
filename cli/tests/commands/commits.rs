//! Tests of `await`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use treewake::Digest;
use treewake_testkit::{DEADLINE, Lab};

use crate::support::{Ran, backends, command, run};

#[test]
fn each_way_of_committing_is_one_commit_and_nothing_else_is() {
    for backend in backends(&Lab::empty()) {
        let lab = Lab::empty();
        lab.sh("mkdir a b c d; ln -s ../b/target a/link; ln -s a alias");
        let steps = [
            ("echo 1 >a/f", "a/f"),
            ("echo noise >a/other; cat a/f; chmod 600 a/f; echo 2 >t; mv t a/f", "a/f"),
            ("rm a/f; echo 3 >t; ln t a/f", "a/f"),
            ("rm a/f t; echo 4 >t; ln t a/f; rm t", "a/f"),
            ("rm a/f; { printf 5; sleep 0.2; echo; } >a/f", "a/f"),
            ("echo 6 >b/target", "a/link"),
            ("echo 7 >d/next; ln -sfn ../d/next a/link", "a/link"),
            ("echo old >b/target; echo 8 >d/next", "a/link"),
            ("echo 9 >c/g", "./c/g"),
        ];
        let arguments = [
            "await",
            "--json",
            "--backend",
            backend,
            "--count",
            "9",
            "--timeout",
            "30s",
            "a/f",
            "alias/f",
            "a/link",
            "./c/g",
        ];
        let mut child = command(&lab, &[], &arguments).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(child.stdout.take().unwrap()).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
        assert_eq!(lines.next().unwrap()["watches"], 3);
        for (number, (script, path)) in (1..).zip(steps) {
            assert_eq!(lab.sh(&format!("cat /proc/{}/fdinfo/* | grep -c ' ino:'", child.id())), b"3\n");
            lab.sh(script);
            let commit = lines.next().unwrap();
            let hash = Digest::of(format!("{number}\n").as_bytes()).to_string();
            assert_eq!((commit["path"].as_str(), commit["hash"].as_str()), (Some(path), Some(&*hash)), "{script}");
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn it_ends_clearly() {
    let lab = Lab::empty();
    lab.sh("mkdir dir");
    let awaiting = |file: &str, script: &str| {
        run(&lab, &["await", "--json", file, "--timeout", "30s", "--receipts", "../log", "--", "sh", "-c", script])
    };
    assert_eq!(
        awaiting("f", "ls -l /proc/self/fd | grep -cE 'notify|log$' >f; :").json()["hash"],
        Digest::of(b"0\n").to_string()
    );
    assert_eq!(run(&lab, &["await", "f", "--timeout", "10ms"]).code, Some(1));
    awaiting("missing/f", ":").assert_error(4, "bad_root", &["missing", "make it first"]);
    assert!(awaiting("dir", ":").err.contains("is a directory"));
    awaiting("dir/f", "rmdir dir").assert_error(4, "root_lost", &["dir"]);
    let flood = "kill -STOP $PPID; seq 20000 | xargs touch; kill -CONT $PPID";
    awaiting("f", flood).assert_error(4, "overflow", &["missed"]);
    run(&lab, &["await", "--json", "f", "--", "/nonexistent"]).assert_error(4, "start_failed", &["/nonexistent"]);
}

#[test]
fn a_command_that_fails_is_reported_at_once_and_a_commit_still_counts() {
    let lab = Lab::empty();
    for (script, status) in [("exit 7", "exit status: 7"), ("kill -KILL $$", "SIGKILL")] {
        let mut awaiting = command(&lab, &[], &["await", "f", "--timeout", "30s", "--", "sh", "-c", script]);
        let mut child = awaiting.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let warning = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        lab.sh("echo x >f");
        assert!(warning.contains(status) && child.wait().unwrap().success(), "{warning}");
    }
}

#[test]
fn a_wait_with_no_timeout_does_not_last_for_ever_after_its_command_has_failed() {
    let lab = Lab::empty();
    let limit = ["timeout".into(), DEADLINE.as_secs().to_string()];
    let ran = Ran::of(&mut command(&lab, &limit, &["await", "f", "--", "sh", "-c", "exit 7"]));
    assert_eq!(ran.code, Some(1), "{}", ran.err);
    assert!(
        ran.err.ends_with("timed out after 0 of 1 commit; the command had failed (exit status: 7)\n"),
        "{}",
        ran.err
    );
}

#[test]
fn receipts_chain_across_runs_and_a_damaged_log_is_never_appended_to() {
    let lab = Lab::empty();
    let awaiting = || run(&lab, &["await", "--json", "f", "--receipts", "log", "--", "sh", "-c", "echo x >f"]);
    let mut killed = command(&lab, &[], &["await", "f", "--receipts", "log"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(killed.stdout.take().unwrap()).lines().next();
    awaiting().assert_error(3, "receipts_busy", &[]);
    assert!(killed.kill().and_then(|()| killed.wait()).is_ok() && awaiting().code == Some(0));
    assert_eq!(run(&lab, &["await", "--json", "--check", "log"]).json()["lines"], 3);
    lab.sh("cp log sound");
    for (harm, line) in
        [("sed -i 2d log", 2), ("sed -i 1s/armed/ARMED/ log", 2), ("truncate -s -1 log", 3), ("echo >>log", 4)]
    {
        let before = lab.sh(&format!("cp sound log; {harm}; cat log"));
        let checked = run(&lab, &["await", "--check", "log"]);
        assert!(checked.code == Some(1) && checked.out.contains(&format!("line {line} ")), "{harm}: {}", checked.out);
        awaiting().assert_error(3, "receipts_damaged", &["move it aside"]);
        assert_eq!(lab.sh("cat log"), before);
    }
}
