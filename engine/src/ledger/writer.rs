//! The one writer of a store, as a state machine that never waits for the disk.
//!
//! Its caller asks for writes, which are queued. [`Ledger::advance`] then does a slice of the oldest, and
//! [`Ledger::take_job`] hands out what has to wait for the disk, one job at a time.

use std::collections::VecDeque;
use std::io::Write;

use super::batch::{BatchWriter, TreeWriter};
use super::cursors::CursorUpdate;
use super::head::Head;
use super::job::{JobResult, JournalSync, RequestId, StoreJob, Task};
use super::journal::SegmentWriter;
use super::quarantine::{Additions, Quarantine, TEARDOWN};
use super::reader::LedgerReader;
use super::record::RecordKind;
use super::staging::StagedFile;
use super::{BASELINE, CHECKPOINT, Restore, Result, SEAL, Store, StoreError, if_sound, recovery, remove};
use crate::limits::JOURNAL_SEGMENT;
use crate::tree::Tree;

/// About what a file takes in a snapshot. A segment is at least as large as the checkpoint that ends it.
const SNAPSHOT_BYTES_PER_FILE: u64 = 64;
/// The changes or rows that one slice writes, which takes about a millisecond.
const SLICE: usize = 2048;

/// The reason for writing a snapshot of the tree.
enum Occasion<W> {
    /// The store is new. This is its first segment.
    Baseline(StagedFile<W>),
    /// The checkpoint only saves the next start some reads, so a failure to write it is ignored.
    Checkpoint,
    /// The newest segment is full.
    Compaction,
    /// The manifest is being sealed at this time.
    Seal(i64),
}

/// A write that was asked for and is not finished.
enum PendingWrite<W: Write> {
    Batch(BatchWriter),
    Snapshot(Occasion<W>, Option<Box<TreeWriter<W>>>),
    Note(RecordKind, i64),
}

/// The reason for a job, which decides what happens when it ends.
enum Purpose<W> {
    Baseline,
    Checkpoint,
    /// The job puts this segment in place, and appending goes on there.
    NewSegment(SegmentWriter<W>),
    Compaction,
    Quarantine,
    /// The job puts the seal's file in place. The seal's record, with this time, follows.
    Seal(i64),
    /// The job syncs the seal's record.
    SealRecord,
    /// The job syncs the journal, or answers requests.
    Routine,
}

impl<W> Purpose<W> {
    /// Returns true if nothing may be appended to the journal until the job has ended.
    fn blocks_journal(&self) -> bool {
        matches!(self, Self::Baseline | Self::NewSegment(_) | Self::Quarantine | Self::Seal(_))
    }

    /// Returns true if the job uses the checkpoint's temporary file.
    fn holds_checkpoint(&self) -> bool {
        matches!(self, Self::Baseline | Self::Checkpoint | Self::Compaction | Self::Seal(_))
    }
}

/// A job that puts files in place, and waits for its turn.
type Commit<W> = (Purpose<W>, Task<W>);

/// The writer of a store.
///
/// Every tree that it is given must be settled, and must not change while [`Self::needs_tree`] is true. After an error
/// the ledger must be dropped, and the store opened again once no job is running.
pub struct Ledger<S: Store> {
    store: S,
    journal: SegmentWriter<S::Writer>,
    /// The offset up to which the journal is known to be durable.
    synced: Option<u64>,
    is_sealed: bool,
    quarantine: Quarantine,
    /// The last helper has no end record, and there was no room for one when the store was opened.
    owes_end_record: bool,
    writes: VecDeque<PendingWrite<S::Writer>>,
    commits: VecDeque<Commit<S::Writer>>,
    cursor_updates: Vec<(RequestId, CursorUpdate)>,
    checks: Vec<RequestId>,
    wants_sync: bool,
    /// The purpose of the job that is running, and where the journal ended when it began.
    running: Option<(Purpose<S::Writer>, u64)>,
    /// The least size at which a segment is closed. Only tests change it.
    pub segment_bytes: u64,
    /// The changes or rows in one slice. Only tests change it.
    pub slice: usize,
}

impl<S: Store> Ledger<S> {
    fn new(store: S, journal: SegmentWriter<S::Writer>) -> Self {
        Self {
            store,
            journal,
            synced: None,
            is_sealed: false,
            quarantine: Quarantine::None,
            owes_end_record: false,
            writes: VecDeque::new(),
            commits: VecDeque::new(),
            cursor_updates: Vec::new(),
            checks: Vec::new(),
            wants_sync: false,
            running: None,
            segment_bytes: JOURNAL_SEGMENT,
            slice: SLICE,
        }
    }

