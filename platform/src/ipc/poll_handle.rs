//! One descriptor that stands for a whole wait, so that another program's event loop can do the waiting.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrayvec::ArrayVec;

use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest};
use crate::os::wait::{MountNotices, Poller, Timer};

/// A descriptor that is readable while its owner has work to do.
///
/// The handle is either *ready*, and then always readable, or *armed* with the descriptors and the deadline that the
/// owner would otherwise wait for. It starts out ready, and stays so at no cost until someone asks for the descriptor.
#[derive(Debug)]
pub struct PollHandle {
    poller: Poller,
    timer: Timer,
    /// The descriptors that the last arming added to `poller`.
    registered: ArrayVec<RawFd, MAX_POLL_REQUESTS>,
    mounts: Option<MountNotices>,
    is_ready: bool,
    /// Whether the descriptor has been handed out. The flag guards no other data.
    is_used: AtomicBool,
}

impl PollHandle {
    /// Creates a handle that is ready.
    pub fn new() -> io::Result<Self> {
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        poller.set(&timer, 0, PollFor::Input)?;
        timer.set(Some(Duration::ZERO))?;
        Ok(Self { poller, timer, registered: ArrayVec::new(), mounts: None, is_ready: true, is_used: false.into() })
    }

    /// Makes the handle readable until it is armed again.
    pub fn set_ready(&mut self) {
        if !self.is_ready {
            self.signal();
        }
    }

    /// Makes the handle readable like [`Self::set_ready`], and wakes an edge-triggered poller even if it was already.
    pub fn signal(&mut self) {
        if *self.is_used.get_mut() {
            // Setting a valid timer to a valid time cannot fail.
            self.is_ready = self.timer.set(Some(Duration::ZERO)).is_ok();
        }
    }

    /// Makes the handle readable only once one of `requests` is ready or `deadline` has passed.
    pub(crate) fn arm<'a>(
        &mut self,
        requests: impl IntoIterator<Item = PollRequest<'a>>,
        deadline: Option<Duration>,
    ) -> io::Result<()> {
        if !*self.is_used.get_mut() {
            return Ok(());
        }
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

impl AsFd for PollHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.is_used.store(true, Ordering::Relaxed);
        self.poller.as_fd()
    }
}
