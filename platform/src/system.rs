//! The platform trait, put together from the parts.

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

/// Past this many, workers only contend for the directory cache and the descriptor table.
const MOST_WORKERS: usize = 32;
/// Descriptors that sweeps leave for the standard streams, the queues and git.
const RESERVED_DESCRIPTORS: u64 = 16;

/// What a [`System`] is made with.
#[derive(Clone, Debug, Default)]
pub struct SystemOptions {
    /// How to place watches. With none, every directory is polled, which also suits one scan.
    pub watching: Option<WatchOptions>,
    /// Whether a file that standard output or error goes to is hidden from the engine.
    pub hide_own_output: bool,
    /// Where git's configuration is.
    pub git: GitVariables,
}

/// What a wait also ends for.
#[derive(Clone, Copy, Debug)]
pub enum Readiness<'a> {
    /// Something can be read.
    Readable(BorrowedFd<'a>),
    /// Nobody reads standard output any more.
    StdoutClosed,
}

/// One root on this machine.
pub struct System {
    pub(crate) root: Arc<Root>,
    pub(crate) buffer: Buffer,
    pub(crate) watch_manager: Option<WatchManager>,
    /// How many watches outside source were asked for in vain.
    pub(crate) wanted_outside: usize,
    pub(crate) workers: usize,
    pub(crate) descriptors_each: usize,
    pub(crate) pool: Option<Pool>,
    pub(crate) hash_threads: HashThreads,
    pub(crate) git: GitRunner,
    waker: Arc<Waker>,
}

impl System {
    /// Opens the directory at the absolute path `root`.
    pub fn open(root: &[u8], options: &SystemOptions) -> io::Result<Self> {
        let streams =
            [rustix::stdio::stdout(), rustix::stdio::stderr()].into_iter().filter(|_| options.hide_own_output);
        let outputs = streams.filter_map(|fd| rustix::fs::fstat(fd).ok()).map(|raw| convert(&raw));
        let root = Arc::new(Root::open(root, outputs.map(|stat| (stat.device, stat.inode)).collect())?);
        // Half of what is left, since a library shares the process's descriptors.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare = usize::try_from(limit.saturating_sub(RESERVED_DESCRIPTORS) / 2).unwrap_or(usize::MAX);
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let workers = cores.min(MOST_WORKERS).min(spare / 4).max(1);
        let waker = Arc::new(Waker::new()?);
        Ok(Self {
            buffer: Buffer::new(READ_BUFFER)?,
            watch_manager: options.watching.map(|watching| WatchManager::new(&root, watching)),
            wanted_outside: 0,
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
            manager.look_at_mounts();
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

    /// Whether the directory that was opened is deleted, so that it can never be back.
    pub fn root_was_removed(&self) -> bool {
        self.root.was_removed()
    }

    /// How much has been looked at.
    pub fn progress(&self) -> Progress {
        self.root.progress()
    }

    /// The least preferred facility that covers any source.
    pub fn kernel_api(&self) -> Option<KernelApi> {
        self.watch_manager.as_ref()?.kernel_api()
    }

    /// Every kernel watch and mark held.
    pub fn watches(&self) -> usize {
        self.watch_manager.as_ref().map_or(0, WatchManager::watches)
    }

    /// How many watches outside source a system that does not watch has been asked for.
    pub fn wanted_outside(&self) -> usize {
        self.wanted_outside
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
