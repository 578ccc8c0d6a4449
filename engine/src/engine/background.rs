//! Files that would hold up the stream, because they are large or will not hold still. The platform's hash threads read
//! them, outside any round.

use std::time::Duration;

use super::Engine;
use super::problems::Subject;
use crate::limits::{MAX_BACKOFF, MIN_BACKOFF, UNSTABLE_AFTER};
use crate::platform::{Fault, Jobs, Kind, Place, Platform, Reading};
use crate::time::{Now, backoff};
use crate::tree::FileId;

/// Files above this size leave one hash thread to the others.
const HUGE_FILE: u64 = 64 << 20;
/// After a file is hashed, it is left alone for this long for each byte, which is several times what hashing took.
const COOLDOWN_NANOS_PER_BYTE: u64 = 2;

/// A file that is hashed in the background.
struct SlowFile {
    file: FileId,
    size: u64,
    /// Whether it has changed since its last read began.
    needs_read: bool,
    is_running: bool,
    /// The earliest time for its next read.
    not_before: Duration,
    /// How many reads in a row have given no answer.
    failures: u8,
    /// How many more reads a barrier waits for.
    reads_owed: u8,
}

impl SlowFile {
    fn is_waiting(&self) -> bool {
        self.needs_read && !self.is_running
    }

    /// Returns how long the file is left alone after it has been hashed.
    fn cooldown(&self) -> Duration {
        Duration::from_nanos(self.size.saturating_mul(COOLDOWN_NANOS_PER_BYTE)).min(MAX_BACKOFF)
    }

    /// Schedules another read after one that gave no answer.
    fn back_off(&mut self, now: Now) {
        let longest = self.cooldown().max(MAX_BACKOFF / 10);
        self.not_before = now.after(if self.reads_owed > 0 { MIN_BACKOFF } else { backoff(self.failures, longest) });
        self.failures = self.failures.saturating_add(1);
        self.needs_read = true;
    }
}

/// The read that one hash thread is doing.
struct RunningHash {
    /// The file that is being hashed, or `None` once the result is of no use.
    file: Option<FileId>,
    began: Now,
    is_huge: bool,
    /// Whether it began late enough to see all that the current barrier must.
    serves_barrier: bool,
}

/// The files that are hashed in the background, and what each thread is doing.
pub(super) struct BackgroundHashes {
    /// The files that wait, are being hashed or are cooling down, sorted by id.
    files: Vec<SlowFile>,
    threads: Box<[Option<RunningHash>]>,
}

impl BackgroundHashes {
    pub(super) fn new(threads: usize) -> Self {
        Self { files: Vec::with_capacity(64), threads: (0..threads).map(|_| None).collect() }
    }

    fn position(&self, file: FileId) -> Result<usize, usize> {
        self.files.binary_search_by_key(&file, |slow| slow.file)
    }

    pub(super) fn has(&self, file: FileId) -> bool {
        self.position(file).is_ok()
    }

    /// Returns whether a file's last read gave no answer.
    pub(super) fn is_restless(&self, file: FileId) -> bool {
        self.position(file).is_ok_and(|index| self.files[index].failures > 0)
    }

    /// Drops a file, and cancels its read if one is under way.
    pub(super) fn forget(&mut self, jobs: &mut impl Jobs, file: FileId) {
        let Ok(index) = self.position(file) else { return };
        self.files.remove(index);
        for (slot, running) in self.threads.iter_mut().enumerate() {
            if let Some(running) = running
                && running.file == Some(file)
            {
                running.file = None;
                jobs.cancel_hash(slot);
            }
        }
    }

    /// Makes the barrier wait for every file that is not yet hashed, and ends their cooldowns.
    pub(super) fn owe_barrier(&mut self) {
        for slow in self.files.iter_mut().filter(|slow| slow.needs_read || slow.is_running) {
            slow.reads_owed = UNSTABLE_AFTER;
            slow.not_before = Duration::ZERO;
            for running in self.threads.iter_mut().flatten().filter(|running| running.file == Some(slow.file)) {
                running.serves_barrier = !slow.needs_read;
            }
        }
    }

    pub(super) fn owes_barrier(&self) -> bool {
        self.files.iter().any(|slow| slow.reads_owed > 0)
    }

    /// Returns a free thread's slot, and whether a huge file may have it.
    fn free_thread(&self) -> Option<(usize, bool)> {
        let slot = self.threads.iter().position(Option::is_none)?;
        let huge = self.threads.iter().flatten().filter(|running| running.is_huge).count();
        Some((slot, huge == 0 || huge + 1 < self.threads.len()))
    }

