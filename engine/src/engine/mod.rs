//! Keeping the tree equal to the disk.
//!
//! Events only mark (`ingress`). The marks are worked off in *rounds* (`round`): first the directories whose rules may
//! have changed (`reload`), then the dirty names (`names`), then the directories that those turned up (`sweep`). Large
//! and restless files leave the round and come back when they are hashed (`background`). `schedule` says when a round starts.

mod background;
mod dir_state;
mod edit;
mod excluded;
mod git_waits;
mod ingress;
mod links;
mod names;
mod paths;
mod problems;
mod reload;
mod restore;
mod round;
mod scarcity;
mod schedule;
mod sweep;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use self::background::BackgroundHashes;
use self::dir_state::DirState;
use self::git_waits::GitWaits;
use self::ingress::DirtySet;
use self::links::Links;
use self::paths::Paths;
use self::problems::Problems;
pub use self::problems::{Problem, ProblemKind};
use self::round::{Barrier, Round};
use self::schedule::Schedule;
use self::sweep::Sweep;
use self::watches::WatchMap;
use crate::churn::Counters;
use crate::error::Error;
use crate::inputs::{AuxWatch, Inputs};
use crate::limits::DIRTY_RING;
use crate::platform::Platform;
use crate::rules::{Policy, Rules};
use crate::time::Now;
use crate::tree::Tree;

/// What an engine is made with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What is source.
    pub policy: Policy,
    /// The absolute path of treewake's state, which is never source.
    pub state_dir: Option<Vec<u8>>,
    /// Quiet time before a batch.
    pub settle: Duration,
    /// Time between sweeps for what kernels do not report.
    pub audit: Option<Duration>,
    /// The least time between looks at what has no watch.
    pub poll_interval: Duration,
    /// The bytes in the ring of dirty names.
    pub ring_bytes: usize,
    /// Whether the platform is told of excluded trees, to count what happens in them.
    pub counts_churn: bool,
    /// Whether files are read. Without, only the directories are found.
    pub reads_files: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            state_dir: None,
            settle: Duration::from_millis(20),
            audit: Some(Duration::from_secs(600)),
            poll_interval: Duration::from_secs(2),
            ring_bytes: DIRTY_RING,
            counts_churn: false,
            reads_files: true,
        }
    }
}

/// What the caller of [`Engine::step`] does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Step again.
    Busy,
    /// There is news, or a barrier passed. The tree's changes and digest hold until the next step.
    Settled,
    /// Wait for the platform, but no longer than until this time, and then step again.
    Idle(Option<Duration>),
}

/// Names one request for a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// The engine's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Watches on source directories.
    pub source_watches: usize,
    /// Directories that one stream covers.
    pub streamed_dirs: usize,
    /// Directories that only polling covers.
    pub polled_dirs: usize,
    /// How often events were lost. All losses before one rescan count once.
    pub overflows: u64,
    /// Sweeps of the whole tree, the first scan and audits aside.
    pub rescans: u64,
    /// The bytes that the ring of dirty names holds.
    pub queue_capacity: usize,
    /// The most bytes that it has held.
    pub queue_high_water: usize,
    /// Excluded names in source directories may have come or gone uncounted.
    pub missed_churn: bool,
    /// A guess at how many files the first scan will find: those that git tracks.
    pub tracked_files: usize,
}

/// The source tree under one root, and all that keeps it current. While nobody steps it, the tree stands still.
pub struct Engine<P> {
    platform: P,
    now: Now,
    paths: Paths,
    tree: Tree<DirState>,
    rules: Rules,
    /// It moves whenever a verdict on a known file may have.
    rules_version: u32,
    inputs: Inputs,
    git_waits: GitWaits,
    watch_map: WatchMap,
    /// Watches that tell when the root may have gone.
    anchors: Vec<AuxWatch>,
    counters: Arc<Counters>,
    dirty: DirtySet,
    schedule: Schedule,
    round: Option<Round>,
    barrier: Barrier,
    sweep: Sweep,
    background: BackgroundHashes,
    links: Links,
    problems: Problems,
    counts_churn: bool,
    missed_churn: bool,
    is_arming: bool,
    reads_files: bool,
    /// The first scan has ended.
    ready: bool,
    /// The caller has been given the tree's changes, so the next step commits them.
    published: bool,
}

