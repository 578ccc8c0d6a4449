//! One root on the real system: the type that implements the engine's platform traits, and the wait for its events.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::process::{Resource, getrlimit};
use treewake_engine::limits::READ_BUFFER;

use crate::fs::root::{Progress, Root};
use crate::fs::stat::convert;
use crate::git::{GitRunner, GitVariables};
use crate::ipc::wait::{MAX_POLL_REQUESTS, PollFor, PollHandle, PollRequest, Poller, wait};
use crate::ipc::wake::Waker;
use crate::jobs::hash_threads::HashThreads;
use crate::jobs::pool::Pool;
use crate::memory::Buffer;
use crate::watch::{KernelApi, Shortage, WatchManager, WatchOptions};

/// The most threads in a sweep. More would only contend for the directory cache and the descriptor table.
const MAX_WORKERS: usize = 32;
/// The number of descriptors that sweeps leave for the standard streams, the kernel's queues and git.
const RESERVED_DESCRIPTORS: u64 = 16;

/// The options with which a [`System`] is opened.
#[derive(Clone, Debug, Default)]
pub struct SystemOptions {
    /// How watches are placed. With `None` every directory is polled, which also suits a single scan.
    pub watching: Option<WatchOptions>,
    /// Whether a file that standard output or error goes to is hidden from the engine.
    pub hide_own_output: bool,
    /// The environment variables that locate git's configuration.
    pub git: GitVariables,
}

/// A condition of the caller's that also ends [`System::wait`].
#[derive(Clone, Copy, Debug)]
pub enum Readiness<'a> {
    /// This descriptor is readable.
    Readable(BorrowedFd<'a>),
    /// The reader of standard output has closed its end.
    StdoutClosed,
}

/// One open root, with the watches, threads and buffers that the engine uses to keep track of it.
pub struct System {
    pub(crate) root: Arc<Root>,
    /// The buffer through which the engine's own thread reads files.
    pub(crate) buffer: Buffer,
    /// The root's watches, unless everything is polled.
    pub(crate) watch_manager: Option<WatchManager>,
    /// The auxiliary watches that the engine has asked for, if the system does not watch. Each is a path, and whether a
    /// symbolic link at its end is itself meant.
    pub(crate) wanted_outside: BTreeSet<(Box<[u8]>, bool)>,
    pub(crate) workers: usize,
    /// How many files of each worker may wait for the disk. As many descriptors again are left for its other work.
    pub(crate) descriptors_each: usize,
    /// The workers of the current sweep, if one is under way.
    pub(crate) pool: Option<Pool>,
    pub(crate) hash_threads: HashThreads,
    pub(crate) git: GitRunner,
    waker: Arc<Waker>,
}

impl System {
    /// Opens the directory at the absolute path `root`.
    pub fn open(root: &[u8], options: &SystemOptions) -> io::Result<Self> {
        let own_outputs = if options.hide_own_output { own_outputs() } else { Vec::new() };
        let root = Arc::new(Root::open(root, own_outputs)?);
        // Sweeps use only half of the remaining descriptors, since a library shares them with its process.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare = usize::try_from(limit.saturating_sub(RESERVED_DESCRIPTORS) / 2).unwrap_or(usize::MAX);
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let workers = cores.min(MAX_WORKERS).min(spare / 4).max(1);
        let waker = Arc::new(Waker::new()?);
        Ok(Self {
            buffer: Buffer::new(READ_BUFFER)?,
            watch_manager: options.watching.map(|watching| WatchManager::new(&root, watching)),
            wanted_outside: BTreeSet::new(),
            workers,
            descriptors_each: spare / workers / 2,
            pool: None,
            hash_threads: HashThreads::new(&root, &waker, (cores + 1).clamp(2, 8).min(spare / 4).max(1)),
            git: GitRunner::new(&options.git, &waker),
            waker,
            root,
        })
    }

