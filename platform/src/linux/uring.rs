//! Reading many files at once through io_uring.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::{IoUring, opcode, types};
use rustix::io::Errno;

use crate::memory::Buffer;

/// An io_uring, and the arena that it reads the starts of files into.
pub(crate) struct Prefetcher {
    ring: IoUring,
    arena: Buffer,
}

impl Prefetcher {
    /// Creates a prefetcher, or returns `None` where io_uring is forbidden.
    pub(crate) fn new(max_in_flight: usize, arena_bytes: usize) -> Option<Self> {
        let ring = IoUring::builder().dontfork().build(max_in_flight as u32).ok()?;
        Some(Self { ring, arena: Buffer::new(arena_bytes).ok()? })
    }

    /// Returns the memory that [`Self::read_all`] fills.
    pub(crate) fn arena(&mut self) -> &mut [u8] {
        &mut self.arena
    }

    /// Reads the start of each file into its slot of the arena, and records in `filled` how many bytes came.
    ///
    /// The call returns when the kernel is done with every read. It gives the prefetcher back, or `None` if the ring
    /// broke.
    pub(crate) fn read_all<'a>(
        mut self,
        files: impl Iterator<Item = (BorrowedFd<'a>, Range<usize>)>,
        filled: &mut [usize],
    ) -> Option<Self> {
        let (mut in_flight, len, arena) = (0, self.arena.len(), self.arena.as_mut_ptr());
        for (index, (file, slot)) in
            files.enumerate().filter(|(_, (_, slot))| slot.start <= slot.end && slot.end <= len)
        {
            let read =
                opcode::Read::new(types::Fd(file.as_raw_fd()), arena.wrapping_add(slot.start), slot.len() as u32);
            // SAFETY: the slot was checked to lie in the arena, and the descriptor is borrowed for the whole call. The
            // arena is neither touched nor unmapped until every read is back, or else never again.
            in_flight +=
                usize::from(unsafe { self.ring.submission().push(&read.build().user_data(index as u64)) }.is_ok());
        }
        while in_flight > 0 {
            if self
                .ring
                .submit_and_wait(in_flight)
                .is_err_and(|error| Errno::from_io_error(&error) != Some(Errno::INTR))
            {
                std::mem::forget(self.arena);
                return None;
            }
            for done in self.ring.completion() {
                filled[done.user_data() as usize] = usize::try_from(done.result()).unwrap_or(0);
                in_flight -= 1;
            }
        }
        Some(self)
    }
}
