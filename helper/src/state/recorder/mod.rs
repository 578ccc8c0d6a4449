//! An engine whose every batch goes into the ledger. The helper runs one for its whole life, and a command without a helper
//! runs one for a moment, which is why both give the same answers.

mod additions;
mod blocking;
mod store_thread;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use treewake_engine::ledger::{self, Ledger, LedgerReader, RecordKind, RequestId, StoreError};
use treewake_engine::{Digest, Step, Ticket};
use treewake_platform::ipc::wait::readable;
use treewake_platform::{Folder, Lock, Readiness, SystemOptions, clock};

use self::additions::AdditionClassifier;
use self::store_thread::RunningJob;
use super::folder::StateFolder;
use super::git_view::GitViewWriter;
use super::metadata::Metadata;
use crate::api::error::{Error, ErrorKind, Result};
use crate::watch::session::{self, Session};
use crate::wire::{LedgerState, ScanDepth};

/// Records are synced together, this long after the first of them.
const SYNC_DELAY: Duration = Duration::from_secs(1);

/// The answer to a request that a job of the ledger served.
pub(crate) type Answer = (RequestId, Result<()>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The stored state has not been read yet.
    Unloaded,
    /// The engine is stepped, unless the ledger is reading its tree.
    Observing,
    /// The engine has settled. Nobody is told until the batch is in the journal.
    Recording,
}

/// An engine and the ledger that records it. Only [`Self::load`] and the methods in `blocking` wait for the disk.
pub(crate) struct Recorder {
    /// This is the first field, so that a drop waits for the job before anything else goes.
    job: Option<RunningJob>,
    pub(crate) session: Session,
    folder: StateFolder,
    store: Folder,
    nonce: String,
    git_view: GitViewWriter,
    /// This is `None` until there is a baseline, and again after a write has failed.
    ledger: Option<Ledger<Folder>>,
    phase: Phase,
    is_ready: bool,
    pub(crate) took_baseline: bool,
    additions: AdditionClassifier,
    /// The answers of the jobs that have ended since the caller last took them, if any job has.
    answers: Option<Vec<Answer>>,
    sync_at: Option<Duration>,
    /// The number of directories that had been listed at the last idle step. Each sweep raises it.
    dirs_listed: u64,
}

impl Recorder {
    /// Opens the root. The caller must be the store's one writer.
    pub(crate) fn open(folder: &StateFolder, metadata: &Metadata, system: &SystemOptions) -> Result<Self> {
        let settings = metadata.tuning.settings(session::settings(metadata.policy.policy()?, Some(&folder.home)));
        let system = SystemOptions { git: metadata.git_variables(), ..system.clone() };
        // The root is checked once it is open, because from then on the engine notices if another directory takes its place.
        let opened = Session::open(&folder.root, &system, settings);
        let session = folder.check_root(metadata).and(opened)?;
        Ok(Self {
            job: None,
            git_view: GitViewWriter::open(folder, metadata, session.engine.rules_version())?,
            session,
            folder: folder.clone(),
            store: folder.store(metadata),
            nonce: metadata.nonce.clone(),
            ledger: None,
            phase: Phase::Unloaded,
            is_ready: false,
            took_baseline: false,
            additions: AdditionClassifier::new(),
            answers: None,
            sync_at: None,
            dirs_listed: 0,
        })
    }

    /// Reads the stored manifest into the engine, and repairs the store. This must come before the first step.
    pub(crate) fn load(&mut self) -> Result<()> {
        if self.phase != Phase::Unloaded {
            return Ok(());
        }
        self.phase = Phase::Observing;
        let store_error = |error| self.folder.store_error(&self.store, error);
        let open = |restore: ledger::Restore<'_>| Ledger::open(self.store.clone(), clock::now().wall, restore);
        let engine = &mut self.session.engine;
        engine.use_stamps(self.folder.listing_stamps());
        if !LedgerReader(&self.store).exists().map_err(store_error)? {
            if !self.store.path().is_dir() {
                self.store.create().map_err(|error| store_error(StoreError::Io(String::new(), error)))?;
            }
            // The engine is not restored, so it does not keep the whole first scan as a list of changes.
            return open(&mut |_, _, _| {}).map(drop).map_err(store_error);
        }
        self.ledger = engine.restore(clock::now(), open).map_err(Error::engine)?.map_err(store_error)?;
        if self.ledger.as_ref().is_none_or(|ledger| ledger.head().digest != engine.tree().digest()) {
            return Err(store_error(StoreError::Damaged(String::new())));
        }
        Ok(())
    }

    /// Returns true once the first scan has ended and is recorded.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Returns true if a barrier has passed, and all that it found is in the journal.
    pub(crate) fn has_passed(&self, ticket: Ticket) -> bool {
        self.phase == Phase::Observing && self.session.engine.has_passed(ticket)
    }

    /// Returns true while one of the ledger's jobs is running.
    pub(crate) fn is_waiting_for_disk(&self) -> bool {
        self.job.is_some()
    }

