//! Threads that hash one large or restless file each. A thread starts at its first use, and then sleeps between files.
//! Paths go in and results come out through rings, so neither side allocates or takes a lock.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::io::Errno;
use treewake_engine::limits::{MAX_PATH, READ_BUFFER};
use treewake_engine::platform::{Fault, Fingerprint, Kind, Reading, Stat};
use treewake_engine::ring::{Consumer, Producer, ring};
use treewake_engine::{Digest, Mode};

use crate::fs::read::hash_any;
use crate::fs::root::Root;
use crate::fs::stat::transient;
use crate::ipc::wake::Waker;
use crate::jobs::pool::THREAD_STACK;
use crate::memory::Buffer;

/// The flags by which the engine steers a thread. They guard no data, and a late look at one only wastes a read, so
/// they are relaxed.
#[derive(Default)]
struct Controls {
    cancel: AtomicBool,
    close: AtomicBool,
    /// Whether the thread keeps its buffer between files. It does during a sweep, which may bring hundreds.
    keeps_buffer: AtomicBool,
}

/// The engine's ends of a running thread's rings.
struct Running {
    paths: Producer,
    results: Consumer,
    controls: Arc<Controls>,
    thread: JoinHandle<()>,
}

/// One slot for a thread.
#[derive(Default)]
enum HashThread {
    #[default]
    Unused,
    /// The thread could not be started, and this error is the result for the file that it was given.
    Failed(Errno),
    Running(Running),
}

/// The hash threads of one root, by slot.
pub(crate) struct HashThreads {
    root: Arc<Root>,
    waker: Arc<Waker>,
    slots: Box<[HashThread]>,
}

