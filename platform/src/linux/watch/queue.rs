//! Reading one kernel queue, and knowing when all that it held at a fence has been read.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

pub(super) struct Queue {
    fd: OwnedFd,
    /// No event is shorter than this.
    header: usize,
    /// At most this many events from before the last fence are unread.
    owed: u64,
}

impl Queue {
    pub(super) fn new(fd: OwnedFd, header: usize) -> Self {
        Self { fd, header, owed: 0 }
    }

    /// An empty result means an empty queue.
    pub(super) fn read<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8], Errno> {
        let result = rustix::io::retry_on_intr(|| rustix::io::read(&self.fd, &mut *buffer));
        if result.is_err() {
            self.owed = 0;
        }
        result.or_else(|errno| if errno == Errno::AGAIN { Ok(0) } else { Err(errno) }).map(|len| &buffer[..len])
    }

    pub(super) fn took_event(&mut self) {
        self.owed = self.owed.saturating_sub(1);
    }

    /// Some kernels count only the headers of fanotify's events, so this goes by events and not by bytes.
    pub(super) fn fence(&mut self) {
        self.owed = rustix::io::ioctl_fionread(&self.fd).map_or(u64::MAX, |bytes| bytes.div_ceil(self.header as u64));
    }

    pub(super) fn fence_passed(&self) -> bool {
        self.owed == 0
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