    /// Returns true while a seal has been asked for and is not yet durable.
    pub(crate) fn is_sealing(&self) -> bool {
        self.ledger.as_ref().is_some_and(Ledger::is_sealing)
    }

    /// Returns true while the engine must not be stepped. Events stay in the kernel's queue meanwhile.
    pub(crate) fn is_engine_paused(&self) -> bool {
        self.phase == Phase::Recording || self.ledger.as_ref().is_some_and(Ledger::needs_tree)
    }

    /// Does a bounded piece of work. [`Step::Settled`] comes only once the batch is in the journal, and the tree is then
    /// still settled. `lock` is what makes the caller the store's writer.
    pub(crate) fn step(&mut self, lock: &Lock) -> Result<Step> {
        if self.sync_at.take_if(|at| *at <= clock::elapsed()).is_some() {
            self.ledger()?.sync();
        }
        let mut has_advanced = self.advance_ledger(lock)?;
        if !self.is_engine_paused() {
            let step = self.session.step()?;
            if step != Step::Busy {
                self.git_view.update(self.session.engine.rules_version());
            }
            match step {
                Step::Busy => return Ok(Step::Busy),
                Step::Idle(_) if has_advanced => return Ok(Step::Busy),
                Step::Idle(deadline) => return self.check_lock_after_sweep(lock).map(|()| Step::Idle(deadline)),
                Step::Settled => self.begin_recording(lock)?,
            }
            has_advanced = self.advance_ledger(lock)?;
        }
        if self.phase == Phase::Recording && self.ledger()?.is_current() {
            self.phase = Phase::Observing;
            if !std::mem::replace(&mut self.is_ready, true) {
                let (stamps, new) = self.session.engine.take_stamps();
                self.folder.write_listing_stamps(&stamps, new);
            }
            return Ok(Step::Settled);
        }
        Ok(if has_advanced { Step::Busy } else { Step::Idle(None) })
    }

    /// Like [`Self::step`], but only takes the ledger's writes further. Returns `None` once they have all ended.
    pub(crate) fn step_ledger(&mut self, lock: &Lock) -> Result<Option<Step>> {
        if self.advance_ledger(lock)? {
            return Ok(Some(Step::Busy));
        }
        Ok(self.is_waiting_for_disk().then_some(Step::Idle(None)))
    }

    /// Takes a finished job's result, writes one slice and starts the next job. Returns true if there was progress.
    fn advance_ledger(&mut self, lock: &Lock) -> Result<bool> {
        let result = self.job.as_ref().and_then(RunningJob::take_result);
        let has_result = result.is_some();
        if has_result {
            self.job = None;
        }
        let is_blocked = !has_result && self.is_waiting_for_disk() && !self.is_engine_paused();
        if self.ledger.as_ref().is_none_or(|ledger| ledger.is_idle() || (is_blocked && ledger.is_current())) {
            return Ok(false);
        }
        self.check_lock(lock)?;
        // After an error the ledger is not put back, so nothing more is written.
        let mut ledger = self.ledger.take().ok_or_else(|| self.folder.no_state())?;
        let store_error = |error| self.folder.store_error(&self.store, error);
        if let Some(result) = result {
            let answers = ledger.complete(result).map_err(store_error)?.into_iter();
            self.answers.get_or_insert_default().extend(answers.map(|(id, answer)| (id, answer.map_err(store_error))));
        }
        let has_written = ledger.advance(self.session.engine.tree()).map_err(store_error)?;
        if let Some(job) = ledger.take_job().map_err(store_error)? {
            self.job = Some(RunningJob::start(job, self.session.engine.platform().waker()));
        } else if has_result {
            treewake_platform::trim_memory();
        }
        self.ledger = Some(ledger);
        Ok(has_result || has_written)
    }

    fn begin_recording(&mut self, lock: &Lock) -> Result<()> {
        self.phase = Phase::Recording;
        let engine = &self.session.engine;
        let additions = self.additions.classify(engine);
        let Some(ledger) = &mut self.ledger else { return self.take_baseline(lock) };
        ledger.record(engine.tree(), clock::now().wall, additions);
        if engine.tree().changes().len() > 0 {
            self.sync_at.get_or_insert(clock::elapsed() + SYNC_DELAY);
        }
        // With a checkpoint, the next start need not read again what this first scan had to.
        if !self.is_ready && engine.platform().progress().bytes > 0 {
            ledger.checkpoint();
        }
        // A ledger with work to do checks the lock before it writes, so only an idle one must check it here.
        if ledger.is_idle() { self.check_lock(lock) } else { Ok(()) }
    }

    fn take_baseline(&mut self, lock: &Lock) -> Result<()> {
        self.check_lock(lock)?;
        if self.is_ready {
            return Err(self.folder.no_state());
        }
        let created = Ledger::create(self.store.clone(), self.session.engine.tree(), self.nonce.as_bytes());
        self.ledger = Some(created.map_err(|error| self.folder.store_error(&self.store, error))?);
        self.took_baseline = true;
        Ok(())
    }

