//! `treewake watch -- CMD`, which reruns a command after each batch of changes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use serde::Serialize;
use tempfile::NamedTempFile;
use treewake::{Change, Digest, Error, ErrorKind, Event, Problem, View, Watcher};
use treewake_host::{GroupEvent, ProcessGroup};

use crate::arguments::command_of;
use crate::console::{Answer, Console, Failure, Outcome};
use crate::render::changes::write_changes;
use crate::render::style::{BAD, DIM, GOOD, Palette};
use crate::render::units::{counted, path};

/// The time between SIGTERM and SIGKILL for what is left of a run.
const GRACE: Duration = Duration::from_secs(2);
const MAX_CHANGES_SHOWN: usize = 5;
/// After this many runs in a row during which source changed, the command itself is the likely writer.
const SUSPECT_STREAK: u32 = 5;

/// The net change since the last run began. Its JSON is that of one of `watch`'s batches.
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
    /// Adds the changes in `view` to an earlier batch.
    ///
    /// A change that is undone drops out. The batch stays even if it is then empty, since the last run may have seen
    /// the change.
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

    /// Writes the batch to the temporary file that `$TREEWAKE_CHANGES` names.
    fn save(&self) -> io::Result<NamedTempFile> {
        // The name ends as an editor's backup does, so that the file is not source if the root holds the temporary
        // folder.
        let mut file = BufWriter::new(tempfile::Builder::new().prefix("treewake-changes-").suffix("~").tempfile()?);
        serde_json::to_writer(&mut file, self)?;
        file.write_all(b"\n")?;
        Ok(file.into_inner()?)
    }
}

/// One run of the command.
struct Run {
    group: ProcessGroup,
    /// When the run began. This is `None` once the command itself has ended; what it left behind lives until the next
    /// run.
    began: Option<Instant>,
    _changes: NamedTempFile,
}

/// The state of the rerun loop.
struct Rerun<'a> {
    words: &'a [OsString],
    run: Option<Run>,
    /// The changes that the next run is due for.
    pending: Option<Batch>,
    /// Whether a barrier is under way. One follows each run, so that all that changed meanwhile gives just one more.
    is_syncing: bool,
    was_polling: bool,
    /// The number of runs in a row during which source changed.
    streak: u32,
}

pub(super) fn run(mut watcher: Watcher, words: &[OsString], console: &mut Console) -> Outcome {
    let mut rerun = Rerun { words, run: None, pending: None, is_syncing: false, was_polling: false, streak: 0 };
    let outcome = rerun.follow(&mut watcher, console);
    rerun.end_run();
    outcome
}

impl Rerun<'_> {
    /// Handles the watcher's events and the command's until the watch ends.
    fn follow(&mut self, watcher: &mut Watcher, console: &mut Console) -> Outcome {
        loop {
            match self.run.as_mut().and_then(|run| run.group.next_event()) {
                Some(GroupEvent::Signalled(_)) => return Ok(Answer::Yes),
                Some(GroupEvent::Ended(status)) => {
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
                Some(Event::Ready(view)) => self.add_pending(&view, console),
                Some(Event::Changes(view)) if view.changes().len() > 0 => self.add_pending(&view, console),
                Some(Event::Synced(_)) => self.end_sync(console),
                Some(Event::Stopped(_)) => return Ok(Answer::Yes),
                _ => {}
            }
            let is_free = !self.is_syncing && self.run.as_ref().is_none_or(|run| run.began.is_none());
            if is_free && let Some(batch) = self.pending.take() {
                self.end_run();
                if watcher.stop_handle().is_stopped() {
                    return Ok(Answer::Yes);
                }
                self.start(&batch, console)?;
            }
        }
    }

    /// Adds a batch to the changes that the next run is due for.
    fn add_pending(&mut self, view: &View<'_>, console: &mut Console) {
        console.bar.clear();
        super::warn_of_polling(console, view, &mut self.was_polling);
        self.pending = Some(Batch::merged(self.pending.take(), view));
    }

    /// Ends the barrier that follows a run, and warns if the command seems to trigger itself.
    fn end_sync(&mut self, console: &mut Console) {
        self.is_syncing = false;
        let Some(batch) = &self.pending else {
            self.streak = 0;
            return;
        };
        self.streak = self.streak.saturating_add(1);
        if self.streak == SUSPECT_STREAK {
            let example = batch.changes.values().next().map(|change| format!(", such as {}", path(&change.path)));
            console.warn(format_args!(
                "source changed during {SUSPECT_STREAK} runs in a row{}; if the command writes it, give --exclude for it",
                example.unwrap_or_default()
            ));
        }
    }

    /// Prints the batch, and starts a run for it.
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
                write_changes(out, palette, "", batch.changes.values().cloned(), MAX_CHANGES_SHOWN)
            });
        }
        let mut command = command_of(self.words);
        command.env("TREEWAKE_CHANGES", changes.path());
        match ProcessGroup::spawn(command, GRACE, true) {
            Ok(group) => self.run = Some(Run { group, began: Some(Instant::now()), _changes: changes }),
            Err(error) if batch.seq == 0 => return Err(error.into()),
            // The command may be a script that is being edited.
            Err(error) => console.warn(error),
        }
        Ok(())
    }

    /// Reports the end of a run, and lets go of its process group if that is empty.
    fn finish(&mut self, status: u8, console: &mut Console) {
        let took =
            self.run.as_mut().and_then(|run| run.began.take()).map_or(0.0, |began| began.elapsed().as_secs_f64());
        self.run.take_if(|run| !run.group.has_members());
        let next = self
            .pending
            .as_ref()
            .map_or("waiting for changes".into(), |batch| counted(batch.changes.len(), "new change"));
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

    /// Ends what is left of the last run.
    fn end_run(&mut self) {
        if let Some(run) = self.run.take() {
            run.group.end();
        }
    }
}
