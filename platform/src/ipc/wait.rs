//! Waiting for descriptors.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use crate::os::wait::Poller;
pub(crate) use crate::os::wait::wait;

/// The most descriptors in one wait.
pub(crate) const MAX_POLL_REQUESTS: usize = 12;

/// What a descriptor is waited on for. Its peer's going always counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollFor {
    /// Something to read.
    Input,
    /// Room to write.
    Room,
    /// The kernel's sign that a file of its own has changed.
    Notice,
    /// Nothing else.
    Nothing,
}

pub(crate) type PollRequest<'a> = (BorrowedFd<'a>, PollFor);

/// Whether each wish is met. None is after a signal or at the deadline.
pub(crate) type Ready = [bool; MAX_POLL_REQUESTS];

/// Returns false if `deadline` comes first.
pub(crate) fn await_one(request: PollRequest<'_>, deadline: Option<Duration>) -> io::Result<bool> {
    loop {
        let [is_met, ..] = wait([request], deadline)?;
        if is_met || deadline.is_some_and(|deadline| deadline <= crate::clock::elapsed()) {
            return Ok(is_met);
        }
    }
}

/// Sleeps until one of a few `fds` is readable, a signal comes, or `deadline`.
pub fn await_any<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, deadline: Option<Duration>) {
    // After a failure the caller looks, and comes back.
    let _ = wait(fds.into_iter().map(|fd| (fd, PollFor::Input)), deadline);
}
