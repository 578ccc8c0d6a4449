//! Waiting with poll, and with epoll where there may be many descriptors.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::clock;
use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollRequest, Ready};

pub(crate) fn wait<'a>(
    requests: impl IntoIterator<Item = PollRequest<'a>>,
    deadline: Option<Duration>,
) -> io::Result<Ready> {
    let flags = |want| match want {
        PollFor::Input => PollFlags::IN,
        PollFor::Room => PollFlags::OUT,
        PollFor::Notice => PollFlags::PRI,
        PollFor::Nothing => PollFlags::empty(),
    };
    let fds = requests.into_iter().map(|(fd, want)| PollFd::from_borrowed_fd(fd, flags(want)));
    let mut fds: ArrayVec<_, MAX_POLL_REQUESTS> = fds.collect();
    match poll(&mut fds, clock::timeout(deadline).as_ref()) {
        Ok(_) | Err(Errno::INTR) => {
            Ok(std::array::from_fn(|index| fds.get(index).is_some_and(|fd| !fd.revents().is_empty())))
        }
        Err(errno) => Err(errno.into()),
    }
}

/// A set of descriptors. It is readable while one of them is ready.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Adds a descriptor, or changes what it is waited on for.
    pub fn set(&self, fd: impl AsFd, key: u64, want: PollFor) -> io::Result<()> {
        let flags = match want {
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
        let _ = epoll::delete(&self.0, fd);
    }

    /// The keys of some that are ready now.
    pub fn ready(&self) -> Vec<u64> {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 64];
        let waited = epoll::wait(&self.0, &mut events, Some(&Timespec { tv_sec: 0, tv_nsec: 0 }));
        waited.map(|(ready, _)| ready.iter().map(|event| event.data.u64()).collect()).unwrap_or_default()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
