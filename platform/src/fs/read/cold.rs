//! Reading files that are not in the page cache, many at a time, so that the disk has a queue to work on.

use std::ops::Range;
use std::os::fd::AsFd;

use treewake_engine::limits::LARGE_FILE;
use treewake_engine::platform::Reading;

use super::file::OpenFile;
use crate::fs::root::Root;
use crate::os::files::{Prefetcher, begin_reading};

/// The most files in flight for one worker.
pub(super) const MAX_IN_FLIGHT: usize = 64;
/// The size of the buffer that a window is read into. It holds the largest file of a job, and as much again.
const ARENA: usize = 2 * LARGE_FILE as usize;

/// An open file that waits in the window.
struct Pending {
    /// The index of the file's request in its job.
    request: usize,
    file: OpenFile,
    /// The file's part of the arena, which is one byte more than its size, so that a single read shows where it ends.
    slot: Range<usize>,
}

/// Open files that wait to be read together: in one call or, where there is none, after advice to the kernel.
pub(super) struct Window {
    prefetcher: Option<Prefetcher>,
    pending: Vec<Pending>,
    capacity: usize,
}

impl Window {
    pub(super) fn new(capacity: usize) -> Self {
        Self { prefetcher: Prefetcher::new(MAX_IN_FLIGHT, ARENA), pending: Vec::with_capacity(capacity), capacity }
    }

    /// Returns how many bytes of the arena are taken.
    fn used(&self) -> usize {
        self.pending.last().map_or(0, |last| last.slot.end)
    }

    /// Returns whether a flush must come before the next file is added.
    pub(super) fn is_full(&self) -> bool {
        self.pending.len() >= self.capacity || self.used() + LARGE_FILE as usize >= ARENA
    }

    pub(super) fn add(&mut self, request: usize, file: OpenFile) {
        if self.prefetcher.is_none() {
            begin_reading(file.fd.as_fd(), file.stat.size);
        }
        let slot = self.used()..self.used() + file.stat.size.min(LARGE_FILE) as usize + 1;
        self.pending.push(Pending { request, file, slot });
    }

    /// Reads and hashes every file in the window.
    pub(super) fn flush(&mut self, root: &Root, buffer: &mut [u8], mut answer: impl FnMut(usize, Reading)) {
        let mut filled = [0; MAX_IN_FLIGHT];
        let files = self.pending.iter().map(|pending| (pending.file.fd.as_fd(), pending.slot.clone()));
        let had_ring = self.prefetcher.is_some();
        self.prefetcher = self.prefetcher.take().and_then(|prefetcher| prefetcher.read_all(files, &mut filled));
        // Before Linux 5.6 a ring cannot read at all, and later it may still decline a file that must not block.
        for (Pending { file, .. }, count) in self.pending.iter().zip(filled) {
            if had_ring && count == 0 {
                begin_reading(file.fd.as_fd(), file.stat.size);
            }
        }
        for (Pending { request, file, slot }, prefetched) in self.pending.drain(..).zip(filled) {
            let reading = match &mut self.prefetcher {
                Some(prefetcher) if prefetched > 0 => {
                    file.hash(root, &mut prefetcher.arena()[slot], prefetched, |_| true)
                }
                // A plain read also finds the true reason for one that failed in the ring.
                _ => file.hash(root, buffer, 0, |_| true),
            };
            answer(request, reading);
        }
    }
}
