//! Starting the processes that are measured, and asking the kernel about them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use treewake_testkit::Lab;

use crate::Rig;

pub(crate) fn is_installed(program: &str) -> bool {
    std::env::var_os("PATH").is_some_and(|path| std::env::split_paths(&path).any(|dir| dir.join(program).exists()))
}

/// How long a command takes. It must succeed.
pub(crate) fn time_of(command: &mut Command) -> Result<Duration> {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).status()?;
    ensure!(status.success(), "{command:?} failed");
    Ok(began.elapsed())
}

/// The sum of a numeric field of `/proc/PID/status` or of a file like it.
fn field(file: &Path, name: &str) -> u64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.lines().filter_map(|line| line.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok()).sum()
}

pub(crate) fn resident_kibibytes(pid: u32) -> u64 {
    field(format!("/proc/{pid}/status").as_ref(), "VmRSS:")
}

/// A process whose output is read by lines. It is killed on drop.
pub(crate) struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("{command:?}"))?;
        Ok(Self { output: BufReader::new(child.stdout.take().context("its output")?), child })
    }

    /// `treewake watch`, and its `ready` line.
    pub(crate) fn treewake(rig: &Rig, root: &Path, flags: &[&str]) -> Result<(Self, Value)> {
        let mut watch = Self::start(rig.lab.command(&rig.treewake).args(["watch", "--json"]).args(flags).arg(root))?;
        let ready = watch.json()?;
        ensure!(ready["type"] == "ready", "{ready}");
        Ok((watch, ready))
    }

    /// `inotifywait` once its watches are placed, leaving out `.git` and `target`.
    pub(crate) fn inotifywait(lab: &Lab, root: &Path, events: &str) -> Result<Option<Self>> {
        if !is_installed("inotifywait") {
            return Ok(None);
        }
        let script = format!("exec inotifywait -mr -e {events} @./.git @./target . 2>&1");
        let mut watch = Self::start(lab.command("sh").args(["-c", &script]).current_dir(root))?;
        while !watch.line()?.contains("established") {}
        Ok(Some(watch))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the process ended");
        Ok(line)
    }

    pub(crate) fn json(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.line()?)?)
    }

    pub(crate) fn terminate(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::TERM)?)
    }

    fn threads(&self) -> impl Iterator<Item = std::path::PathBuf> {
        std::fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten().map(|task| task.path())
    }

    /// How often its threads have been switched to.
    pub(crate) fn wake_ups(&self) -> u64 {
        self.threads().map(|task| field(&task.join("status"), "ctxt_switches:")).sum()
    }

    /// The CPU time of the threads that it has now.
    pub(crate) fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.threads().map(|task| field(&task.join("schedstat"), "")).sum())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A watchman server of our own, on one root.
pub(crate) struct Watchman<'a> {
    lab: &'a Lab,
    server: Running,
}

impl<'a> Watchman<'a> {
    pub(crate) fn watch(lab: &'a Lab, root: &Path) -> Result<Option<Self>> {
        if !is_installed("watchman") {
            return Ok(None);
        }
        let mut server = Self::command(lab);
        server.args(["--foreground", "--no-save-state"]).stderr(Stdio::null());
        for flag in ["logfile", "pidfile", "statefile"] {
            server.arg(format!("--{flag}={}", lab.top.join(flag).display()));
        }
        let watchman = Self { lab, server: Running::start(&mut server)? };
        let began = Instant::now();
        while watchman.ask(&serde_json::json!(["watch", root])).is_err() {
            ensure!(began.elapsed() < Duration::from_secs(30), "watchman did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(Some(watchman))
    }

    fn command(lab: &Lab) -> Command {
        let mut command = lab.command("watchman");
        command.arg(format!("--sockname={}", lab.top.join("socket").display()));
        command
    }

    pub(crate) fn client(&self) -> Command {
        let mut command = Self::command(self.lab);
        command.args(["--no-spawn", "--no-local", "--no-pretty"]);
        command
    }

    pub(crate) fn ask(&self, question: &Value) -> Result<Value> {
        let file = self.lab.top.join("question");
        std::fs::write(&file, question.to_string())?;
        let answer: Value =
            serde_json::from_slice(&self.client().arg("-j").stdin(std::fs::File::open(file)?).output()?.stdout)?;
        ensure!(answer["error"].is_null(), "{answer}");
        Ok(answer)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.server.pid()
    }
}