impl<P: Platform> Engine<P> {
    /// An engine for the absolute path `root`. Its first [`Step::Settled`] ends the first scan.
    pub fn new(platform: P, root: &[u8], settings: Settings) -> Self {
        let mut engine = Self {
            now: Now::default(),
            paths: Paths::new(root),
            tree: Tree::default(),
            rules_version: 1,
            inputs: Inputs::default(),
            git_waits: GitWaits::default(),
            watch_map: WatchMap::default(),
            anchors: Vec::new(),
            counters: Arc::default(),
            dirty: DirtySet::new(settings.ring_bytes),
            schedule: Schedule::new(&settings),
            round: None,
            barrier: Barrier::default(),
            sweep: Sweep::default(),
            background: BackgroundHashes::new(platform.hash_threads()),
            links: Links::default(),
            problems: Problems::default(),
            counts_churn: settings.counts_churn,
            missed_churn: false,
            is_arming: false,
            reads_files: settings.reads_files,
            ready: false,
            published: false,
            rules: Rules::new(settings.policy, settings.state_dir),
            platform,
        };
        engine.barrier();
        engine
    }

    /// Does a bounded piece of work. After an error the engine must not be stepped again.
    pub fn step(&mut self, now: Now) -> Result<Step, Error> {
        self.now = now;
        // Whatever fails while the root is being removed is a symptom of that.
        self.work().map_err(|error| self.check_root().err().unwrap_or(error))
    }

    fn work(&mut self) -> Result<Step, Error> {
        if std::mem::take(&mut self.published) {
            self.commit();
        }
        self.collect_git_answers();
        self.raise_fence();
        let more_queued = self.take_events()?;
        self.advance_background_hashes();
        let churn_deadline = self.advance_churn_counting();
        if self.round.is_some() || self.start_round_if_due()? {
            return self.advance_round();
        }
        let deadline =
            [self.schedule.deadline(), self.background.deadline(), churn_deadline].into_iter().flatten().min();
        Ok(if more_queued || self.is_arming { Step::Busy } else { Step::Idle(deadline) })
    }

    /// Until this time a wait need not end for events. Reading many at once costs far less than waking for each.
    pub fn nap_until(&self) -> Duration {
        self.schedule.nap_until
    }

    /// Asks for a [`Step::Settled`] that has every write which finished before this call.
    pub fn barrier(&mut self) -> Ticket {
        self.barrier.request()
    }

    /// Like [`Self::barrier`], but with a sweep of the whole tree, which also finds what kernels do not report.
    pub fn rescan(&mut self) -> Ticket {
        self.schedule.want_rescan(self.now);
        self.barrier()
    }

    /// Like [`Self::rescan`], but every file is read, whatever its stat says.
    pub fn reread(&mut self) -> Ticket {
        self.tree.forget_fingerprints();
        self.rescan()
    }

    /// Whether a barrier is behind us.
    pub fn has_passed(&self, ticket: Ticket) -> bool {
        self.barrier.has_passed(ticket)
    }

    /// Whether this [`Step::Settled`] has changes, or other problems than the one before.
    pub fn has_news(&self) -> bool {
        self.tree.changes().len() > 0 || self.problems.are_news()
    }

    /// Returns the latest ctime, in nanoseconds since the Unix epoch, among the files that this [`Step::Settled`] has
    /// added or modified.
    pub fn newest_ctime(&self) -> Option<i64> {
        self.tree.newest_ctime()
    }

    /// Returns a number that moves whenever a directory's rules or an index change, and so any verdict may have. A
    /// directory that is new to the tree does not move it.
    pub fn rules_version(&self) -> u32 {
        self.rules_version
    }

    /// The manifest. It is whole only at a [`Step::Settled`].
    pub fn tree(&self) -> &Tree<impl Sized + use<P>> {
        &self.tree
    }

    /// The paths whose entries cannot be vouched for, in path order, as of the last [`Step::Settled`].
    pub fn problems(&self) -> &[Problem] {
        self.problems.published()
    }

    /// What has been dropped at ingress.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The figures as of now.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            source_watches: self.watch_map.watches(),
            streamed_dirs: self.watch_map.streamed(),
            polled_dirs: self.watch_map.polled(),
            overflows: self.dirty.overflows,
            rescans: self.schedule.rescans(),
            queue_capacity: self.dirty.capacity(),
            queue_high_water: self.dirty.high_water,
            missed_churn: self.missed_churn || self.dirty.overflows > 0,
            tracked_files: self.rules.tracked_files(),
        }
    }

    /// The platform.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// The platform, to wait on.
    pub fn platform_mut(&mut self) -> &mut P {
        &mut self.platform
    }
}
