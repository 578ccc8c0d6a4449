//! Takes a client's request: answers it at once, or notes what it has to wait for.

use std::os::fd::AsFd;

use treewake_engine::ledger::Token;
use treewake_engine::{Digest, Printable, Step};

use super::Service;
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::{Figures, Progress, polling};
use crate::api::records;
use crate::api::touched::Touched;
use crate::daemon::clients::{ClientId, Task};
use crate::wire::{self, Live, Operation, Reply, Request, ScanDepth, StopRequest, TouchQuery, WaitRequest};

impl Service<'_> {
    /// Takes the requests that have been received. An error means that the helper has to end, and the request that showed
    /// this stays first in the queue.
    pub(super) fn take_requests(&mut self) -> Result<()> {
        while let Some((client, line)) = self.requests.pop_front() {
            self.take_request(client, &line).inspect_err(|_| self.requests.push_front((client, line)))?;
        }
        Ok(())
    }

    fn take_request(&mut self, client: ClientId, line: &[u8]) -> Result<()> {
        match wire::decode(line) {
            Ok(Request { state_id, operation }) if state_id == self.state_id => {
                return self.take_operation(client, operation, line);
            }
            Ok(Request { state_id, .. }) => {
                // Whoever recorded the new epoch did not get as far as stopping this helper.
                if state_id.nonce == self.state_id.nonce && state_id.epoch > self.state_id.epoch {
                    self.stop.reason.get_or_insert(format!("epoch {} took over", state_id.epoch));
                }
                self.clients.answer(client, &Reply::Outdated);
            }
            Err(_) => match serde_json::from_slice(line) {
                Ok(StopRequest { stop }) => {
                    self.stop.reason.get_or_insert(Printable(stop.as_bytes()).to_string());
                    self.clients.defer(client, Task::Stop);
                }
                // A client of another protocol reads our version from this answer, and words the remedy itself.
                Err(_) => {
                    let error = Error::new(ErrorKind::ProtocolMismatch, "the request was not understood");
                    self.clients.answer_failed(client, error);
                }
            },
        }
        Ok(())
    }

    fn take_operation(&mut self, client: ClientId, operation: Operation, line: &[u8]) -> Result<()> {
        if let Some(ending) = &self.ending {
            match operation {
                Operation::Status => self.clients.answer(client, &Reply::Ended(ending.clone())),
                // The client tries again without a helper once this one has gone.
                _ => self.clients.defer(client, Task::Stop),
            }
            return Ok(());
        }
        self.recorder.check_lock(self.life)?;
        if let Some(idle) = &mut self.idle
            && !matches!(operation, Operation::Status)
        {
            idle.note_use();
        }
        match operation {
            Operation::Status => {
                // The watches around the root are best effort, and a false "healthy" is the worst answer there is.
                self.recorder.session.engine.check_root().map_err(Error::engine)?;
                self.recorder.check_journal()?;
                // Whoever changed the setting may have been killed before it could tell this helper.
                let _ = self.auto_points.read_switch();
                let live = self.live();
                self.clients.answer(client, &live);
            }
            // Otherwise a steady stream of these would keep a helper from ending. The client tries again once it has.
            Operation::Check | Operation::UpdateCursor(_) if self.stop.reason.is_some() => {
                self.clients.defer(client, Task::Stop);
            }
            Operation::Check => match self.recorder.ledger() {
                Ok(ledger) => {
                    ledger.check(client);
                    self.clients.defer(client, Task::Check);
                }
                Err(_) => self.clients.answer_done(client),
            },
            Operation::UpdateCursor(update) => match self.recorder.ledger() {
                Ok(ledger) => {
                    ledger.update_cursor(client, update);
                    self.clients.defer(client, Task::UpdateCursor);
                }
                Err(error) => self.clients.answer_failed(client, error),
            },
            Operation::Wait(token) => {
                let is_monitored = wire::decode(line).is_ok_and(|request: WaitRequest| request.monitored);
                self.begin_wait(client, token, is_monitored);
            }
            Operation::ReadHistorySwitch => match self.auto_points.read_switch() {
                Ok(()) => {
                    self.auto_points.request_now();
                    self.clients.answer_done(client);
                }
                Err(error) => self.clients.answer_failed(client, error),
            },
            Operation::Touched(query) if query.needs_paths && !self.recorder.session.engine.can_tell_touches() => {
                self.clients.answer_done(client);
            }
            Operation::Touched(query) => {
                let ticket = self.recorder.session.engine.barrier_for_touches();
                self.clients.defer(client, Task::Touched { ticket, query });
            }
            Operation::Sync(depth) => self.begin_barrier(client, depth, None),
            Operation::Seal(digest) => self.begin_barrier(client, ScanDepth::Events, Some(digest)),
        }
        Ok(())
    }

    /// Returns the helper's account of itself.
    pub(super) fn live(&mut self) -> Reply {
        let (ledger_state, session) = (self.recorder.ledger_state().ok(), &mut self.recorder.session);
        let (progress, polling) = (session.progress(), polling(&session.engine));
        let (figures, auto_points) = (Figures::of(session), Some(self.auto_points.state()));
        Reply::Live(Live { ledger_state, progress, figures, polling, launch: self.launch, auto_points }.into())
    }

    fn begin_wait(&mut self, client: ClientId, token: Token, is_monitored: bool) {
        if self.recorder.token() != Some(token) {
            return self.clients.answer_done(client);
        }
        let mut wants_busy_notice = is_monitored;
        if is_monitored {
            // Without the descriptor, the client can only check again from time to time.
            let poller = self.recorder.session.engine.platform().event_poller().ok();
            let is_busy = poller.is_none() || self.is_engine_busy(Step::Idle(None));
            self.clients.send(client, &Reply::Waiting { is_busy }, poller.as_ref().map(AsFd::as_fd));
            wants_busy_notice = !is_busy;
        }
        self.clients.defer(client, Task::Wait { token, wants_busy_notice });
    }

    fn begin_barrier(&mut self, client: ClientId, depth: ScanDepth, seal: Option<Digest>) {
        let start = if self.recorder.is_ready() { self.recorder.session.progress() } else { Progress::default() };
        self.clients.defer(client, Task::Barrier { ticket: self.recorder.begin(depth), seal, start });
    }

    pub(super) fn answer_touched(&mut self, client: ClientId, query: TouchQuery) {
        let token = self.recorder.token().map(records::Token::of);
        let touched = Touched { token, ..self.recorder.session.touched_since(query.since, query.lists_dirs) };
        self.clients.answer(client, &Reply::Touched(touched.into()));
    }

    pub(super) fn answer_ledger_state(&mut self, client: ClientId) -> Result<()> {
        self.clients.answer(client, &Reply::LedgerState(self.recorder.ledger_state()?.into()));
        Ok(())
    }
}
