//! From an event to a counter or a mark. Nothing here reads the disk, and only a change to the rules can allocate.

use arrayvec::ArrayVec;

use super::Engine;
use super::dir_state::DirState;
use super::paths::Paths;
use crate::churn::{Category, Counters};
use crate::error::Error;
use crate::limits::MAX_NAME;
use crate::platform::{Event, Hint, Platform};
use crate::ring::{Consumer, Producer, ring};
use crate::rules::{Markers, Rules};
use crate::tree::{DirId, Tree};

/// In the ring, this stands for a listing of the directory. No name can be it.
pub(super) const RELIST: &[u8] = b"/";

/// What events have marked for the next round.
pub(super) struct DirtySet {
    producer: Producer,
    consumer: Consumer,
    /// Records in the ring that no round has claimed.
    unclaimed: usize,
    /// The newest of those. A new file gives several events in a row, and has no node to remember that it is queued.
    newest: (DirId, ArrayVec<u8, MAX_NAME>),
    /// Directories whose rules may have changed, each once.
    pub(super) stale_rules: Vec<DirId>,
    /// Some of those were put there by a read, and not by an event.
    pub(super) has_read_rules: bool,
    /// Something that was unreadable may no longer be.
    pub(super) retry_problems: bool,
    pub(super) overflows: u64,
    pub(super) high_water: usize,
}

impl DirtySet {
    pub(super) fn new(ring_bytes: usize) -> Self {
        let (producer, consumer) = ring(ring_bytes);
        Self {
            producer,
            consumer,
            unclaimed: 0,
            newest: (DirId::ROOT, ArrayVec::new()),
            stale_rules: Vec::with_capacity(64),
            has_read_rules: false,
            retry_problems: false,
            overflows: 0,
            high_water: 0,
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.consumer.capacity()
    }

    /// While this holds, events are left with the kernel, whose queue is the larger.
    pub(super) fn is_half_full(&self) -> bool {
        self.consumer.used() >= self.capacity() / 2
    }

    /// An empty name stands for the directory itself. Returns false if the ring is full.
    fn push(&mut self, dir: DirId, name: &[u8]) -> bool {
        if self.unclaimed > 0 && self.newest.0 == dir && self.newest.1[..] == *name {
            return true;
        }
        let pushed = self.producer.push(dir.0, name);
        if pushed {
            self.unclaimed += 1;
            self.newest.0 = dir;
            self.newest.1.clear();
            self.newest.1.extend(name.iter().copied());
        }
        pushed
    }

    /// How many records the round that starts now takes.
    pub(super) fn claim(&mut self) -> usize {
        std::mem::take(&mut self.unclaimed)
    }

    pub(super) fn pop<'b>(&mut self, buffer: &'b mut [u8; MAX_NAME]) -> Option<(DirId, &'b [u8])> {
        self.consumer.pop(buffer).map(|(dir, name)| (DirId(dir), name))
    }

    pub(super) fn mark_rules_stale(&mut self, tree: &mut Tree<DirState>, dir: DirId) {
        if tree.state_mut(dir).mark_rules_stale() {
            self.stale_rules.push(dir);
        }
    }
}

/// The parts of the engine that classify an event, apart from the platform that lends it.
struct Classifier<'a> {
    tree: &'a mut Tree<DirState>,
    rules: &'a Rules,
    paths: &'a mut Paths,
    counters: &'a Counters,
    dirty: &'a mut DirtySet,
    counts_churn: bool,
    marked: bool,
}

