//! Ending a wait from another thread or from a signal handler.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::process::signals::Registration;

/// A descriptor that is readable from a call of [`Waker::wake`] until the next [`Waker::clear`].
#[derive(Debug)]
pub struct Waker {
    reader: OwnedFd,
    /// The end to write to, where that is not `reader` itself.
    writer: Option<OwnedFd>,
}

impl Waker {
    /// Creates a waker that is not readable.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = crate::os::waker::open()?;
        Ok(Self { reader, writer })
    }

    /// Makes the waker readable. This is safe in a signal handler.
    pub fn wake(&self) {
        // The write fails only when the waker is full, and then it is readable anyway.
        let _ = rustix::io::write(self.writer.as_ref().unwrap_or(&self.reader), &1u64.to_ne_bytes());
    }

    /// Consumes every wake-up so far.
    pub fn clear(&self) {
        let mut buffer = [0; 256];
        while rustix::io::read(self, &mut buffer) == Ok(buffer.len()) {}
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// A flag that is raised once, and that a wait can include. Clones share the flag.
#[derive(Clone, Debug)]
pub struct Stop {
    flag: Arc<Flag>,
    /// Keeps signal handlers that raise the flag installed, if it came from
    /// [`stop_on_termination`](crate::process::signals::stop_on_termination).
    _registration: Option<Arc<Registration>>,
}

#[derive(Debug)]
struct Flag {
    is_raised: AtomicBool,
    waker: Waker,
}

impl Stop {
    /// Creates a flag that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            flag: Arc::new(Flag { is_raised: AtomicBool::new(false), waker: Waker::new()? }),
            _registration: None,
        })
    }

    /// Returns the same flag, which now keeps `registration` alive.
    pub(crate) fn with_handlers(self, registration: Registration) -> Self {
        Self { flag: self.flag, _registration: Some(Arc::new(registration)) }
    }

    /// Returns a clone that does not keep any signal handlers installed.
    pub fn without_handlers(&self) -> Self {
        Self { flag: Arc::clone(&self.flag), _registration: None }
    }

    /// Returns whether `other` is a clone of this flag.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.flag, &other.flag)
    }

    /// Raises the flag. This is safe in a signal handler.
    pub fn raise(&self) {
        // Pairs with the acquire in `is_raised`: what was written before the stop is seen after it.
        self.flag.is_raised.store(true, Ordering::Release);
        self.flag.waker.wake();
    }

    /// Returns whether the flag has been raised.
    pub fn is_raised(&self) -> bool {
        self.flag.is_raised.load(Ordering::Acquire)
    }
}

impl AsFd for Stop {
    /// Returns a descriptor that is readable once the flag is raised.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.flag.waker.as_fd()
    }
}
