//! The platform trait over the fake disk and kernel. Under stress, any call may fail or race with an edit.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::io::Cursor;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use treewake_engine::Digest;
use treewake_engine::job::{Job, Prior};
use treewake_engine::limits::MAX_PATH;
use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, Event, Events, Fault, Files, Interest, Jobs, Kind, Place, Reading, Stat, WatchFault,
    WatchHints, WatchId, WatchMode,
};

use crate::disk::{Disk, Ino, Node};
use crate::git::{FakeGit, GitScript};
use crate::kernel::Kernel;
use crate::work::{self, ROOT};

const EMFILE: i32 = 24;

/// How the simulated platform learns of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Covering {
    Watches,
    /// Watches are refused at random moments.
    Scarce,
    Polling,
    Stream,
    /// One stream covers the tree and watches cover what is outside it, as on macOS.
    Fsevents,
}

/// The disk and the kernel, which outlive an engine and can be shared by several.
pub(crate) struct World {
    pub(crate) disk: Disk,
    pub(crate) kernel: Kernel,
    pub(crate) random: Rng,
    /// One call in this many races with an edit. Zero means that none does.
    pub(crate) race_odds: u32,
    /// One call in this many fails. Zero means that none does.
    pub(crate) fault_odds: u32,
    /// The paths for which every call fails.
    pub(crate) failing: Vec<String>,
    /// The paths that never hold still while they are read.
    pub(crate) restless: Vec<String>,
    /// Whether the hash threads never finish.
    pub(crate) hash_threads_stuck: bool,
    /// Every path that was opened or listed.
    pub(crate) opened: Vec<String>,
    /// How the simulated git behaves.
    pub(crate) git: GitScript,
    /// How many files jobs have checked or read.
    pub(crate) files_checked: usize,
    /// The length of the longest path below the root that the platform takes.
    pub(crate) max_path: usize,
    root: Ino,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut disk = Disk::new();
        disk.mkdir_all(ROOT);
        work::init_repository(&mut disk, ROOT);
        let mut kernel = Kernel::default();
        kernel.capacity = 1000;
        Self {
            root: disk.find(ROOT).expect("the root"),
            disk,
            kernel,
            random: Rng::with_seed(seed),
            race_odds: 0,
            fault_odds: 0,
            failing: Vec::new(),
            restless: Vec::new(),
            hash_threads_stuck: false,
            opened: Vec::new(),
            files_checked: 0,
            max_path: MAX_PATH,
            git: Default::default(),
        }
    }

    /// Edits the disk, and lets the kernel report that.
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut Disk, &mut Rng)) {
        edit(&mut self.disk, &mut self.random);
        for notice in std::mem::take(&mut self.disk.notices) {
            self.kernel.deliver(&notice, &mut self.random);
        }
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        odds > 0 && self.random.u32(..odds) == 0
    }

    /// Looks a path up, which is the moment at which races and faults happen.
    fn find(&mut self, path: &str) -> Result<Ino, Fault> {
        if self.one_in(self.race_odds) {
            self.edit(work::edit);
        }
        if self.one_in(self.fault_odds) || self.failing.iter().any(|failing| failing == path) {
            return Err(Fault::Transient(EMFILE));
        }
        self.disk.find(path)
    }

    fn open(&mut self, path: &str) -> Result<(Stat, Node), Fault> {
        let ino = self.find(path)?;
        self.opened.push(path.to_owned());
        Ok((self.disk.stat(ino), self.disk.read(ino)?.clone()))
    }

    fn hash(&mut self, path: &str, prior: Prior, takes_large: bool) -> Reading {
        match self.find(path).map(|ino| self.disk.stat(ino)) {
            Ok(stat) if prior == Prior::Known(Some(stat.fingerprint)) => return Reading::Unchanged,
            Ok(Stat { kind: Kind::File(_), .. }) => {}
            other => return Reading::Failed(other.err().unwrap_or(Fault::Absent)),
        }
        match self.open(path) {
            Ok((stat, Node::File(_, bytes))) if bytes.starts_with(b"L") && !takes_large => Reading::Large(stat),
            Ok(_) if self.one_in(self.fault_odds) || self.restless.iter().any(|restless| restless == path) => {
                Reading::Unstable
            }
            Ok((stat, Node::File(_, bytes))) => Reading::Hashed(stat, Digest::of(&bytes)),
            other => Reading::Failed(other.err().unwrap_or(Fault::Absent)),
        }
    }

    fn run(&mut self, job: &mut Job) {
        match job {
            Job::List(listing) => {
                let dir = inside(listing.path());
                if !listing.try_confirm(|| self.find(&dir).ok().map(|ino| self.disk.stat(ino))) {
                    let result = self.open(&dir).and_then(|(_, node)| {
                        let Node::Dir(children) = node else { return Err(Fault::Absent) };
                        for (name, ino) in children {
                            match self.disk.stat(ino).kind {
                                Kind::File(_) => listing.add_file(name.as_bytes()),
                                Kind::Directory => listing.add_dir(name.as_bytes()),
                                Kind::Other => {}
                            }
                        }
                        Ok(())
                    });
                    listing.finish(result);
                    listing.add_stamp(|| self.find(&dir).ok().map(|ino| self.disk.stat(ino)));
                }
                while let Some(name) = listing.next_to_stat()
                    && !self.one_in(self.fault_odds)
                {
                    self.files_checked += 1;
                    let path = format!("{}/{}", inside(listing.path()), text(name));
                    listing.add_stat(self.find(&path).map(|ino| self.disk.stat(ino)).ok());
                }
            }
            Job::Read(reads) => {
                for index in reads.indexes() {
                    self.files_checked += 1;
                    let request = reads.request(index);
                    let path = format!("{}/{}", inside(request.dir), text(request.name));
                    reads.answer(index, self.hash(&path, request.prior, false));
                }
            }
        }
    }
}

