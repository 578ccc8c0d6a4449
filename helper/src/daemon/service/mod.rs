//! The helper's loop: a bounded step of the recorder, and then whatever its clients have asked.
//!
//! The loop waits for nothing but its poll. Whatever takes long is a job or is done in slices, and clients that wait for
//! it get heartbeats meanwhile. So a helper that does not answer is stuck, and not merely busy.

mod idle;
mod loading;
mod requests;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use treewake_engine::Step;
use treewake_engine::ledger::RecordKind;
use treewake_platform::ipc::channel::Socket;
use treewake_platform::process::Process;
use treewake_platform::{Lock, Stop, clock};

use self::idle::IdleTimer;
use super::Reporter;
use super::auto_points::AutoPoints;
use super::clients::{ClientId, Clients, Task};
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::Progress;
use crate::state::{Ending, Metadata, Recorder, StateFolder};
use crate::wire::{Launch, Report, ScanDepth, StateId};

/// While the recorder is busy, the sockets are polled this often.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A client that waits for the helper hears from it this often.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a helper that is stopping waits to record what is pending. The next helper finds the rest.
const LAST_BARRIER_TIMEOUT: Duration = Duration::from_secs(1);
/// The engine counts as busy while it has a timer that is due within this time.
const BUSY_HORIZON: Duration = Duration::from_secs(5);

/// The events, besides a client's request, that make a helper end.
struct StopTriggers {
    signal: Stop,
    owner: Option<Process>,
    /// The reason why the helper is ending, once it is.
    reason: Option<String>,
}

impl StopTriggers {
    /// Returns the descriptors of the signal and of the owner. They stay readable, so they are left out once one has been.
    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        match self.reason {
            None => [Some(self.signal.as_fd()), self.owner.as_ref().map(Process::as_fd)],
            Some(_) => [None; 2],
        }
    }

    /// Takes note of which of [`Self::descriptors`] were readable.
    fn note(&mut self, [is_signalled, owner_ended]: [bool; 2]) {
        if owner_ended {
            self.reason = Some("its owner ended".into());
        } else if is_signalled {
            self.reason = Some("it was stopped by a signal".into());
        }
    }
}

/// A running helper.
pub(super) struct Service<'a> {
    pub(super) recorder: Recorder,
    auto_points: AutoPoints,
    state_id: StateId,
    launch: Launch,
    clients: Clients<'a>,
    /// The requests that have been received and not yet taken.
    requests: VecDeque<(ClientId, Vec<u8>)>,
    life: &'a Lock,
    stop: StopTriggers,
    idle: Option<IdleTimer>,
    /// How the helper is ending, once it no longer observes and only waits for its last writes.
    ending: Option<Ending>,
    /// When the sockets must next be polled, even if the recorder is still busy.
    poll_at: Duration,
    /// When the next heartbeat is due, while anyone waits for the helper.
    heartbeat_at: Option<Duration>,
    /// The amount of work that had been done when start-up last reported progress.
    work_reported: u64,
}

impl<'a> Service<'a> {
    pub(super) fn open(
        folder: &StateFolder,
        metadata: &Metadata,
        launch: Launch,
        listener: &'a Socket,
        life: &'a Lock,
        signal: Stop,
        owner: Option<Process>,
    ) -> Result<Self> {
        Ok(Self {
            recorder: Recorder::open(folder, metadata, &metadata.tuning.system()?)?,
            auto_points: AutoPoints::new(folder, metadata)?,
            state_id: metadata.state_id(),
            launch,
            clients: Clients::new(listener).map_err(|error| Error::io("wait for clients", &error))?,
            life,
            stop: StopTriggers { signal, owner, reason: None },
            idle: launch.idle_exit.map(IdleTimer::new),
            requests: VecDeque::new(),
            ending: None,
            poll_at: Duration::ZERO,
            heartbeat_at: None,
            work_reported: 0,
        })
    }

    /// Loads the stored state, and takes the first scan to its end.
    pub(super) fn start(&mut self, report: Reporter<'_>) -> Result<()> {
        let on_progress = &mut |progress| report(Report::Scanning(progress), None);
        self.load(on_progress)?;
        while !self.recorder.is_ready() {
            if let Some(reason) = &self.stop.reason {
                return Err(Error::new(
                    ErrorKind::StartFailed,
                    format!("the helper ended during its start-up: {reason}; start it again"),
                ));
            }
            self.turn(None, on_progress)?;
        }
        self.recorder.note(RecordKind::Started(std::process::id()))?;
        // The caller reports the head that includes this record.
        while !self.recorder.ledger()?.is_current() {
            self.turn_ledger(on_progress)?;
        }
        Ok(())
    }

