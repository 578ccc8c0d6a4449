//! Reaching a ledger's one writer: the helper if one lives, and otherwise this process, under the gate.

use treewake_engine::Digest;
use treewake_engine::ledger::{self, LedgerReader};
use treewake_platform::{Folder, Lock, SystemOptions};

use super::Worktree;
use super::connection::{RETRY_INTERVAL, Timeouts, connect_to_helper, disconnected, protocol_mismatch, stalled};
use crate::api::error::{ErrorKind, Result};
use crate::state::{Metadata, Recorder, StateFolder};
use crate::wire::{CursorUpdate, LedgerState, Operation, Reply, ScanDepth};

/// Access to a root's ledger, which works alike with a helper and without.
pub(super) struct LedgerClient<'a> {
    worktree: &'a Worktree,
    pub(super) folder: &'a StateFolder,
    pub(super) metadata: Metadata,
    /// The gate, if there is no helper and this process is the writer.
    gate: Option<&'a Lock>,
    /// This process's own recorder, once it has needed one.
    recorder: Option<Recorder>,
}

/// Runs an operation, and runs it again from its start for as long as its error asks for a retry.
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
    /// Runs an operation on this root's ledger. It must be safe to begin again, which it is if the helper goes away under
    /// it. With `needs_identity`, owned state needs the caller's whole identity.
    pub(super) fn with_ledger<T>(
        &self,
        needs_identity: bool,
        mut operation: impl FnMut(&mut LedgerClient<'_>) -> Result<T>,
    ) -> Result<T> {
        let folder = self.folder()?;
        let checked_metadata = || {
            let metadata = folder.required_metadata()?;
            folder.check_identity(&metadata, &self.identity, needs_identity)?;
            Ok(metadata)
        };
        retry(|| {
            let mut metadata = checked_metadata()?;
            if !folder.has_helper()? {
                let alone = folder.with_gate(|gate| {
                    metadata = checked_metadata()?;
                    if folder.has_helper()? {
                        return Ok(None);
                    }
                    let mut client = LedgerClient { gate: Some(gate), ..self.helper_client(&folder, metadata.clone()) };
                    if !client.read(|reader| reader.exists())? {
                        return Err(folder.no_state());
                    }
                    operation(&mut client).map(Some)
                })?;
                if let Some(value) = alone.ok_or_else(|| folder.no_state())? {
                    return Ok(value);
                }
            }
            let mut client = self.helper_client(&folder, metadata);
            let result = operation(&mut client);
            // A helper that confirms the damage ends, so that it is not called healthy. The next try then mends the store.
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::StateDamaged) {
                client.request(Operation::Check)?;
            }
            result
        })
    }

    /// Returns a client that never takes the gate, for a caller that has another way if the helper is gone.
    pub(super) fn helper_client<'a>(&'a self, folder: &'a StateFolder, metadata: Metadata) -> LedgerClient<'a> {
        LedgerClient { worktree: self, folder, metadata, gate: None, recorder: None }
    }
}

impl LedgerClient<'_> {
    /// Reads from the stored files.
    pub(super) fn read<T>(&self, read: impl FnOnce(LedgerReader<'_, Folder>) -> ledger::Result<T>) -> Result<T> {
        let store = self.folder.store(&self.metadata);
        read(LedgerReader(&store)).map_err(|error| self.folder.store_error(&store, error))
    }

    /// Returns whether a helper is the writer, so that the files may change while they are read.
    pub(super) fn has_helper(&self) -> bool {
        self.gate.is_none()
    }

    /// Sends a request to the helper. Returns its reply, or `None` after a time-out.
    pub(super) fn request_within(&self, operation: Operation, timeouts: Timeouts) -> Result<Option<Reply>> {
        let helper = connect_to_helper(self.folder, None)?.ok_or_else(|| disconnected(self.folder, &self.metadata))?;
        helper.request(self.folder, &self.metadata, operation, timeouts, &*self.worktree.on_progress)
    }

    fn request(&self, operation: Operation) -> Result<Reply> {
        self.request_within(operation, Timeouts::DEFAULT)?.ok_or_else(|| stalled(self.folder, &self.metadata))
    }

    /// Returns where the ledger stands once every write that has finished is in it.
    pub(super) fn sync(&mut self, depth: ScanDepth) -> Result<LedgerState> {
        self.sync_and_seal(depth, None)
    }

    /// Does what [`Self::sync`] does, and then seals the manifest if it has the digest `seal` and no problem.
    pub(super) fn sync_and_seal(&mut self, depth: ScanDepth, seal: Option<Digest>) -> Result<LedgerState> {
        let Some(gate) = self.gate else {
            return match self.request(seal.map_or(Operation::Sync(depth), Operation::Seal))? {
                Reply::LedgerState(ledger_state) => Ok(*ledger_state),
                _ => Err(protocol_mismatch(self.folder, &self.metadata.identity, None)),
            };
        };
        let recorder = match &mut self.recorder {
            Some(recorder) => recorder,
            none => none.insert(Recorder::open(self.folder, &self.metadata, &SystemOptions::default())?),
        };
        recorder.sync(gate, depth, &*self.worktree.on_progress)?;
        if let Some(digest) = seal {
            recorder.seal_if(digest)?;
        }
        recorder.ledger_state()
    }

    /// Moves or deletes a cursor, durably.
    pub(super) fn update_cursor(&mut self, update: &CursorUpdate) -> Result<()> {
        // A cursor may be deleted whatever became of the root, but an acknowledgement is about the root that is there.
        if matches!(update, CursorUpdate::Acknowledge(..)) {
            self.folder.check_root(&self.metadata)?;
        }
        if self.has_helper() {
            self.request(Operation::UpdateCursor(update.clone())).map(drop)
        } else {
            Recorder::update_stored_cursor(self.folder, &self.metadata, update)
        }
    }
}
