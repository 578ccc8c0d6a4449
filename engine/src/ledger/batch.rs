//! Writes the tree's changes as one record, and the whole tree as a snapshot, a slice at a time.

use std::io::Write;

use super::head::Head;
use super::journal::{OpenRecord, SegmentWriter};
use super::quarantine::Additions;
use super::record::{RecordKind, change_len};
use super::snapshot::SnapshotWriter;
use super::staging::StagedFile;
use super::{Result, Store};
use crate::limits::MAX_PATH;
use crate::tree::{Tree, Walk};

/// The tree's changes on their way into the journal. They are measured first, since a record starts with its length.
pub(super) struct BatchWriter {
    pub(super) time: i64,
    additions: Additions,
    /// Whether every change that has been measured could be part of removing the root.
    pub(super) is_removal: bool,
    measured: usize,
    len: u64,
    written: usize,
    record: Option<Box<OpenRecord>>,
}

impl BatchWriter {
    pub(super) fn new(time: i64, additions: Additions) -> Self {
        Self { time, additions, is_removal: true, measured: 0, len: 0, written: 0, record: None }
    }

    /// Measures up to `slice` changes. Returns true once all have been measured.
    pub(super) fn measure(&mut self, tree: &Tree<impl Sized>, slice: usize) -> bool {
        let mut path = [0; MAX_PATH];
        for change in tree.changes_from(self.measured).take(slice) {
            self.len += change_len(change.path.write(&mut path), change.old, change.new);
            self.is_removal &= change.new.is_none() || (change.old.is_none() && self.additions == Additions::Uncovered);
            self.measured += 1;
        }
        self.measured == tree.changes().len()
    }

    /// Writes up to `slice` changes. Returns true once the record is whole.
    pub(super) fn write(
        &mut self,
        journal: &mut SegmentWriter<impl Write>,
        tree: &Tree<impl Sized>,
        late: bool,
        slice: usize,
    ) -> Result<bool> {
        let mut record = match self.record.take() {
            Some(record) => *record,
            None => {
                let kind = RecordKind::Changes { late, digest: tree.digest(), files: tree.entries() as u64 };
                journal.begin(kind, self.time, self.len)
            }
        };
        let mut path = [0; MAX_PATH];
        for change in tree.changes_from(self.written).take(slice) {
            journal.add_change(&mut record, change.path.write(&mut path), change.old, change.new)?;
            self.written += 1;
        }
        if self.written < self.measured {
            self.record = Some(Box::new(record));
            return Ok(false);
        }
        journal.finish(record).map(|()| true)
    }
}

/// The tree on its way into one or more snapshots, which are all written in one walk.
pub(super) struct TreeWriter<W: Write> {
    snapshots: Vec<SnapshotWriter<W>>,
    walk: Walk,
}

impl<W: Write> TreeWriter<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, names: &[&str], head: &Head) -> Result<Self> {
        let snapshots = names.iter().map(|name| SnapshotWriter::create(store, name, head)).collect::<Result<_>>()?;
        Ok(Self { snapshots, walk: Walk::default() })
    }

    /// Writes up to `slice` rows. Returns the staged files once they are whole.
    pub(super) fn write(
        &mut self,
        store: &impl Store,
        tree: &Tree<impl Sized>,
        slice: usize,
    ) -> Result<Option<Vec<StagedFile<W>>>> {
        let is_finished = tree.walk_some(&mut self.walk, slice, |path, entry, stat| {
            self.snapshots.iter_mut().try_for_each(|snapshot| snapshot.add(store, path, entry, stat))
        })?;
        if !is_finished {
            return Ok(None);
        }
        self.snapshots.drain(..).map(|snapshot| snapshot.finish(store)).collect::<Result<_>>().map(Some)
    }
}
