//! Watches and their queue: events are delayed, merged and lost, and watches run out.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use treewake_engine::platform::{Event, Hint, Interest, WatchId};

use crate::disk::{Ino, Notice};
use crate::fsevents::Stream;
use crate::work::ROOT;

struct Watch {
    /// `None` once the inode is gone, since its number is reused.
    ino: Option<Ino>,
    holders: usize,
    /// `None` stands for a source directory's.
    interests: Vec<Option<Interest>>,
}

#[derive(PartialEq)]
enum Target {
    Watched(WatchId, String),
    Path(String),
    Overflow,
}

#[derive(Default)]
pub(crate) struct Kernel {
    watches: BTreeMap<WatchId, Watch>,
    queue: VecDeque<(Target, Hint)>,
    pub(crate) capacity: usize,
    /// Events come by path for the whole root, and may name only a directory.
    pub(crate) is_stream: bool,
    pub(crate) fsevents: Option<Stream>,
    pub(crate) owed: usize,
}

impl Kernel {
    pub(crate) fn watch(&mut self, ino: Ino, interest: Option<Interest>) -> WatchId {
        let known = self.watches.iter().find(|(_, watch)| watch.ino == Some(ino)).map(|(&id, _)| id);
        let id = known.or_else(|| (0..).map(WatchId).find(|id| !self.watches.contains_key(id))).expect("a free id");
        let watch = self.watches.entry(id).or_insert(Watch { ino: Some(ino), holders: 0, interests: Vec::new() });
        watch.holders += 1;
        watch.interests.extend((!watch.interests.contains(&interest)).then_some(interest));
        id
    }

    pub(crate) fn unwatch(&mut self, id: WatchId) {
        let watch = self.watches.get_mut(&id).expect("a watch that was given out");
        watch.holders -= 1;
        if watch.holders == 0 {
            self.watches.remove(&id);
            // What is queued for a removed watch can no longer be placed.
            self.queue.retain(|(target, _)| !matches!(target, Target::Watched(queued, _) if *queued == id));
            self.owed = self.owed.min(self.queue.len());
        }
    }

    pub(crate) fn watches(&self) -> usize {
        self.watches.len()
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + self.fsevents.as_ref().map_or(0, Stream::queued)
    }

    pub(crate) fn deliver(&mut self, notice: &Notice, random: &mut Rng) {
        self.fsevents.iter_mut().for_each(|stream| stream.deliver(notice, self.capacity, random));
        let (ino, name, hint) = match notice {
            Notice::Child(dir, path, hint) => (*dir, path.rsplit('/').next().unwrap_or_default(), *hint),
            Notice::Written(ino) | Notice::Chmod(ino) | Notice::Moved(ino) | Notice::Deleted(ino) => {
                (*ino, "", Hint::empty())
            }
        };
        if let (true, Notice::Child(_, path, _)) = (self.is_stream, notice)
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
        watch.ino.take_if(|_| matches!(notice, Notice::Deleted(_)));
        if is_wanted {
            // kqueue names nothing.
            let name = if self.fsevents.is_some() { "" } else { name };
            self.enqueue(Target::Watched(id, name.into()), hint, random);
        }
    }

    fn enqueue(&mut self, target: Target, hint: Hint, random: &mut Rng) {
        let target = if self.queue.len() < self.capacity { target } else { Target::Overflow };
        let kind = Hint::FILE | Hint::DIRECTORY;
        let twin = self.queue.iter_mut().find(|(queued, old)| *queued == target && *old & kind == hint & kind);
        match twin.filter(|_| target == Target::Overflow || random.bool()) {
            Some((_, old)) => *old |= hint,
            None => self.queue.push_back((target, hint)),
        }
    }

    pub(crate) fn drain(&mut self, most: usize, mut sink: impl FnMut(Event<'_>)) {
        self.fsevents.iter_mut().for_each(|stream| stream.drain(most, &mut sink));
        for (target, hint) in self.queue.drain(..most.min(self.queue.len())) {
            self.owed = self.owed.saturating_sub(1);
            sink(match &target {
                Target::Watched(id, name) => Event::Watched(*id, name.as_bytes(), hint),
                Target::Path(path) => Event::Path(path.as_bytes(), hint),
                Target::Overflow => Event::Overflow,
            });
        }
    }
}
