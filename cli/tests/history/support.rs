//! A lab in which the binary runs, and ways to read its answers.

use std::ops::Deref;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;
use treewake::{StateHome, Worktree};
use treewake_testkit::{DEADLINE, Lab, Source, path_of};

use crate::copy::Files;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_treewake");

/// A lab whose helpers are stopped when it is dropped.
pub(crate) struct Site {
    lab: Lab,
    /// The variables that each command gets.
    pub(crate) variables: Vec<(&'static str, &'static str)>,
    /// The words that each command runs under.
    pub(crate) prefix: Vec<String>,
}

/// The exit code and the output of a command that has ended.
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: Vec<u8>,
    pub(crate) err: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().expect("the binary");
        let err = String::from_utf8_lossy(&stderr).into_owned();
        assert!(!err.contains("panicked"), "{err}");
        Self { code: status.code(), out: stdout, err }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.text(), self.err);
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.out).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.out).unwrap_or_else(|_| panic!("{}{}", self.text(), self.err))
    }
}

impl Site {
    /// Returns a site whose root is a small repository.
    pub(crate) fn new() -> Self {
        Self::of(Lab::repo())
    }

    pub(crate) fn of(lab: Lab) -> Self {
        Self { lab, variables: Vec::new(), prefix: Vec::new() }
    }

    /// Makes a directory beside the root, if it is not there, the root of later commands.
    pub(crate) fn move_to(&mut self, name: &str) {
        self.lab.root.set_file_name(name);
        std::fs::create_dir_all(&self.root).expect("a root");
    }

    /// Returns the command `name` for the root, which need not exist.
    pub(crate) fn treewake(&self, name: &str) -> Command {
        let mut words = self.prefix.iter().map(String::as_str).chain([BINARY, name]);
        let mut command = self.command(words.next().expect("a program"));
        command.env_remove("TREEWAKE_HISTORY_MAX").env_remove("TREEWAKE_HISTORY_MAX_FILE");
        command.args(words).arg(&self.root).envs(self.variables.iter().copied()).current_dir(&self.top);
        command
    }

    /// Runs a command with plain output, in the folder above everything else.
    pub(crate) fn plain(&self, name: &str, arguments: &[&str]) -> Ran {
        Ran::of(self.treewake(name).args(arguments))
    }

    /// Runs a command with `--json`.
    pub(crate) fn run(&self, name: &str, arguments: &[&str]) -> Ran {
        Ran::of(self.treewake(name).arg("--json").args(arguments))
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    pub(crate) fn ask(&self, name: &str, arguments: &[&str]) -> Value {
        self.run(name, arguments).exits(0).json()
    }

    /// Runs a command that must be refused with `code` and change nothing, and returns its error.
    #[track_caller]
    pub(crate) fn refused(&self, name: &str, arguments: &[&str], code: &str) -> Value {
        let before = self.everything();
        let error = self.run(name, arguments).exits(3).json()["error"].take();
        assert_eq!(error["code"], code, "{error}");
        before.assert_untouched(&self.everything());
        error
    }

    /// Makes a checkpoint with a name, and returns its id.
    #[track_caller]
    pub(crate) fn mark(&self, name: &str) -> String {
        text(&self.ask("checkpoint", &["--name", name]), "point").into()
    }

    /// Returns the points that `history` lists.
    #[track_caller]
    pub(crate) fn history(&self, arguments: &[&str]) -> Vec<Value> {
        let listing = self.run("history", arguments).exits(0).text();
        listing.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
    }

    /// Returns the ids that `history` lists.
    #[track_caller]
    pub(crate) fn ids(&self, arguments: &[&str]) -> Vec<String> {
        self.history(arguments).iter().map(|point| text(point, "point").into()).collect()
    }

    /// Waits for an automatic point with a digest, and returns it.
    #[track_caller]
    pub(crate) fn await_point(&self, digest: &str) -> Value {
        let deadline = Instant::now() + DEADLINE;
        loop {
            if let Some(point) = self.history(&["--all"]).into_iter().find(|point| point["digest"] == digest) {
                return point;
            }
            assert!(Instant::now() < deadline, "no point was made");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Returns the source, as git sees it.
    pub(crate) fn source(&self) -> Source {
        self.git_source(&self.root)
    }

    /// Copies all that is in the root, source or not.
    pub(crate) fn everything(&self) -> Files {
        Files::read(&self.root)
    }

    /// Returns the output of a script, as text.
    #[track_caller]
    pub(crate) fn show(&self, script: &str) -> String {
        String::from_utf8(self.sh(script)).expect("UTF-8")
    }

    /// Returns the bytes of all files in the state directory.
    pub(crate) fn stored_bytes(&self) -> usize {
        Files::read(&self.top.join("state")).0.values().map(|file| file.bytes.len()).sum()
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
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

/// Runs a test on a new site without a helper, and on another with one.
pub(crate) fn with_and_without_helper(test: impl Fn(&Site)) {
    for command in ["prepare", "start"] {
        let site = Site::new();
        site.ask(command, &[]);
        eprintln!("after `{command}`:");
        test(&site);
    }
}

/// Returns a field of an answer that must be a string.
#[track_caller]
pub(crate) fn text<'a>(answer: &'a Value, key: &str) -> &'a str {
    answer[key].as_str().unwrap_or_else(|| panic!("no {key} in {answer}"))
}

/// Returns a value that must be an array.
#[track_caller]
pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no array"))
}

/// Returns each of an answer's changes as `op path`.
#[track_caller]
pub(crate) fn ops(answer: &Value) -> Vec<String> {
    list(&answer["changes"]).iter().map(|change| format!("{} {}", text(change, "op"), text(change, "path"))).collect()
}

/// Returns each record of a list as `kind path`.
#[track_caller]
pub(crate) fn kinds(records: &Value) -> Vec<String> {
    list(records).iter().map(|record| format!("{} {}", text(record, "kind"), text(record, "path"))).collect()
}

/// Returns the exact paths in a list of strings or of records.
#[track_caller]
pub(crate) fn paths(records: &Value) -> Vec<Vec<u8>> {
    list(records).iter().map(|record| record.as_str().map_or_else(|| path_of(record), Vec::from)).collect()
}
