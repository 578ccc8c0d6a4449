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
use crate::wait::{MOST_WISHES, Met, Want, Wish};

pub(crate) fn wait<'a>(wishes: impl IntoIterator<Item = Wish<'a>>, deadline: Option<Duration>) -> io::Result<Met> {
    let flags = |want| match want {
        Want::Input => PollFlags::IN,
        Want::Room => PollFlags::OUT,
        Want::Notice => PollFlags::PRI,
        Want::Nothing => PollFlags::empty(),
    };
    let fds = wishes.into_iter().map(|(fd, want)| PollFd::from_borrowed_fd(fd, flags(want)));
    let mut fds: ArrayVec<_, MOST_WISHES> = fds.collect();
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
    pub fn set(&self, fd: impl AsFd, key: u64, want: Want) -> io::Result<()> {
        let flags = match want {
            Want::Input => EventFlags::IN,
            Want::Room => EventFlags::OUT,
            Want::Notice => EventFlags::PRI,
            Want::Nothing => EventFlags::empty(),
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
