//! The helper's loop: a bounded step of the engine, and then whatever its clients have asked.

use std::os::fd::AsFd;
use std::time::Duration;

use treewake_engine::ledger::RecordKind;
use treewake_engine::{Step, Ticket};
use treewake_platform::ipc::channel::Socket;
use treewake_platform::process::Process;
use treewake_platform::{Lock, Readiness, Stop, clock};

use super::Reporter;
use super::clients::{ClientId, Clients, Task};
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::{Figures, Progress, polling};
use crate::state::{Ending, Recorder};
use crate::wire::{self, Launch, Live, Operation, Reply, Report, Request, ScanDepth, StateId, StopRequest};

/// While the engine is busy, clients are attended to this often.
const ATTEND_EVERY: Duration = Duration::from_millis(2);
/// How long a helper that is stopping waits to record what is pending. The next one finds the rest.
const LAST_BARRIER: Duration = Duration::from_secs(1);

pub(super) struct Service<'a> {
    pub(super) recorder: Recorder,
    state_id: StateId,
    launch: Launch,
    clients: Clients<'a>,
    life: &'a Lock,
    signalled: Stop,
    owner: Option<Process>,
    /// Why it is to end.
    leaving: Option<String>,
    attend_at: Duration,
    work_told: u64,
}

impl<'a> Service<'a> {
    pub(super) fn new(
        recorder: Recorder,
        state_id: StateId,
        launch: Launch,
        listener: &'a Socket,
        life: &'a Lock,
        signalled: Stop,
        owner: Option<Process>,
    ) -> Result<Self> {
        let clients = Clients::new(listener).map_err(|error| Error::io("wait for clients", &error))?;
        Ok(Self {
            recorder,
            state_id,
            launch,
            clients,
            life,
            signalled,
            owner,
            leaving: None,
            attend_at: Duration::ZERO,
            work_told: 0,
        })
    }

    /// Takes the first scan to its end.
    pub(super) fn start(&mut self, report: Reporter<'_>) -> Result<()> {
        while !self.recorder.is_ready() {
            if let Some(reason) = &self.leaving {
                return Err(Error::new(
                    ErrorKind::StartFailed,
                    format!("the helper ended during its start-up: {reason}; start it again"),
                ));
            }
            self.turn(None, &mut |progress| report(Report::Scanning(progress), None))?;
        }
        self.recorder.note(&RecordKind::Started(std::process::id()))
    }

    pub(super) fn run(&mut self) -> Result<()> {
        while self.leaving.is_none() {
            self.turn(None, &mut |_| {})?;
        }
        let (last, deadline) = (self.recorder.begin(ScanDepth::Events), clock::elapsed() + LAST_BARRIER);
        while clock::elapsed() < deadline {
            self.turn(Some(deadline), &mut |_| {})?;
            if self.has_passed(last) {
                return self.recorder.checkpoint();
            }
        }
        Ok(())
    }

    pub(super) fn say_goodbye(&mut self, outcome: &Result<()>) -> Ending {
        let ending = match (outcome, self.leaving.take()) {
            (Err(error), _) if error.kind() == ErrorKind::RootLost => {
                match self.recorder.session.engine.platform().root_was_removed() {
                    true => Ending::RootRemoved,
                    false => Ending::RootMoved,
                }
            }
            (Err(error), _) if error.kind() != ErrorKind::StartFailed => Ending::Failed(error.to_string()),
            (_, reason) => Ending::Stopped(reason.unwrap_or_default()),
        };
        if self.recorder.is_ready() {
            // If this cannot be written, the next to open the journal notes that no goodbye was said.
            let _ = self.recorder.note(&RecordKind::Ended(ending.reason().into()));
        }
        ending
    }

    fn has_passed(&self, ticket: Ticket) -> bool {
        self.recorder.session.engine.has_passed(ticket)
    }

