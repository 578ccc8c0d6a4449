//! One descriptor that stands for a whole wait, so that another program's event loop can do the waiting.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrayvec::ArrayVec;

use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest};
use crate::ipc::wake::Waker;
use crate::os::wait::{MountNotices, Poller, Timer};

/// A descriptor that is readable while its owner has work to do.
///
/// The handle is either *ready*, and then always readable, or *armed* with the descriptors and the deadline that the
/// owner would otherwise wait for. It holds no descriptor and makes no system call until [`AsFd::as_fd`] is first
/// called, and it is ready then.
#[derive(Debug)]
pub struct PollHandle {
    set: OnceLock<io::Result<PollSet>>,
    /// Stands in for the set if that cannot be made, so that the caller comes back and is given the error.
    fallback: Arc<Waker>,
}

#[derive(Debug)]
struct PollSet {
    poller: Poller,
    timer: Timer,
    /// The descriptors that the last arming added to `poller`.
    registered: ArrayVec<RawFd, MAX_POLL_REQUESTS>,
    mounts: Option<MountNotices>,
    is_ready: bool,
}

impl PollHandle {
    /// Creates a handle for an owner whose waits include `waker`.
    pub fn new(waker: Arc<Waker>) -> Self {
        Self { set: OnceLock::new(), fallback: waker }
    }

    /// Returns the error with which the descriptor could not be made, if that happened. The owner must report it.
    pub fn error(&self) -> Option<&io::Error> {
        self.set.get()?.as_ref().err()
    }

    /// Makes the handle readable until it is armed again.
    pub fn set_ready(&mut self) {
        if let Some(Ok(set)) = self.set.get_mut()
            && !set.is_ready
        {
            set.signal();
        }
    }

    /// Makes the handle readable like [`Self::set_ready`], and wakes an edge-triggered poller even if it was already.
    pub fn signal(&mut self) {
        if let Some(Ok(set)) = self.set.get_mut() {
            set.signal();
        }
    }

    /// Makes the handle readable only once one of `requests` is ready or `deadline` has passed.
    pub(crate) fn arm<'a>(
        &mut self,
        requests: impl IntoIterator<Item = PollRequest<'a>>,
        deadline: Option<Duration>,
    ) -> io::Result<()> {
        match self.set.get_mut() {
            Some(Ok(set)) => set.arm(requests, deadline),
            Some(Err(_)) | None => Ok(()),
        }
    }
}

impl AsFd for PollHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.set.get_or_init(PollSet::new) {
            Ok(set) => set.poller.as_fd(),
            Err(_) => {
                self.fallback.wake();
                self.fallback.as_fd()
            }
        }
    }
}

impl PollSet {
    fn new() -> io::Result<Self> {
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        poller.set(&timer, 0, PollFor::Input)?;
        timer.set(Some(Duration::ZERO))?;
        Ok(Self { poller, timer, registered: ArrayVec::new(), mounts: None, is_ready: true })
    }

    /// Makes the set readable, by a timer that has run out already.
    fn signal(&mut self) {
        self.is_ready = self.timer.set(Some(Duration::ZERO)).is_ok();
    }

    fn arm<'a>(
        &mut self,
        requests: impl IntoIterator<Item = PollRequest<'a>>,
        deadline: Option<Duration>,
    ) -> io::Result<()> {
        for fd in self.registered.drain(..) {
            self.poller.remove_raw(fd);
        }
        for (fd, condition) in requests {
            match condition {
                // Polling the owner's mount table would consume the notice that the owner needs to see.
                PollFor::Notice if self.mounts.is_some() => {}
                PollFor::Notice => self.mounts = Some(MountNotices::register(&self.poller)?),
                _ => match self.poller.set(fd, 0, condition) {
                    Ok(()) => self.registered.push(fd.as_raw_fd()),
                    // A regular file or a device cannot be polled, and has no peer that could hang up.
                    Err(_) if condition == PollFor::Nothing => {}
                    Err(error) => return Err(error),
                },
            }
        }
        self.is_ready = false;
        self.timer.set(deadline)?;
        // This consumes the edge-triggered notices. One may have come after the owner last looked.
        if !self.poller.ready().is_empty() {
            self.signal();
        }
        Ok(())
    }
}
