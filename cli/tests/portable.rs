//! Tests of the main jobs. They use nothing that only Linux has, so that they run on every system.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;
use treewake_testkit::{DEADLINE, Lab, apply};

const BINARY: &str = env!("CARGO_BIN_EXE_treewake");

/// A running `treewake --json` and its lines of output. It is killed on drop.
struct Running(Child, Receiver<String>);

impl Running {
    fn start(lab: &Lab, arguments: &[&str]) -> Self {
        let mut child =
            lab.command(BINARY).arg("--json").args(arguments).stdout(Stdio::piped()).spawn().expect("the binary");
        let (sender, lines) = channel();
        let output = BufReader::new(child.stdout.take().expect("its output"));
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self(child, lines)
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.1.recv_timeout(DEADLINE).expect("a line")).expect("JSON")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

const EDITS: [&str; 6] = [
    "echo more >>src/lib.rs; mkdir -p target/debug new/deep; echo x >target/debug/x; echo y >new/deep/y",
    "mv new renamed; echo z >renamed/deep/z",
    "git mv docs/a.md docs/A.md",
    "git add -f target/debug/x",
    "echo again >target/debug/x",
    "echo renamed/ >>.gitignore",
];

#[test]
fn a_watch_follows_git() {
    let lab = Lab::repo();
    let mut source = lab.git_source(&lab.root);
    let watch = Running::start(&lab, &["watch"]);
    assert_eq!(watch.json()["coverage"]["polled_dirs"], 0);
    for script in EDITS {
        lab.sh(script);
        while source != lab.git_source(&lab.root) {
            apply(&mut source, &watch.json());
        }
    }
}

#[test]
fn a_helper_answers_under_a_long_state_path() {
    let lab = Lab::repo();
    let ask = |arguments: &[&str]| {
        let state = lab.top.join("long".repeat(40));
        let output = lab.command(BINARY).env("TREEWAKE_STATE_DIR", state).arg("--json").args(arguments).output();
        serde_json::from_slice::<Value>(&output.expect("the binary").stdout).unwrap_or_default()
    };
    let mut source = lab.git_source(&lab.root);
    let mut answer = ask(&["start", "--owner-pid", &std::process::id().to_string()]);
    for script in EDITS {
        lab.sh(script);
        answer = ask(&["changes", "--since", answer["token"].as_str().expect("a token")]);
        apply(&mut source, &answer);
        assert_eq!(source, lab.git_source(&lab.root), "{script}");
    }
    assert_eq!(ask(&["status"])["health"], "healthy");
    ask(&["stop"]);
    assert_eq!(ask(&["status"])["health"], "stopped");
}

#[test]
fn a_commit_is_awaited_and_a_tether_ends_with_its_directory() {
    let lab = Lab::repo();
    let waiting = Running::start(&lab, &["await", "report", "--", "sh", "-c", "echo done >part; mv part report"]);
    assert_eq!((&waiting.json()["type"], &waiting.json()["size"]), (&"armed".into(), &5.into()));
    let tether = Running::start(&lab, &["tether", "--dir", "docs", "--", "sh", "-c", "rm -r docs; sleep 60"]);
    assert_eq!(tether.json()["error"]["code"], "dir_lost");
    assert_eq!(Running::start(&lab, &["idle", "--under", "."]).json()["sessions"], serde_json::json!([]));
}

#[test]
fn what_another_system_has_is_refused_in_words() {
    let lab = Lab::repo();
    let (foreign, code): (&[&[&str]], _) = if cfg!(target_os = "linux") {
        (&[&["watch", "--backend", "fsevents"], &["await", "a", "--backend", "fsevents"]], "backend_unavailable")
    } else {
        (
            &[&["watch", "--backend", "inotify"], &["budget"], &["forks", "--", "true"], &["start", "--cpu", "0"]],
            "unsupported",
        )
    };
    for arguments in foreign {
        assert_eq!(Running::start(&lab, arguments).json()["error"]["code"], code, "{arguments:?}");
    }
}