    /// One step. After a settled one, the tree is still settled when this returns.
    fn turn(&mut self, deadline: Option<Duration>, on_progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let is_watched = !self.recorder.is_ready() || self.clients.any_behind_barrier();
        let idle_until = match self.recorder.step(self.life)? {
            Step::Settled => return self.answer_settled(),
            Step::Busy if clock::elapsed() < self.attend_at => return Ok(()),
            Step::Busy => Some(Duration::ZERO),
            Step::Idle(until) => until,
        };
        if is_watched
            && let Some(progress) =
                self.recorder.session.progress_if_due().filter(|progress| progress.work() != self.work_told)
        {
            self.work_told = progress.work();
            self.clients.tell_progress(progress);
            on_progress(progress);
        }
        let deadlines =
            [idle_until, deadline, self.clients.deadline(), is_watched.then_some(self.recorder.session.progress_at)];
        let [signalled, owner] = [Some(self.signalled.as_fd()), self.owner.as_ref().map(Process::as_fd)]
            .map(|fd| fd.filter(|_| self.leaving.is_none()).map(Readiness::Readable));
        let [has_callers, is_signalled, owner_ended] = self
            .recorder
            .session
            .wait(&deadlines, [Some(Readiness::Readable(self.clients.as_fd())), signalled, owner])?;
        if is_signalled || owner_ended {
            self.leaving = Some(if owner_ended { "its owner ended" } else { "it was stopped by a signal" }.into());
        }
        self.clients.expire();
        if has_callers {
            self.clients.take_requests().into_iter().try_for_each(|(client, line)| self.take_request(client, &line))?;
        }
        self.attend_at = clock::elapsed() + ATTEND_EVERY;
        Ok(())
    }

    fn take_request(&mut self, client: ClientId, line: &[u8]) -> Result<()> {
        let reply = match wire::decode(line) {
            Ok(Request { state_id, operation }) if state_id == self.state_id => {
                self.take_operation(client, operation)?
            }
            Ok(Request { state_id, .. }) => {
                // Whoever recorded the new epoch did not get as far as stopping us.
                if state_id.nonce == self.state_id.nonce && state_id.epoch > self.state_id.epoch {
                    self.leaving.get_or_insert(format!("epoch {} took over", state_id.epoch));
                }
                Some(Reply::Outdated)
            }
            Err(_) => Some(match serde_json::from_slice(line) {
                Ok(StopRequest { stop }) => {
                    self.leaving.get_or_insert(treewake_engine::Printable(stop.as_bytes()).to_string());
                    Reply::Done
                }
                // A client of another protocol reads ours off this line, and words the remedy itself.
                Err(_) => Reply::Failed(Error::new(ErrorKind::ProtocolMismatch, "the request was not understood")),
            }),
        };
        reply.iter().for_each(|reply| self.clients.answer(client, reply));
        Ok(())
    }

    /// The reply, unless it has to wait.
    fn take_operation(&mut self, client: ClientId, operation: Operation) -> Result<Option<Reply>> {
        self.recorder.check_right(self.life)?;
        let (depth, seal) = match operation {
            Operation::Check => return self.recorder.check_store(true).map(|()| Some(Reply::Done)),
            Operation::Status => {
                // The watches around the root are best effort, and a false "healthy" is the worst answer there is.
                self.recorder.session.engine.check_root().map_err(Error::engine)?;
                self.recorder.check_store(false)?;
                let (ledger_state, session) = (self.recorder.ledger_state().ok(), &mut self.recorder.session);
                let (progress, polling) = (session.progress(), polling(&session.engine));
                let live = Live { ledger_state, progress, figures: Figures::of(session), polling, launch: self.launch };
                return Ok(Some(Reply::Live(live.into())));
            }
            Operation::UpdateCursor(update) => {
                return Ok(Some(self.recorder.update_cursor(&update).map_or_else(Reply::Failed, |()| Reply::Done)));
            }
            Operation::Wait(token) if self.recorder.token() != Some(token) => return Ok(Some(Reply::Done)),
            Operation::Wait(token) => {
                self.clients.defer(client, Task::Wait(token));
                return Ok(None);
            }
            Operation::Sync(depth) => (depth, None),
            Operation::Seal(digest) => (ScanDepth::Events, Some(digest)),
        };
        let start = if self.recorder.is_ready() { self.recorder.session.progress() } else { Progress::default() };
        self.clients.defer(client, Task::Barrier { ticket: self.recorder.begin(depth), seal, start });
        Ok(None)
    }

    fn answer_settled(&mut self) -> Result<()> {
        for (client, task) in self.clients.tasks() {
            match task {
                Task::Wait(token) if self.recorder.token() != Some(token) => self.clients.answer(client, &Reply::Done),
                Task::Barrier { ticket, seal, .. } if self.has_passed(ticket) => {
                    seal.into_iter().try_for_each(|digest| self.recorder.seal_if(digest))?;
                    self.clients.answer(client, &Reply::LedgerState(self.recorder.ledger_state()?.into()));
                }
                Task::Wait(_) | Task::Barrier { .. } => {}
            }
        }
        Ok(())
    }
}
