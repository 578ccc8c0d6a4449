//! Files that would hold up the stream, because they are large or will not hold still. They are hashed on lanes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Engine;
use super::problems::Subject;
use crate::limits::{MAX_BACKOFF, MIN_BACKOFF, UNSTABLE_AFTER};
use crate::platform::{Fault, Jobs, Kind, Place, Platform, Reading};
use crate::time::{Now, backoff};
use crate::tree::FileId;

/// Files above this size leave one lane to the others.
const HUGE_FILE: u64 = 64 << 20;
/// A file rests this long for each byte after it is hashed, which is several times what hashing took.
const REST_NANOS_PER_BYTE: u64 = 2;

struct Slow {
    file: FileId,
    size: u64,
    /// It changed after its last read began.
    wanted: bool,
    in_flight: bool,
    not_before: Duration,
    /// Reads in a row that gave no answer.
    strikes: u8,
    /// How many more reads a barrier waits for.
    owed: u8,
}

impl Slow {
    fn is_waiting(&self) -> bool {
        self.wanted && !self.in_flight
    }

    fn rest(&self) -> Duration {
        Duration::from_nanos(self.size.saturating_mul(REST_NANOS_PER_BYTE)).min(MAX_BACKOFF)
    }

    fn strike(&mut self, now: Now) {
        let longest = self.rest().max(MAX_BACKOFF / 10);
        self.not_before = now.after(if self.owed > 0 { MIN_BACKOFF } else { backoff(self.strikes, longest) });
        self.strikes = self.strikes.saturating_add(1);
        self.wanted = true;
    }
}

struct Flight {
    /// `None` once the result is of no use.
    file: Option<FileId>,
    began: Now,
    is_huge: bool,
    /// It began late enough to see all that the current barrier must.
    serves_barrier: bool,
}

pub(super) struct BackgroundHashes {
    /// Sorted by id.
    files: Vec<Slow>,
    hash_threads: Box<[Option<Flight>]>,
}

impl BackgroundHashes {
    pub(super) fn new(hash_threads: usize) -> Self {
        Self { files: Vec::with_capacity(64), hash_threads: (0..hash_threads).map(|_| None).collect() }
    }

    fn position(&self, file: FileId) -> Result<usize, usize> {
        self.files.binary_search_by_key(&file, |slow| slow.file)
    }

    pub(super) fn has(&self, file: FileId) -> bool {
        self.position(file).is_ok()
    }

    pub(super) fn is_restless(&self, file: FileId) -> bool {
        self.position(file).is_ok_and(|index| self.files[index].strikes > 0)
    }

    pub(super) fn forget(&mut self, jobs: &mut impl Jobs, file: FileId) {
        let Ok(index) = self.position(file) else { return };
        self.files.remove(index);
        for (slot, flight) in self.hash_threads.iter_mut().enumerate() {
            if flight.as_mut().and_then(|flight| flight.file.take_if(|flying| *flying == file)).is_some() {
                jobs.cancel_hash(slot);
            }
        }
    }

    /// Makes the barrier wait for every file that is not yet hashed, and ends their rests.
    pub(super) fn owe_barrier(&mut self) {
        for slow in self.files.iter_mut().filter(|slow| slow.wanted || slow.in_flight) {
            (slow.owed, slow.not_before) = (UNSTABLE_AFTER, Duration::ZERO);
            for flight in self.hash_threads.iter_mut().flatten().filter(|flight| flight.file == Some(slow.file)) {
                flight.serves_barrier = !slow.wanted;
            }
        }
    }

    pub(super) fn owes_barrier(&self) -> bool {
        self.files.iter().any(|slow| slow.owed > 0)
    }

    /// A free lane, and whether a huge file may have it.
    fn vacancy(&self) -> Option<(usize, bool)> {
        let slot = self.hash_threads.iter().position(Option::is_none)?;
        let huge = self.hash_threads.iter().flatten().filter(|flight| flight.is_huge).count();
        Some((slot, huge == 0 || huge + 1 < self.hash_threads.len()))
    }

