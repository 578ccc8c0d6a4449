//! Running the binary, and following its stream.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use treewake_testkit::{DEADLINE, Lab, Source, apply, digest, skip, source_of};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_treewake");

/// Returns a command that runs the binary in the lab, under the words of `prefix`.
pub(crate) fn command(lab: &Lab, prefix: &[String], arguments: &[&str]) -> Command {
    let mut words = prefix.iter().map(String::as_str).chain([BINARY]).chain(arguments.iter().copied());
    let mut command = lab.command(words.next().expect("a program"));
    command.args(words);
    command
}

/// The exit code and the output of a command that has ended.
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().expect("the binary");
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).expect("UTF-8 output"));
        assert!(!err.contains("panicked"), "{err}");
        Self { code: status.code(), out, err }
    }

    /// Parses the last line of standard output.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.out.lines().last().unwrap_or_default())
            .unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }

    /// Checks the exit code, the JSON error's code, and that the message has each of `words`.
    #[track_caller]
    pub(crate) fn assert_error(&self, exit: i32, code: &str, words: &[&str]) {
        assert_eq!((self.code, self.json()["error"]["code"].as_str()), (Some(exit), Some(code)), "{}", self.err);
        assert!(words.iter().all(|word| self.err.contains(word)), "{}", self.err);
    }
}

pub(crate) fn run(lab: &Lab, arguments: &[&str]) -> Ran {
    Ran::of(&mut command(lab, &[], arguments))
}

/// Runs `manifest`, which must succeed, and returns its entries.
#[track_caller]
pub(crate) fn manifest(lab: &Lab, arguments: &[&str]) -> Source {
    let ran = run(lab, &[&["manifest", "--json"], arguments].concat());
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    source_of(&ran.json())
}

pub(crate) fn paths(source: &Source) -> Vec<String> {
    source.keys().map(|path| String::from_utf8_lossy(path).into_owned()).collect()
}

/// Returns each kernel backend that this machine offers.
pub(crate) fn backends(lab: &Lab) -> Vec<&'static str> {
    let is_offered = |backend: &&str| {
        let mut child = command(lab, &[], &["watch", "--json", "--backend", backend])
            .stdout(Stdio::piped())
            .spawn()
            .expect("a watch");
        let line = BufReader::new(child.stdout.take().expect("its output")).lines().next();
        child.wait().expect("its end");
        let is_offered = !line.is_some_and(|line| line.is_ok_and(|line| line.contains("backend_unavailable")));
        if !is_offered {
            skip(&format!("{backend} is not available"));
        }
        is_offered
    };
    ["fanotify", "inotify"].into_iter().filter(is_offered).collect()
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("a signal");
}

/// A running `treewake watch --json`, whose stream is replayed and checked. The stream is read only while a test waits
/// for something.
pub(crate) struct Watch<'a> {
    lab: &'a Lab,
    root: PathBuf,
    pub(crate) child: Child,
    lines: Receiver<String>,
    pub(crate) ready: Value,
    pub(crate) last: Value,
    pub(crate) source: Source,
    pub(crate) batches: u64,
}

impl<'a> Watch<'a> {
    pub(crate) fn start(lab: &'a Lab, flags: &[&str]) -> Self {
        Self::start_at(lab, &lab.root, &[], flags, lab.git_source(&lab.root))
    }

    /// Starts a watch of `root`, and asserts that its `ready` line describes `source`.
    #[track_caller]
    pub(crate) fn start_at(lab: &'a Lab, root: &Path, prefix: &[String], flags: &[&str], source: Source) -> Self {
        let mut child = command(lab, prefix, &["watch", "--json"])
            .args(flags)
            .arg(root)
            .stdout(Stdio::piped())
            .spawn()
            .expect("a watch");
        let (sender, lines) = sync_channel(0);
        let output = BufReader::new(child.stdout.take().expect("its output"));
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut watch =
            Self { lab, root: root.into(), child, lines, ready: Value::Null, last: Value::Null, source, batches: 0 };
        watch.until(|watch| !watch.last.is_null());
        watch.ready = watch.last.clone();
        assert_eq!(
            (&watch.ready["digest"], &watch.ready["files"]),
            (&digest(&watch.source).into(), &watch.source.len().into()),
            "{}",
            watch.ready
        );
        watch
    }

    /// Reads the stream until `done` holds. Returns false if it does not in time.
    fn reaches(&mut self, done: impl Fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + DEADLINE;
        while !done(self) {
            let Ok(line) = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) else {
                return false;
            };
            self.last = serde_json::from_str(&line).expect("JSON");
            if self.last["type"] == "changes" {
                self.batches += 1;
                assert_eq!(self.last["seq"], self.batches);
                apply(&mut self.source, &self.last);
            }
        }
        true
    }

    /// Reads the stream until `done` holds, and fails the test if it does not in time.
    #[track_caller]
    pub(crate) fn until(&mut self, done: impl Fn(&Self) -> bool) {
        assert!(self.reaches(done), "it never happened; the last line was {}", self.last);
    }

    /// Waits for the replayed stream to equal `expected`.
    #[track_caller]
    pub(crate) fn reach(&mut self, expected: &Source) {
        self.reaches(|watch| watch.source == *expected);
        assert_same(&self.source, expected);
    }

    /// Waits for the stream to agree with git.
    #[track_caller]
    pub(crate) fn converge(&mut self) {
        self.reach(&self.lab.git_source(&self.root));
    }

    /// Runs each script in turn, and waits for the stream to agree with git after it.
    #[track_caller]
    pub(crate) fn follow(&mut self, scripts: &[&str]) {
        for script in scripts {
            self.lab.sh_in(&self.root, script);
            self.converge();
        }
    }

    /// Waits for the watch to end, and returns its exit code.
    #[track_caller]
    pub(crate) fn end(&mut self) -> Option<i32> {
        self.until(|watch| watch.last["type"] == "stopped" || watch.last["error"].is_object());
        self.child.wait().expect("its end").code()
    }

    /// Stops the watch, which must report all that is pending. Returns its last line.
    #[track_caller]
    pub(crate) fn stop(&mut self) -> Value {
        signal(&self.child, Signal::TERM);
        assert_eq!((self.end(), &self.last["digest"]), (Some(0), &digest(&self.source).into()));
        self.last.clone()
    }

    /// Returns the path and the kind of each problem in the last line.
    pub(crate) fn problems(&self) -> Vec<(&str, &str)> {
        let problems = self.last["problems"].as_array().into_iter().flatten();
        problems.filter_map(|problem| problem["path"].as_str().zip(problem["kind"].as_str())).collect()
    }

    /// Counts the watches and marks that the kernel lists for the watch.
    pub(crate) fn kernel_watches(&self) -> usize {
        let files = std::fs::read_dir(format!("/proc/{}/fdinfo", self.child.id())).expect("its descriptors").flatten();
        let text: String = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
        text.matches("inotify wd:").count() + text.matches("fanotify ino:").count()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Asserts that two manifests are equal, and shows the first paths that differ.
#[track_caller]
pub(crate) fn assert_same(ours: &Source, expected: &Source) {
    let wrong = ours.keys().chain(expected.keys()).filter(|&path| ours.get(path) != expected.get(path));
    let wrong: Vec<_> = wrong
        .map(|path| (path.escape_ascii().to_string(), ours.contains_key(path), expected.contains_key(path)))
        .collect();
    assert!(wrong.is_empty(), "(path, ours, expected): {:?}", &wrong[..wrong.len().min(10)]);
}
