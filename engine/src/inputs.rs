//! The files that the rules are read from, when those are not in a watched source directory.
//!
//! Every look at such a file goes through a [`Tracer`], which watches it first and remembers what it saw. So the set of
//! watched inputs is always just what the last load depended on, files that were missing included.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use crate::error::Error;
use crate::limits::MAX_RULE_FILE;
use crate::path::{Printable, parent};
use crate::platform::{Fault, Fingerprint, Interest, Kind, Place, Platform, Stat, WatchId};
use crate::time::Now;
use crate::tree::DirId;

/// When an input deserves a watch. Barriers and audits look at all of them regardless.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatchWhen {
    Always,
    /// Its arrival would be seen only from a busy directory, or is seen by another watch.
    WhilePresent,
    /// It goes only together with something else that is watched.
    WhileMissing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    /// Only its identity: its timestamps move with every child.
    Directory(u64),
    File(Fingerprint),
    Failed(Fault),
}

impl Stamp {
    fn of(result: Result<Stat, Fault>) -> Self {
        match result {
            Ok(Stat { kind: Kind::Directory, inode, .. }) => Self::Directory(inode),
            Ok(stat) => Self::File(stat.fingerprint),
            Err(fault) => Self::Failed(fault),
        }
    }
}

/// An auxiliary watch, and the one name in it that matters, if any.
pub(crate) struct AuxWatch {
    watch: WatchId,
    path: Box<[u8]>,
    interest: Interest,
    name: Box<[u8]>,
}

impl AuxWatch {
    /// `Ok(None)` means that no watch is to be had.
    pub(crate) fn place(
        platform: &mut impl Platform,
        path: &[u8],
        interest: Interest,
        name: &[u8],
    ) -> Result<Option<Self>, Fault> {
        let watch = platform.watch_outside(path, interest)?;
        Ok(watch.map(|watch| Self { watch, path: path.into(), interest, name: name.into() }))
    }

    pub(crate) fn is_hit(&self, watch: WatchId, name: &[u8]) -> bool {
        self.watch == watch && (name.is_empty() || *self.name == *name)
    }

    pub(crate) fn release(self, platform: &mut impl Platform) {
        let place = if self.interest == Interest::Link { Place::OutsideLink } else { Place::Outside };
        platform.unwatch(self.watch, place(&self.path));
    }
}

struct Input {
    path: Box<[u8]>,
    stamp: Stamp,
    /// It should have a watch and has none, so an equal stamp proves nothing if it was fresh.
    doubtful: bool,
}

/// What one load of one directory's rules depended on.
#[derive(Default)]
pub(crate) struct Trace {
    inputs: Vec<Input>,
    hooks: Vec<AuxWatch>,
    needs_polling: bool,
}

/// Reads rule inputs, leaving a [`Trace`].
pub(crate) struct Tracer<'a, P> {
    pub(crate) platform: &'a mut P,
    pub(crate) now: Now,
    pub(crate) trace: Trace,
}

impl<'a, P: Platform> Tracer<'a, P> {
    pub(crate) fn new(platform: &'a mut P, now: Now) -> Self {
        Self { platform, now, trace: Trace::default() }
    }

    /// Watches a path and then says what is there, following links.
    pub(crate) fn look(&mut self, path: &[u8], when: WatchWhen) -> Result<Option<Stat>, Error> {
        let wanted = when != WatchWhen::WhileMissing || self.platform.stat(Place::Outside(path)).is_err();
        let unwatched = wanted && !self.watch(path, when);
        let seen = self.platform.stat(Place::Outside(path));
        // It went between the two looks, and nothing would tell of its return.
        let unwatched = unwatched || (!wanted && seen.is_err());
        let fresh = seen.is_ok_and(|stat| stat.kind != Kind::Directory && self.now.is_racy(stat.changed_at));
        self.trace.needs_polling |= unwatched;
        self.trace.inputs.push(Input { path: path.into(), stamp: Stamp::of(seen), doubtful: unwatched && fresh });
        match seen {
            Ok(stat) => Ok(Some(stat)),
            Err(Fault::Absent | Fault::TooLong) => Ok(None),
            Err(fault) => Err(Error::unreadable(path, fault)),
        }
    }

    /// Watches a path and then reads it, if it is a regular file.
    pub(crate) fn read(&mut self, path: &[u8], when: WatchWhen) -> Result<Option<Vec<u8>>, Error> {
        match self.look(path, when)? {
            Some(_) => self.read_untraced(Place::Outside(path), path),
            None => Ok(None),
        }
    }