    /// When the next file can start, unless that waits for a lane.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let (_, takes_huge) = self.vacancy()?;
        let fitting = self.files.iter().filter(|slow| slow.is_waiting() && (takes_huge || slow.size <= HUGE_FILE));
        fitting.map(|slow| slow.not_before).min()
    }

    pub(super) fn renumber(&mut self, moves: &BTreeMap<FileId, FileId>) {
        let flying = self.hash_threads.iter_mut().flatten().filter_map(|flight| flight.file.as_mut());
        for file in self.files.iter_mut().map(|slow| &mut slow.file).chain(flying) {
            *file = moves[file];
        }
        self.files.sort_unstable_by_key(|slow| slow.file);
    }
}

impl<P: Platform> Engine<P> {
    /// Queues a file of this size or, with none, one that just failed to hold still.
    pub(super) fn hash_in_background(&mut self, file: FileId, size: Option<u64>) {
        self.tree.file_mut(file).fingerprint = None;
        let index = self.background.position(file).unwrap_or_else(|index| {
            let not_before = Duration::ZERO;
            let slow = Slow { file, size: 0, wanted: true, in_flight: false, not_before, strikes: 0, owed: 0 };
            self.background.files.insert(index, slow);
            index
        });
        let slow = &mut self.background.files[index];
        match size {
            Some(size) => (slow.size, slow.wanted) = (size, true),
            None if slow.strikes == 0 => slow.strike(self.now),
            None => slow.wanted = true,
        }
    }

    /// Takes the lanes' results, and starts the files that are due.
    pub(super) fn advance_background_hashes(&mut self) {
        let is_flying = |background: &BackgroundHashes| background.hash_threads.iter().any(Option::is_some);
        while let Some((slot, reading)) = is_flying(&self.background).then(|| self.platform.finish_hash()).flatten() {
            if let Some(flight) = self.background.hash_threads[slot].take() {
                self.land(&flight, reading);
            }
        }
        let now = self.now;
        while let Some((slot, takes_huge)) = self.background.vacancy().filter(|_| !self.background.files.is_empty()) {
            self.background.files.retain(|slow| slow.wanted || slow.in_flight || slow.not_before > now.elapsed);
            let is_due = |slow: &&mut Slow| {
                slow.is_waiting() && slow.not_before <= now.elapsed && (takes_huge || slow.size <= HUGE_FILE)
            };
            let Some(slow) = self.background.files.iter_mut().filter(is_due).min_by_key(|slow| slow.not_before) else {
                break;
            };
            (slow.wanted, slow.in_flight) = (false, true);
            let is_huge = slow.size > HUGE_FILE;
            let path = self.paths.file(&self.tree, slow.file);
            self.background.hash_threads[slot] =
                Some(Flight { file: Some(slow.file), began: now, is_huge, serves_barrier: true });
            self.platform.start_hash(slot, path.relative());
        }
    }

    fn land(&mut self, flight: &Flight, mut reading: Reading) {
        let Some((file, Ok(index))) = flight.file.map(|file| (file, self.background.position(file))) else { return };
        self.schedule.mark_result(self.now);
        if reading == Reading::Failed(Fault::Absent) {
            // The file may be back, and a sweep have relied on that since.
            let path = self.paths.file(&self.tree, file);
            match self.platform.stat(Place::Inside(path.relative())).map(|stat| stat.kind) {
                Ok(Kind::Directory | Kind::Other) | Err(Fault::Absent) => return self.remove_file(file),
                Ok(Kind::File(_)) | Err(_) => reading = Reading::Unstable,
            }
        }
        let slow = &mut self.background.files[index];
        slow.in_flight = false;
        let is_final = matches!(reading, Reading::Hashed(..) | Reading::Failed(Fault::Denied | Fault::TooLong));
        if flight.serves_barrier {
            slow.owed = if is_final { 0 } else { slow.owed.saturating_sub(1) };
        }
        if is_final {
            slow.strikes = 0;
            slow.not_before = if slow.owed > 0 { Duration::ZERO } else { self.now.after(slow.rest()) };
        } else {
            slow.strike(self.now);
        }
        match reading {
            Reading::Hashed(stat, hash) => self.record_hash(file, &stat, hash, flight.began),
            Reading::Failed(fault) => self.record_failure(file, fault),
            _ if slow.strikes >= UNSTABLE_AFTER => self.problems.set_unstable(Subject::File(file)),
            _ => {}
        }
    }
}
