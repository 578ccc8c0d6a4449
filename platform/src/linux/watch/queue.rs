//! Reading one kernel queue, and knowing when everything that it held at a fence has been read.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

/// A fanotify group or an inotify instance.
pub(super) struct Queue {
    fd: OwnedFd,
    /// The size of an event's fixed part. No event is shorter.
    header: usize,
    /// An upper bound on the number of unread events from before the last fence.
    before_fence: u64,
}

impl Queue {
    pub(super) fn new(fd: OwnedFd, header: usize) -> Self {
        Self { fd, header, before_fence: 0 }
    }

    /// Reads one buffer of events. An empty result means that the queue is empty.
    pub(super) fn read<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8], Errno> {
        match rustix::io::retry_on_intr(|| rustix::io::read(&self.fd, &mut *buffer)) {
            Ok(len) => Ok(&buffer[..len]),
            Err(errno) => {
                self.before_fence = 0;
                if errno == Errno::AGAIN { Ok(&[]) } else { Err(errno) }
            }
        }
    }

    /// Records that one event has been consumed.
    pub(super) fn consume_event(&mut self) {
        self.before_fence = self.before_fence.saturating_sub(1);
    }

    /// Records how much is queued now. Some kernels count only the headers of fanotify's events, so this goes by events
    /// and not by bytes.
    pub(super) fn fence(&mut self) {
        self.before_fence =
            rustix::io::ioctl_fionread(&self.fd).map_or(u64::MAX, |bytes| bytes.div_ceil(self.header as u64));
    }

    /// Returns whether every event from before the last fence has been consumed.
    pub(super) fn fence_passed(&self) -> bool {
        self.before_fence == 0
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
