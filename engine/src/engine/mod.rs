//! Keeping the tree equal to the disk.
//!
//! Events only make names dirty (`ingress`, `dirty`). Those are worked off in *rounds* (`round`): first the directories whose
//! rules may have changed (`reload`), then the dirty names (`names`), then the directories that those turned up
//! (`sweep`, `merge`). A round's changes go out as a batch (`batch`). Large and restless files leave the round and come
//! back when they are hashed (`background`), and so do rules that wait for git (`git_waits`). `schedule` says when a
//! round starts, and audits and polls run between the other rounds (`periodic`). `dir_state` has the life of a
//! directory. A restart begins from a stored manifest (`restore`), and leaves out most listings (`stamps`).
//!
//! Each step has a budget, and all work that grows with the tree stops when that is spent and goes on in the next step.

mod background;
mod barrier;
mod batch;
mod deferred;
mod dir_state;
mod dirty;
mod edit;
mod excluded;
mod file_pass;
mod git_waits;
mod index_changes;
mod ingress;
mod links;
mod merge;
mod names;
mod on_disk;
mod paths;
mod periodic;
mod problems;
mod reload;
mod removal;
mod restore;
mod round;
mod scarcity;
mod schedule;
mod stamps;
mod sweep;
mod touches;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use self::background::BackgroundHashes;
use self::barrier::Barrier;
pub use self::barrier::Ticket;
use self::batch::Batch;
use self::deferred::DeferredEvents;
use self::dir_state::DirState;
use self::dirty::DirtySet;
use self::git_waits::GitWaits;
use self::links::Links;
use self::paths::Paths;
use self::periodic::PeriodicSweep;
use self::problems::Problems;
pub use self::problems::{Problem, ProblemKind};
use self::round::Round;
use self::schedule::Schedule;
use self::stamps::Stamps;
use self::sweep::Sweep;
use self::touches::Touches;
use self::watches::WatchMap;
use crate::budget::Budget;
use crate::churn::Counters;
use crate::error::Error;
use crate::inputs::{AuxWatch, Inputs};
use crate::limits::{DIRTY_RING, MAX_BATCH, STEP_BUDGET};
use crate::platform::Platform;
use crate::rules::{Policy, Rules};
use crate::time::Now;
use crate::tree::Tree;

/// The settings that an engine is made with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The flags that say what is source.
    pub policy: Policy,
    /// The absolute path of treewake's state, which is never source.
    pub state_dir: Option<Vec<u8>>,
    /// How long it must be quiet before a batch is published.
    pub settle: Duration,
    /// The time between audits, which are sweeps for what kernels do not report.
    pub audit: Option<Duration>,
    /// The least time between sweeps of what has no watch.
    pub poll_interval: Duration,
    /// The size in bytes of the ring of dirty names.
    pub ring_bytes: usize,
    /// How much work each part of a step may do, in units of about 100 ns.
    pub step_budget: usize,
    /// A round that has made this many changes publishes them before it goes on.
    pub max_batch: usize,
    /// Whether the platform is told of excluded trees, to count what happens in them.
    pub counts_churn: bool,
    /// Whether files are read. If not, only the directories are found.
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
            step_budget: STEP_BUDGET,
            max_batch: MAX_BATCH,
            counts_churn: false,
            reads_files: true,
        }
    }
}

/// What the caller of [`Engine::step`] does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// There is more to do, so the caller steps again.
    Busy,
    /// There is news, or a barrier has passed. The tree, its changes and its digest hold until the next step.
    Settled,
    /// There is nothing to do. The caller waits for the platform, but no longer than until this time, and steps again.
    Idle(Option<Duration>),
}

/// The engine's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// How many watches are on source directories.
    pub source_watches: usize,
    /// How many directories one stream covers.
    pub streamed_dirs: usize,
    /// How many directories only polling covers.
    pub polled_dirs: usize,
    /// How often events were lost. All losses before one rescan count once.
    pub overflows: u64,
    /// How often the whole tree was swept, not counting the first scan and audits.
    pub rescans: u64,
    /// How many bytes the ring of dirty names holds.
    pub queue_capacity: usize,
    /// The most bytes that the ring has held.
    pub queue_high_water: usize,
    /// Whether excluded names in source directories may have come or gone uncounted.
    pub missed_churn: bool,
    /// How many files git tracks, which is a guess at how many the first scan will find.
    pub tracked_files: usize,
}

