//! The simulated kernel's watches and their queue, in which events are delayed, merged and lost.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use treewake_engine::platform::{Event, Hint, Interest, WatchId};

use crate::disk::{Ino, Notice};
use crate::fsevents::Stream;
use crate::work::ROOT;

struct Watch {
    /// The watched inode, or `None` once that is gone, since its number is reused.
    ino: Option<Ino>,
    holders: usize,
    /// What its holders want to hear of. `None` stands for a source directory's interest.
    interests: Vec<Option<Interest>>,
}

/// What a queued event is about.
#[derive(PartialEq)]
enum Target {
    Watched(WatchId, String),
    Path(String),
    Overflow,
}

/// The watches, and the one queue that they share.
#[derive(Default)]
pub(crate) struct Kernel {
    watches: BTreeMap<WatchId, Watch>,
    queue: VecDeque<(Target, Hint)>,
    /// How many events the queue holds before it overflows.
    pub(crate) capacity: usize,
    /// Whether events come by path for the whole root. They may then name only a directory.
    pub(crate) is_stream: bool,
    pub(crate) fsevents: Option<Stream>,
    /// How many events from before the last fence are still queued.
    pub(crate) before_fence: usize,
    /// Whether events are dropped without even an overflow.
    pub(crate) is_silent: bool,
}

impl Kernel {
    pub(crate) fn watch(&mut self, ino: Ino, interest: Option<Interest>) -> WatchId {
        let known = self.watches.iter().find(|(_, watch)| watch.ino == Some(ino)).map(|(&id, _)| id);
        let id = known.or_else(|| (0..).map(WatchId).find(|id| !self.watches.contains_key(id))).expect("a free id");
        let watch = self.watches.entry(id).or_insert(Watch { ino: Some(ino), holders: 0, interests: Vec::new() });
        watch.holders += 1;
        if !watch.interests.contains(&interest) {
            watch.interests.push(interest);
        }
        id
    }

    pub(crate) fn unwatch(&mut self, id: WatchId) {
        let watch = self.watches.get_mut(&id).expect("a watch that was given out");
        watch.holders -= 1;
        if watch.holders == 0 {
            self.watches.remove(&id);
            // What is queued for a removed watch can no longer be placed.
            self.queue.retain(|(target, _)| !matches!(target, Target::Watched(queued, _) if *queued == id));
            self.before_fence = self.before_fence.min(self.queue.len());
        }
    }

    pub(crate) fn watches(&self) -> usize {
        self.watches.len()
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + self.fsevents.as_ref().map_or(0, Stream::queued)
    }

    /// Queues the events that one edit gives.
    pub(crate) fn deliver(&mut self, notice: &Notice, random: &mut Rng) {
        if let Some(stream) = &mut self.fsevents {
            stream.deliver(notice, self.capacity, random);
        }
        let (ino, name, hint) = match notice {
            Notice::Child(dir, path, hint) => (*dir, path.rsplit('/').next().unwrap_or_default(), *hint),
            Notice::Written(ino) | Notice::Chmod(ino) | Notice::Moved(ino) | Notice::Deleted(ino) => {
                (*ino, "", Hint::empty())
            }
        };
        if self.is_stream
            && let Notice::Child(_, path, _) = notice
            && let Some(path) = path.strip_prefix(ROOT).and_then(|path| path.strip_prefix('/'))
        {
            // A stream may name only the directory, and may not know the kind.
            match (random.u8(..8), path.rsplit_once('/')) {
                (0, Some((dir, _))) => self.enqueue(Target::Path(dir.into()), Hint::DIRECTORY, random),
                (1, _) => self.enqueue(Target::Path(path.into()), hint | Hint::FILE | Hint::DIRECTORY, random),
                _ => self.enqueue(Target::Path(path.into()), hint, random),
            }
        }
        let Some((&id, watch)) = self.watches.iter_mut().find(|(_, watch)| watch.ino == Some(ino)) else { return };
        let wants = |interest: &Option<Interest>| match (notice, interest) {
            (Notice::Deleted(_), _) | (Notice::Child(..) | Notice::Chmod(_), None) => true,
            (Notice::Moved(_) | Notice::Written(_), Some(_)) => true,
            (Notice::Child(..), Some(Interest::Arrivals)) => hint.contains(Hint::CREATED),
            (Notice::Child(..), Some(Interest::Removals)) => hint.contains(Hint::REMOVED),
            _ => false,
        };
        let is_wanted = watch.interests.iter().any(wants);
        if matches!(notice, Notice::Deleted(_)) {
            watch.ino = None;
        }
        if is_wanted && !self.is_silent {
            // On macOS these watches are kqueue's, whose events have no name.
            let name = if self.fsevents.is_some() { "" } else { name };
            self.enqueue(Target::Watched(id, name.into()), hint, random);
        }
    }

    /// Queues an event, or at random merges it into an equal one, as fanotify does.
    fn enqueue(&mut self, target: Target, hint: Hint, random: &mut Rng) {
        let target = if self.queue.len() < self.capacity { target } else { Target::Overflow };
        let kind = Hint::FILE | Hint::DIRECTORY;
        let twin = self.queue.iter_mut().find(|(queued, old)| *queued == target && *old & kind == hint & kind);
        match twin {
            Some((_, old)) if target == Target::Overflow || random.bool() => *old |= hint,
            _ => self.queue.push_back((target, hint)),
        }
    }

    pub(crate) fn drain(&mut self, max_events: usize, mut sink: impl FnMut(Event<'_>)) {
        if let Some(stream) = &mut self.fsevents {
            stream.drain(max_events, &mut sink);
        }
        for (target, hint) in self.queue.drain(..max_events.min(self.queue.len())) {
            self.before_fence = self.before_fence.saturating_sub(1);
            sink(match &target {
                Target::Watched(id, name) => Event::Watched(*id, name.as_bytes(), hint),
                Target::Path(path) => Event::Path(path.as_bytes(), hint),
                Target::Overflow => Event::Overflow,
            });
        }
    }
}