impl Classifier<'_> {
    fn name(&mut self, dir: DirId, name: &[u8], hint: Hint) {
        if name.is_empty() || name.len() > MAX_NAME {
            self.marked = true;
            self.dirty.push(dir, b"");
            return;
        }
        if Markers::is_input(name, hint.intersects(Hint::CREATED | Hint::REMOVED)) {
            self.mark_rules_stale(dir);
        }
        if let Some(file) = self.tree.live_file(dir, name) {
            self.marked = true;
            let queued = &mut self.tree.file_mut(file).status.queued;
            *queued = *queued || self.dirty.push(dir, name);
            return self.check_spelling(dir, hint);
        }
        if let Some(category) = self.exclusion(dir, name, hint) {
            self.counters.count(category, hint);
            let starts_counting = self.counts_churn && hint.contains(Hint::DIRECTORY) && category != Category::Control;
            if !starts_counting && !self.tree.state(dir).is_being_listed() && self.tree.live_dir(dir, name).is_none() {
                return;
            }
        }
        self.marked = true;
        self.dirty.push(dir, name);
        self.check_spelling(dir, hint);
    }

    /// After a rename that only changes case, a stat finds both names.
    fn check_spelling(&mut self, dir: DirId, hint: Hint) {
        let ignores_case = || self.tree.state(dir).scope().ignore_case();
        if hint.contains(Hint::RESPELT) || (hint.intersects(Hint::CREATED | Hint::REMOVED) && ignores_case()) {
            self.dirty.push(dir, RELIST);
        }
    }

    /// The category, if the name is excluded as whichever kind it may be.
    fn exclusion(&mut self, dir: DirId, name: &[u8], hint: Hint) -> Option<Category> {
        let path = self.paths.child(self.tree, dir, name);
        let scope = self.tree.state(dir).scope();
        let as_file = || self.rules.file_exclusion(scope, path);
        let as_dir = || self.rules.dir_exclusion(scope, path, self.rules.dir_class(scope, path));
        match (hint.contains(Hint::FILE), hint.contains(Hint::DIRECTORY)) {
            (true, false) => as_file(),
            (false, true) => as_dir(),
            _ => as_file().and_then(|_| as_dir()),
        }
    }

    /// An event by path is about the first name on it that is not an open directory of the tree, unless it is from
    /// inside a repository's own files or another repository.
    fn locate<'p>(&self, path: &'p [u8], hint: Hint) -> Result<(DirId, &'p [u8], Hint), Category> {
        let (mut dir, mut rest) = (DirId::ROOT, path);
        while let Some(slash) = memchr::memchr(b'/', rest) {
            let name = &rest[..slash];
            match self.tree.live_dir(dir, name) {
                Some(child) if let Some(category) = self.tree.state(child).churn_category() => return Err(category),
                Some(child) => (dir, rest) = (child, &rest[slash + 1..]),
                None if name == b".git" && self.tree.state(dir).has_git() => return Err(Category::Control),
                None => return Ok((dir, name, hint.difference(Hint::FILE) | Hint::DIRECTORY)),
            }
        }
        Ok((dir, rest, hint))
    }

    fn mark_rules_stale(&mut self, dir: DirId) {
        self.marked = true;
        self.dirty.mark_rules_stale(self.tree, dir);
    }
}

impl<P: Platform> Engine<P> {
    /// The category that an event on a relative path would be counted in, unless it may be about source.
    pub fn category_of(&mut self, path: &[u8], hint: Hint) -> Option<Category> {
        let Self { tree, rules, paths, counters, dirty, .. } = self;
        let mut classifier =
            Classifier { tree, rules, paths, counters, dirty, counts_churn: self.counts_churn, marked: false };
        match classifier.locate(path, hint) {
            Ok((dir, name, hint)) => classifier.exclusion(dir, name, hint),
            Err(category) => Some(category),
        }
    }

    /// Drains one buffer of events. Returns whether more may be queued.
    pub(super) fn take_events(&mut self) -> Result<bool, Error> {
        if self.dirty.is_half_full() {
            return Ok(true);
        }
        let Self { tree, rules, paths, counters, dirty, .. } = self;
        let mut classifier =
            Classifier { tree, rules, paths, counters, dirty, counts_churn: self.counts_churn, marked: false };
        let (mut anchor_hit, mut rewatch, mut has_heard) = (false, false, false);
        let mut classify = |event: Event<'_>| match event {
            Event::Watched(watch, name, hint) => {
                anchor_hit |= self.anchors.iter().any(|anchor| anchor.is_hit(watch, name));
                self.inputs.hit_by(watch, name).for_each(|owner| classifier.mark_rules_stale(owner));
                let mut alias = self.watch_map.first(watch);
                while let Some(dir) = alias {
                    classifier.name(dir, name, hint);
                    alias = classifier.tree.state(dir).next_alias();
                }
            }
            Event::Path(path, hint) => match classifier.locate(path, hint) {
                Ok((dir, name, hint)) => classifier.name(dir, name, hint),
                Err(category) => classifier.counters.count(category, hint),
            },
            Event::Unplaced => {
                classifier.dirty.retry_problems |= !self.problems.is_empty();
                classifier.marked |= classifier.dirty.retry_problems;
            }
            Event::Overflow => classifier.dirty.producer.flag_loss(),
            Event::Rewatch => rewatch = true,
        };
        let more = self.platform.drain(|event| {
            has_heard = true;
            classify(event);
        });
        if has_heard {
            self.schedule.heard(self.now);
        }
        if classifier.marked {
            self.schedule.mark(self.now);
            self.dirty.high_water = self.dirty.high_water.max(self.dirty.consumer.used());
        }
        if self.dirty.consumer.take_loss() {
            self.dirty.overflows += u64::from(self.schedule.want_rescan(self.now));
        }
        if anchor_hit {
            self.check_root()?;
            // It may have been away and back, and the rules are read by absolute path.
            self.mark_all_rules_stale();
        }
        if rewatch {
            self.missed_churn = true;
            self.schedule.want_rescan(self.now);
        }
        Ok(more)
    }
}