    /// Returns when the next file can start, unless that waits for a thread.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let (_, takes_huge) = self.free_thread()?;
        let fitting = self.files.iter().filter(|slow| slow.is_waiting() && (takes_huge || slow.size <= HUGE_FILE));
        fitting.map(|slow| slow.not_before).min()
    }

    /// Follows a file to the new id that compaction has given it.
    pub(super) fn renumber(&mut self, old: FileId, new: FileId) {
        let Ok(index) = self.position(old) else { return };
        let slow = SlowFile { file: new, ..self.files.remove(index) };
        self.files.insert(self.files.partition_point(|other| other.file < new), slow);
        for running in self.threads.iter_mut().flatten() {
            if running.file == Some(old) {
                running.file = Some(new);
            }
        }
    }
}

impl<P: Platform> Engine<P> {
    /// Queues a file of the given size or, without a size, one that has just failed to hold still.
    pub(super) fn hash_in_background(&mut self, file: FileId, size: Option<u64>) {
        self.tree.file_mut(file).fingerprint = None;
        let index = self.background.position(file).unwrap_or_else(|index| {
            let not_before = Duration::ZERO;
            let slow =
                SlowFile { file, size: 0, needs_read: true, is_running: false, not_before, failures: 0, reads_owed: 0 };
            self.background.files.insert(index, slow);
            index
        });
        let slow = &mut self.background.files[index];
        match size {
            Some(size) => {
                slow.size = size;
                slow.needs_read = true;
            }
            None if slow.failures == 0 => slow.back_off(self.now),
            None => slow.needs_read = true,
        }
    }

    /// Takes the hash threads' results, and starts the files that are due.
    pub(super) fn advance_background_hashes(&mut self) {
        while self.background.threads.iter().any(Option::is_some)
            && let Some((slot, reading)) = self.platform.finish_hash()
        {
            if let Some(running) = self.background.threads[slot].take() {
                self.finish_background_hash(&running, reading);
            }
        }
        let now = self.now;
        while !self.background.files.is_empty()
            && let Some((slot, takes_huge)) = self.background.free_thread()
        {
            self.background.files.retain(|slow| slow.needs_read || slow.is_running || slow.not_before > now.elapsed);
            let is_due = |slow: &&mut SlowFile| {
                slow.is_waiting() && slow.not_before <= now.elapsed && (takes_huge || slow.size <= HUGE_FILE)
            };
            let Some(slow) = self.background.files.iter_mut().filter(is_due).min_by_key(|slow| slow.not_before) else {
                break;
            };
            slow.needs_read = false;
            slow.is_running = true;
            let is_huge = slow.size > HUGE_FILE;
            let path = self.paths.file(&self.tree, slow.file);
            self.background.threads[slot] =
                Some(RunningHash { file: Some(slow.file), began: now, is_huge, serves_barrier: true });
            self.platform.start_hash(slot, path.relative());
        }
    }

    /// Acts on a hash thread's result.
    fn finish_background_hash(&mut self, running: &RunningHash, mut reading: Reading) {
        let Some(file) = running.file else { return };
        let Ok(index) = self.background.position(file) else { return };
        self.schedule.mark_result(self.now);
        if reading == Reading::Failed(Fault::Absent) {
            // The file may be back by now, and a sweep may have relied on that.
            let path = self.paths.file(&self.tree, file);
            match self.platform.stat(Place::Inside(path.relative())).map(|stat| stat.kind) {
                Ok(Kind::Directory | Kind::Other) | Err(Fault::Absent) => return self.remove_file(file),
                Ok(Kind::File(_)) | Err(_) => reading = Reading::Unstable,
            }
        }
        let slow = &mut self.background.files[index];
        slow.is_running = false;
        let is_final = matches!(reading, Reading::Hashed(..) | Reading::Failed(Fault::Denied | Fault::TooLong));
        if running.serves_barrier {
            slow.reads_owed = if is_final { 0 } else { slow.reads_owed.saturating_sub(1) };
        }
        if is_final {
            slow.failures = 0;
            slow.not_before = if slow.reads_owed > 0 { Duration::ZERO } else { self.now.after(slow.cooldown()) };
        } else {
            slow.back_off(self.now);
        }
        match reading {
            Reading::Hashed(stat, hash) => self.record_hash(file, &stat, hash, running.began),
            Reading::Failed(fault) => self.record_failure(file, fault),
            _ if slow.failures >= UNSTABLE_AFTER => self.problems.set_unstable(Subject::File(file)),
            _ => {}
        }
    }
}
