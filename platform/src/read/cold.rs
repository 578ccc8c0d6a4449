//! Reading files that are not in the page cache, many at a time, so that the disk has a queue to work on.

use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, opcode, types};
use rustix::fs::Advice;
use rustix::io::Errno;
use treewake_engine::limits::LARGE_FILE;
use treewake_engine::platform::Reading;

use super::file::OpenFile;
use crate::memory::Buffer;
use crate::root::Root;

/// The most files in flight for one worker.
pub(super) const MOST_IN_FLIGHT: usize = 64;
/// Room for the largest file of a job, and then some.
const ARENA: usize = 2 * LARGE_FILE as usize;

struct Pending {
    request: usize,
    file: OpenFile,
    /// Its part of the arena: one byte more than its size, so that a single read shows where it ends.
    slot: Range<usize>,
    prefetched: usize,
}

/// Open files that wait to be read together: through io_uring or, where that is forbidden, after `FADV_WILLNEED`.
pub(super) struct Window {
    uring: Option<Uring>,
    pending: Vec<Pending>,
    most: usize,
}

struct Uring {
    ring: IoUring,
    arena: Buffer,
}

impl Window {
    pub(super) fn new(most: usize) -> Self {
        Self { uring: Uring::new(), pending: Vec::with_capacity(most), most }
    }

    fn used(&self) -> usize {
        self.pending.last().map_or(0, |last| last.slot.end)
    }

    /// Whether a flush must come before the next file is added.
    pub(super) fn is_full(&self) -> bool {
        self.pending.len() >= self.most || self.used() + LARGE_FILE as usize >= ARENA
    }

    pub(super) fn add(&mut self, request: usize, file: OpenFile) {
        if self.uring.is_none() {
            // It is only advice: without it the read is slower, not wrong.
            let _ = rustix::fs::fadvise(&file.fd, 0, NonZeroU64::new(file.stat.size), Advice::WillNeed);
        }
        let slot = self.used()..self.used() + file.stat.size.min(LARGE_FILE) as usize + 1;
        self.pending.push(Pending { request, file, slot, prefetched: 0 });
    }

    /// Reads and hashes every file in the window.
    pub(super) fn flush(&mut self, root: &Root, buffer: &mut [u8], mut answer: impl FnMut(usize, Reading)) {
        if let Some(uring) = self.uring.take() {
            self.uring = uring.read_all(&mut self.pending);
        }
        for Pending { request, file, slot, prefetched } in self.pending.drain(..) {
            let reading = match &mut self.uring {
                Some(uring) if prefetched > 0 => file.hash(root, &mut uring.arena[slot], prefetched, |_| true),
                // A plain read also finds the true reason for one that failed in the ring.
                _ => file.hash(root, buffer, 0, |_| true),
            };
            answer(request, reading);
        }
    }
}

impl Uring {
    fn new() -> Option<Self> {
        let ring = IoUring::builder().dontfork().build(MOST_IN_FLIGHT as u32).ok()?;
        Some(Self { ring, arena: Buffer::new(ARENA).ok()? })
    }

    /// Reads each file into its slot, and returns when the kernel is done with them all. `None` if the ring broke.
    fn read_all(mut self, pending: &mut [Pending]) -> Option<Self> {
        let (mut in_flight, arena) = (0, self.arena.as_mut_ptr());
        for (index, Pending { file, slot, .. }) in pending.iter().enumerate().filter(|(_, file)| file.slot.end <= ARENA)
        {
            let read =
                opcode::Read::new(types::Fd(file.fd.as_raw_fd()), arena.wrapping_add(slot.start), slot.len() as u32);
            // SAFETY: the slot was checked to lie in the arena, and slots are disjoint. The descriptor is open while it
            // is submitted. The arena is neither touched nor unmapped until every read is back, or else never again.
            in_flight +=
                usize::from(unsafe { self.ring.submission().push(&read.build().user_data(index as u64)) }.is_ok());
        }
        while in_flight > 0 {
            match self.ring.submit_and_wait(in_flight) {
                Err(error) if Errno::from_io_error(&error) != Some(Errno::INTR) => {
                    std::mem::forget(self.arena);
                    return None;
                }
                _ => {}
            }
            for done in self.ring.completion() {
                pending[done.user_data() as usize].prefetched = usize::try_from(done.result()).unwrap_or(0);
                in_flight -= 1;
            }
        }
        Some(self)
    }
}
