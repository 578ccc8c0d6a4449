//! Running one watcher, and checking what it reported against the oracle.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use treewake_testkit::{Source, digest, replay};

use crate::Rig;
use crate::peers::{Kind, Watchman};
use crate::probe::Sample;

const READY_WITHIN: Duration = Duration::from_secs(60);
/// The prefix of the short-lived files that show that a watcher has caught up.
const SENTINEL: &str = "rig-sentinel";

/// How a watcher is started.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setup<'a> {
    /// The command prefix that the watcher runs under.
    pub(crate) prefix: &'a [String],
    /// Further flags, which only treewake is given.
    pub(crate) flags: &'a [&'a str],
    pub(crate) is_eager: bool,
    /// How long a peer has to get ready, if not the usual minute.
    pub(crate) timeout: Option<Duration>,
}

/// A running watcher, or the reason why a peer is not running.
pub(crate) type Started = Result<Watcher, String>;

/// A running watcher, which is killed on drop.
pub(crate) struct Watcher {
    pub(crate) kind: Kind,
    pub(crate) root: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) ready_seconds: f64,
    child: Child,
    lines: Receiver<(Instant, String)>,
    /// Every path that the watcher has named.
    named: BTreeSet<String>,
    /// treewake's whole output.
    stream: Vec<String>,
    sentinels: usize,
}

