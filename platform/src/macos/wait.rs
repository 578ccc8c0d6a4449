//! Waiting on macOS, with kqueue. This system's `poll` takes no terminal, and reports a hang-up only to a reader.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use libc::{EV_ADD, EV_CLEAR, EV_DELETE, EVFILT_READ, EVFILT_WRITE};
use rustix::io::Errno;

use super::kqueue::{Kevent, Kqueue};
use crate::clock;
use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest, Ready};

/// Adds a request to `queue`. The lowest bit of the stored key says that only a hang-up counts.
fn register(queue: &Kqueue, (fd, condition): PollRequest<'_>, key: usize) -> Result<(), Errno> {
    match condition {
        PollFor::Input | PollFor::Notice => queue.change(fd.as_raw_fd(), EVFILT_READ, EV_ADD, 0, key << 1),
        PollFor::Room => queue.change(fd.as_raw_fd(), EVFILT_WRITE, EV_ADD, 0, key << 1),
        // With `EV_CLEAR`, being writable is reported once, and then not again until something changes.
        PollFor::Nothing => queue.change(fd.as_raw_fd(), EVFILT_WRITE, EV_ADD | EV_CLEAR, 0, key << 1 | 1),
    }
}

/// Returns the key that was given to [`register`], if the event meets that request's condition.
fn key_if_ready(event: Kevent) -> Option<usize> {
    (event.key & 1 == 0 || event.is_eof).then_some(event.key >> 1)
}

/// Sleeps until one of `requests` is ready, a signal arrives, or `deadline` passes.
pub(crate) fn wait<'a>(
    requests: impl IntoIterator<Item = PollRequest<'a>>,
    deadline: Option<Duration>,
) -> io::Result<Ready> {
    let queue = Kqueue::new()?;
    let mut ready = [false; MAX_POLL_REQUESTS];
    for (index, request) in requests.into_iter().enumerate() {
        ready[index] = match register(&queue, request, index) {
            Ok(()) => false,
            Err(Errno::PIPE) => true,
            // A file that kqueue does not take, such as a device, is always ready, and has no peer.
            Err(_) => request.1 != PollFor::Nothing,
        };
    }
    loop {
        let mut has_events = false;
        for event in queue.take(if ready.contains(&true) { Some(Duration::ZERO) } else { deadline })? {
            has_events = true;
            if let Some(index) = key_if_ready(event) {
                ready[index] = true;
            }
        }
        if !has_events || ready.contains(&true) {
            return Ok(ready);
        }
    }
}

/// A set of descriptors, which is itself readable while one of them is ready. It does not keep them open.
#[derive(Debug)]
pub struct Poller(Kqueue);

impl Poller {
    /// Creates an empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Kqueue::new()?))
    }

    /// Adds a descriptor under `key`, or changes the condition that it is polled for.
    pub fn set(&self, fd: impl AsFd, key: u64, condition: PollFor) -> io::Result<()> {
        self.remove(&fd);
        Ok(register(&self.0, (fd.as_fd(), condition), key as usize)?)
    }

    /// Removes a descriptor.
    pub fn remove(&self, fd: impl AsFd) {
        self.remove_raw(fd.as_fd().as_raw_fd());
    }

    /// Removes a descriptor by its number, which may have been closed or reused since it was added.
    pub(crate) fn remove_raw(&self, fd: RawFd) {
        for filter in [EVFILT_READ, EVFILT_WRITE] {
            let _ = self.0.change(fd, filter, EV_DELETE, 0, 0);
        }
    }

    /// Returns the keys of up to 32 descriptors that are ready now, without waiting.
    pub fn ready(&self) -> Vec<u64> {
        self.0.take(Some(Duration::ZERO)).into_iter().flatten().filter_map(key_if_ready).map(|key| key as u64).collect()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from a deadline on, until it is set again. It is a kqueue whose event is never taken.
#[derive(Debug)]
pub(crate) struct Timer(Kqueue);

impl Timer {
    /// Creates a timer with no deadline.
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Kqueue::new()?))
    }

    /// Replaces the deadline.
    pub(crate) fn set(&self, deadline: Option<Duration>) -> io::Result<()> {
        // Deleting the timer also drops its pending event. That fails harmlessly if there is no timer.
        let _ = self.0.change(0, libc::EVFILT_TIMER, EV_DELETE, 0, 0);
        if let Some(deadline) = deadline {
            self.0.add_timer(deadline.saturating_sub(clock::elapsed()))?;
        }
        Ok(())
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Mounts are reported with the other events on macOS, so there is nothing to add to a poller for them.
#[derive(Debug)]
pub(crate) struct MountNotices;

impl MountNotices {
    pub(crate) fn register(_: &Poller) -> io::Result<Self> {
        Ok(Self)
    }
}
