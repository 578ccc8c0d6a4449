//! The ledger's work that waits for the disk. A [`StoreJob`] owns all that it needs, so it can run on any thread.

use super::cursors::{self, CursorUpdate};
use super::head::Head;
use super::reader::LedgerReader;
use super::snapshot::Snapshot;
use super::staging::{StagedFile, temporary_name};
use super::{CHECKPOINT, Result, Store, StoreError, compaction, preserve_copy};

/// A number by which the ledger's caller recognizes the answer to one of its requests.
pub type RequestId = u64;

/// What a job does.
pub(super) enum Task<W> {
    /// Syncs the journal and the files, and then puts the files in place in order.
    Commit(Vec<StagedFile<W>>),
    /// Commits a checkpoint, and then drops the segments that start before an offset.
    Compact(Vec<StagedFile<W>>, u64),
    /// Moves or deletes cursors.
    UpdateCursors(Vec<(RequestId, CursorUpdate)>),
    /// Verifies the checkpoint, and the journal up to a head.
    Check(Vec<RequestId>, Head),
}

/// Work that waits for the disk. Its result must be passed to [`Ledger::complete`](super::Ledger::complete).
pub struct StoreJob<S: Store> {
    pub(super) store: S,
    pub(super) journal: JournalSync<S::Writer>,
    pub(super) task: Task<S::Writer>,
}

/// The result of a [`StoreJob`].
pub struct JobResult {
    /// The result of syncing the journal, if the job did that.
    pub(super) journal: Option<Result<()>>,
    pub(super) task: Result<()>,
    pub(super) answers: Vec<(RequestId, Result<()>)>,
}

impl<S: Store> StoreJob<S> {
    /// Does the work, however long that takes.
    pub fn run(self) -> JobResult {
        let Self { store, mut journal, task } = self;
        let mut answers = Vec::new();
        let task = match task {
            Task::Commit(files) => commit(&store, &mut journal, files),
            Task::Compact(files, kept) => {
                commit(&store, &mut journal, files).and_then(|()| compaction::drop_segments_before(&store, kept))
            }
            Task::UpdateCursors(requests) => {
                let (ids, updates): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
                answers.extend(ids.into_iter().zip(cursors::apply(&store, &mut journal, &updates)));
                Ok(())
            }
            Task::Check(ids, head) => {
                let checked = LedgerReader(&store).check_all(&head);
                answers.extend(ids.into_iter().map(|id| (id, checked.clone())));
                Ok(())
            }
        };
        JobResult { journal: journal.result, task, answers }
    }
}

/// A job's handle on the journal. The result of its sync is kept apart from the job's, because the ledger can go on after
/// many failures, but not after that one.
pub(super) struct JournalSync<W> {
    /// The newest segment and its name, unless all of it has been synced.
    pub(super) segment: Option<(String, W)>,
    pub(super) result: Option<Result<()>>,
}

impl<W> JournalSync<W> {
    /// Syncs the journal and some staged files at the same time.
    pub(super) fn sync_with(&mut self, store: &impl Store<Writer = W>, staged: &mut [StagedFile<W>]) -> Result<()> {
        let journal = self.segment.as_mut().map(|(name, file)| (&*name, file));
        let has_journal = journal.is_some();
        let others = staged.iter_mut().map(|StagedFile { name, file }| (&*name, file));
        let (names, mut files): (Vec<_>, Vec<_>) = journal.into_iter().chain(others).unzip();
        let results = store.sync_all(&mut files).into_iter().zip(names);
        let results: Vec<_> = results.map(|(result, name)| result.map_err(StoreError::on(name))).collect();
        if has_journal {
            self.result = results.first().cloned();
        }
        results.into_iter().collect()
    }
}

fn commit<S: Store>(
    store: &S,
    journal: &mut JournalSync<S::Writer>,
    mut files: Vec<StagedFile<S::Writer>>,
) -> Result<()> {
    let committed = journal.sync_with(store, &mut files).and_then(|()| {
        files.iter().try_for_each(|file| {
            if file.name == CHECKPOINT && matches!(Snapshot::open(store, CHECKPOINT), Err(StoreError::Damaged(_))) {
                preserve_copy(store, CHECKPOINT)?;
            }
            file.install(store)
        })
    });
    if committed.is_err() {
        for file in &files {
            let _ = store.remove(&temporary_name(&file.name));
        }
    }
    committed
}
