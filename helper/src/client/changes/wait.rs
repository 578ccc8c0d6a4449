//! Waits until it is worth asking for changes again, with a helper or without.

use std::os::fd::AsFd;
use std::time::Duration;

use treewake_engine::ledger::Token;
use treewake_platform::clock;
use treewake_platform::ipc::channel::{LineRead, Lines, Socket};
use treewake_platform::ipc::wait::readable;

use crate::api::error::{ErrorKind, Result};
use crate::api::filter::Filter;
use crate::api::options::Options;
use crate::client::Worktree;
use crate::client::connection::RETRY_INTERVAL;
use crate::state::{Metadata, StateFolder};
use crate::watch::{Event, Watcher};
use crate::wire::{self, MAX_REPLY_LEN, Operation, Reply, Request, WaitRequest};

/// A helper that has work is asked for a sign of life after this long, and has this long to give it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Worktree {
    /// Returns when a batch after `token` may have been recorded, when the helper may be stalled, or at the deadline. The
    /// caller's next question finds out which. Without a helper, `fallback` holds the watcher that stands in for one,
    /// which passes over the batches that `filter` leaves nothing of.
    pub(super) fn await_batch(
        &self,
        token: Token,
        filter: &Filter,
        deadline: Duration,
        fallback: &mut Option<Watcher>,
    ) -> Result<()> {
        let folder = self.folder()?;
        let metadata = folder.required_metadata()?;
        if folder.has_helper()? {
            *fallback = None;
            while is_still_waiting(&folder, &metadata, token, deadline) {}
            return Ok(());
        }
        match self.await_event(&folder, &metadata, filter, deadline, fallback) {
            Err(error) if matches!(error.kind(), ErrorKind::RootLost | ErrorKind::BadRoot) => {
                *fallback = None;
                Ok(())
            }
            other => other,
        }
    }

    fn await_event(
        &self,
        folder: &StateFolder,
        metadata: &Metadata,
        filter: &Filter,
        deadline: Duration,
        watcher: &mut Option<Watcher>,
    ) -> Result<()> {
        let watcher = match watcher {
            Some(watcher) => watcher,
            None => {
                let policy = Some(metadata.policy.policy()?);
                let options = Options::of_state(policy, metadata);
                watcher.insert(Watcher::with_home(&self.root, &options, Some(&folder.home))?.filter(filter.clone()))
            }
        };
        // The end of the first scan counts as an event, since something may have changed before the watches were there.
        while let Some(Event::Scanning(_)) = watcher.next_event_timeout(deadline.saturating_sub(clock::elapsed()))? {}
        Ok(())
    }
}

/// Waits on one connection to the helper. Returns true if the helper should be asked again on another, to prove that it
/// still answers.
///
/// While all is quiet neither process wakes. The helper lends a descriptor that shows its unread events, and says when it
/// becomes busy, and only then does a timer run. So a helper that freezes is noticed as soon as there is something to miss.
fn is_still_waiting(folder: &StateFolder, metadata: &Metadata, token: Token, deadline: Duration) -> bool {
    let request = Request { state_id: metadata.state_id(), operation: Operation::Wait(token) };
    let line = wire::encode(&WaitRequest { request, monitored: true });
    let Ok(socket) = Socket::connect(&folder.socket()).and_then(|socket| socket.send(&line).map(|_| socket)) else {
        std::thread::sleep(RETRY_INTERVAL);
        return false;
    };
    let mut lines = Lines::accepting_fd(&socket);
    let next_check = || deadline.min(clock::elapsed() + CHECK_INTERVAL);
    // A helper of the first release does not confirm a wait, so it is asked for changes after each such silence.
    let Heard::Waiting { mut is_busy } = hear(&mut lines, next_check()) else { return false };
    let events = lines.take_fd();
    while !is_busy {
        match hear(&mut lines, Duration::ZERO) {
            Heard::Waiting { .. } => break,
            Heard::Answer => return false,
            Heard::Nothing => {}
        }
        let Some(events) = &events else { break };
        match readable([Some(socket.as_fd()), Some(events.as_fd())], Some(deadline)) {
            Ok([false, false]) | Err(_) => return false,
            Ok([_, has_unread_events]) => is_busy = has_unread_events,
        }
    }
    let check_at = next_check();
    loop {
        match hear(&mut lines, check_at) {
            Heard::Waiting { .. } => {}
            Heard::Answer => return false,
            Heard::Nothing => return clock::elapsed() < deadline,
        }
    }
}

/// What a waiting client can hear from the helper.
enum Heard {
    Waiting {
        is_busy: bool,
    },
    /// The helper has answered, or has gone.
    Answer,
    Nothing,
}

fn hear(lines: &mut Lines<&Socket>, deadline: Duration) -> Heard {
    match lines.next(Some(deadline), MAX_REPLY_LEN) {
        Ok(LineRead::Nothing) => Heard::Nothing,
        Ok(LineRead::Line(line)) if let Ok(Reply::Waiting { is_busy }) = wire::decode(&line) => {
            Heard::Waiting { is_busy }
        }
        _ => Heard::Answer,
    }
}
