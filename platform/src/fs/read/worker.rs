//! Running the engine's jobs, on its own thread or on one of the pool's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::fs::FileType;
use rustix::io::Errno;
use treewake_engine::Mode;
use treewake_engine::job::{Job, Listing, Reads};
use treewake_engine::limits::{LARGE_FILE, READ_BUFFER};
use treewake_engine::platform::{Kind, Reading};

use super::cold::{MAX_IN_FLIGHT, Window};
use super::file::{OpenFile, close};
use crate::clock;
use crate::fs::root::{LISTING, Progress, Root};
use crate::fs::stat::{fault, transient, with_c_path};
use crate::memory::Buffer;
use crate::os::files::{LOOKUP_ONLY, disk_reads, for_each_entry, read_if_cached};

/// A listing looks at its limit once for this many names.
const NAMES_PER_CHECK: usize = 256;
/// The most files that are opened in a row, and closed in a row once they are hashed. All threads share one table of
/// descriptors, and this keeps it from moving between the cores' caches for every file.
const MAX_GROUP: usize = 16;
/// The most files in the groups of all workers. Linux's table starts with 64 entries, and is slow to enlarge.
const MAX_IN_GROUPS: usize = 32;

/// A job, as the workers pass it around.
pub(crate) struct Task {
    pub(crate) job: Job,
    /// The directory to list, if it is still open from when it was watched. For a listing that expects its names, it is
    /// open only for lookups, which is cheaper.
    pub(crate) dir: Option<OwnedFd>,
}

/// What makes a worker stop before its job is done.
#[derive(Clone, Copy)]
pub(crate) enum Limit<'a> {
    /// On the engine's thread, it stops at this time of the coarse clock, and before any read that would wait for the disk.
    Deadline(Duration),
    /// On another thread, it stops once this flag is set.
    Cancellation(&'a AtomicBool),
}

impl Limit<'_> {
    fn is_reached(self) -> bool {
        match self {
            Self::Deadline(deadline) => clock::elapsed_coarse() >= deadline,
            Self::Cancellation(flag) => flag.load(Ordering::Relaxed),
        }
    }
}

/// How far a worker got with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// It reached its limit, and any worker can go on with the job.
    Paused,
    /// It reached its limit in a listing, which must be started again.
    Abandoned,
    /// It stopped before a file that is not in the page cache.
    NeedsDisk,
}

/// The buffers that one thread runs jobs with, and what it has learnt about the page cache.
pub(crate) struct Worker {
    root: Arc<Root>,
    /// How many files may wait for the disk at once.
    descriptors: usize,
    /// How many more it opens in a row.
    group_size: usize,
    buffer: Option<Buffer>,
    /// The files that wait for the disk. It is made at the first of them.
    window: Option<Window>,
    /// Whether the filesystem cannot say if a read would wait, so that the last job is the evidence for the next.
    must_guess: bool,
    /// How many blocks this thread had read from disk when its last job ended.
    disk_reads: u64,
    /// Whether its last job added to those.
    last_job_was_cold: bool,
}

impl Worker {
    /// Makes one of this many `workers`. A group has at most a quarter of `descriptors`.
    pub(crate) fn new(root: Arc<Root>, workers: usize, descriptors: usize) -> Self {
        Self {
            root,
            descriptors,
            group_size: (MAX_IN_GROUPS / workers).min(descriptors / 4).clamp(1, MAX_GROUP),
            buffer: None,
            window: None,
            must_guess: false,
            disk_reads: 0,
            last_job_was_cold: false,
        }
    }

    /// Works on a job until it is done or the limit is reached. It always gets a little further.
    pub(crate) fn run(&mut self, task: &mut Task, limit: Limit<'_>) -> Outcome {
        match &mut task.job {
            Job::List(listing) => {
                let is_for_lookups = task.dir.is_some() && listing.expects_names();
                let mut dir = task.dir.take().map_or_else(|| self.root.open_inside(listing.path(), LISTING), Ok);
                let stat_of = |dir: &Result<OwnedFd, _>| self.root.stat_if_vouching(dir.as_ref().ok()?.as_fd());
                if !listing.try_confirm(|| stat_of(&dir)) {
                    if is_for_lookups {
                        drop(dir);
                        dir = self.root.open_inside(listing.path(), LISTING);
                    }
                    let result =
                        dir.as_ref().map_err(|&errno| errno).and_then(|dir| self.list(dir.as_fd(), listing, limit));
                    if result == Err(Errno::CANCELED) && limit.is_reached() {
                        listing.clear();
                        return Outcome::Abandoned;
                    }
                    listing.finish(result.map_err(fault));
                    listing.add_stamp(|| stat_of(&dir));
                }
                let files = dir.map_or(0, |dir| self.stat_listed(dir.as_fd(), listing, limit));
                self.root.advance(Progress { dirs: 1, files, bytes: 0 });
                Outcome::Done
            }
            Job::Read(reads) => match self.buffer.take().map_or_else(|| Buffer::new(READ_BUFFER), Ok) {
                Ok(mut buffer) => {
                    let outcome = self.read(reads, &mut buffer, limit);
                    self.buffer = Some(buffer);
                    outcome
                }
                Err(errno) => {
                    for index in reads.indexes() {
                        reads.answer(index, Reading::Failed(transient(errno)));
                    }
                    Outcome::Done
                }
            },
        }
    }