impl HashThreads {
    pub(crate) fn new(root: &Arc<Root>, waker: &Arc<Waker>, count: usize) -> Self {
        Self {
            root: Arc::clone(root),
            waker: Arc::clone(waker),
            slots: (0..count).map(|_| HashThread::Unused).collect(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.slots.len()
    }

    /// Gives a file to the thread in a slot, which must be free. After a start with `is_sweeping`, [`Self::rest`] must follow.
    pub(crate) fn start(&mut self, index: usize, path: &[u8], is_sweeping: bool) {
        if !matches!(self.slots[index], HashThread::Running(_)) {
            self.slots[index] = self.spawn().map_or_else(HashThread::Failed, HashThread::Running);
        }
        let HashThread::Running(slot) = &mut self.slots[index] else { return self.waker.wake() };
        slot.controls.cancel.store(false, Ordering::Relaxed);
        slot.controls.keeps_buffer.store(is_sweeping, Ordering::Relaxed);
        // The last result may have been taken just before its wake-up was due, and nobody has looked since.
        slot.results.rearm();
        slot.paths.push(0, path);
        if slot.paths.needs_wake() {
            slot.thread.thread().unpark();
        }
    }

    pub(crate) fn cancel(&mut self, index: usize) {
        if let HashThread::Running(slot) = &self.slots[index] {
            slot.controls.cancel.store(true, Ordering::Relaxed);
        }
    }

    /// Makes the threads give back the buffers that they have kept during a sweep.
    pub(crate) fn rest(&mut self) {
        for slot in &self.slots {
            if let HashThread::Running(slot) = slot
                && slot.controls.keeps_buffer.swap(false, Ordering::Relaxed)
            {
                slot.thread.thread().unpark();
            }
        }
    }

    /// Takes one result, with the slot that it frees.
    pub(crate) fn finish(&mut self) -> Option<(usize, Reading)> {
        self.slots.iter_mut().enumerate().find_map(|(index, slot)| match *slot {
            HashThread::Unused => None,
            HashThread::Failed(errno) => {
                *slot = HashThread::Unused;
                Some((index, Reading::Failed(transient(errno))))
            }
            HashThread::Running(Running { ref mut results, .. }) => {
                results.rearm();
                let mut record = [0; RECORD];
                let (tag, _) = results.pop(&mut record)?;
                Some((index, decode(tag, &record)))
            }
        })
    }

    fn spawn(&self) -> Result<Running, Errno> {
        let (paths, mut requests) = ring(2 * MAX_PATH);
        let (mut answers, results) = ring(2 * RECORD);
        let controls = Arc::<Controls>::default();
        let (root, waker, thread_controls) = (Arc::clone(&self.root), Arc::clone(&self.waker), Arc::clone(&controls));
        let serve = move || {
            let (mut path, mut kept_buffer) = ([0; MAX_PATH], None);
            while !thread_controls.close.load(Ordering::Relaxed) {
                requests.rearm();
                let Some((_, path)) = requests.pop(&mut path) else {
                    kept_buffer.take_if(|_| !thread_controls.keeps_buffer.load(Ordering::Relaxed));
                    thread::park();
                    continue;
                };
                let goes_on = || !thread_controls.cancel.load(Ordering::Relaxed);
                let reading = match kept_buffer.take().map_or_else(|| Buffer::new(READ_BUFFER), Ok) {
                    Ok(buffer) => hash_any(&root, path, &mut kept_buffer.insert(buffer)[..], u64::MAX, goes_on),
                    Err(errno) => Reading::Failed(transient(errno)),
                };
                let (tag, record) = encode(reading);
                answers.push(tag, &record);
                if answers.needs_wake() {
                    waker.wake();
                }
            }
        };
        let thread = thread::Builder::new().name("treewake-hash".into()).stack_size(THREAD_STACK).spawn(serve);
        let thread = thread.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
        Ok(Running { paths, results, controls, thread })
    }
}

impl Drop for HashThreads {
    fn drop(&mut self) {
        for slot in &mut self.slots {
            if let HashThread::Running(Running { controls, thread, .. }) = std::mem::take(slot) {
                controls.cancel.store(true, Ordering::Relaxed);
                controls.close.store(true, Ordering::Relaxed);
                thread.thread().unpark();
                let _ = thread.join();
            }
        }
    }
}

/// The size of a result in the ring, which is six words and a hash. Its tag says what kind of result it is.
const RECORD: usize = 6 * 8 + 32;
const MODES: [Mode; 3] = [Mode::File, Mode::Executable, Mode::Symlink];
const FAULTS: [Fault; 3] = [Fault::Absent, Fault::Denied, Fault::TooLong];
const FIRST_FAULT: u32 = 3;
const TRANSIENT: u32 = 6;
const UNSTABLE: u32 = 7;

fn encode(reading: Reading) -> (u32, [u8; RECORD]) {
    let mut record = [0; RECORD];
    let (words, hash_bytes) = record.split_at_mut(RECORD - 32);
    let words = words.as_chunks_mut::<8>().0;
    let tag = match reading {
        Reading::Hashed(Stat { kind, size, fingerprint, changed_at, device, inode, linked }, hash) => {
            words.copy_from_slice(
                &[size, fingerprint.0.get(), changed_at as u64, device, inode, linked.into()].map(u64::to_ne_bytes),
            );
            hash_bytes.copy_from_slice(hash.as_bytes());
            MODES.iter().position(|&mode| kind == Kind::File(mode)).map(|index| index as u32)
        }
        Reading::Failed(Fault::Transient(code)) => {
            words[0] = (code as u64).to_ne_bytes();
            Some(TRANSIENT)
        }
        Reading::Failed(fault) => {
            FAULTS.iter().position(|&known| known == fault).map(|index| FIRST_FAULT + index as u32)
        }
        // A hash thread has no size limit and no known fingerprint, so only the first of these occurs.
        Reading::Unstable | Reading::Large(_) | Reading::Unchanged => None,
    };
    (tag.unwrap_or(UNSTABLE), record)
}

fn decode(tag: u32, record: &[u8; RECORD]) -> Reading {
    let [size, fingerprint, changed_at, device, inode, linked] =
        std::array::from_fn(|index| u64::from_ne_bytes(record.as_chunks().0[index]));
    match tag {
        ..FIRST_FAULT => {
            let fingerprint = Fingerprint(NonZeroU64::new(fingerprint).unwrap_or(NonZeroU64::MAX));
            let (kind, changed_at) = (Kind::File(MODES[tag as usize]), changed_at as i64);
            let stat = Stat { kind, size, fingerprint, changed_at, device, inode, linked: linked != 0 };
            Reading::Hashed(stat, Digest::from_bytes(std::array::from_fn(|index| record[RECORD - 32 + index])))
        }
        FIRST_FAULT..TRANSIENT => Reading::Failed(FAULTS[(tag - FIRST_FAULT) as usize]),
        TRANSIENT => Reading::Failed(Fault::Transient(size as i32)),
        _ => Reading::Unstable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_crosses_the_ring_whole() {
        let fingerprint = Fingerprint::of(1, 2, 3, 4, 5);
        let stat = |mode| Stat {
            kind: Kind::File(mode),
            size: 1 << 40,
            fingerprint,
            changed_at: -7,
            device: 8,
            inode: 9,
            linked: true,
        };
        let hashed = MODES.map(|mode| Reading::Hashed(stat(mode), Digest::of(b"x")));
        let others = [Reading::Unstable, Reading::Failed(Fault::Transient(24))];
        for reading in hashed.into_iter().chain(FAULTS.map(Reading::Failed)).chain(others) {
            let (tag, record) = encode(reading);
            assert_eq!(decode(tag, &record), reading);
        }
    }
}
