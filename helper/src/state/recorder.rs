//! An engine whose every batch goes into the ledger. The helper runs one for its life, and a command without a helper
//! for a moment, which is why both give the same answers.

use std::time::Duration;

use treewake_engine::ledger::{self, History, Ledger, RecordKind, StoreError};
use treewake_engine::{Digest, Step, Ticket};
use treewake_platform::{Folder, Lock, SystemOptions, clock};

use super::folder::StateFolder;
use super::metadata::Metadata;
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::Progress;
use crate::watch::session::{self, Session};
use crate::wire::{CursorUpdate, LedgerState, ScanDepth};

/// Records are synced together, this long after the first of them.
const SYNC_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Recorder {
    pub(crate) session: Session,
    folder: StateFolder,
    store: Folder,
    nonce: String,
    /// `None` until there is a baseline, and again after a write has failed.
    ledger: Option<Ledger<Folder>>,
    is_ready: bool,
    pub(crate) took_baseline: bool,
    sync_at: Option<Duration>,
    /// As of the last idle step. It moves with each sweep.
    dirs_listed: u64,
}

impl Recorder {
    /// The caller must be the store's one writer.
    pub(crate) fn open(folder: &StateFolder, metadata: &Metadata, system: &SystemOptions) -> Result<Self> {
        let settings = metadata.tuning.settings(session::settings(metadata.policy.policy()?, Some(&folder.home)));
        // Checked once it is open: from then on the engine notices if another directory takes its place.
        let opened =
            Session::open(&folder.root, &SystemOptions { git: metadata.git_variables(), ..system.clone() }, settings);
        let mut session = folder.check_root(metadata).and(opened)?;
        let store = folder.store(metadata);
        let explain = |error| folder.explain(&store, error);
        let mut ledger = None;
        if History(&store).exists().map_err(explain)? {
            let opened = session.engine.restore(|restore| Ledger::open(store.clone(), clock::now().wall, restore));
            let opened = ledger.insert(opened.map_err(Error::engine)?.map_err(explain)?);
            if opened.head().digest != session.engine.tree().digest() {
                return Err(explain(StoreError::Damaged(String::new())));
            }
        }
        let (folder, nonce) = (folder.clone(), metadata.nonce.clone());
        Ok(Self {
            session,
            folder,
            store,
            nonce,
            ledger,
            is_ready: false,
            took_baseline: false,
            sync_at: None,
            dirs_listed: 0,
        })
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// A batch is in the journal before anyone can be told of it. `lock` is what makes the caller the store's writer.
    pub(crate) fn step(&mut self, lock: &Lock) -> Result<Step> {
        match self.session.step()? {
            Step::Settled => self.check_right(lock).and_then(|()| self.record()).map(|()| Step::Settled),
            Step::Busy => Ok(Step::Busy),
            Step::Idle(deadline) => {
                // Without its state nobody could find this helper to stop it. Excluded events are not worth that look.
                let dirs_listed = self.session.engine.platform().progress().dirs;
                if std::mem::replace(&mut self.dirs_listed, dirs_listed) != dirs_listed {
                    self.check_right(lock)?;
                }
                if let (Some(ledger), Some(_)) = (&mut self.ledger, self.sync_at.take_if(|at| *at <= clock::elapsed()))
                {
                    ledger.sync_later();
                }
                Ok(Step::Idle(deadline.into_iter().chain(self.sync_at).min()))
            }
        }
    }

    /// Once the lock's file is gone, the store may be another writer's.
    pub(crate) fn check_right(&mut self, lock: &Lock) -> Result<()> {
        if lock.is_in_place() {
            return Ok(());
        }
        self.ledger = None;
        Err(Error::new(
            ErrorKind::StateDamaged,
            "the state was deleted while it was in use; start again, and use `forget` to delete state",
        ))
    }

    /// Fails if answers cannot be made from the stored files. Opening them again mends that.
    pub(crate) fn check_store(&self, thorough: bool) -> Result<()> {
        let checked =
            self.ledger.as_ref().map_or(Ok(()), |ledger| History(&self.store).check(&ledger.head(), thorough));
        match checked {
            Err(error) if error.is_missing() || !matches!(error, StoreError::Io(..)) => Err(Error::new(
                ErrorKind::StateDamaged,
                "its journal or checkpoint was damaged; starting again mends that",
            )),
            _ => Ok(()),
        }
    }

    fn record(&mut self) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.is_ready, true);
        let engine = &self.session.engine;
        if is_first && self.ledger.is_none() {
            let created = self.store.create().map_err(|error| StoreError::Io(String::new(), error));
            let created =
                created.and_then(|()| Ledger::create(self.store.clone(), engine.tree(), self.nonce.as_bytes()));
            (self.ledger, self.took_baseline) =
                (Some(created.map_err(|error| self.folder.explain(&self.store, error))?), true);
            return Ok(());
        }
        if engine.tree().changes().len() > 0 {
            self.sync_at.get_or_insert(clock::elapsed() + SYNC_DELAY);
        }
        // What the first scan had to read, the next one need not.
        let has_read = is_first && engine.platform().progress().bytes > 0;
        self.write(|ledger, session| match ledger.record(session.engine.tree(), clock::now().wall)? {
            true => {
                treewake_platform::trim_memory();
                Ok(())
            }
            false if has_read => ledger.checkpoint(session.engine.tree()),
            false => Ok(()),
        })
    }

    fn write(&mut self, write: impl FnOnce(&mut Ledger<Folder>, &Session) -> ledger::Result<()>) -> Result<()> {
        let mut ledger = self.ledger.take().ok_or_else(|| self.folder.no_state())?;
        write(&mut ledger, &self.session).map_err(|error| self.folder.explain(&self.store, error))?;
        self.ledger = Some(ledger);
        Ok(())
    }

    pub(crate) fn begin(&mut self, depth: ScanDepth) -> Ticket {
        match depth {
            ScanDepth::Events => self.session.engine.barrier(),
            ScanDepth::Stats => self.session.engine.rescan(),
            ScanDepth::Bytes => self.session.engine.reread(),
        }
    }

    /// Steps until a barrier has passed, for a caller with nothing else to attend to.
    pub(crate) fn sync(&mut self, gate: &Lock, depth: ScanDepth, mut on_progress: impl FnMut(Progress)) -> Result<()> {
        let (ticket, start) = (self.begin(depth), self.session.progress());
        while !self.session.engine.has_passed(ticket) {
            if let Step::Idle(deadline) = self.step(gate)? {
                self.session.wait(&[deadline, Some(self.session.progress_at)], [])?;
            }
            self.session.progress_if_due().into_iter().for_each(|progress| on_progress(progress.since(start)));
        }
        Ok(())
    }

    pub(crate) fn ledger_state(&self) -> Result<LedgerState> {
        let ledger = self.ledger.as_ref().filter(|_| self.is_ready).ok_or_else(|| self.folder.no_state())?;
        Ok(LedgerState::new(ledger.head(), ledger.is_sealed(), ledger.is_quarantined(), self.session.problems()))
    }

    pub(crate) fn token(&self) -> Option<ledger::Token> {
        self.ledger.as_ref().map(|ledger| ledger.head().token)
    }

    /// Only right after a settled step.
    pub(crate) fn seal_if(&mut self, digest: Digest) -> Result<()> {
        self.write(|ledger, Session { engine, .. }| {
            match engine.tree().digest() == digest && engine.problems().is_empty() {
                true => ledger.seal(engine.tree(), clock::now().wall),
                false => Ok(()),
            }
        })
    }

    /// Only right after a settled step.
    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        self.write(|ledger, session| ledger.checkpoint(session.engine.tree()))
    }

    pub(crate) fn note(&mut self, kind: &RecordKind) -> Result<()> {
        self.write(|ledger, _| ledger.note(kind, clock::now().wall))
    }

    /// A failure leaves the journal as it was, so the ledger goes on.
    pub(crate) fn update_cursor(&mut self, update: &CursorUpdate) -> Result<()> {
        let ledger = self.ledger.as_mut().ok_or_else(|| self.folder.no_state())?;
        apply(ledger, update).map_err(|error| self.folder.explain(&self.store, error))
    }

    /// Changes a cursor without looking at the tree. The caller must be the store's one writer.
    pub(crate) fn update_stored_cursor(folder: &StateFolder, metadata: &Metadata, update: &CursorUpdate) -> Result<()> {
        let store = folder.store(metadata);
        let opened = Ledger::open(store.clone(), clock::now().wall, &mut |_, _, _| {});
        opened.and_then(|mut ledger| apply(&mut ledger, update)).map_err(|error| folder.explain(&store, error))
    }
}

fn apply(ledger: &mut Ledger<Folder>, update: &CursorUpdate) -> ledger::Result<()> {
    match update {
        CursorUpdate::Acknowledge(cursor, token) => ledger.acknowledge(cursor, *token),
        CursorUpdate::Forget(cursor) => ledger.forget_cursor(cursor),
    }
}