    /// Sleeps until there is work, one of `others` is readable, or the deadline. Returns which of `others` are.
    pub(crate) fn wait(
        &mut self,
        deadline: Option<Duration>,
        others: [Option<BorrowedFd<'_>>; 3],
    ) -> Result<[bool; 3]> {
        let deadline = deadline.into_iter().chain(self.sync_at).min();
        if self.is_engine_paused() {
            return self.wait_for_ledger(deadline, others);
        }
        self.session.wait(&[deadline], others.map(|fd| fd.map(Readiness::Readable)))
    }

    /// Like [`Self::wait`], but the kernel's events do not end the sleep, since nobody would read them.
    pub(crate) fn wait_for_ledger(
        &self,
        deadline: Option<Duration>,
        [a, b, c]: [Option<BorrowedFd<'_>>; 3],
    ) -> Result<[bool; 3]> {
        let waker = self.session.engine.platform().waker();
        let [is_woken, ready @ ..] = readable([Some(waker.as_fd()), a, b, c], deadline)
            .map_err(|error| Error::io("wait for the disk", &error))?;
        if is_woken {
            waker.clear();
        }
        Ok(ready)
    }

    /// Checks the lock after each sweep, so that a helper whose state was deleted ends. Nobody could find it to stop it.
    fn check_lock_after_sweep(&mut self, lock: &Lock) -> Result<()> {
        let dirs_listed = self.session.engine.platform().progress().dirs;
        if std::mem::replace(&mut self.dirs_listed, dirs_listed) == dirs_listed {
            Ok(())
        } else {
            self.check_lock(lock)
        }
    }

    /// Fails if the lock's file is gone, since the store may then be another writer's.
    pub(crate) fn check_lock(&mut self, lock: &Lock) -> Result<()> {
        if lock.is_in_place() {
            return Ok(());
        }
        self.ledger = None;
        Err(Error::new(
            ErrorKind::StateDamaged,
            "the state was deleted while it was in use; start again, and use `forget` to delete state",
        ))
    }

    /// Fails if the journal does not end as it was written. Opening the store again repairs that.
    pub(crate) fn check_journal(&self) -> Result<()> {
        match &self.ledger {
            Some(ledger) if self.is_ready || !self.took_baseline => {
                let checked = LedgerReader(&self.store).check_end(&ledger.head());
                Self::fail_if_damaged(checked.map_err(|error| self.folder.store_error(&self.store, error)))
            }
            _ => Ok(()),
        }
    }

    /// Takes the result of a check of the store, and fails only if it found damage. An error that may pass proves nothing.
    pub(crate) fn fail_if_damaged(checked: Result<()>) -> Result<()> {
        match checked {
            Err(error) if error.kind() != ErrorKind::Io => Err(Error::new(
                ErrorKind::StateDamaged,
                "its journal or checkpoint was damaged; starting again repairs that",
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn ledger(&mut self) -> Result<&mut Ledger<Folder>> {
        self.ledger.as_mut().ok_or_else(|| self.folder.no_state())
    }

    /// Returns the answers of the jobs that have ended since the last call, or `None` if none has.
    pub(crate) fn take_answers(&mut self) -> Option<Vec<Answer>> {
        self.answers.take()
    }

    /// Requests a barrier.
    pub(crate) fn begin(&mut self, depth: ScanDepth) -> Ticket {
        let ticket = match depth {
            ScanDepth::Events => self.session.engine.barrier(),
            ScanDepth::Stats => self.session.engine.rescan(),
            ScanDepth::Bytes => self.session.engine.reread(),
        };
        self.additions.note_barrier(ticket);
        ticket
    }

    /// Queues a seal if the manifest has this digest and no problem. Call this only right after a settled step.
    pub(crate) fn begin_seal(&mut self, digest: Digest) -> Result<()> {
        if self.session.engine.tree().digest() == digest && self.session.engine.problems().is_empty() {
            self.ledger()?.seal(clock::now().wall);
        }
        Ok(())
    }

    /// Queues a record that a helper started or ended.
    pub(crate) fn note(&mut self, kind: RecordKind) -> Result<()> {
        self.ledger().map(|ledger| ledger.note(kind, clock::now().wall))
    }

    pub(crate) fn ledger_state(&self) -> Result<LedgerState> {
        match &self.ledger {
            Some(ledger) if self.is_ready => Ok(LedgerState::new(
                ledger.head(),
                ledger.is_sealed(),
                ledger.is_quarantined(),
                self.session.problems(),
            )),
            _ => Err(self.folder.no_state()),
        }
    }

    /// Returns the token of the last recorded batch.
    pub(crate) fn token(&self) -> Option<ledger::Token> {
        self.ledger.as_ref().map(|ledger| ledger.head().token)
    }
}
