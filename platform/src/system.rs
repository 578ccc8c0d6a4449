//! The platform trait, put together from the parts.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use treewake_engine::job::Job;
use treewake_engine::limits::READ_BUFFER;
use treewake_engine::platform::{
    Cover, Event, Events, Fault, Files, Git, GitEnvironment, GitFault, Interest, Jobs, Kind, Place, Reading, Stat,
    Tallies, TallyWork, WatchFault, WatchId,
};
use treewake_engine::{Counters, Exclusion};

use crate::git::GitVariables;
use crate::lanes::Lanes;
use crate::memory::{self, Buffer};
use crate::pool::Pool;
use crate::read::hash_small;
use crate::root::{Progress, READING, Root};
use crate::stat::{convert, fault, with_c_path};
use crate::wait::{MOST_WISHES, Want, wait};
use crate::watch::{Facility, Ladder, WatchOptions};
use crate::{clock, git};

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
    root: Arc<Root>,
    buffer: Buffer,
    ladder: Option<Ladder>,
    /// How many watches outside source were asked for in vain.
    wanted_outside: usize,
    workers: usize,
    descriptors_each: usize,
    pool: Option<Pool>,
    lanes: Lanes,
    git_variables: GitVariables,
    git_environment: GitEnvironment,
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
        Ok(Self {
            buffer: Buffer::new(READ_BUFFER)?,
            ladder: options.watching.map(|watching| Ladder::new(&root, watching)),
            wanted_outside: 0,
            workers,
            descriptors_each: spare / workers / 2,
            pool: None,
            lanes: Lanes::new(&root, (cores + 1).clamp(2, 8).min(spare / 4).max(1))?,
            git_environment: git::environment(&options.git),
            git_variables: options.git.clone(),
            root,
        })
    }

    /// Sleeps until there is a lane's result, a signal or `deadline`, or one of at most four `others` is ready, or unless it
    /// `is_napping` an event. Says which of the others are.
    pub fn wait<const N: usize>(
        &mut self,
        deadline: Option<Duration>,
        is_napping: bool,
        others: [Option<Readiness<'_>>; N],
    ) -> io::Result<[bool; N]> {
        let mut wishes = ArrayVec::<_, MOST_WISHES>::new();
        wishes.push((self.lanes.bell().as_fd(), Want::Input));
        wishes.extend(others.iter().flatten().map(|other| match *other {
            Readiness::Readable(fd) => (fd, Want::Input),
            Readiness::StdoutClosed => (rustix::stdio::stdout(), Want::Nothing),
        }));
        wishes.extend(self.ladder.iter().filter(|_| !is_napping).flat_map(Ladder::descriptors));
        let met = wait(wishes.iter().copied(), deadline)?;
        let mounts_changed = wishes.into_iter().zip(met).any(|((_, want), is_met)| is_met && want == Want::Notice);
        let mut met = met.into_iter();
        if met.next() == Some(true) {
            self.lanes.bell().clear();
        }
        let others = others.map(|other| other.is_some() && met.next() == Some(true));
        self.ladder.iter_mut().filter(|_| mounts_changed).for_each(Ladder::look_at_mounts);
        Ok(others)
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
    pub fn facility(&self) -> Option<Facility> {
        self.ladder.as_ref()?.facility()
    }

    /// Every kernel watch and mark held.
    pub fn watches(&self) -> usize {
        self.ladder.as_ref().map_or(0, Ladder::watches)
    }

    /// How many watches outside source a system that does not watch has been asked for.
    pub fn wanted_outside(&self) -> usize {
        self.wanted_outside
    }

    /// Why directories are polled, and the remedy.
    pub fn polling_reason(&self) -> String {
        self.ladder.as_ref().and_then(Ladder::polling_reason).unwrap_or_else(|| "--backend is poll; choose auto".into())
    }

    /// What has been counted in excluded trees, all that is queued included, and whether that is everything.
    pub fn tallied(&mut self) -> Option<(&Counters, bool)> {
        self.ladder.as_mut()?.tallied()
    }
}

impl Files for System {
    type Reader = File;

    fn stat(&mut self, place: Place<'_>) -> Result<Stat, Fault> {
        let stat = match place {
            Place::Inside(path) => self.root.stat_inside(path),
            Place::Outside(path) => with_c_path(path, c"/", |path| rustix::fs::stat(path)).map(|raw| convert(&raw)),
            Place::OutsideLink(path) => with_c_path(path, c"/", |path| self.root.stat_at(CWD, path)),
        };
        stat.map_err(fault)
    }

    fn open(&mut self, place: Place<'_>) -> Result<(Stat, File), Fault> {
        let is_regular = |stat: &Stat| matches!(stat.kind, Kind::File(_)) && !stat.is_symlink();
        Some(self.stat(place)?).filter(is_regular).ok_or(Fault::Absent)?;
        let fd = match place {
            Place::Inside(path) => self.root.open_inside(path, READING),
            Place::Outside(path) => {
                with_c_path(path, c"/", |path| rustix::fs::open(path, READING | OFlags::CLOEXEC, Mode::empty()))
            }
            Place::OutsideLink(path) => with_c_path(path, c"/", |path| self.root.open_at(CWD, path, READING)),
        };
        let fd = fd.map_err(fault)?;
        let stat = Some(self.root.stat_open(fd.as_fd())?).filter(is_regular).ok_or(Fault::Absent)?;
        Ok((stat, fd.into()))
    }

    fn hash(&mut self, path: &[u8], seen: &Stat) -> Reading {
        hash_small(&self.root, path, seen, &mut self.buffer)
    }

    fn root_is_intact(&mut self) -> bool {
        self.root.is_intact()
    }
}

impl Events for System {
    fn watch(&mut self, path: &[u8], was_watched: bool) -> Result<Cover, WatchFault> {
        self.ladder.as_mut().map_or(Ok(Cover::Poll), |ladder| ladder.watch(path, was_watched))
    }

    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        self.wanted_outside = self.wanted_outside.saturating_add(1);
        self.ladder.as_mut().map_or(Ok(None), |ladder| ladder.watch_outside(path, interest))
    }

    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>) {
        self.ladder.iter_mut().for_each(|ladder| ladder.unwatch(watch, last_seen));
    }

    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool {
        self.ladder.as_mut().is_some_and(|ladder| ladder.drain(sink))
    }

    fn fence(&mut self) {
        self.ladder.iter_mut().for_each(Ladder::fence);
    }

    fn fence_passed(&self) -> bool {
        self.ladder.as_ref().is_none_or(Ladder::fence_passed)
    }
}

