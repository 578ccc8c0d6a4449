//! One running watcher, and the check of what it reported against the oracle.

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
/// The name of the files that show that a watcher has caught up. They are there only meanwhile.
const SENTINEL: &str = "rig-sentinel";

#[derive(Clone, Copy, Default)]
pub(crate) struct Setup<'a> {
    /// A command that it runs under.
    pub(crate) prefix: &'a [String],
    /// For treewake.
    pub(crate) flags: &'a [&'a str],
    pub(crate) is_eager: bool,
    /// How long a peer has to get ready, if not the usual minute.
    pub(crate) patience: Option<Duration>,
}

/// A watcher, or why a peer is not running.
pub(crate) type Started = Result<Watcher, String>;

/// It is killed on drop.
pub(crate) struct Watcher {
    pub(crate) kind: Kind,
    pub(crate) root: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) ready_seconds: f64,
    child: Child,
    lines: Receiver<(Instant, String)>,
    /// Every path that it has named.
    named: BTreeSet<String>,
    /// treewake's whole output.
    stream: Vec<String>,
    sentinels: usize,
}

impl Watcher {
    /// Returns when it is ready. Only treewake's failure is an error.
    pub(crate) fn start(rig: &Rig, kind: Kind, root: &Path, setup: Setup<'_>) -> Result<Started> {
        rig.doing(kind.name());
        let scratch = tempfile::tempdir_in(&rig.lab.top)?.keep();
        let Some(words) = kind.words(rig, &scratch, setup.is_eager) else { return Ok(Err("missing".into())) };
        let mut words = setup.prefix.iter().map(Into::into).chain(words);
        let mut command = rig.lab.command(words.next().context("a program")?);
        command.args(words).args(setup.flags.iter().filter(|_| kind == Kind::Treewake)).current_dir(root);
        let (began, (sender, lines)) = (Instant::now(), channel());
        let mut child =
            command.stdout(Stdio::piped()).stderr(std::fs::File::create(scratch.join("errors"))?).spawn()?;
        let (output, root) = (BufReader::new(child.stdout.take().context("its output")?), root.to_owned());
        let place = (scratch.clone(), root.clone());
        std::thread::spawn(move || {
            let output: Box<dyn BufRead> =
                if kind == Kind::Watchman { Box::new(subscribe(&place.0, &place.1)?) } else { Box::new(output) };
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send((Instant::now(), line))).ok()
        });
        let (named, stream) = Default::default();
        let mut watcher = Self { kind, root, scratch, ready_seconds: 0.0, child, lines, named, stream, sentinels: 0 };
        let patience = setup.patience.filter(|_| kind != Kind::Treewake).unwrap_or(READY_WITHIN);
        // watchexec does not say when it is ready.
        let ready_at = match kind {
            Kind::Watchexec => watcher.await_sentinel(patience, Duration::from_millis(10))?,
            _ => watcher.read_until(patience, |is_ready, _| is_ready),
        };
        watcher.ready_seconds = ready_at.map_or(0.0, |at| (at - began).as_secs_f64());
        match ready_at {
            Some(_) => Ok(Ok(watcher)),
            None if kind == Kind::Treewake => bail!("{}", std::fs::read_to_string(watcher.scratch.join("errors"))?),
            None if began.elapsed() < patience => Ok(Err("fails".into())),
            None => Ok(Err(format!("not ready in {patience:?}"))),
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

    /// When the line came that `is_it` holds for, given whether that says "ready" and the paths that it names.
    fn read_until(&mut self, time: Duration, is_it: impl Fn(bool, &[String]) -> bool) -> Option<Instant> {
        let (deadline, root) = (Instant::now() + time, format!("{}/", self.root.display()));
        loop {
            let (at, line) = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            let said = self.kind.read(&line);
            let relative =
                |path: &String| path.strip_prefix(&root).or(path.strip_prefix("./")).unwrap_or(path).to_owned();
            let paths: Vec<_> = said.paths.iter().map(relative).collect();
            let is_found = is_it(said.is_ready, &paths);
            self.named.extend(paths);
            self.stream.extend((self.kind == Kind::Treewake).then_some(line));
            if is_found {
                return Some(at);
            }
        }
    }

    pub(crate) fn has_named(&self, path: &str) -> bool {
        self.named.contains(path)
    }

    /// When it next names a path. What it has printed before `since` does not count.
    pub(crate) fn await_path(&mut self, path: &str, since: Instant, time: Duration) -> Option<Instant> {
        std::iter::from_fn(|| self.read_until(time, |_, paths| paths.iter().any(|named| named == path)))
            .find(|&at| at >= since)
    }

    /// Writes to a new file again and again, until that is reported.
    fn await_sentinel(&mut self, time: Duration, every: Duration) -> Result<Option<Instant>> {
        self.sentinels += 1;
        let (name, began, mut seen) = (format!("{SENTINEL}-{}-{}", self.pid(), self.sentinels), Instant::now(), None);
        while seen.is_none() && began.elapsed() < time && self.child.try_wait()?.is_none() {
            std::fs::write(self.root.join(&name), format!("{:?}", began.elapsed()))?;
            seen = self.await_path(&name, began, every);
        }
        let _ = std::fs::remove_file(self.root.join(name));
        Ok(seen)
    }

    /// Waits until it has reported a later write, and then until it is silent.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        let (patience, silence) = if self.kind == Kind::Treewake { (60, 100) } else { (8, 700) };
        self.await_sentinel(Duration::from_secs(patience), Duration::from_millis(700))?;
        while self.read_until(Duration::from_millis(silence), |_, _| true).is_some() {}
        Ok(())
    }

    /// How many changed files it never named. Naming a directory stands for the files that left with it.
    ///
    /// treewake is held to more: replayed, its stream must lead from `before` to `after`, with no false change.
    pub(crate) fn missed(&mut self, before: &Source, after: &Source) -> Result<f64> {
        if self.kind == Kind::Treewake {
            return self.check_stream(before, after).map(|_| 0.0);
        }
        let is_named = |path: &Vec<u8>| {
            let text = String::from_utf8_lossy(path);
            let mut dirs =
                text.rmatch_indices('/').map(|(slash, _)| &text[..slash]).filter(|_| !after.contains_key(path));
            self.named.contains(&*text) || dirs.any(|dir| self.named.contains(dir) && !self.root.join(dir).exists())
        };
        let changed: BTreeSet<_> =
            before.keys().chain(after.keys()).filter(|&path| before.get(path) != after.get(path)).collect();
        Ok(changed.into_iter().filter(|path| !is_named(path)).count() as f64)
    }

    /// Stops treewake, checks its stream, and returns its last line.
    pub(crate) fn check_stream(&mut self, before: &Source, after: &Source) -> Result<Value> {
        self.signal(Signal::TERM)?;
        self.read_until(Duration::from_secs(120), |_, _| false);
        let (mut source, mut last) = (before.clone(), Value::Null);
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

fn subscribe(scratch: &Path, root: &Path) -> Option<impl BufRead + use<>> {
    let attempt = |_| Watchman::connect(scratch).or_else(|| (std::thread::sleep(Duration::from_millis(2)), None).1);
    let mut watchman = (0..5000).find_map(attempt)?;
    watchman.subscribe(root).ok().map(|()| watchman.0)
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
