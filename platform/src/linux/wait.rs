//! Waiting on Linux: `poll` for a few descriptors, epoll for a lasting set of them, and timerfd for a deadline in a set.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use crate::clock;
use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest, Ready};

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Sleeps until one of `requests` is ready, a signal arrives, or `deadline` passes.
pub(crate) fn wait<'a>(
    requests: impl IntoIterator<Item = PollRequest<'a>>,
    deadline: Option<Duration>,
) -> io::Result<Ready> {
    let flags = |condition| match condition {
        PollFor::Input => PollFlags::IN,
        PollFor::Room => PollFlags::OUT,
        PollFor::Notice => PollFlags::PRI,
        PollFor::Nothing => PollFlags::empty(),
    };
    let fds = requests.into_iter().map(|(fd, condition)| PollFd::from_borrowed_fd(fd, flags(condition)));
    let mut fds: ArrayVec<_, MAX_POLL_REQUESTS> = fds.collect();
    match poll(&mut fds, clock::timeout(deadline).as_ref()) {
        Ok(_) | Err(Errno::INTR) => {
            Ok(std::array::from_fn(|index| fds.get(index).is_some_and(|fd| !fd.revents().is_empty())))
        }
        Err(errno) => Err(errno.into()),
    }
}

/// A set of descriptors, which is itself readable while one of them is ready. It does not keep them open.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// Creates an empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Adds a descriptor under `key`, or changes the condition that it is polled for.
    pub fn set(&self, fd: impl AsFd, key: u64, condition: PollFor) -> io::Result<()> {
        let flags = match condition {
            PollFor::Input => EventFlags::IN,
            PollFor::Room => EventFlags::OUT,
            PollFor::Notice => EventFlags::PRI,
            PollFor::Nothing => EventFlags::empty(),
        };
        match epoll::add(&self.0, &fd, EventData::new_u64(key), flags) {
            Err(Errno::EXIST) => Ok(epoll::modify(&self.0, &fd, EventData::new_u64(key), flags)?),
            result => Ok(result?),
        }
    }

    /// Removes a descriptor. Closing it is not enough while a child that is being started has a copy.
    pub fn remove(&self, fd: impl AsFd) {
        self.remove_raw(fd.as_fd().as_raw_fd());
    }

    /// Removes a descriptor by its number, which may have been closed or reused since it was added.
    pub(crate) fn remove_raw(&self, fd: RawFd) {
        // SAFETY: a removal takes no event, and changes only this set. For a number that is not in it, it just fails.
        unsafe { libc::epoll_ctl(self.0.as_raw_fd(), libc::EPOLL_CTL_DEL, fd, std::ptr::null_mut()) };
    }

    /// Returns the keys of up to 64 descriptors that are ready now, without waiting.
    pub fn ready(&self) -> Vec<u64> {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 64];
        match epoll::wait(&self.0, &mut events, Some(&ZERO)) {
            Ok((ready, _)) => ready.iter().map(|event| event.data.u64()).collect(),
            Err(_) => Vec::new(),
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from a deadline on, until it is set again.
#[derive(Debug)]
pub(crate) struct Timer(OwnedFd);

impl Timer {
    /// Creates a timer with no deadline.
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?))
    }

    /// Replaces the deadline. One that is too far off to express counts as none.
    pub(crate) fn set(&self, deadline: Option<Duration>) -> io::Result<()> {
        // A time of zero disarms a timerfd, so the earliest deadline is one nanosecond.
        let expiry = deadline.and_then(|deadline| deadline.max(Duration::from_nanos(1)).try_into().ok());
        let setting = Itimerspec { it_interval: ZERO, it_value: expiry.unwrap_or(ZERO) };
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting)?;
        Ok(())
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An open mount table that makes a poller readable after any mount or unmount, until [`Poller::ready`] is called.
#[derive(Debug)]
pub(crate) struct MountNotices {
    _table: File,
}

impl MountNotices {
    /// Opens the table and adds it to `poller`, which then starts out readable.
    pub(crate) fn register(poller: &Poller) -> io::Result<Self> {
        let table = File::open("/proc/self/mountinfo")?;
        // The table's priority event is gone after the first poll of any kind, so it cannot keep a poller readable. But
        // the table always polls as readable and wakes its pollers at each change, which makes a lasting edge.
        epoll::add(&poller.0, &table, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { _table: table })
    }
}
