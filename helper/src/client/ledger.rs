//! Getting at the store's one writer: the helper if one lives, and otherwise becoming it for a moment.

use treewake_engine::Digest;
use treewake_engine::ledger::{self, History};
use treewake_platform::{Folder, Lock, SystemOptions};

use super::Worktree;
use crate::api::error::{ErrorKind, Result};
use crate::client::connection::{RETRY_INTERVAL, Timeouts, connect_to_helper, protocol_mismatch, stalled};
use crate::state::{Metadata, Recorder, StateFolder};
use crate::wire::{CursorUpdate, LedgerState, Operation, Reply, ScanDepth};

pub(super) struct LedgerClient<'a> {
    worktree: &'a Worktree,
    pub(super) folder: &'a StateFolder,
    pub(super) metadata: Metadata,
    /// Held while there is no helper.
    gate: Option<Lock>,
    recorder: Option<Recorder>,
}

/// Runs an operation, again from its start after each passing error.
pub(super) fn retry<T>(mut operation: impl FnMut() -> Result<T>) -> Result<T> {
    let mut tries = 0;
    loop {
        match operation() {
            Err(error) if tries < error.retries => std::thread::sleep(RETRY_INTERVAL),
            result => return result,
        }
        tries += 1;
    }
}

impl Worktree {
    /// The operation must be safe to begin again, as it is when the helper goes away under it.
    pub(super) fn with_ledger<T>(
        &self,
        needs_claim: bool,
        mut operation: impl FnMut(&mut LedgerClient<'_>) -> Result<T>,
    ) -> Result<T> {
        let folder = self.folder()?;
        let checked_metadata = || {
            folder
                .required_metadata()
                .and_then(|metadata| metadata.check(&self.identity, needs_claim).map(|()| metadata))
        };
        retry(|| {
            let mut client = LedgerClient {
                worktree: self,
                folder: &folder,
                metadata: checked_metadata()?,
                gate: None,
                recorder: None,
            };
            if !folder.has_helper()? {
                let gate = folder.gate(|| {})?;
                client.metadata = checked_metadata()?;
                if !folder.has_helper()? {
                    client.gate = Some(gate);
                    client.history(|history| history.exists())?.then_some(()).ok_or_else(|| folder.no_state())?;
                }
            }
            operation(&mut client).or_else(|error| {
                // A helper that confirms the damage ends, so that it is not called healthy. The next try then mends the store.
                if error.kind() == ErrorKind::StateDamaged && client.has_helper() {
                    client.request(Operation::Check)?;
                }
                Err(error)
            })
        })
    }

    /// A link that never takes the gate, for a caller that has another way if the helper is gone.
    pub(super) fn helper_client<'a>(&'a self, folder: &'a StateFolder, metadata: Metadata) -> LedgerClient<'a> {
        LedgerClient { worktree: self, folder, metadata, gate: None, recorder: None }
    }
}

impl LedgerClient<'_> {
    pub(super) fn history<T>(&self, read: impl FnOnce(History<'_, Folder>) -> ledger::Result<T>) -> Result<T> {
        let store = self.folder.store(&self.metadata);
        read(History(&store)).map_err(|error| self.folder.store_error(&store, error))
    }

    pub(super) fn has_helper(&self) -> bool {
        self.gate.is_none()
    }

    /// `None` if the limits came first.
    pub(super) fn request_within(&self, operation: Operation, timeouts: Timeouts) -> Result<Option<Reply>> {
        let helper = connect_to_helper(self.folder, None)?
            .ok_or_else(|| stalled(self.folder, &self.metadata).passing(u32::from(u8::MAX)))?;
        helper.request(self.folder, &self.metadata, operation, timeouts, &*self.worktree.on_progress)
    }

    fn request(&self, operation: Operation) -> Result<Reply> {
        self.request_within(operation, Timeouts::DEFAULT)?.ok_or_else(|| stalled(self.folder, &self.metadata))
    }

    /// Where the ledger stands once every write that has finished is in it.
    pub(super) fn sync(&mut self, depth: ScanDepth) -> Result<LedgerState> {
        self.sync_and_seal(depth, None)
    }

    pub(super) fn sync_and_seal(&mut self, depth: ScanDepth, seal: Option<Digest>) -> Result<LedgerState> {
        let Some(gate) = &self.gate else {
            return match self.request(seal.map_or(Operation::Sync(depth), Operation::Seal))? {
                Reply::LedgerState(ledger_state) => Ok(*ledger_state),
                _ => Err(protocol_mismatch(self.folder, &self.metadata.identity, None)),
            };
        };
        let recorder = match &mut self.recorder {
            Some(recorder) => recorder,
            none => none.insert(Recorder::open(self.folder, &self.metadata, &SystemOptions::default())?),
        };
        self.worktree.reconcile(recorder, gate, depth)?;
        seal.into_iter().try_for_each(|digest| recorder.seal_if(digest))?;
        recorder.ledger_state()
    }

    pub(super) fn update_cursor(&mut self, update: &CursorUpdate) -> Result<()> {
        match &self.gate {
            Some(gate) => {
                Recorder::update_stored_cursor(self.folder, &self.metadata, update).inspect(|()| gate.show_progress())
            }
            None => self.request(Operation::UpdateCursor(update.clone())).map(drop),
        }
    }
}

impl Worktree {
    /// Brings a keeper up to date under the gate, and shows those who wait for that how it gets on.
    pub(super) fn reconcile(&self, recorder: &mut Recorder, gate: &Lock, depth: ScanDepth) -> Result<()> {
        let mut work = 0;
        gate.show_progress();
        recorder.sync(gate, depth, |progress| {
            if std::mem::replace(&mut work, progress.work()) != work {
                gate.show_progress();
            }
            (self.on_progress)(progress);
        })
    }
}
