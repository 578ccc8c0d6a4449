//! Ending a wait from another thread or a signal handler.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A descriptor that is readable from a ring until it is cleared.
#[derive(Debug)]
pub struct Waker((OwnedFd, Option<OwnedFd>));

impl Waker {
    /// One that has not rung.
    pub fn new() -> io::Result<Self> {
        crate::os::waker::open().map(Self)
    }

    /// This is safe in a signal handler.
    pub fn wake(&self) {
        // It fails only when it is full, and then it is readable anyway.
        let _ = rustix::io::write(self.0.1.as_ref().unwrap_or(&self.0.0), &1u64.to_ne_bytes());
    }

    /// Forgets every ring so far.
    pub fn clear(&self) {
        let mut rings = [0; 256];
        while rustix::io::read(self, &mut rings) == Ok(rings.len()) {}
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// A flag that is raised once, and that a wait can include. Clones share it.
#[derive(Clone, Debug)]
pub struct Stop(Arc<(AtomicBool, Waker)>);

impl Stop {
    /// A flag that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new((AtomicBool::new(false), Waker::new()?))))
    }

    /// Raises it. This is safe in a signal handler.
    pub fn raise(&self) {
        // Pairs with the acquire in `is_raised`: what was written before the stop is seen after it.
        self.0.0.store(true, Ordering::Release);
        self.0.1.wake();
    }

    /// Whether it has been raised.
    pub fn is_raised(&self) -> bool {
        self.0.0.load(Ordering::Acquire)
    }
}

impl AsFd for Stop {
    /// Readable once the flag is raised.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}