impl Tallies for System {
    fn start_tally(&mut self, path: &[u8], exclusion: Exclusion, is_new: bool) {
        self.ladder.iter_mut().for_each(|ladder| ladder.start_tally(path, exclusion, is_new));
    }

    fn end_tally(&mut self, path: &[u8]) {
        self.ladder.iter_mut().for_each(|ladder| ladder.end_tally(path));
    }

    fn tally(&mut self, now: Duration, may_arm: bool) -> TallyWork {
        self.ladder.as_mut().map(|ladder| ladder.tally(now, may_arm)).unwrap_or_default()
    }
}

impl Jobs for System {
    fn workers(&self) -> usize {
        self.workers
    }

    fn cpu_time(&self) -> Duration {
        clock::cpu_time()
    }

    fn submit(&mut self, job: Job) {
        self.pool.get_or_insert_with(|| Pool::new(&self.root, self.workers, self.descriptors_each)).submit(job);
    }

    fn complete(&mut self) -> Option<Job> {
        self.pool.as_mut()?.complete()
    }

    fn rest(&mut self) {
        self.pool = None;
        self.ladder.iter_mut().for_each(Ladder::rest);
        memory::trim();
    }

    fn lanes(&self) -> usize {
        self.lanes.count()
    }

    fn start_aside(&mut self, lane: usize, path: &[u8]) {
        self.lanes.start(lane, path);
    }

    fn cancel_aside(&mut self, lane: usize) {
        self.lanes.cancel(lane);
    }

    fn finish_aside(&mut self) -> Option<(usize, Reading)> {
        self.lanes.finish()
    }
}

impl Git for System {
    fn git_environment(&self) -> &GitEnvironment {
        &self.git_environment
    }

    fn git(&mut self, arguments: &[&[u8]], sink: &mut dyn FnMut(&[u8])) -> Result<(), GitFault> {
        git::run(&self.git_variables, arguments, sink)
    }
}