    /// Lists a directory. Reaching the limit gives `ECANCELED`.
    fn list(&self, dir: BorrowedFd<'_>, listing: &mut Listing, limit: Limit<'_>) -> Result<(), Errno> {
        let mut names = 0;
        for_each_entry(dir, |name, kind| {
            names += 1;
            if names % NAMES_PER_CHECK == 0 && limit.is_reached() {
                return Err(Errno::CANCELED);
            }
            let kind = match kind {
                _ if name == c"." || name == c".." => Kind::Other,
                FileType::RegularFile | FileType::Symlink => Kind::File(Mode::File),
                FileType::Directory => Kind::Directory,
                FileType::Unknown => match self.root.stat_at(dir, name) {
                    Err(Errno::NOENT) => Kind::Other,
                    stat => stat?.kind,
                },
                _ => Kind::Other,
            };
            match kind {
                Kind::File(_) => listing.add_file(name.to_bytes()),
                Kind::Directory => listing.add_dir(name.to_bytes()),
                Kind::Other => {}
            }
            Ok(())
        })
    }

    /// Stats the files that a finished listing asks for, until the limit is reached. Returns how many that were.
    fn stat_listed(&self, dir: BorrowedFd<'_>, listing: &mut Listing, limit: Limit<'_>) -> u64 {
        let mut files = 0;
        while let Some(name) = listing.next_to_stat()
            && !limit.is_reached()
        {
            listing.add_stat(with_c_path(name, c".", |name| self.root.stat_at(dir, name)).ok());
            files += 1;
        }
        files
    }

    fn read(&mut self, reads: &mut Reads, buffer: &mut [u8], limit: Limit<'_>) -> Outcome {
        let root = Arc::clone(&self.root);
        let indexes = reads.indexes();
        let (mut outcome, mut bytes, mut dir) = (Outcome::Done, 0, None);
        'job: while !reads.indexes().is_empty() {
            if reads.indexes().start > indexes.start && limit.is_reached() {
                outcome = Outcome::Paused;
                break;
            }
            let mut hashed = ArrayVec::<_, MAX_GROUP>::new();
            for (index, file) in self.open_group(reads, &mut dir, buffer, limit) {
                let prefetched = self.read_if_warm(&file, buffer);
                if prefetched.is_none() && matches!(limit, Limit::Deadline(_)) {
                    outcome = Outcome::NeedsDisk;
                    // The rest of the group is done again by whoever goes on.
                    reads.set_next(index);
                    break 'job;
                }
                bytes += file.stat.size;
                if let Some(prefetched) = prefetched {
                    reads.answer(index, file.hash(&root, buffer, prefetched, |_| true));
                    hashed.push(file.fd);
                    continue;
                }
                let window = self.window.get_or_insert_with(|| Window::new(self.descriptors.min(MAX_IN_FLIGHT)));
                window.add(index, file);
                if window.is_full() {
                    window.flush(&root, buffer, |index, reading| reads.answer(index, reading));
                }
            }
            hashed.into_iter().for_each(close);
        }
        if let Some(window) = &mut self.window {
            window.flush(&root, buffer, |index, reading| reads.answer(index, reading));
        }
        if self.must_guess {
            let blocks = disk_reads();
            self.last_job_was_cold = blocks > self.disk_reads;
            self.disk_reads = blocks;
        }
        root.advance(Progress { files: (reads.indexes().start - indexes.start) as u64, bytes, ..Progress::default() });
        outcome
    }

    /// Takes the job's next few requests. It answers those that need no read, and returns the open files of the others with
    /// their indexes. `dir` keeps the directory of the last request open from one call to the next.
    fn open_group(
        &self,
        reads: &mut Reads,
        dir: &mut Option<Result<OwnedFd, Errno>>,
        buffer: &mut [u8],
        limit: Limit<'_>,
    ) -> ArrayVec<(usize, OpenFile), MAX_GROUP> {
        let (mut group, mut bytes) = (ArrayVec::new(), 0);
        for index in reads.indexes() {
            let request = reads.request(index);
            dir.take_if(|_| reads.request(index - 1).dir != request.dir);
            let dir = dir.get_or_insert_with(|| self.root.open_inside(request.dir, LOOKUP_ONLY));
            let opened = dir.as_ref().map_err(|&errno| errno).and_then(|dir| {
                let open =
                    |name: &_| Ok(OpenFile::at(&self.root, dir.as_fd(), name, request.prior, LARGE_FILE, buffer));
                with_c_path(request.name, c".", open)
            });
            match opened.unwrap_or_else(|errno| Err(Reading::Failed(fault(errno)))) {
                Ok(file) => {
                    bytes += file.stat.size;
                    group.push((index, file));
                }
                Err(answer) => reads.answer(index, answer),
            }
            reads.set_next(index + 1);
            if group.len() >= self.group_size || bytes >= LARGE_FILE || limit.is_reached() {
                break;
            }
        }
        group
    }

    /// Returns how much of the file's start is now in `buffer`, or `None` if reading it would wait for the disk.
    fn read_if_warm(&mut self, file: &OpenFile, buffer: &mut [u8]) -> Option<usize> {
        if file.stat.size == 0 || self.descriptors < 2 {
            return Some(0);
        }
        if !self.must_guess {
            let expected = buffer.len().min(file.stat.size as usize);
            match read_if_cached(file.fd.as_fd(), buffer) {
                Ok(count) => return (count >= expected).then_some(count),
                Err(Errno::AGAIN) => return None,
                Err(_) => {
                    self.must_guess = true;
                    self.disk_reads = disk_reads();
                }
            }
        }
        if self.last_job_was_cold { None } else { Some(0) }
    }
}