fn text(path: &[u8]) -> &str {
    str::from_utf8(path).expect("a name that the simulator made")
}

fn inside(path: &[u8]) -> String {
    if path.is_empty() { ROOT.into() } else { format!("{ROOT}/{}", text(path)) }
}

fn absolute(place: Place<'_>) -> String {
    match place {
        Place::Inside(path) => inside(path),
        Place::Outside(path) | Place::OutsideLink(path) => String::from_utf8_lossy(path).into(),
    }
}

/// One engine's platform.
pub(crate) struct Machine {
    world: Rc<RefCell<World>>,
    covering: Covering,
    /// The outstanding jobs, each with whether it has been run. A job is run at one random moment and reported at
    /// another.
    jobs: Vec<(Job, bool)>,
    /// The path that each hash thread has, and its result once that is known.
    hash_threads: [Option<(String, Option<Reading>)>; 2],
    pub(crate) git: FakeGit,
    /// The CPU time so far, which each job adds to.
    pub(crate) cpu_time: Duration,
    /// The excluded directories whose churn is being counted.
    pub(crate) counted: BTreeSet<String>,
}

impl Machine {
    pub(crate) fn new(world: &Rc<RefCell<World>>, covering: Covering) -> Self {
        world.borrow_mut().kernel.is_stream |= covering == Covering::Stream;
        if covering == Covering::Fsevents {
            world.borrow_mut().kernel.fsevents = Some(Default::default());
        }
        let (jobs, hash_threads, git, cpu_time, counted) = Default::default();
        Self { world: Rc::clone(world), covering, jobs, hash_threads, git, cpu_time, counted }
    }

    pub(crate) fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    /// Returns whether a real platform's wait would end at once.
    pub(crate) fn is_awake(&self) -> bool {
        let has_events = self.covering != Covering::Polling && self.world().kernel.queued() > 0;
        has_events
            || self.git.is_awake()
            || (self.hash_threads.iter().any(Option::is_some) && !self.world().hash_threads_stuck)
    }

    fn has_watch(&self) -> bool {
        self.covering == Covering::Watches || (self.covering == Covering::Scarce && !self.world().one_in(3))
    }
}

impl Files for Machine {
    type Reader = Cursor<Vec<u8>>;

    fn stat(&mut self, place: Place<'_>) -> Result<Stat, Fault> {
        let mut world = self.world();
        world.find(&absolute(place)).map(|ino| world.disk.stat(ino))
    }

    fn open(&mut self, place: Place<'_>) -> Result<(Stat, Self::Reader), Fault> {
        match self.world().open(&absolute(place))? {
            (stat, Node::File(_, bytes)) if !stat.is_symlink() => Ok((stat, Cursor::new(bytes))),
            _ => Err(Fault::Absent),
        }
    }

    fn hash(&mut self, path: &[u8], _: &Stat) -> Reading {
        self.world().hash(&inside(path), Prior::Listed, false)
    }

    fn max_path(&self) -> usize {
        self.world().max_path
    }

    fn root_is_intact(&mut self) -> bool {
        let world = self.world();
        world.disk.find(ROOT) == Ok(world.root)
    }
}

