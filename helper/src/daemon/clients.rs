//! The helper's connections. None can block it, and each can cost it only so much, for so long.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use treewake_engine::ledger::Token;
use treewake_engine::{Digest, Ticket};
use treewake_platform::clock;
use treewake_platform::ipc::channel::{LineRead, Lines, Socket};
use treewake_platform::ipc::wait::{PollFor, Poller};

use crate::api::figures::Progress;
use crate::wire::{self, LONGEST_REQUEST, Reply};

const MOST_CLIENTS: usize = 1024;
/// Past this many that have not yet said what they want, the oldest is dropped. A real client then calls again.
const MOST_UNSPOKEN: usize = 256;
/// The same for answers too long for the socket's buffer, which only a long list of problems gives.
const MOST_UNREAD: usize = 4;
/// How long a client has to send its request, and to read its answer.
const CLIENT_TIME: Duration = Duration::from_secs(5);
/// A connection that cannot be taken keeps the listener readable, so the listener rests.
const LISTENER_REST: Duration = Duration::from_millis(100);
const ACCEPTS_AT_ONCE: usize = 64;
const LISTENER: ClientId = 0;

/// Ids only grow, so the lowest is the oldest.
pub(super) type ClientId = u64;

/// What a client waits for.
#[derive(Clone, Copy)]
pub(super) enum Task {
    Barrier { ticket: Ticket, seal: Option<Digest>, start: Progress },
    Wait(Token),
}

enum State {
    Asking(Duration),
    Waiting(Task),
    Reading { rest: Vec<u8>, deadline: Duration },
}

struct Client {
    lines: Lines<Socket>,
    state: State,
}

impl Client {
    fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Asking(deadline) | State::Reading { deadline, .. } => Some(deadline),
            State::Waiting(_) => None,
        }
    }
}

pub(super) struct Clients<'a> {
    listener: &'a Socket,
    poller: Poller,
    clients: BTreeMap<ClientId, Client>,
    last_id: ClientId,
    listen_at: Option<Duration>,
}

impl<'a> Clients<'a> {
    pub(super) fn new(listener: &'a Socket) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.set(listener, LISTENER, PollFor::Input)?;
        Ok(Self { listener, poller, clients: BTreeMap::new(), last_id: LISTENER, listen_at: None })
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.clients.values().filter_map(Client::deadline).chain(self.listen_at).min()
    }

    pub(super) fn tasks(&self) -> Vec<(ClientId, Task)> {
        let task =
            |(&id, client): (_, &Client)| if let State::Waiting(task) = client.state { Some((id, task)) } else { None };
        self.clients.iter().filter_map(task).collect()
    }

    pub(super) fn any_behind_barrier(&self) -> bool {
        self.clients.values().any(|client| matches!(client.state, State::Waiting(Task::Barrier { .. })))
    }

    pub(super) fn expire(&mut self) {
        let now = clock::elapsed();
        let late = self.clients.extract_if(.., |_, client| client.deadline().is_some_and(|deadline| deadline <= now));
        late.for_each(|(_, client)| self.poller.remove(client.lines.source()));
        if self.listen_at.take_if(|at| *at <= now).is_some() {
            self.listen(true);
        }
    }

    fn listen(&mut self, on: bool) {
        let is_set =
            self.poller.set(self.listener, LISTENER, if on { PollFor::Input } else { PollFor::Nothing }).is_ok();
        self.listen_at = (!on || !is_set).then(|| clock::elapsed() + LISTENER_REST);
    }

    /// Does what the sockets are ready for. Each request that is returned must be answered or deferred.
    pub(super) fn take_requests(&mut self) -> Vec<(ClientId, Vec<u8>)> {
        let mut ready = self.poller.ready();
        if ready.contains(&LISTENER) {
            // A request is usually there as soon as its connection is.
            ready.extend((0..ACCEPTS_AT_ONCE).map_while(|_| self.accept()));
        }
        let requests = ready.into_iter().filter_map(|id| Some((id, self.attend(id)?))).collect::<Vec<_>>();
        self.shed(MOST_UNSPOKEN + requests.len(), |state| matches!(state, State::Asking(_)));
        requests
    }

    fn accept(&mut self) -> Option<ClientId> {
        let socket = match self.listener.accept() {
            Ok(socket) => socket,
            Err(error) => {
                if error.kind() != io::ErrorKind::WouldBlock {
                    self.listen(false);
                }
                return None;
            }
        };
        self.last_id += 1;
        if socket.is_own_user()
            && self.clients.len() < MOST_CLIENTS
            && self.poller.set(&socket, self.last_id, PollFor::Input).is_ok()
        {
            let state = State::Asking(clock::elapsed() + CLIENT_TIME);
            self.clients.insert(self.last_id, Client { lines: Lines::new(socket), state });
        }
        Some(self.last_id)
    }

    fn attend(&mut self, id: ClientId) -> Option<Vec<u8>> {
        let client = self.clients.get_mut(&id)?;
        let stays = match &mut client.state {
            State::Asking(_) => match client.lines.next(Some(Duration::ZERO), LONGEST_REQUEST) {
                Ok(LineRead::Line(request)) => return Some(request),
                heard => heard.is_ok_and(|heard| heard == LineRead::Nothing),
            },
            // Only its going makes it ready.
            State::Waiting(_) => false,
            State::Reading { rest, .. } => send_some(client.lines.source(), rest),
        };
        if !stays {
            self.close(id);
        }
        None
    }

    pub(super) fn defer(&mut self, id: ClientId, task: Task) {
        self.enter(id, State::Waiting(task), PollFor::Nothing);
    }

    pub(super) fn answer(&mut self, id: ClientId, reply: &Reply) {
        let mut rest = wire::encode(reply);
        if self.clients.get(&id).is_some_and(|client| send_some(client.lines.source(), &mut rest)) {
            self.enter(id, State::Reading { rest, deadline: clock::elapsed() + CLIENT_TIME }, PollFor::Room);
            self.shed(MOST_UNREAD, |state| matches!(state, State::Reading { .. }));
        } else {
            self.close(id);
        }
    }

    pub(super) fn tell_progress(&mut self, progress: Progress) {
        for (id, task) in self.tasks() {
            let Task::Barrier { start, .. } = task else { continue };
            let line = wire::encode(&Reply::Progress(progress.since(start)));
            if self.clients[&id].lines.source().send(&line).ok() != Some(line.len()) {
                self.close(id);
            }
        }
    }

    fn enter(&mut self, id: ClientId, state: State, want: PollFor) {
        match self.clients.get_mut(&id).filter(|client| self.poller.set(client.lines.source(), id, want).is_ok()) {
            Some(client) => client.state = state,
            None => self.close(id),
        }
    }

    /// Drops all but the newest few of one kind.
    fn shed(&mut self, kept: usize, is_kind: impl Fn(&State) -> bool) {
        let excess =
            self.clients.iter().rev().filter(|(_, client)| is_kind(&client.state)).skip(kept).map(|(&id, _)| id);
        excess.collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    fn close(&mut self, id: ClientId) {
        self.clients.remove(&id).iter().for_each(|client| self.poller.remove(client.lines.source()));
    }
}

/// Returns whether more is to be sent.
fn send_some(socket: &Socket, rest: &mut Vec<u8>) -> bool {
    match socket.send(rest) {
        Ok(sent) => {
            rest.drain(..sent);
            !rest.is_empty()
        }
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

impl AsFd for Clients<'_> {
    /// Readable when [`Clients::take_requests`] has something to do.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