impl Watcher {
    /// Starts a watcher, and returns when it is ready. Only treewake's failure to start is an error.
    pub(crate) fn start(rig: &Rig, kind: Kind, root: &Path, setup: Setup<'_>) -> Result<Started> {
        rig.show_step(kind.name());
        let scratch = tempfile::tempdir_in(&rig.lab.top)?.keep();
        let Some(words) = kind.words(rig, &scratch, setup.is_eager) else { return Ok(Err("missing".into())) };
        let mut words = setup.prefix.iter().map(Into::into).chain(words);
        let mut command = rig.lab.command(words.next().context("a program")?);
        command.args(words).current_dir(root);
        if kind == Kind::Treewake {
            command.args(setup.flags);
        }
        let began = Instant::now();
        let (sender, lines) = channel();
        let mut child =
            command.stdout(Stdio::piped()).stderr(std::fs::File::create(scratch.join("errors"))?).spawn()?;
        let output = BufReader::new(child.stdout.take().context("its output")?);
        let root = root.to_owned();
        let place = (scratch.clone(), root.clone());
        std::thread::spawn(move || {
            let output: Box<dyn BufRead> =
                if kind == Kind::Watchman { Box::new(subscribe(&place.0, &place.1)?) } else { Box::new(output) };
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send((Instant::now(), line))).ok()
        });
        let (named, stream) = Default::default();
        let mut watcher = Self { kind, root, scratch, ready_seconds: 0.0, child, lines, named, stream, sentinels: 0 };
        let timeout = if kind == Kind::Treewake { READY_WITHIN } else { setup.timeout.unwrap_or(READY_WITHIN) };
        // watchexec does not say when it is ready.
        let ready_at = match kind {
            Kind::Watchexec => watcher.await_sentinel(timeout, Duration::from_millis(10))?,
            _ => watcher.read_until(timeout, |is_ready, _| is_ready),
        };
        watcher.ready_seconds = ready_at.map_or(0.0, |at| (at - began).as_secs_f64());
        match ready_at {
            Some(_) => Ok(Ok(watcher)),
            None if kind == Kind::Treewake => bail!("{}", std::fs::read_to_string(watcher.scratch.join("errors"))?),
            None if began.elapsed() < timeout => Ok(Err("fails".into())),
            None => Ok(Err(format!("not ready in {timeout:?}"))),
        }
    }

    pub(crate) fn treewake(rig: &Rig, root: &Path, setup: Setup<'_>) -> Result<Self> {
        Self::start(rig, Kind::Treewake, root, setup)?.map_err(anyhow::Error::msg)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn sample(&self) -> Sample {
        Sample::of(self.pid())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Reads lines until `is_wanted` holds for one, and returns when that line came. `is_wanted` is given whether the
    /// line says "ready", and the paths that it names.
    fn read_until(&mut self, time: Duration, is_wanted: impl Fn(bool, &[String]) -> bool) -> Option<Instant> {
        let deadline = Instant::now() + time;
        let root = format!("{}/", self.root.display());
        loop {
            let (at, line) = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            let parsed = self.kind.read(&line);
            let relative =
                |path: &String| path.strip_prefix(&root).or(path.strip_prefix("./")).unwrap_or(path).to_owned();
            let paths: Vec<_> = parsed.paths.iter().map(relative).collect();
            let is_found = is_wanted(parsed.is_ready, &paths);
            self.named.extend(paths);
            if self.kind == Kind::Treewake {
                self.stream.push(line);
            }
            if is_found {
                return Some(at);
            }
        }
    }

    pub(crate) fn has_named(&self, path: &str) -> bool {
        self.named.contains(path)
    }

    /// Returns when the watcher next names `path`. What it printed before `since` does not count.
    pub(crate) fn await_path(&mut self, path: &str, since: Instant, time: Duration) -> Option<Instant> {
        std::iter::from_fn(|| self.read_until(time, |_, paths| paths.iter().any(|named| named == path)))
            .find(|&at| at >= since)
    }

    /// Writes to a new file again and again, until that is reported.
    fn await_sentinel(&mut self, time: Duration, every: Duration) -> Result<Option<Instant>> {
        self.sentinels += 1;
        let name = format!("{SENTINEL}-{}-{}", self.pid(), self.sentinels);
        let began = Instant::now();
        let mut seen = None;
        while seen.is_none() && began.elapsed() < time && self.child.try_wait()?.is_none() {
            std::fs::write(self.root.join(&name), format!("{:?}", began.elapsed()))?;
            seen = self.await_path(&name, began, every);
        }
        let _ = std::fs::remove_file(self.root.join(name));
        Ok(seen)
    }

    /// Waits until the watcher has reported a later write, and then until it is silent.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        let (timeout, silence) = if self.kind == Kind::Treewake { (60, 100) } else { (8, 700) };
        self.await_sentinel(Duration::from_secs(timeout), Duration::from_millis(700))?;
        while self.read_until(Duration::from_millis(silence), |_, _| true).is_some() {}
        Ok(())
    }

    /// Counts the changed files that the watcher never named. Naming a directory stands for the files that left with
    /// it.
    ///
    /// treewake is held to more: replayed, its stream must lead from `before` to `after`, with no false change.
    pub(crate) fn missed(&mut self, before: &Source, after: &Source) -> Result<f64> {
        if self.kind == Kind::Treewake {
            return self.check_stream(before, after).map(|_| 0.0);
        }
        let is_named = |path: &Vec<u8>| {
            let text = String::from_utf8_lossy(path);
            let mut dirs = text.rmatch_indices('/').map(|(slash, _)| &text[..slash]);
            let has_left = |dir: &str| self.named.contains(dir) && !self.root.join(dir).exists();
            self.named.contains(&*text) || (!after.contains_key(path) && dirs.any(has_left))
        };
        let changed: BTreeSet<_> =
            before.keys().chain(after.keys()).filter(|&path| before.get(path) != after.get(path)).collect();
        Ok(changed.into_iter().filter(|path| !is_named(path)).count() as f64)
    }

    /// Stops treewake, checks its stream, and returns its last line.
    pub(crate) fn check_stream(&mut self, before: &Source, after: &Source) -> Result<Value> {
        self.signal(Signal::TERM)?;
        self.read_until(Duration::from_secs(120), |_, _| false);
        let mut source = before.clone();
        let mut last = Value::Null;
        for (index, line) in self.stream.iter().enumerate() {
            last = serde_json::from_str(line)?;
            ensure!(index > 0 || last["digest"] == digest(before), "the first digest is not that of git's list");
            replay(&mut source, &last).map_err(|wrong| anyhow::anyhow!("a false change: {wrong}"))?;
        }
        let missed = source.keys().chain(after.keys()).find(|&path| source.get(path) != after.get(path));
        ensure!(missed.is_none(), "a missed change: {:?}", missed.map(|path| path.escape_ascii().to_string()));
        ensure!(last["type"] == "stopped" && last["digest"] == digest(after), "it ended with {last}");
        Ok(last)
    }
}

/// Connects to watchman once its server listens, subscribes to `root`, and returns the stream.
fn subscribe(scratch: &Path, root: &Path) -> Option<impl BufRead + use<>> {
    for _ in 0..5000 {
        if let Some(mut watchman) = Watchman::connect(scratch) {
            watchman.subscribe(root).ok()?;
            return Some(watchman.0);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    None
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
