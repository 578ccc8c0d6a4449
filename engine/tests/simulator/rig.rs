//! An engine on the fake machine, with a clock that jumps and a reader that checks every batch.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use treewake_engine::limits::MAX_PATH;
use treewake_engine::{Engine, Entry, Error, Mode, Now, ProblemKind, Settings, Step, Ticket};

use crate::disk::Disk;
use crate::machine::{Covering, Machine, World};
use crate::work::ROOT;

/// A manifest, by path.
pub(crate) type Source = BTreeMap<String, Entry>;

/// A run that takes more steps than this is taken never to end.
const MAX_STEPS: usize = 1_000_000;

/// An engine under test, with its clock and its reader.
pub(crate) struct Rig {
    world: Rc<RefCell<World>>,
    pub(crate) engine: Engine<Machine>,
    /// The settings of this engine, and of the one that a restart makes.
    pub(crate) settings: Settings,
    pub(crate) elapsed: Duration,
    /// What a reader of the stream believes, which is nothing until the first scan ends.
    believed: Option<Source>,
    /// How many batches had news.
    pub(crate) batches: usize,
    /// The most changes in one batch.
    pub(crate) largest_batch: usize,
    /// The most work done in one step.
    pub(crate) largest_step: u64,
}

impl Rig {
    pub(crate) fn new(world: World, covering: Covering, settings: Settings) -> Self {
        Self::on(&Rc::new(RefCell::new(world)), covering, settings)
    }

    fn on(world: &Rc<RefCell<World>>, covering: Covering, settings: Settings) -> Self {
        let engine = Engine::new(Machine::new(world, covering), ROOT.as_bytes(), settings.clone());
        Self {
            world: Rc::clone(world),
            engine,
            settings,
            elapsed: Duration::ZERO,
            believed: None,
            batches: 0,
            largest_batch: 0,
            largest_step: 0,
        }
    }

    /// Returns a new engine on the same machine, with this one's manifest and stamps.
    pub(crate) fn restart(mut self, covering: Covering) -> Self {
        let mut next = Self::on(&self.world, covering, self.settings.clone());
        next.engine.use_stamps(self.engine.take_stamps().0);
        let now = Now { elapsed: Duration::ZERO, wall: self.world().disk.wall };
        let restored = next.engine.restore(now, |restore| {
            self.engine.tree().walk(|path, entry, stat| {
                restore(path, Some(entry), stat);
                Ok::<_, Error>(())
            })
        });
        restored.flatten().expect("a restored manifest");
        Self { believed: self.believed, ..next }
    }

    /// Forgets the batches and steps so far.
    pub(crate) fn reset_figures(&mut self) {
        self.batches = 0;
        self.largest_batch = 0;
        self.largest_step = 0;
    }

