//! A lab for tests that start helpers, and ways to read their answers.

use std::ops::Deref;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use serde_json::Value;
use treewake::{Root, StateHome, Worktree};
use treewake_testkit::{DEADLINE, Lab};

use crate::support::{Ran, run};

/// The flags of an identity that makes state owned.
pub(crate) const OWNER: [&str; 4] = ["--id", "task=t1", "--epoch", "5"];

/// A lab whose helpers are stopped when it is dropped.
pub(crate) struct Site(pub(crate) Lab);

impl Site {
    pub(crate) fn new() -> Self {
        Self(Lab::repo())
    }

    /// Runs a command with `--json`, on the root unless the arguments name another.
    pub(crate) fn run(&self, name: &str, arguments: &[&str]) -> Ran {
        run(self, &[&[name, "--json"], arguments].concat())
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    pub(crate) fn ask(&self, name: &str, arguments: &[&str]) -> Value {
        let ran = self.run(name, arguments);
        assert_eq!(ran.code, Some(0), "{name} {arguments:?}: {}{}", ran.out, ran.err);
        ran.json()
    }

    /// Returns the root's status, whatever its health is and even if the root is gone.
    pub(crate) fn status(&self) -> Value {
        let line =
            self.command(crate::support::BINARY).args(["status", "--json"]).arg(&self.root).current_dir("/").output();
        serde_json::from_slice(&line.expect("a status").stdout).expect("JSON")
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.status()["state_dir"].as_str().expect("a folder").into()
    }

    /// Returns the library's view of the root.
    pub(crate) fn worktree(&self) -> Worktree {
        Worktree::new(Root::new(&self.root).expect("a root"))
            .state_home(StateHome::new(self.top.join("state")).expect("a home"))
    }

    /// Runs the recovery command of the current status.
    #[track_caller]
    pub(crate) fn recover(&self) {
        let status = self.status();
        let words: Vec<_> =
            status["recovery"].as_array().expect("a recovery").iter().filter_map(Value::as_str).collect();
        let ran = Ran::of(self.command(crate::support::BINARY).args(&words[1..]).current_dir("/"));
        assert_eq!(ran.code, Some(0), "{words:?}: {}", ran.err);
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let Ok(home) = StateHome::new(self.top.join("state")) else { return };
        for status in home.list(&Default::default()).into_iter().flatten().flatten() {
            let _ = Worktree::new(status.root).state_home(home.clone()).force(true).stop();
        }
    }
}

/// Returns a field of an answer that must be a string.
pub(crate) fn text<'a>(answer: &'a Value, key: &str) -> &'a str {
    answer[key].as_str().unwrap_or_else(|| panic!("no {key} in {answer}"))
}

pub(crate) fn pid_of(answer: &Value) -> Pid {
    answer["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32)).expect("a pid")
}

/// Waits for a process to end.
#[track_caller]
pub(crate) fn await_end(pid: Pid) {
    if let Ok(process) = pidfd_open(pid, PidfdFlags::empty()) {
        assert_eq!(
            poll(&mut [PollFd::new(&process, PollFlags::IN)], DEADLINE.try_into().ok().as_ref()),
            Ok(1),
            "it lives on"
        );
    }
}

/// Kills the helper that an answer names, and waits for its end.
pub(crate) fn kill(answer: &Value) {
    kill_process(pid_of(answer), Signal::KILL).expect("a kill");
    await_end(pid_of(answer));
}

/// Returns each of an answer's changes as `op path`.
pub(crate) fn ops(answer: &Value) -> Vec<String> {
    answer["changes"]
        .as_array()
        .expect("changes")
        .iter()
        .map(|change| format!("{} {}", text(change, "op"), text(change, "path")))
        .collect()
}
