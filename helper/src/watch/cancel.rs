//! Cancelling a watcher or a commit observer from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use treewake_platform::Waker;

use crate::api::error::{Error, ErrorKind, Result};

/// A handle that cancels a [`Watcher`](crate::Watcher) or a [`CommitObserver`](crate::CommitObserver) from any thread.
///
/// Unlike a [`StopHandle`](crate::StopHandle), it does not wait for pending changes to be read and reported.
#[derive(Clone, Debug)]
pub struct CancelHandle {
    is_cancelled: Arc<AtomicBool>,
    waker: Arc<Waker>,
}

impl CancelHandle {
    /// Creates a handle for a loop whose waits include `waker`.
    pub(crate) fn new(waker: Arc<Waker>) -> Self {
        Self { is_cancelled: Arc::default(), waker }
    }

    /// Makes the call in progress, and every later call, fail with [`ErrorKind::Cancelled`].
    ///
    /// The call returns promptly, even in the middle of a first scan or of a huge file. Drop the watcher or the
    /// observer then, to release its watches and end any read that it has under way.
    pub fn cancel(&self) {
        // Pairs with the acquire in `is_cancelled`: what was written before the cancellation is seen after it.
        self.is_cancelled.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Returns whether [`Self::cancel`] has been called on this handle or a clone of it.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }

    /// Fails with [`ErrorKind::Cancelled`] once the handle has been used.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the wait was cancelled"));
        }
        Ok(())
    }
}
