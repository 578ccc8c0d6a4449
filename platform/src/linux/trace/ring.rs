//! One CPU's perf event, and the ring that the kernel writes its records to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::record::{self, HEADER, Record};
use crate::os::parsers::Malformed;

/// The ring size that every user may lock for each CPU. It holds the records of about 1,000 programs.
const MAX_RING_SIZE: usize = 512 << 10;
/// The size of the longest record that is asked for here, which is that of a mapping with its path.
pub(super) const MAX_RECORD_SIZE: usize = 4096 + 128;
/// The offsets of the head and the tail in `perf_event_mmap_page`.
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;

/// The processes that a perf event reports on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// The processes that this thread starts from now on, each from its first exec.
    Descendants,
    /// Every process on the host, which takes privileges.
    Host,
}

/// The first 96 bytes of `perf_event_attr`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_watermark: u32,
    unused: [u32; 10],
    clock: i32,
}

impl Attributes {
    fn of(target: Target, low_latency: bool) -> Self {
        const SOFTWARE: u32 = 1;
        const DUMMY: u64 = 9;
        const SAMPLE_TIME: u64 = 4;
        let [disabled, inherit, exclude_kernel, exclude_hv, comm, enable_on_exec] = [0, 1, 5, 6, 9, 12].map(|n| 1 << n);
        let [mmap, task, watermark, sample_id_all, comm_exec, use_clockid] = [8, 13, 14, 18, 24, 25].map(|n| 1 << n);
        let passed_on = if target == Target::Descendants { disabled | inherit | enable_on_exec | mmap } else { 0 };
        let records = task | comm | comm_exec | sample_id_all | use_clockid;
        Self {
            kind: SOFTWARE,
            size: size_of::<Self>() as u32,
            config: DUMMY,
            sample_type: SAMPLE_TIME,
            flags: passed_on | records | exclude_kernel | exclude_hv | watermark,
            // The traced process pays for each wake-up, so records are left to gather where that is allowed.
            wakeup_watermark: if low_latency { 1 } else { (MAX_RING_SIZE / 32) as u32 },
            clock: libc::CLOCK_MONOTONIC,
            ..Self::default()
        }
    }
}

/// A perf event on one CPU, with its mapped ring buffer.
pub(super) struct Ring {
    event: OwnedFd,
    /// The mapping holds one control page, and then `size` bytes of records.
    mapping: *mut u8,
    size: usize,
    /// The position up to which records have been read. `released` is the one that the kernel has been told.
    tail: u64,
    released: u64,
}

// SAFETY: the ring owns its mapping, and only the kernel shares it.
unsafe impl Send for Ring {}

impl Ring {
    /// Opens the event on one CPU, and maps the largest ring that this user may still lock.
    pub(super) fn open(target: Target, low_latency: bool, cpu: u16) -> io::Result<Self> {
        const FD_CLOEXEC: libc::c_long = 8;
        const NO_GROUP: libc::c_long = -1;
        let attributes = Attributes::of(target, low_latency);
        let cpu = libc::c_long::from(cpu);
        let pid: libc::c_long = if target == Target::Host { -1 } else { 0 };
        // SAFETY: the attributes are readable, and state their own size.
        let fd =
            unsafe { libc::syscall(libc::SYS_perf_event_open, &raw const attributes, pid, cpu, NO_GROUP, FD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd as i32) };
        let page = rustix::param::page_size();
        let mut size = MAX_RING_SIZE;
        loop {
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: with no address given, the kernel picks one that overlaps nothing.
            match unsafe { mmap(std::ptr::null_mut(), page + size, protection, MapFlags::SHARED, &event, 0) } {
                Ok(mapping) => return Ok(Self { event, mapping: mapping.cast(), size, tail: 0, released: 0 }),
                // Other runs hold part of what this user may lock.
                Err(Errno::PERM | Errno::NOMEM) if size > MAX_RING_SIZE / 8 && size > page => size /= 2,
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Returns one of the words in the control page.
    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are aligned and in the first page, which is mapped while `self` lives. The kernel
        // promises to use these words atomically.
        unsafe { AtomicU64::from_ptr(self.mapping.wrapping_add(offset).cast()) }
    }

    /// Returns the position up to which the kernel has written.
    pub(super) fn head(&self) -> u64 {
        // Pairs with the kernel's barrier between a record and the head that covers it.
        self.control(DATA_HEAD).load(Ordering::Acquire)
    }

    pub(super) fn tail(&self) -> u64 {
        self.tail
    }

    /// Returns the unread bytes before `head` in two parts: up to the ring's end, and then from its start.
    fn unread(&self, head: u64) -> [&[u8]; 2] {
        let start = self.tail as usize % self.size;
        let len = (head.saturating_sub(self.tail) as usize).min(self.size);
        let first = len.min(self.size - start);
        [(start, first), (0, len - first)].map(|(offset, len)| {
            let data = self.mapping.wrapping_add(rustix::param::page_size() + offset);
            // SAFETY: the range was cut to lie in the mapping. The kernel promises not to write between the released
            // tail and a head that it has shown, and releasing takes `&mut self`.
            unsafe { std::slice::from_raw_parts(data, len) }
        })
    }

    /// Returns the next record before `head`. Only a record that wraps around is copied, into `spare`.
    pub(super) fn peek<'a>(
        &'a self,
        head: u64,
        spare: &'a mut [u8; MAX_RECORD_SIZE],
    ) -> Option<Result<Record<'a>, Malformed>> {
        let [first, second] = self.unread(head);
        if first.first_chunk::<HEADER>().is_some_and(|header| record::size(header) <= first.len()) {
            return Some(record::parse(first));
        }
        let copied = spare.iter_mut().zip(first.iter().chain(second)).map(|(to, from)| *to = *from).count();
        (copied > 0).then(|| record::parse(&spare[..copied]))
    }

    pub(super) fn skip(&mut self, bytes: u64) {
        self.tail += bytes;
    }

    /// Gives the room of the records that were read back to the kernel. Returns whether the ring may have been full,
    /// which the kernel itself would only report with its next record.
    pub(super) fn release(&mut self) -> bool {
        // Pairs with the kernel's load of the tail before it writes, and comes before the look at the head.
        self.control(DATA_TAIL).store(self.tail, Ordering::SeqCst);
        let held = self.control(DATA_HEAD).load(Ordering::SeqCst) - std::mem::replace(&mut self.released, self.tail);
        held as usize + MAX_RECORD_SIZE > self.size
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `open` made, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.mapping.cast(), rustix::param::page_size() + self.size) };
    }
}