    /// Serves clients until the helper is to end, and then records what is pending.
    pub(super) fn run(&mut self) -> Result<()> {
        treewake_platform::release_startup_code();
        while self.stop.reason.is_none() {
            self.turn(None, &mut |_| {})?;
        }
        let (ticket, deadline) = (self.recorder.begin(ScanDepth::Events), clock::elapsed() + LAST_BARRIER_TIMEOUT);
        while clock::elapsed() < deadline {
            self.turn(Some(deadline), &mut |_| {})?;
            if self.recorder.has_passed(ticket) {
                self.recorder.ledger()?.checkpoint();
                break;
            }
        }
        Ok(())
    }

    /// Records how the helper ended, and finishes the ledger's writes.
    pub(super) fn finish(&mut self, outcome: &Result<()>) -> Ending {
        let now = clock::now().wall;
        let ending = match outcome {
            Err(error) if error.kind() != ErrorKind::RootLost && error.kind() != ErrorKind::StartFailed => {
                Ending::Failed(error.to_string())
            }
            Err(error) if error.kind() == ErrorKind::RootLost => {
                let was_removed = self.recorder.session.engine.platform().root_was_removed();
                if was_removed { Ending::RootRemoved } else { Ending::RootMoved }
            }
            _ => Ending::Stopped(self.stop.reason.clone().unwrap_or_default()),
        };
        self.auto_points.switch(false);
        self.ending = Some(ending.clone());
        let _ = self.take_requests();
        if self.recorder.is_ready() {
            // If this cannot be written, whoever opens the journal next adds a record without the reason.
            let _ = self.recorder.note(RecordKind::Ended(ending.reason().into()));
        }
        // An error loses only what the next start finds again. A job may still be running after it, so that is waited for.
        let _ = self.finish_writes().or_else(|_| self.finish_writes());
        // This comes last, because a late batch that was still being written decides whether this is a teardown.
        if matches!(ending, Ending::RootRemoved | Ending::RootMoved)
            && self.recorder.check_lock(self.life).is_ok()
            && let Ok(ledger) = self.recorder.ledger()
        {
            let _ = ledger.note_root_gone(now);
        }
        ending
    }

    fn finish_writes(&mut self) -> Result<()> {
        while self.turn_ledger(&mut |_| {})? {}
        Ok(())
    }

    /// Takes one step, and polls the sockets if that is due. After a settled step, the tree is still settled on return.
    fn turn(&mut self, deadline: Option<Duration>, on_progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let step = self.recorder.step(self.life)?;
        if step == Step::Settled {
            self.answer_settled()?;
        }
        self.answer_completed()?;
        let point_at = match self.stop.reason {
            None => self.auto_points.advance(&mut self.recorder, self.life)?,
            Some(_) => None,
        };
        let Some(wake_at) = self.before_poll(step, on_progress) else { return Ok(()) };
        if self.is_engine_busy(step) {
            self.clients.tell_waiters_busy();
        }
        let idle_at = self.stop_if_idle(step);
        let [signal, owner] = self.stop.descriptors();
        let wake_at = earliest([wake_at, deadline, point_at, idle_at]);
        let ready = self.recorder.wait(wake_at, [Some(self.clients.as_fd()), signal, owner])?;
        self.after_poll(ready)
    }

    /// Begins to stop if `--idle-exit` has run out. Returns when this must next be looked at.
    fn stop_if_idle(&mut self, step: Step) -> Option<Duration> {
        let idle = self.idle.as_mut().filter(|_| self.stop.reason.is_none())?;
        let is_busy = !self.recorder.is_ready() || self.clients.any_waits() || self.auto_points.is_under_way();
        let deadline = idle.deadline(self.recorder.token(), is_busy)?;
        if deadline <= clock::elapsed() && matches!(step, Step::Idle(_)) {
            self.stop.reason = Some(idle.reason());
        }
        Some(deadline)
    }