    /// Opens and repairs a store, and passes its manifest to `restore`. This may wait for the disk.
    ///
    /// The caller must have found the root in its place. Returns `None` if the store has no baseline. It is then ready
    /// for [`Self::create`].
    pub fn open(store: S, time: i64, restore: Restore<'_>) -> Result<Option<Self>> {
        Self::open_store(store, time, restore, true)
    }

    /// Like [`Self::open`], but for a caller that only changes cursors, and so does not know whether the root is there.
    pub fn open_for_cursors(store: S, time: i64) -> Result<Option<Self>> {
        Self::open_store(store, time, &mut |_, _, _| {}, false)
    }

    fn open_store(store: S, time: i64, restore: Restore<'_>, is_root_present: bool) -> Result<Option<Self>> {
        if !LedgerReader(&store).exists()? {
            return recovery::clear(&store).map(|()| None);
        }
        let journal = recovery::recover(&store, time, restore)?;
        let mut ledger = Self::new(store, journal);
        let (reader, head) = (LedgerReader(&ledger.store), ledger.head());
        ledger.is_sealed = reader.is_sealed(Some(&head))?;
        if ledger.is_sealed && is_root_present {
            // A root that was moved away is back, so its late removals were no teardown after all.
            if_sound(remove(&ledger.store, TEARDOWN))?;
        }
        if reader.is_quarantined(Some(&head))? {
            ledger.quarantine = Quarantine::read(&ledger.store)?;
        }
        ledger.owes_end_record = head.running;
        // A caller that has nothing to record must get its answer on a full disk too.
        if ledger.write_owed_end_record(time).is_err() {
            ledger.journal = SegmentWriter::resume(&ledger.store, ledger.journal.start, head)?;
        }
        Ok(Some(ledger))
    }

    /// Begins a store with the tree as its baseline. `nonce` must be unlike that of any other store.
    pub fn create(store: S, tree: &Tree<impl Sized>, nonce: &[u8]) -> Result<Self> {
        let (journal, staged) = SegmentWriter::stage(&store, Head::first(nonce, tree.digest(), tree.entries() as u64))?;
        let mut ledger = Self::new(store, journal);
        ledger.synced = Some(0);
        ledger.writes.push_back(PendingWrite::Snapshot(Occasion::Baseline(staged), None));
        Ok(ledger)
    }

    /// Returns the summary of all whole records.
    pub fn head(&self) -> Head {
        self.journal.head
    }

    /// Returns true if there is a seal.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Returns true if anything changed after the seal.
    pub fn is_quarantined(&self) -> bool {
        self.quarantine != Quarantine::None
    }

    /// Queues a record of the tree's changes, if it has any.
    pub fn record(&mut self, tree: &Tree<impl Sized>, time: i64, additions: Additions) {
        if tree.changes().len() > 0 {
            self.writes.push_back(PendingWrite::Batch(BatchWriter::new(time, additions)));
        }
    }

    /// Queues a record that a helper started or ended.
    pub fn note(&mut self, kind: RecordKind, time: i64) {
        self.writes.push_back(PendingWrite::Note(kind, time));
    }

    /// Queues a checkpoint of the tree with its cached stats, so that the next start reads few files.
    pub fn checkpoint(&mut self) {
        self.writes.push_back(PendingWrite::Snapshot(Occasion::Checkpoint, None));
    }

    /// Queues a seal of the tree, unless there is one.
    pub fn seal(&mut self, time: i64) {
        if !self.is_sealed && !self.is_sealing() {
            self.writes.push_back(PendingWrite::Snapshot(Occasion::Seal(time), None));
        }
    }

    /// Asks for the journal to be synced.
    pub fn sync(&mut self) {
        self.wants_sync = true;
    }

    /// Queues a change to a cursor. [`Self::complete`] returns the answer once the change is durable.
    pub fn update_cursor(&mut self, id: RequestId, update: CursorUpdate) {
        self.cursor_updates.push((id, update));
    }

    /// Queues a check of the checkpoint and the whole journal. [`Self::complete`] returns the answer.
    pub fn check(&mut self, id: RequestId) {
        self.checks.push(id);
    }

    /// Notes that the root has gone. If the late changes were only its removal, they do not quarantine it.
    pub fn note_root_gone(&mut self, time: i64) -> Result<()> {
        self.quarantine.lift_if_teardown(&self.store, time)
    }