impl Events for Machine {
    fn watch(&mut self, path: &[u8], _: WatchHints) -> Result<WatchMode, WatchFault> {
        if self.covering == Covering::Fsevents
            && let Some(stream) = &mut self.world().kernel.fsevents
        {
            if stream.exclusions.cover(path) {
                stream.restart();
            }
            return Ok(WatchMode::Stream);
        }
        if !self.has_watch() {
            return Ok(if self.covering == Covering::Stream { WatchMode::Stream } else { WatchMode::Poll });
        }
        let mut world = self.world();
        let ino = world.find(&inside(path)).map_err(WatchFault::Path)?;
        match world.disk.read(ino).map_err(WatchFault::Path)? {
            Node::Dir(_) => Ok(WatchMode::Watch(world.kernel.watch(ino, None))),
            _ => Err(WatchFault::Path(Fault::Absent)),
        }
    }

    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        if !self.has_watch() && self.covering != Covering::Fsevents {
            return Ok(None);
        }
        let mut world = self.world();
        let ino = world.find(&absolute(Place::Outside(path)))?;
        match (world.disk.read(ino)?, interest) {
            (Node::File(..) | Node::Fifo, Interest::Arrivals | Interest::Removals) => Err(Fault::Absent),
            _ => Ok(Some(world.kernel.watch(ino, Some(interest)))),
        }
    }

    fn unwatch(&mut self, watch: WatchId, _: Place<'_>) {
        self.world().kernel.unwatch(watch);
    }

    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool {
        if self.covering == Covering::Polling {
            return false;
        }
        let mut world = self.world();
        let max_events = world.random.usize(..12);
        world.kernel.drain(max_events, sink);
        world.kernel.queued() > 0
    }

    fn fence(&mut self) {
        if matches!(self.covering, Covering::Watches | Covering::Scarce) {
            let kernel = &mut self.world().kernel;
            kernel.before_fence = kernel.queued();
        }
    }

    fn fence_passed(&self) -> bool {
        self.covering == Covering::Polling || self.world().kernel.before_fence == 0
    }
}

impl ChurnWatches for Machine {
    fn start_counting(&mut self, path: &[u8], _: ChurnCounter, _: bool) {
        self.counted.insert(inside(path));
    }

    fn stop_counting(&mut self, path: &[u8]) {
        assert!(self.counted.remove(&inside(path)), "counting was not started");
    }
}

impl Jobs for Machine {
    fn workers(&self) -> usize {
        1
    }

    fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    fn submit(&mut self, job: Job) {
        self.cpu_time += Duration::from_micros(100);
        self.jobs.push((job, false));
    }

    fn complete(&mut self) -> (Option<Job>, Duration) {
        let mut world = self.world.borrow_mut();
        let took = Duration::from_micros(*world.random.choice(&[100, 4000, 4000]).expect("a duration"));
        let index = world.random.usize(..self.jobs.len());
        let (job, is_done) = &mut self.jobs[index];
        if std::mem::replace(is_done, true) {
            return (Some(self.jobs.remove(index).0), took);
        }
        world.run(job);
        (None, took)
    }

    fn rest(&mut self) {
        assert!(self.jobs.is_empty(), "told to rest with jobs outstanding");
        let World { disk, kernel, .. } = &mut *self.world();
        let is_dir = |path: &String| disk.find(path).is_ok_and(|ino| disk.stat(ino).kind == Kind::Directory);
        let tops = disk.paths_below(ROOT).into_iter().filter(is_dir).map(|path| Vec::from(&path[ROOT.len() + 1..]));
        if self.covering == Covering::Fsevents
            && let Some(stream) = &mut kernel.fsevents
            && stream.exclusions.plan(tops.filter(|name| !name.contains(&b'/')).collect())
        {
            stream.restart();
        }
    }

    fn hash_threads(&self) -> usize {
        self.hash_threads.len()
    }

    fn start_hash(&mut self, slot: usize, path: &[u8]) {
        assert!(self.hash_threads[slot].replace((inside(path), None)).is_none(), "a busy hash thread was given a file");
    }

    fn cancel_hash(&mut self, slot: usize) {
        self.hash_threads[slot].as_mut().expect("a busy hash thread").1.get_or_insert(Reading::Unstable);
    }

    fn finish_hash(&mut self) -> Option<(usize, Reading)> {
        let mut world = self.world.borrow_mut();
        let slot = world.random.usize(..8);
        if world.hash_threads_stuck {
            return None;
        }
        let (path, result) = self.hash_threads.get_mut(slot)?.as_mut()?;
        if result.is_none() {
            *result = Some(world.hash(path, Prior::Known(None), true));
            return None;
        }
        Some((slot, self.hash_threads[slot].take()?.1?))
    }
}
