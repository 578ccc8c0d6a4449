//! `treewake watch -- CMD`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use serde::Serialize;
use tempfile::NamedTempFile;
use treewake::{Change, Digest, Error, ErrorKind, Event, Problem, View, Watcher};
use treewake_host::{News, ProcessGroup};

use crate::arguments::command_of;
use crate::console::{Answer, Console, Failure, Outcome};
use crate::render::changes::write_changes;
use crate::render::style::{BAD, DIM, GOOD, Palette};
use crate::render::units::{counted, path};

/// The time between SIGTERM and SIGKILL for what is left of a run.
const GRACE: Duration = Duration::from_secs(2);
const MOST_CHANGES_SHOWN: usize = 5;
/// After this many runs in a row during which source changed, the command itself is the likely writer.
const SUSPECT_STREAK: u32 = 5;

/// What has changed since the last run began. It has the JSON of one of `watch`'s batches.
#[derive(Serialize)]
#[serde(tag = "type", rename = "changes")]
struct Batch {
    seq: u64,
    digest: Digest,
    #[serde(serialize_with = "values")]
    changes: BTreeMap<OsString, Change>,
    problems: Vec<Problem>,
}

fn values<S: serde::Serializer>(changes: &BTreeMap<OsString, Change>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(changes.values())
}

impl Batch {
    /// A change that is undone drops out. The batch stays, since the last run may have seen it.
    fn merged(earlier: Option<Self>, view: &View<'_>) -> Self {
        let mut changes = earlier.map(|batch| batch.changes).unwrap_or_default();
        for mut change in view.changes() {
            change.old = changes.remove(change.path.as_os_str()).map_or(change.old, |earlier| earlier.old);
            if change.old != change.new {
                changes.insert(change.path.clone().into(), change);
            }
        }
        Self { seq: view.seq(), digest: view.digest(), changes, problems: view.problems() }
    }

    fn save(&self) -> io::Result<NamedTempFile> {
        // Named as an editor's backup is, so that it is not source where the root holds the temporary folder.
        let mut file = BufWriter::new(tempfile::Builder::new().prefix("treewake-changes-").suffix("~").tempfile()?);
        serde_json::to_writer(&mut file, self)?;
        file.write_all(b"\n")?;
        Ok(file.into_inner()?)
    }
}

struct Run {
    group: ProcessGroup,
    /// `None` once the command itself has ended. What it left behind lives until the next run.
    began: Option<Instant>,
    _changes: NamedTempFile,
}

struct Rerun<'a> {
    words: &'a [OsString],
    run: Option<Run>,
    owed: Option<Batch>,
    /// The end of a run is followed by a barrier, so that all that changed meanwhile gives one more.
    is_syncing: bool,
    was_polling: bool,
    /// Runs in a row during which source changed.
    streak: u32,
}

pub(super) fn run(mut watcher: Watcher, words: &[OsString], console: &mut Console) -> Outcome {
    let mut rerun = Rerun { words, run: None, owed: None, is_syncing: false, was_polling: false, streak: 0 };
    let outcome = rerun.follow(&mut watcher, console);
    rerun.end_run();
    outcome
}

impl Rerun<'_> {
    fn follow(&mut self, watcher: &mut Watcher, console: &mut Console) -> Outcome {
        loop {
            match self.run.as_mut().and_then(|run| run.group.news()) {
                Some(News::Signalled(_)) => return Ok(Answer::Yes),
                Some(News::Ended(status)) => {
                    self.finish(status, console);
                    self.is_syncing = true;
                    watcher.request_sync();
                }
                None => {}
            }
            let event = match &self.run {
                Some(run) => watcher.next_event_or(&run.group)?,
                None => Some(watcher.next_event()?),
            };
            match event {
                Some(Event::Scanning(progress)) => console.bar.show(progress),
                Some(Event::Ready(view)) => self.owe(&view, console),
                Some(Event::Changes(view)) if view.changes().len() > 0 => self.owe(&view, console),
                Some(Event::Synced(_)) => self.end_sync(console),
                Some(Event::Stopped(_)) => return Ok(Answer::Yes),
                _ => {}
            }
            let is_free = !self.is_syncing && self.run.as_ref().is_none_or(|run| run.began.is_none());
            if let Some(batch) = self.owed.take_if(|_| is_free) {
                self.end_run();
                if watcher.stop_handle().is_stopped() {
                    return Ok(Answer::Yes);
                }
                self.start(&batch, console)?;
            }
        }
    }

    fn owe(&mut self, view: &View<'_>, console: &mut Console) {
        console.bar.clear();
        super::warn_of_polling(console, view, &mut self.was_polling);
        self.owed = Some(Batch::merged(self.owed.take(), view));
    }

    fn end_sync(&mut self, console: &mut Console) {
        (self.is_syncing, self.streak) = (false, if self.owed.is_some() { self.streak.saturating_add(1) } else { 0 });
        if let Some(batch) = self.owed.as_ref().filter(|_| self.streak == SUSPECT_STREAK) {
            let example = batch.changes.values().next().map(|change| format!(", such as {}", path(&change.path)));
            console.warn(format_args!(
                "source changed during {SUSPECT_STREAK} runs in a row{}; if the command writes it, give --exclude for it",
                example.unwrap_or_default()
            ));
        }
    }

    fn start(&mut self, batch: &Batch, console: &mut Console) -> Result<(), Failure> {
        let unsaved = |error| {
            Error::new(
                ErrorKind::Io,
                format!("cannot write the changes to a temporary file: {error}; set TMPDIR to a folder with room"),
            )
        };
        let changes = batch.save().map_err(unsaved)?;
        if console.json {
            console.print_json(batch)?;
        } else {
            console.warn_of(&batch.problems);
            console.remark(|out, palette| {
                write_changes(out, palette, "", batch.changes.values().cloned(), MOST_CHANGES_SHOWN)
            });
        }
        let mut command = command_of(self.words);
        command.env("TREEWAKE_CHANGES", changes.path());
        match ProcessGroup::spawn(command, true) {
            Ok(group) => self.run = Some(Run { group, began: Some(Instant::now()), _changes: changes }),
            Err(error) if batch.seq == 0 => return Err(error.into()),
            // The command may be a script that is being edited.
            Err(error) => console.warn(error),
        }
        Ok(())
    }

    fn finish(&mut self, status: u8, console: &mut Console) {
        let took =
            self.run.as_mut().and_then(|run| run.began.take()).map_or(0.0, |began| began.elapsed().as_secs_f64());
        self.run.take_if(|run| !run.group.has_members());
        let next =
            self.owed.as_ref().map_or("waiting for changes".into(), |batch| counted(batch.changes.len(), "new change"));
        let print = |out: &mut Vec<u8>, palette: Palette| {
            let verdict = if status == 0 {
                palette.paint(GOOD, "ok".into())
            } else {
                palette.paint(BAD, format!("exit {status}"))
            };
            writeln!(out, "{verdict} {}", palette.paint(DIM, format_args!("after {took:.1} s; {next}")))
        };
        if !console.json {
            console.remark(print);
        }
    }

    fn end_run(&mut self) {
        if let Some(run) = self.run.take() {
            run.group.end(GRACE);
        }
    }
}