    fn purposes(&self) -> impl Iterator<Item = &Purpose<S::Writer>> {
        self.commits.iter().map(|(purpose, _)| purpose).chain(self.running.as_ref().map(|(purpose, _)| purpose))
    }

    /// Returns true while a queued write still has to read the tree.
    pub fn needs_tree(&self) -> bool {
        self.writes.iter().any(|write| !matches!(write, PendingWrite::Note(..)))
    }

    /// Returns true if the baseline is durable and every record that was queued is written, so the head may be given out.
    pub fn is_current(&self) -> bool {
        let is_owed = |write: &_| match write {
            PendingWrite::Snapshot(occasion, _) => matches!(occasion, Occasion::Baseline(_)),
            PendingWrite::Batch(_) | PendingWrite::Note(..) => true,
        };
        !self.writes.iter().any(is_owed) && !self.purposes().any(|purpose| matches!(purpose, Purpose::Baseline))
    }

    /// Returns true while a seal has been asked for and is not yet durable.
    pub fn is_sealing(&self) -> bool {
        self.writes.iter().any(|write| matches!(write, PendingWrite::Snapshot(Occasion::Seal(_), _)))
            || self.purposes().any(|purpose| matches!(purpose, Purpose::Seal(_) | Purpose::SealRecord))
    }

    /// Returns true if nothing is queued and no job is running.
    pub fn is_idle(&self) -> bool {
        let has_requests = !self.cursor_updates.is_empty() || !self.checks.is_empty() || self.wants_sync;
        self.writes.is_empty() && self.purposes().next().is_none() && !has_requests
    }

    /// Does one slice of the oldest queued write. Returns false if there is none, or if it has to wait for a job.
    pub fn advance(&mut self, tree: &Tree<impl Sized>) -> Result<bool> {
        if self.purposes().any(Purpose::blocks_journal) {
            return Ok(false);
        }
        let is_checkpoint_held = self.purposes().any(Purpose::holds_checkpoint);
        match self.writes.pop_front_if(|write| !(is_checkpoint_held && matches!(write, PendingWrite::Snapshot(..)))) {
            None => return Ok(false),
            Some(PendingWrite::Note(kind, time)) => self.append_note(kind, time)?,
            Some(PendingWrite::Batch(batch)) => self.advance_batch(batch, tree)?,
            Some(PendingWrite::Snapshot(occasion, writer)) => {
                let is_optional = matches!(occasion, Occasion::Checkpoint);
                let advanced = self.advance_snapshot(occasion, writer, tree);
                if !is_optional {
                    advanced?;
                }
            }
        }
        Ok(true)
    }

    fn append_note(&mut self, kind: RecordKind, time: i64) -> Result<()> {
        self.write_owed_end_record(time)?;
        self.journal.append(kind, time)
    }

    fn write_owed_end_record(&mut self, time: i64) -> Result<()> {
        if self.owes_end_record {
            self.journal.append(RecordKind::Ended("it ended without recording why".into()), time)?;
            self.owes_end_record = false;
        }
        Ok(())
    }

    fn advance_batch(&mut self, mut batch: BatchWriter, tree: &Tree<impl Sized>) -> Result<()> {
        self.write_owed_end_record(batch.time)?;
        let is_written = batch.measure(tree, self.slice)
            && !self.quarantine_first(&batch)?
            && batch.write(&mut self.journal, tree, self.is_sealed, self.slice)?;
        if !is_written {
            self.writes.push_front(PendingWrite::Batch(batch));
            return Ok(());
        }
        let full_size = self.segment_bytes.max(self.head().files * SNAPSHOT_BYTES_PER_FILE);
        // While the last compaction is still at work, the segment grows instead of holding up the next batch.
        if self.head().end - self.journal.start >= full_size && !self.purposes().any(Purpose::holds_checkpoint) {
            self.writes.pop_front_if(|next| matches!(next, PendingWrite::Snapshot(Occasion::Checkpoint, _)));
            self.writes.push_front(PendingWrite::Snapshot(Occasion::Compaction, None));
        }
        Ok(())
    }