    /// Sleeps until a job has finished, an event or a signal has come, one of at most four `others` is ready, or
    /// `deadline` has passed. Returns which of `others` are ready. While `is_coalescing`, events do not end the wait.
    pub fn wait<const N: usize>(
        &mut self,
        deadline: Option<Duration>,
        is_coalescing: bool,
        others: [Option<Readiness<'_>>; N],
    ) -> io::Result<[bool; N]> {
        let requests = self.poll_requests(is_coalescing, &others);
        let ready = wait(requests.iter().copied(), deadline)?;
        let mounts_changed =
            requests.into_iter().zip(ready).any(|((_, condition), is_ready)| is_ready && condition == PollFor::Notice);
        let mut ready = ready.into_iter();
        if ready.next() == Some(true) {
            self.waker.clear();
        }
        if mounts_changed && let Some(manager) = &mut self.watch_manager {
            manager.refresh_mounts();
        }
        Ok(others.map(|other| other.is_some() && ready.next() == Some(true)))
    }

    /// Makes `handle` readable when a call of [`Self::wait`] with these arguments would return. The caller must then
    /// still make that call, with a deadline that has passed, to consume what woke it.
    pub fn arm(
        &self,
        handle: &mut PollHandle,
        deadline: Option<Duration>,
        is_coalescing: bool,
        others: &[Option<Readiness<'_>>],
    ) -> io::Result<()> {
        handle.arm(self.poll_requests(is_coalescing, others), deadline)
    }

    /// Lists what a wait includes, in this order: the waker, `others`, and the watch manager's descriptors.
    fn poll_requests<'a>(
        &'a self,
        is_coalescing: bool,
        others: &[Option<Readiness<'a>>],
    ) -> ArrayVec<PollRequest<'a>, MAX_POLL_REQUESTS> {
        let mut requests = ArrayVec::new();
        requests.push((self.waker.as_fd(), PollFor::Input));
        for other in others.iter().flatten() {
            requests.push(match *other {
                Readiness::Readable(fd) => (fd, PollFor::Input),
                Readiness::StdoutClosed => (rustix::stdio::stdout(), PollFor::Nothing),
            });
        }
        if !is_coalescing && let Some(manager) = &self.watch_manager {
            requests.extend(manager.descriptors());
        }
        requests
    }

    /// Creates a poller that is readable while one of the kernel's queues of source events has unread events.
    ///
    /// The poller covers the queues that are open now, and does not keep them open. Another process can be given it,
    /// to see whether this one is reading its events. On macOS this fails with [`io::ErrorKind::Unsupported`].
    pub fn event_poller(&self) -> io::Result<Poller> {
        match &self.watch_manager {
            Some(manager) => manager.event_poller(),
            None => Poller::new(),
        }
    }

    /// Returns the waker with which another thread ends [`Self::wait`].
    pub fn waker(&self) -> &Arc<Waker> {
        &self.waker
    }

    /// Returns whether the directory that was opened has been deleted, so that it can never come back.
    pub fn root_was_removed(&self) -> bool {
        self.root.was_removed()
    }

    /// Returns how much has been listed, checked and hashed since the root was opened.
    pub fn progress(&self) -> Progress {
        self.root.progress()
    }

    /// Returns the least preferred kernel API that watches any source directory.
    pub fn kernel_api(&self) -> Option<KernelApi> {
        self.watch_manager.as_ref()?.kernel_api()
    }

    /// Returns the number of kernel watches and marks that are held.
    pub fn watches(&self) -> usize {
        self.watch_manager.as_ref().map_or(0, WatchManager::watches)
    }

    /// Returns how many distinct auxiliary watches a system that does not watch has been asked for. After one scan,
    /// that is about how many the root needs.
    pub fn wanted_outside(&self) -> usize {
        self.wanted_outside.len()
    }

    /// Returns why the last directory that got no watch got none. A system that does not watch gives no reason.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.watch_manager.as_ref()?.shortage()
    }

    /// Counts the queued events of excluded trees, and returns whether every event so far has been counted.
    pub fn flush_churn(&mut self) -> bool {
        self.watch_manager.as_mut().is_some_and(WatchManager::flush_churn)
    }
}

/// Returns the device and inode numbers of this process's standard output and error.
fn own_outputs() -> Vec<(u64, u64)> {
    let streams = [rustix::stdio::stdout(), rustix::stdio::stderr()];
    let stats = streams.into_iter().filter_map(|fd| rustix::fs::fstat(fd).ok()).map(|raw| convert(&raw));
    stats.map(|stat| (stat.device, stat.inode)).collect()
}
