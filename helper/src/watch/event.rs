//! The events of a watcher, and their JSON form.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::{Digest, tree};

use crate::api::figures::{Churn, Coverage, Progress, polling};
use crate::api::json::Sequence;
use crate::api::manifest::Manifest;
use crate::api::records::{Change, Problem, path_of, serialize_change};
use crate::watch::selection::Selection;
use crate::watch::session::Session;

/// One event of a [`Watcher`](crate::Watcher).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The first scan is under way. This comes ten times a second.
    Scanning(Progress),
    /// The first scan has ended, and every change from here on will be reported.
    Ready(View<'a>),
    /// A batch has been found: there are changes that pass the filter, or the list of problems differs from before.
    Changes(View<'a>),
    /// Every write from before a call of [`Watcher::request_sync`](crate::Watcher::request_sync) has been reported.
    Synced(View<'a>),
    /// The watcher was stopped, and has reported all that was pending.
    Stopped(Summary),
}

/// A view of the source as of one event. It borrows the watcher.
#[derive(Clone, Copy)]
pub struct View<'a> {
    session: &'a Session,
    selection: &'a Selection,
    seq: u64,
    /// How many of the selected changes belong to this event.
    changes: usize,
}

impl<'a> View<'a> {
    pub(super) fn new(session: &'a Session, selection: &'a Selection, seq: u64) -> Self {
        Self { session, selection, seq, changes: selection.len() }
    }

    pub(super) fn without_changes(self) -> Self {
        Self { changes: 0, ..self }
    }

    /// Returns how many batches there have been, this one included.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Returns the manifest's digest.
    pub fn digest(&self) -> Digest {
        self.session.engine.tree().digest()
    }

    /// Returns the number of source files, whether or not they pass the filter.
    pub fn files(&self) -> usize {
        self.session.engine.tree().entries()
    }

    /// Returns the net changes since the previous batch, sorted by their paths' bytes. Only [`Event::Changes`] has any.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change> + use<'a> {
        let mut selected = self.selection.changes(self.session.engine.tree());
        (0..self.changes).map(move |_| {
            let (tree::Change { path, old, new }, on_disk) = selected.next().expect("these changes have been counted");
            Change { path: path.with(|path| path_of(path).to_owned()), old, new, on_disk }
        })
    }

    /// Returns the paths whose entries may be out of date.
    pub fn problems(&self) -> Vec<Problem> {
        self.session.problems()
    }

    /// Returns how the source directories are watched or polled.
    pub fn coverage(&self) -> Coverage {
        Coverage::of(&self.session.engine)
    }

    /// Describes why directories are polled, with the numbers and the remedy. Returns `None` if none is.
    pub fn polling(&self) -> Option<String> {
        polling(&self.session.engine)
    }

    /// Returns a copy of the manifest, with the files that pass the filter. No file is read for it.
    pub fn manifest(&self) -> Manifest {
        Manifest::of(self.session).narrowed(&self.selection.filter)
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("seq", &self.seq).field("digest", &self.digest()).finish_non_exhaustive()
    }
}

/// The final figures of a watcher that was stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The manifest's last digest, or `None` if the first scan did not end.
    pub digest: Option<Digest>,
    /// The number of batches that were reported.
    pub batches: u64,
    /// The excluded activity that was seen.
    pub churn: Churn,
    /// How many times events were lost and a rescan recovered them.
    pub overflows: u64,
}

/// A change that is serialized straight from the tree, without allocating.
struct BorrowedChange<'a, S>((tree::Change<'a, S>, bool));

impl<T> Serialize for BorrowedChange<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (change, on_disk) = &self.0;
        change.path.with(|path| serialize_change(serializer, path_of(path), change.old, change.new, *on_disk))
    }
}

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Scanning(progress) => {
                map.serialize_entry("type", "scanning")?;
                map.serialize_entry("files", &progress.files)?;
                map.serialize_entry("bytes", &progress.bytes)?;
            }
            Self::Ready(view) | Self::Synced(view) => {
                map.serialize_entry("type", if matches!(self, Self::Ready(_)) { "ready" } else { "synced" })?;
                map.serialize_entry("digest", &view.digest())?;
                map.serialize_entry("files", &view.files())?;
                map.serialize_entry("coverage", &view.coverage())?;
                map.serialize_entry("problems", &view.problems())?;
            }
            Self::Changes(view) => {
                map.serialize_entry("type", "changes")?;
                map.serialize_entry("seq", &view.seq)?;
                map.serialize_entry("digest", &view.digest())?;
                let changes = || view.selection.changes(view.session.engine.tree()).map(BorrowedChange);
                map.serialize_entry("changes", &Sequence(changes))?;
                map.serialize_entry("problems", &view.problems())?;
            }
            Self::Stopped(summary) => {
                map.serialize_entry("type", "stopped")?;
                map.serialize_entry("digest", &summary.digest)?;
                map.serialize_entry("churn", &summary.churn)?;
                map.serialize_entry("overflows", &summary.overflows)?;
            }
        }
        map.end()
    }
}