    /// Queues a job and returns true if the quarantine has to be made durable before a batch. The batch's record could be
    /// lost to a power cut, and the change undone before anyone looks again.
    fn quarantine_first(&mut self, batch: &BatchWriter) -> Result<bool> {
        let quarantine = self.quarantine.after_batch(batch.time, batch.is_removal);
        if !self.is_sealed || quarantine == self.quarantine {
            return Ok(false);
        }
        self.commits.push_back((Purpose::Quarantine, Task::Commit(vec![quarantine.stage(&self.store)?])));
        self.quarantine = quarantine;
        Ok(true)
    }

    fn advance_snapshot(
        &mut self,
        occasion: Occasion<S::Writer>,
        writer: Option<Box<TreeWriter<S::Writer>>>,
        tree: &Tree<impl Sized>,
    ) -> Result<()> {
        // Files are put in place in this order. With the checkpoint before the seal, recovery never starts from before the
        // seal, where it would take old changes for late ones.
        let names: &[_] = match occasion {
            Occasion::Baseline(_) => &[BASELINE, CHECKPOINT],
            Occasion::Checkpoint | Occasion::Compaction => &[CHECKPOINT],
            Occasion::Seal(_) => &[CHECKPOINT, SEAL],
        };
        let mut writer = match writer {
            Some(writer) => writer,
            None => Box::new(TreeWriter::create(&self.store, names, &self.head())?),
        };
        let Some(mut files) = writer.write(&self.store, tree, self.slice)? else {
            self.writes.push_front(PendingWrite::Snapshot(occasion, Some(writer)));
            return Ok(());
        };
        let commit = match occasion {
            Occasion::Baseline(segment) => {
                files.insert(0, segment);
                (Purpose::Baseline, Task::Commit(files))
            }
            Occasion::Checkpoint => (Purpose::Checkpoint, Task::Commit(files)),
            Occasion::Seal(time) => (Purpose::Seal(time), Task::Commit(files)),
            Occasion::Compaction => {
                let (segment, staged) = SegmentWriter::stage(&self.store, self.head())?;
                self.commits.push_back((Purpose::NewSegment(segment), Task::Commit(vec![staged])));
                (Purpose::Compaction, Task::Compact(files, self.journal.start))
            }
        };
        self.commits.push_back(commit);
        Ok(())
    }

    /// Returns the next job, unless there is none or one is still running. All cursor updates that have gathered go into
    /// one job, so they share its syncs.
    pub fn take_job(&mut self) -> Result<Option<StoreJob<S>>> {
        if self.running.is_some() {
            return Ok(None);
        }
        let (head, is_synced) = (self.head(), self.synced == Some(self.journal.head.end));
        let is_baseline_queued = matches!(self.writes.front(), Some(PendingWrite::Snapshot(Occasion::Baseline(_), _)));
        let (purpose, task) = if let Some(commit) = self.commits.pop_front() {
            commit
        } else if is_baseline_queued {
            return Ok(None);
        } else if !self.cursor_updates.is_empty() {
            (Purpose::Routine, Task::UpdateCursors(std::mem::take(&mut self.cursor_updates)))
        } else if !self.checks.is_empty() {
            (Purpose::Routine, Task::Check(std::mem::take(&mut self.checks), head))
        } else if std::mem::take(&mut self.wants_sync) && !is_synced {
            (Purpose::Routine, Task::Commit(Vec::new()))
        } else {
            return Ok(None);
        };
        let mut journal = JournalSync { segment: None, result: None };
        if !is_synced {
            let file = self.store.duplicate(&self.journal.file).map_err(StoreError::on(&self.journal.name))?;
            journal.segment = Some((self.journal.name.clone(), file));
        }
        self.running = Some((purpose, head.end));
        Ok(Some(StoreJob { store: self.store.clone(), journal, task }))
    }

    /// Takes the result of the running job, and returns the answers to the requests that it served.
    pub fn complete(&mut self, result: JobResult) -> Result<Vec<(RequestId, Result<()>)>> {
        let Some((purpose, journal_end)) = self.running.take() else { return Ok(Vec::new()) };
        // The kernel reports a failed write-back only once, so a second sync would succeed and prove nothing.
        if let Some(synced) = result.journal {
            synced?;
            self.synced = Some(journal_end);
        }
        if !matches!(purpose, Purpose::Checkpoint) {
            result.task?;
        }
        match purpose {
            Purpose::NewSegment(segment) => self.journal = segment,
            Purpose::Seal(time) => {
                self.is_sealed = true;
                self.append_note(RecordKind::Sealed, time)?;
                self.commits.push_back((Purpose::SealRecord, Task::Commit(Vec::new())));
            }
            _ => {}
        }
        Ok(result.answers)
    }
}
