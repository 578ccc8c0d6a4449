//! One CPU's perf event, and the ring that the kernel writes its records to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::record::{self, HEADER, Record};
use crate::os::parsers::Malformed;

/// What every user may lock for each CPU. It holds the records of about 1,000 programs.
const LARGEST_RING: usize = 512 << 10;
/// No record that is asked for here is longer. That of a mapping has a path.
pub(super) const LONGEST_RECORD: usize = 4096 + 128;
/// Offsets in `perf_event_mmap_page`.
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;

/// Whose steps an event reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// What this thread starts from now on, each from its first exec.
    Offspring,
    /// Every process, which takes privileges.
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
    fn of(subject: Subject, is_prompt: bool) -> Self {
        const SOFTWARE: u32 = 1;
        const DUMMY: u64 = 9;
        const SAMPLE_TIME: u64 = 4;
        let [disabled, inherit, exclude_kernel, exclude_hv, comm, enable_on_exec] = [0, 1, 5, 6, 9, 12].map(|n| 1 << n);
        let [mmap, task, watermark, sample_id_all, comm_exec, use_clockid] = [8, 13, 14, 18, 24, 25].map(|n| 1 << n);
        let passed_on = if subject == Subject::Offspring { disabled | inherit | enable_on_exec | mmap } else { 0 };
        let records = task | comm | comm_exec | sample_id_all | use_clockid;
        Self {
            kind: SOFTWARE,
            size: size_of::<Self>() as u32,
            config: DUMMY,
            sample_type: SAMPLE_TIME,
            flags: passed_on | records | exclude_kernel | exclude_hv | watermark,
            // A wake-up is paid for by the process that the record is about.
            wakeup_watermark: if is_prompt { 1 } else { (LARGEST_RING / 32) as u32 },
            clock: libc::CLOCK_MONOTONIC,
            ..Self::default()
        }
    }
}

pub(super) struct Ring {
    event: OwnedFd,
    /// A page of controls, and then `size` bytes of records.
    mapping: *mut u8,
    size: usize,
    /// How far records have been read, and how far the kernel has been told so.
    tail: u64,
    released: u64,
}

// SAFETY: the ring owns its mapping, and only the kernel shares it.
unsafe impl Send for Ring {}

impl Ring {
    pub(super) fn open(subject: Subject, is_prompt: bool, cpu: u16) -> io::Result<Self> {
        const FD_CLOEXEC: libc::c_long = 8;
        let (attributes, cpu) = (Attributes::of(subject, is_prompt), libc::c_long::from(cpu));
        let (pid, group): (libc::c_long, libc::c_long) = (if subject == Subject::Host { -1 } else { 0 }, -1);
        // SAFETY: the attributes are readable, and state their own size.
        let fd =
            unsafe { libc::syscall(libc::SYS_perf_event_open, &raw const attributes, pid, cpu, group, FD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd as i32) };
        let (page, mut size) = (rustix::param::page_size(), LARGEST_RING);
        loop {
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: with no address given, the kernel picks one that overlaps nothing.
            match unsafe { mmap(std::ptr::null_mut(), page + size, protection, MapFlags::SHARED, &event, 0) } {
                Ok(mapping) => return Ok(Self { event, mapping: mapping.cast(), size, tail: 0, released: 0 }),
                // Other runs hold part of what this user may lock.
                Err(Errno::PERM | Errno::NOMEM) if size > LARGEST_RING / 8 && size > page => size /= 2,
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are aligned and in the first page, which is mapped while `self` lives. The kernel
        // promises to use these words atomically.
        unsafe { AtomicU64::from_ptr(self.mapping.wrapping_add(offset).cast()) }
    }

    /// How far the kernel has written.
    pub(super) fn head(&self) -> u64 {
        // Pairs with the kernel's barrier between a record and the head that covers it.
        self.control(DATA_HEAD).load(Ordering::Acquire)
    }

    pub(super) fn tail(&self) -> u64 {
        self.tail
    }

    /// The unread bytes before `head`: up to the ring's end, and then from its start.
    fn unread(&self, head: u64) -> [&[u8]; 2] {
        let (start, len) = (self.tail as usize % self.size, (head.saturating_sub(self.tail) as usize).min(self.size));
        let first = len.min(self.size - start);
        [(start, first), (0, len - first)].map(|(offset, len)| {
            let data = self.mapping.wrapping_add(rustix::param::page_size() + offset);
            // SAFETY: the range was cut to lie in the mapping. The kernel promises not to write between the released
            // tail and a head that it has shown, and releasing takes `&mut self`.
            unsafe { std::slice::from_raw_parts(data, len) }
        })
    }

    /// The next record before `head`. Only one that wraps around is copied.
    pub(super) fn peek<'a>(
        &'a self,
        head: u64,
        spare: &'a mut [u8; LONGEST_RECORD],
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

    /// Gives back the room of what was read. Returns whether the ring may have been full, which the kernel would only
    /// say with its next record.
    pub(super) fn release(&mut self) -> bool {
        // Pairs with the kernel's load of the tail before it writes, and comes before the look at the head.
        self.control(DATA_TAIL).store(self.tail, Ordering::SeqCst);
        let held = self.control(DATA_HEAD).load(Ordering::SeqCst) - std::mem::replace(&mut self.released, self.tail);
        held as usize + LONGEST_RECORD > self.size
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
