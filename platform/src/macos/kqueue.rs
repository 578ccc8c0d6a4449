//! A thin wrapper around one kqueue.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, FdFlags};

use crate::clock;

/// The most events that one call takes.
const MAX_EVENTS: usize = 32;
/// The longest time that is passed to the kernel, which refuses a time-out of over three years.
const MAX_SECONDS: i64 = 100_000_000;

const EMPTY_EVENT: libc::kevent =
    libc::kevent { ident: 0, filter: 0, flags: 0, fflags: 0, data: 0, udata: std::ptr::null_mut() };

/// A kqueue, which is readable while it has an event. Closing a descriptor removes what was registered for it.
#[derive(Debug)]
pub(super) struct Kqueue(OwnedFd);

/// One event from a kqueue.
#[derive(Clone, Copy)]
pub(super) struct Kevent {
    /// The key that the filter was registered with.
    pub(super) key: usize,
    /// The filter's own flags, such as `NOTE_WRITE`.
    pub(super) notes: u32,
    /// Whether the peer has hung up.
    pub(super) is_eof: bool,
}

/// Returns the error of this thread's last failed call into libc.
pub(super) fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

impl Kqueue {
    pub(super) fn new() -> Result<Self, Errno> {
        // SAFETY: the call takes no arguments.
        let fd = unsafe { libc::kqueue() };
        if fd < 0 {
            return Err(last_errno());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
        Ok(Self(fd))
    }

    /// Adds, changes or deletes a filter. `ident` is a descriptor's number or, for the process filter, a pid.
    pub(super) fn change(&self, ident: i32, filter: i16, flags: u16, notes: u32, key: usize) -> Result<(), Errno> {
        let udata = std::ptr::without_provenance_mut(key);
        self.submit(libc::kevent { ident: ident as usize, filter, flags, fflags: notes, data: 0, udata })
    }

    /// Adds a timer, with the identifier zero, that fires once after `delay`.
    pub(super) fn add_timer(&self, delay: Duration) -> Result<(), Errno> {
        let micros = delay.min(Duration::from_secs(MAX_SECONDS as u64)).as_nanos().div_ceil(1000);
        self.submit(libc::kevent {
            filter: libc::EVFILT_TIMER,
            flags: libc::EV_ADD | libc::EV_ONESHOT,
            fflags: libc::NOTE_USECONDS,
            data: micros as isize,
            ..EMPTY_EVENT
        })
    }

    fn submit(&self, change: libc::kevent) -> Result<(), Errno> {
        // SAFETY: one change is readable, and no event is asked for. The kernel only hands `udata` back.
        let result = unsafe {
            libc::kevent(self.0.as_raw_fd(), &raw const change, 1, std::ptr::null_mut(), 0, std::ptr::null())
        };
        if result < 0 { Err(last_errno()) } else { Ok(()) }
    }

    /// Waits for events until `deadline` or a signal, and takes up to [`MAX_EVENTS`] of them.
    pub(super) fn take(&self, deadline: Option<Duration>) -> Result<impl Iterator<Item = Kevent> + use<>, Errno> {
        let mut events = [EMPTY_EVENT; MAX_EVENTS];
        let timeout = clock::timeout(deadline)
            .map(|time| libc::timespec { tv_sec: time.tv_sec.min(MAX_SECONDS), tv_nsec: time.tv_nsec });
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: there is room for that many events, and the time-out is null or valid.
        let count = unsafe {
            libc::kevent(self.0.as_raw_fd(), std::ptr::null(), 0, events.as_mut_ptr(), MAX_EVENTS as i32, timeout)
        };
        let count = match usize::try_from(count) {
            Ok(count) => count,
            Err(_) if last_errno() == Errno::INTR => 0,
            Err(_) => return Err(last_errno()),
        };
        Ok(events.into_iter().take(count).map(|event| Kevent {
            key: { event.udata }.addr(),
            notes: event.fflags,
            is_eof: event.flags & libc::EV_EOF != 0,
        }))
    }
}

impl AsFd for Kqueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Kqueue> for OwnedFd {
    fn from(queue: Kqueue) -> Self {
        queue.0
    }
}