/// The source tree under one root, and all that keeps it current. While nobody steps it, the tree stands still.
pub struct Engine<P> {
    platform: P,
    /// The time of the current step.
    now: Now,
    budget: Budget,
    paths: Paths,
    tree: Tree<DirState>,
    rules: Rules,
    /// This moves whenever a verdict on a known file may have changed. It is never zero.
    rules_version: u32,
    inputs: Inputs,
    git_waits: GitWaits,
    watch_map: WatchMap,
    /// The watches that tell when the root may have gone.
    anchors: Vec<AuxWatch>,
    counters: Arc<Counters>,
    deferred: DeferredEvents,
    dirty: DirtySet,
    schedule: Schedule,
    round: Option<Round>,
    sweep: Sweep,
    /// The stamps of the first scan, if the owner keeps them.
    stamps: Option<Stamps>,
    periodic: Option<PeriodicSweep>,
    barrier: Barrier,
    batch: Batch,
    background: BackgroundHashes,
    links: Links,
    problems: Problems,
    /// What is kept for git, once it has asked.
    touches: Option<Box<Touches>>,
    max_batch: usize,
    counts_churn: bool,
    reads_files: bool,
    /// Whether excluded names may have come or gone uncounted.
    missed_churn: bool,
    /// Whether the platform has yet to watch some excluded directories.
    is_arming: bool,
    /// Whether the next sweep of the whole tree reads every file.
    wants_reread: bool,
    /// Whether the first scan has ended.
    ready: bool,
}

impl<P: Platform> Engine<P> {
    /// Makes an engine for the absolute path `root`. Its first [`Step::Settled`] ends the first scan.
    pub fn new(platform: P, root: &[u8], settings: Settings) -> Self {
        let max_path = platform.max_path();
        let mut engine = Self {
            now: Now::default(),
            paths: Paths::new(root, max_path),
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
            stamps: None,
            background: BackgroundHashes::new(platform.hash_threads()),
            links: Links::default(),
            problems: Problems::new(max_path),
            touches: None,
            counts_churn: settings.counts_churn,
            missed_churn: false,
            is_arming: false,
            reads_files: settings.reads_files,
            ready: false,
            budget: Budget::new(settings.step_budget),
            deferred: DeferredEvents::new(),
            periodic: None,
            batch: Batch::Open,
            max_batch: settings.max_batch.max(1),
            wants_reread: false,
            rules: Rules::new(settings.policy, settings.state_dir),
            platform,
        };
        engine.barrier();
        engine
    }

    /// Does a few milliseconds of work at most. After an error the engine must not be stepped again.
    pub fn step(&mut self, now: Now) -> Result<Step, Error> {
        self.now = now;
        // Whatever fails while the root is being removed is a symptom of that.
        self.work().map_err(|error| self.check_root().err().unwrap_or(error))
    }

    fn work(&mut self) -> Result<Step, Error> {
        self.budget.refill();
        if let Batch::Settling(cause) = self.batch {
            return Ok(self.advance_settling(cause));
        }
        if !self.commit_batch() {
            return Ok(Step::Busy);
        }
        self.collect_git_answers();
        self.raise_fence();
        let has_more_events = self.take_events()?;
        if !self.is_removing() {
            self.advance_background_hashes();
        }
        let churn_deadline = self.advance_churn_counting();
        if let Some(round) = self.round.take().or_else(|| self.start_round_if_due()) {
            self.budget.refill();
            return self.advance_round(round);
        }
        let deadlines = [self.schedule.deadline(), self.background.deadline(), churn_deadline];
        if has_more_events || self.is_arming {
            Ok(Step::Busy)
        } else {
            Ok(Step::Idle(deadlines.into_iter().flatten().min()))
        }
    }

    /// Returns a number that grows with every slice of real work, and stands still while the engine only waits.
    pub fn work_done(&self) -> u64 {
        self.budget.total()
    }

    /// Returns the time until which a wait need not end for events. Reading many at once costs far less than waking for
    /// each.
    pub fn coalesce_until(&self) -> Duration {
        self.schedule.coalesce_until
    }

    /// Asks for a [`Step::Settled`] that has every write which finished before this call.
    pub fn barrier(&mut self) -> Ticket {
        self.barrier.request()
    }

    /// Asks for a barrier with a sweep of the whole tree, which also finds what kernels do not report.
    pub fn rescan(&mut self) -> Ticket {
        self.stamps.iter_mut().for_each(Stamps::distrust);
        self.schedule.want_rescan(self.now);
        self.barrier()
    }

    /// Asks for a rescan that reads every file, whatever its stat says.
    pub fn reread(&mut self) -> Ticket {
        self.wants_reread = true;
        self.rescan()
    }

    /// Returns whether the barrier with this ticket has passed.
    pub fn has_passed(&self, ticket: Ticket) -> bool {
        self.barrier.has_passed(ticket)
    }

    /// Returns whether this [`Step::Settled`] has changes, or other problems than the one before.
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

    /// Returns the manifest, which is consistent only from a [`Step::Settled`] until the next step.
    pub fn tree(&self) -> &Tree<impl Sized + use<P>> {
        &self.tree
    }

    /// Returns the paths whose entries may be out of date, in path order, as of the last [`Step::Settled`].
    pub fn problems(&self) -> &[Problem] {
        self.problems.published()
    }

    /// Returns the counts of the excluded events.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Returns the figures as of now.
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

    /// Returns the platform.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// Returns the platform, for the caller to wait on.
    pub fn platform_mut(&mut self) -> &mut P {
        &mut self.platform
    }
}