    pub(crate) fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Disk)) {
        self.world().edit(|disk, _| edit(disk));
    }

    /// Writes a file below the root, and makes its directories.
    pub(crate) fn write(&self, path: &str, content: &str) {
        let path = format!("{ROOT}/{path}");
        self.edit(|disk| disk.mkdir_all(path.rsplit_once('/').map_or(ROOT, |(dir, _)| dir)));
        self.edit(|disk| disk.write(&path, Mode::File, content.as_bytes()));
    }

    /// Moves both clocks on without stepping the engine.
    pub(crate) fn pass(&mut self, time: Duration) {
        self.elapsed += time;
        self.world().disk.wall += time.as_nanos() as i64;
    }

    pub(crate) fn try_step(&mut self) -> Result<Step, Error> {
        let now = Now { elapsed: self.elapsed, wall: self.world().disk.wall };
        let work_before = self.engine.work_done();
        let step = self.engine.step(now)?;
        self.largest_step = self.largest_step.max(self.engine.work_done() - work_before);
        if step == Step::Settled {
            self.read_batch();
        }
        Ok(step)
    }

    pub(crate) fn step(&mut self) -> Step {
        self.try_step().expect("a step")
    }

    /// Applies a batch to what the reader believes, and checks that this gives the tree.
    fn read_batch(&mut self) {
        let tree = self.engine.tree();
        let mut actual = Source::new();
        let walked = tree.walk(|path, entry, _| str::from_utf8(path).map(|path| _ = actual.insert(path.into(), entry)));
        assert!(walked.is_ok() && actual.len() == tree.entries());
        let believed = self.believed.get_or_insert_with(|| actual.clone());
        let mut last = String::new();
        for change in tree.changes() {
            let path = String::from_utf8_lossy(change.path.write(&mut [0; MAX_PATH])).into_owned();
            assert!(path > last && change.old != change.new, "{path} is out of order, or no change");
            let old = match change.new {
                Some(new) => believed.insert(path.clone(), new),
                None => believed.remove(&path),
            };
            assert_eq!(old, change.old, "{path}");
            last = path;
        }
        assert_eq!(*believed, actual, "the changes do not lead to the tree");
        for path in actual.keys() {
            let mut dirs = path.match_indices('/').map(|(end, _)| &path[..end]);
            assert!(!dirs.any(|dir| actual.contains_key(dir)), "{path} is below a file");
        }
        self.largest_batch = self.largest_batch.max(tree.changes().len());
        self.batches += usize::from(self.engine.has_news());
    }

    /// Steps, jumping over waits, until `done` holds or there would be nothing more to do before `until`.
    /// Returns the deadline that the engine was left with.
    fn run(&mut self, until: Duration, done: impl Fn(&Self) -> bool) -> Option<Duration> {
        for _ in 0..MAX_STEPS {
            match self.step() {
                _ if done(self) => return None,
                Step::Idle(_) if self.engine.platform().is_awake() => {}
                Step::Idle(Some(deadline)) if deadline <= until => self.pass(deadline.saturating_sub(self.elapsed)),
                Step::Idle(deadline) => return deadline,
                Step::Busy | Step::Settled => {}
            }
        }
        panic!("the engine never came to rest");
    }

    /// Lets this much time go by. Returns the deadline that is left.
    pub(crate) fn run_for(&mut self, time: Duration) -> Option<Duration> {
        let until = self.elapsed + time;
        let deadline = self.run(until, |_| false);
        self.pass(until - self.elapsed);
        deadline
    }

    /// Asks for a barrier, and steps until it has passed.
    pub(crate) fn barrier(&mut self) {
        let ticket = self.engine.barrier();
        self.pass_barrier(ticket);
    }

    /// Steps until a barrier has passed.
    pub(crate) fn pass_barrier(&mut self, ticket: Ticket) {
        self.run(self.elapsed + Duration::from_secs(60), |rig| rig.engine.has_passed(ticket));
        assert!(self.engine.has_passed(ticket), "the barrier did not pass");
    }

    pub(crate) fn believed(&self) -> &Source {
        self.believed.as_ref().expect("a first scan")
    }

    pub(crate) fn problems(&self) -> Vec<(&str, ProblemKind)> {
        self.engine
            .problems()
            .iter()
            .map(|problem| (str::from_utf8(&problem.path).unwrap_or("?"), problem.kind))
            .collect()
    }

    /// Checks the stream against an engine that has seen nothing before.
    #[track_caller]
    pub(crate) fn assert_exact(&self) {
        let settings = Settings { step_budget: Settings::default().step_budget, ..self.settings.clone() };
        let mut fresh = Self::on(&self.world, Covering::Polling, settings);
        fresh.run(Duration::MAX, |fresh| fresh.believed.is_some());
        let (ours, theirs) = (self.believed(), fresh.believed());
        let wrong = ours.keys().chain(theirs.keys()).filter(|&path| ours.get(path) != theirs.get(path));
        let wrong: Vec<_> = wrong.map(|path| (path, ours.contains_key(path), theirs.contains_key(path))).collect();
        assert!(wrong.is_empty(), "(path, in the stream, in a fresh scan): {wrong:?}");
        assert_eq!((self.engine.tree().digest(), self.problems()), (fresh.engine.tree().digest(), Vec::new()));
        assert_eq!(self.engine.platform().counted, fresh.engine.platform().counted);
        let (ours, dirs) = (self.engine.statistics(), fresh.engine.statistics().polled_dirs);
        assert!(ours.source_watches + ours.polled_dirs + ours.streamed_dirs == dirs, "{ours:?} for {dirs} directories");
    }
}
