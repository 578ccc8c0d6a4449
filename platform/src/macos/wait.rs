//! Waiting with kqueue. This system's `poll` takes no terminal, and tells of a hang-up only to a reader.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use libc::{EV_ADD, EV_CLEAR, EV_DELETE, EVFILT_READ, EVFILT_WRITE};
use rustix::io::Errno;

use super::kqueue::{Kqueue, Note};
use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest, Ready};

/// A key's lowest bit says that only the peer's going counts.
fn register(queue: &Kqueue, (fd, want): PollRequest<'_>, key: usize) -> Result<(), Errno> {
    match want {
        PollFor::Input | PollFor::Notice => queue.change(fd.as_raw_fd(), EVFILT_READ, EV_ADD, 0, key << 1),
        PollFor::Room => queue.change(fd.as_raw_fd(), EVFILT_WRITE, EV_ADD, 0, key << 1),
        // Room is told once, and then not again until something changes.
        PollFor::Nothing => queue.change(fd.as_raw_fd(), EVFILT_WRITE, EV_ADD | EV_CLEAR, 0, key << 1 | 1),
    }
}

fn key_if_met(note: Note) -> Option<usize> {
    (note.key & 1 == 0 || note.is_end).then_some(note.key >> 1)
}

pub(crate) fn wait<'a>(
    requests: impl IntoIterator<Item = PollRequest<'a>>,
    deadline: Option<Duration>,
) -> io::Result<Ready> {
    let (queue, mut met) = (Kqueue::new()?, [false; MAX_POLL_REQUESTS]);
    for ((index, request), met) in requests.into_iter().enumerate().zip(&mut met) {
        *met = match register(&queue, request, index) {
            Ok(()) => false,
            Err(Errno::PIPE) => true,
            // What kqueue does not take, such as a device, is always ready, and has no peer.
            Err(_) => request.1 != PollFor::Nothing,
        };
    }
    loop {
        let notes = queue.take(if met.contains(&true) { Some(Duration::ZERO) } else { deadline })?;
        let count = notes.map(key_if_met).inspect(|key| key.iter().for_each(|&index| met[index] = true)).count();
        if count == 0 || met.contains(&true) {
            return Ok(met);
        }
    }
}

/// A set of descriptors. It is readable while one of them is ready.
#[derive(Debug)]
pub struct Poller(Kqueue);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Kqueue::new()?))
    }

    /// Adds a descriptor, or changes what it is waited on for.
    pub fn set(&self, fd: impl AsFd, key: u64, want: PollFor) -> io::Result<()> {
        self.remove(&fd);
        Ok(register(&self.0, (fd.as_fd(), want), key as usize)?)
    }

    /// Removes a descriptor.
    pub fn remove(&self, fd: impl AsFd) {
        for filter in [EVFILT_READ, EVFILT_WRITE] {
            let _ = self.0.change(fd.as_fd().as_raw_fd(), filter, EV_DELETE, 0, 0);
        }
    }

    /// The keys of some that are ready now.
    pub fn ready(&self) -> Vec<u64> {
        self.0.take(Some(Duration::ZERO)).into_iter().flatten().filter_map(key_if_met).map(|key| key as u64).collect()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
