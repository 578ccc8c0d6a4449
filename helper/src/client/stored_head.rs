//! Reading the heads of stored journals for `status`, on a thread that need not be waited for.
//!
//! A head is found by checking a whole segment, which one huge batch or a slow disk can make take longer than a status may.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use treewake_engine::ledger::{Head, LedgerReader, StoreError};
use treewake_platform::{Folder, clock};

use super::connection::{RETRY_INTERVAL, is_out_of_descriptors};

/// What was read from one store. Damage gives `Ok(None)`, since a status then has nulls and `verify` has the details.
pub(super) type StoredHead = Result<Option<Head>, StoreError>;

/// Reads heads one after another, on at most one thread. After the drop, that thread ends with the head that it is reading.
pub(super) struct HeadReader {
    deadline: Duration,
    thread: Option<Worker>,
    heads: Vec<(usize, StoredHead)>,
}

/// The channels to the reading thread and back.
struct Worker {
    requests: Sender<(usize, Folder)>,
    heads: Receiver<(usize, StoredHead)>,
}

impl HeadReader {
    /// Returns a reader that waits for a free descriptor until `deadline` at most.
    pub(super) fn new(deadline: Duration) -> Self {
        Self { deadline, thread: None, heads: Vec::new() }
    }

    /// Starts to read a store's head, which [`Self::finish`] returns with `key`.
    pub(super) fn request(&mut self, key: usize, store: Folder) {
        let deadline = self.deadline;
        if self.thread.is_none() {
            let (requests, incoming) = mpsc::channel::<(usize, Folder)>();
            let (outgoing, heads) = mpsc::channel();
            let read_all = move || {
                for (key, store) in incoming {
                    if outgoing.send((key, read_head(&store, deadline))).is_err() {
                        return;
                    }
                }
            };
            if std::thread::Builder::new().name("treewake-heads".into()).spawn(read_all).is_ok() {
                self.thread = Some(Worker { requests, heads });
            }
        }
        match &self.thread {
            Some(worker) => drop(worker.requests.send((key, store))),
            None => self.heads.push((key, read_head(&store, deadline))),
        }
    }

    /// Returns the heads that have been read by `deadline`.
    pub(super) fn finish(mut self, deadline: Duration) -> Vec<(usize, StoredHead)> {
        if let Some(Worker { requests, heads }) = self.thread {
            drop(requests);
            while let Ok(head) = heads.recv_timeout(deadline.saturating_sub(clock::elapsed())) {
                self.heads.push(head);
            }
        }
        self.heads
    }
}

fn read_head(store: &Folder, deadline: Duration) -> StoredHead {
    loop {
        match LedgerReader(store).head() {
            Ok(head) => return Ok(Some(head)),
            Err(error) if !lacks_descriptors(&error) => return Ok(None),
            Err(error) if clock::elapsed() >= deadline => return Err(error),
            // The connections that hold the descriptors are closed as their helpers answer.
            Err(_) => std::thread::sleep(RETRY_INTERVAL),
        }
    }
}

/// Returns whether a read failed for want of a descriptor, which says nothing about the store.
pub(super) fn lacks_descriptors(error: &StoreError) -> bool {
    matches!(error, StoreError::Io(_, cause) if is_out_of_descriptors(cause.raw_os_error()))
}