    /// Reads a file of rules that something else watches. `shown` names it in errors.
    pub(crate) fn read_untraced(&mut self, place: Place<'_>, shown: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let (stat, reader) = match self.platform.open(place) {
            Ok(opened) => opened,
            Err(Fault::Absent | Fault::TooLong) => return Ok(None),
            Err(fault) => return Err(Error::unreadable(shown, fault)),
        };
        let mut text = Vec::new();
        if stat.size <= MAX_RULE_FILE {
            text.reserve_exact(stat.size as usize + 1);
            let read = reader.take(MAX_RULE_FILE + 1).read_to_end(&mut text);
            read.map_err(|error| Error::unreadable(shown, Fault::from(&error)))?;
        }
        if stat.size.max(text.len() as u64) > MAX_RULE_FILE {
            return Err(Error::RuleFileTooLarge { path: Printable(shown).to_string() });
        }
        Ok(Some(text))
    }

    /// Returns false if the path has to be polled.
    fn watch(&mut self, path: &[u8], when: WatchWhen) -> bool {
        let is_link = self.platform.stat(Place::OutsideLink(path)).is_ok_and(|stat| stat.is_symlink());
        if is_link && self.hook(path, Interest::Link, b"") == Ok(false) {
            return false;
        }
        match self.hook(path, Interest::Itself, b"") {
            Err(Fault::Absent) if when != WatchWhen::WhilePresent => self.await_arrival(path),
            placed => is_covered(placed),
        }
    }

    /// Watches the nearest existing ancestor for the next name on the way to `path`.
    fn await_arrival(&mut self, path: &[u8]) -> bool {
        let mut missing = path;
        while let Some(dir) = parent(missing) {
            match self.hook(dir, Interest::Arrivals, &missing[dir.len() + 1..]) {
                Err(Fault::Absent) => missing = dir,
                placed => {
                    // It may have come before the watch did. One poll then finds it, and watches it properly.
                    let arrived = self.platform.stat(Place::Outside(missing));
                    let passable = |stat: Stat| missing == path || stat.kind == Kind::Directory;
                    return is_covered(placed) && !arrived.is_ok_and(passable);
                }
            }
        }
        true
    }

    fn hook(&mut self, path: &[u8], interest: Interest, name: &[u8]) -> Result<bool, Fault> {
        let hook = AuxWatch::place(self.platform, path, interest, name)?;
        let placed = hook.is_some();
        self.trace.hooks.extend(hook);
        Ok(placed)
    }
}

/// What this user may not watch it may not read either, so polling would show nothing.
fn is_covered(placed: Result<bool, Fault>) -> bool {
    placed.unwrap_or_else(|fault| !matches!(fault, Fault::Transient(_)))
}

/// For a file that git passes over when it may not read it.
pub(crate) fn unless_denied<T>(result: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Unreadable { fault: Fault::Denied, .. }) => Ok(None),
        other => other,
    }
}

/// The current trace of each directory that has one.
#[derive(Default)]
pub(crate) struct Inputs {
    traces: BTreeMap<DirId, Trace>,
    owners: BTreeSet<(WatchId, DirId)>,
    polled: usize,
}

impl Inputs {
    /// Installs a directory's new trace, and gives back the watches of its old one.
    pub(crate) fn replace(&mut self, platform: &mut impl Platform, owner: DirId, trace: Trace) {
        if let Some(old) = self.traces.remove(&owner) {
            self.polled -= usize::from(old.needs_polling);
            for hook in old.hooks {
                self.owners.remove(&(hook.watch, owner));
                hook.release(platform);
            }
        }
        if !trace.inputs.is_empty() {
            self.polled += usize::from(trace.needs_polling);
            self.owners.extend(trace.hooks.iter().map(|hook| (hook.watch, owner)));
            self.traces.insert(owner, trace);
        }
    }

    pub(crate) fn has_trace(&self, owner: DirId) -> bool {
        self.traces.contains_key(&owner)
    }

    pub(crate) fn need_polling(&self) -> bool {
        self.polled > 0
    }

    /// The directories whose rules an event may have changed.
    pub(crate) fn hit_by(&self, watch: WatchId, name: &[u8]) -> impl Iterator<Item = DirId> {
        let owners = self.owners.range((watch, DirId::ROOT)..=(watch, DirId(u32::MAX))).map(|&(_, owner)| owner);
        owners.filter(move |owner| self.traces[owner].hooks.iter().any(|hook| hook.is_hit(watch, name)))
    }

    /// The directories whose inputs no longer look as they did.
    pub(crate) fn changed(&self, platform: &mut impl Platform) -> impl Iterator<Item = DirId> {
        let mut differs =
            |input: &Input| input.doubtful || Stamp::of(platform.stat(Place::Outside(&input.path))) != input.stamp;
        self.traces.iter().filter(move |(_, trace)| trace.inputs.iter().any(&mut differs)).map(|(&owner, _)| owner)
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = DirId> {
        self.traces.keys().copied()
    }

    /// The directories with an input that has no watch.
    pub(crate) fn polled(&self) -> impl Iterator<Item = DirId> {
        self.traces.iter().filter(|(_, trace)| trace.needs_polling).map(|(&owner, _)| owner)
    }
}