    /// Like [`Self::turn`], but the engine is not stepped. Returns false once the ledger's writes have all ended.
    fn turn_ledger(&mut self, on_progress: &mut dyn FnMut(Progress)) -> Result<bool> {
        let step = self.recorder.step_ledger(self.life)?;
        self.answer_completed()?;
        let Some(step) = step else { return Ok(false) };
        if let Some(wake_at) = self.before_poll(step, on_progress) {
            let [signal, owner] = self.stop.descriptors();
            let ready = self.recorder.wait_for_ledger(wake_at, [Some(self.clients.as_fd()), signal, owner])?;
            self.after_poll(ready)?;
        }
        Ok(true)
    }

    /// Sends the heartbeats that are due. Returns the deadline of the next poll, or `None` if there need be none yet.
    fn before_poll(&mut self, step: Step, on_progress: &mut dyn FnMut(Progress)) -> Option<Option<Duration>> {
        let now = clock::elapsed();
        let wake_at = match step {
            Step::Busy | Step::Settled if now < self.poll_at => return None,
            Step::Busy | Step::Settled => Some(Duration::ZERO),
            Step::Idle(deadline) => deadline,
        };
        if self.recorder.is_ready() && !self.clients.any_needs_heartbeats() {
            self.heartbeat_at = None;
        } else if *self.heartbeat_at.get_or_insert(now + HEARTBEAT_INTERVAL) <= now {
            self.heartbeat_at = Some(now + HEARTBEAT_INTERVAL);
            let progress = self.recorder.session.progress();
            self.clients.send_heartbeats(progress);
            // A start-up is ended if it shows no progress, so there a heartbeat needs more than a turning loop.
            let work = progress.work().wrapping_add(self.recorder.session.engine.work_done());
            // Git has a time limit of its own, whose error names it.
            let is_waiting = self.recorder.is_waiting_for_disk() || self.recorder.session.engine.is_waiting_for_git();
            if std::mem::replace(&mut self.work_reported, work) != work || is_waiting {
                on_progress(progress);
            }
        }
        Some(earliest([wake_at, self.heartbeat_at, self.clients.deadline()]))
    }

    fn after_poll(&mut self, [has_callers, triggers @ ..]: [bool; 3]) -> Result<()> {
        self.stop.note(triggers);
        self.clients.expire();
        if has_callers {
            self.requests.extend(self.clients.take_requests());
            self.take_requests()?;
        }
        self.poll_at = clock::elapsed() + POLL_INTERVAL;
        Ok(())
    }

    /// Returns true if the engine will soon have work that no further event has to cause.
    fn is_engine_busy(&self, step: Step) -> bool {
        let engine = &self.recorder.session.engine;
        let Step::Idle(deadline) = step else { return true };
        deadline.is_some_and(|deadline| deadline <= clock::elapsed() + BUSY_HORIZON)
            || engine.statistics().polled_dirs > 0
            || engine.is_waiting_for_git()
            || self.recorder.is_engine_paused()
    }

    /// Answers the clients that were waiting for this batch, or for a barrier that has passed with it.
    fn answer_settled(&mut self) -> Result<()> {
        for (client, task) in self.clients.tasks() {
            match task {
                Task::Wait { token, .. } if self.recorder.token() != Some(token) => self.clients.answer_done(client),
                Task::Touched { ticket, query } if self.recorder.has_passed(ticket) => {
                    self.answer_touched(client, query)
                }
                Task::Barrier { ticket, seal, .. } if self.recorder.has_passed(ticket) => {
                    if let Some(digest) = seal {
                        self.recorder.begin_seal(digest)?;
                    }
                    if seal.is_some() && self.recorder.is_sealing() {
                        self.clients.defer(client, Task::Seal);
                    } else {
                        self.answer_ledger_state(client)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Answers the clients that were waiting for a job of the ledger which has ended.
    fn answer_completed(&mut self) -> Result<()> {
        let Some(mut answers) = self.recorder.take_answers() else { return Ok(()) };
        for (client, task) in self.clients.tasks() {
            let answer = answers.extract_if(.., |(id, _)| *id == client).next();
            match (task, answer) {
                (Task::Check, Some((_, checked))) => {
                    Recorder::fail_if_damaged(checked)?;
                    self.clients.answer_done(client);
                }
                (_, Some((_, Ok(())))) => self.clients.answer_done(client),
                (_, Some((_, Err(error)))) => self.clients.answer_failed(client, error),
                (Task::Seal, None) if !self.recorder.is_sealing() => self.answer_ledger_state(client)?,
                (_, None) => {}
            }
        }
        Ok(())
    }
}

fn earliest(deadlines: impl IntoIterator<Item = Option<Duration>>) -> Option<Duration> {
    deadlines.into_iter().flatten().min()
}
