//! One kqueue.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, FdFlags};

use crate::clock;

/// It is readable while it has an event. Closing a descriptor removes what was registered for it.
#[derive(Debug)]
pub(super) struct Kqueue(OwnedFd);

/// One event.
#[derive(Clone, Copy)]
pub(super) struct Note {
    pub(super) key: usize,
    /// The filter's own flags.
    pub(super) what: u32,
    /// The other end has gone.
    pub(super) is_end: bool,
}

pub(super) fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

impl Kqueue {
    pub(super) fn new() -> Result<Self, Errno> {
        // SAFETY: the call takes nothing.
        let fd = Some(unsafe { libc::kqueue() }).filter(|&fd| fd >= 0).ok_or_else(last_errno)?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC).map(|()| Self(fd))
    }

    /// `subject` is a descriptor's number, or for the process filter a pid.
    pub(super) fn change(&self, subject: i32, filter: i16, flags: u16, what: u32, key: usize) -> Result<(), Errno> {
        let udata = std::ptr::without_provenance_mut(key);
        let change = libc::kevent { ident: subject as usize, filter, flags, fflags: what, data: 0, udata };
        // SAFETY: one change is readable, and no event is asked for. The kernel only hands `udata` back.
        let result = unsafe {
            libc::kevent(self.0.as_raw_fd(), &raw const change, 1, std::ptr::null_mut(), 0, std::ptr::null())
        };
        if result < 0 { Err(last_errno()) } else { Ok(()) }
    }

    /// Waits for events until `deadline` or a signal, and takes some.
    pub(super) fn take(&self, deadline: Option<Duration>) -> Result<impl Iterator<Item = Note> + use<>, Errno> {
        const MOST: usize = 32;
        /// The kernel refuses a time-out of over three years.
        const LONGEST: i64 = 100_000_000;
        let mut events =
            [libc::kevent { ident: 0, filter: 0, flags: 0, fflags: 0, data: 0, udata: std::ptr::null_mut() }; MOST];
        let timeout = clock::timeout(deadline)
            .map(|time| libc::timespec { tv_sec: time.tv_sec.min(LONGEST), tv_nsec: time.tv_nsec });
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: there is room for that many events, and the time-out is null or valid.
        let count =
            unsafe { libc::kevent(self.0.as_raw_fd(), std::ptr::null(), 0, events.as_mut_ptr(), MOST as i32, timeout) };
        let count = usize::try_from(count)
            .or_else(|_| Some(last_errno()).filter(|&errno| errno != Errno::INTR).map_or(Ok(0), Err))?;
        let note = |event: libc::kevent| Note {
            key: { event.udata }.addr(),
            what: event.fflags,
            is_end: event.flags & libc::EV_EOF != 0,
        };
        Ok(events.into_iter().take(count).map(note))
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
