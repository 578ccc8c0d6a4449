//! The files that the rules are read from, when those are not in a watched source directory.
//!
//! Every look at such a file goes through a [`Tracer`], which watches it first and remembers what it saw. So the set of
//! watched inputs is always just what the last load depended on, files that were missing included.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use crate::error::Error;
use crate::limits::MAX_RULE_FILE;
use crate::path::parent;
use crate::platform::{Fault, Fingerprint, Interest, Kind, Place, Platform, Stat, WatchId};
use crate::time::Now;
use crate::tree::DirId;

/// When an input gets a watch. Barriers and audits stat every input, watched or not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WatchWhen {
    /// The input is watched while it exists, and its parent is watched for its arrival while it does not.
    Always,
    /// The input's arrival is not watched for, because its directory is busy or has another watch.
    WhilePresent,
    /// Only the input's arrival is watched for, because it is removed only together with another watched input.
    WhileMissing,
}

/// What a stat said about an input, reduced to the parts that tell whether it has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    /// A directory is known by its inode alone, because its timestamps move with every child.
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

/// A watch on something other than a source directory, with the one name in it that matters, if there is one.
pub(crate) struct AuxWatch {
    watch: WatchId,
    path: Box<[u8]>,
    interest: Interest,
    name: Box<[u8]>,
}

impl AuxWatch {
    /// Places a watch on `path`. Returns `Ok(None)` if the platform has no watch to give.
    pub(crate) fn place(
        platform: &mut impl Platform,
        path: &[u8],
        interest: Interest,
        name: &[u8],
    ) -> Result<Option<Self>, Fault> {
        let watch = platform.watch_outside(path, interest)?;
        Ok(watch.map(|watch| Self { watch, path: path.into(), interest, name: name.into() }))
    }

    /// Returns whether an event on `watch` about `name` concerns this watch.
    pub(crate) fn is_hit(&self, watch: WatchId, name: &[u8]) -> bool {
        self.watch == watch && (name.is_empty() || *self.name == *name)
    }

    /// Gives the watch back to the platform.
    pub(crate) fn release(self, platform: &mut impl Platform) {
        let place = if self.interest == Interest::Link { Place::OutsideLink } else { Place::Outside };
        platform.unwatch(self.watch, place(&self.path));
    }
}

/// One path that a load of the rules looked at.
struct Input {
    path: Box<[u8]>,
    stamp: Stamp,
    /// The input had just changed and got no watch, so an equal stamp does not prove that it is unchanged.
    is_racy: bool,
}

/// What one load of one directory's rules depended on.
#[derive(Default)]
pub(crate) struct Trace {
    inputs: Vec<Input>,
    watches: Vec<AuxWatch>,
    needs_polling: bool,
}

/// Reads rule inputs, leaving a [`Trace`].
pub(crate) struct Tracer<'a, P> {
    pub(crate) platform: &'a mut P,
    pub(crate) now: Now,
    pub(crate) trace: Trace,
    /// The paths that are in the trace, each of which is watched only once however often it is looked at.
    traced: BTreeSet<(Box<[u8]>, WatchWhen)>,
}

impl<'a, P: Platform> Tracer<'a, P> {
    pub(crate) fn new(platform: &'a mut P, now: Now) -> Self {
        Self { platform, now, trace: Trace::default(), traced: BTreeSet::new() }
    }

    /// Watches a path and then says what is there, following links.
    pub(crate) fn look(&mut self, path: &[u8], when: WatchWhen) -> Result<Option<Stat>, Error> {
        let is_traced = !self.traced.insert((path.into(), when));
        let seen = if is_traced { self.platform.stat(Place::Outside(path)) } else { self.add_input(path, when) };
        match seen {
            Ok(stat) => Ok(Some(stat)),
            Err(Fault::Absent | Fault::TooLong) => Ok(None),
            Err(fault) => Err(Error::unreadable(path, fault)),
        }
    }

    /// Watches a path, and adds it to the trace with its stat.
    fn add_input(&mut self, path: &[u8], when: WatchWhen) -> Result<Stat, Fault> {
        let wanted = when != WatchWhen::WhileMissing || self.platform.stat(Place::Outside(path)).is_err();
        let unwatched = wanted && !self.watch(path, when);
        let seen = self.platform.stat(Place::Outside(path));
        // If the path vanished between the two stats, no watch would report its return.
        let unwatched = unwatched || (!wanted && seen.is_err());
        let fresh = seen.is_ok_and(|stat| stat.kind != Kind::Directory && self.now.is_racy(stat.changed_at));
        self.trace.needs_polling |= unwatched;
        self.trace.inputs.push(Input { path: path.into(), stamp: Stamp::of(seen), is_racy: unwatched && fresh });
        seen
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
            return Err(Error::rule_file_too_large(shown));
        }
        Ok(Some(text))
    }

    /// Watches `path`, or watches for its arrival. Returns false if the path has to be polled instead.
    fn watch(&mut self, path: &[u8], when: WatchWhen) -> bool {
        let is_link = self.platform.stat(Place::OutsideLink(path)).is_ok_and(|stat| stat.is_symlink());
        if is_link && self.add_watch(path, Interest::Link, b"") == Ok(false) {
            return false;
        }
        match self.add_watch(path, Interest::Itself, b"") {
            Err(Fault::Absent) if when != WatchWhen::WhilePresent => self.await_arrival(path),
            placed => is_covered(placed),
        }
    }

    /// Watches the nearest existing ancestor for the next name on the way to `path`.
    fn await_arrival(&mut self, path: &[u8]) -> bool {
        let mut missing = path;
        while let Some(dir) = parent(missing) {
            match self.add_watch(dir, Interest::Arrivals, &missing[dir.len() + 1..]) {
                Err(Fault::Absent) => missing = dir,
                placed => {
                    // The path may have arrived before the watch was placed. One poll then finds it and watches it.
                    let arrived = self.platform.stat(Place::Outside(missing));
                    let passable = |stat: Stat| missing == path || stat.kind == Kind::Directory;
                    return is_covered(placed) && !arrived.is_ok_and(passable);
                }
            }
        }
        true
    }

    /// Adds one watch to the trace, and returns whether the platform had one to give.
    fn add_watch(&mut self, path: &[u8], interest: Interest, name: &[u8]) -> Result<bool, Fault> {
        let Some(aux) = AuxWatch::place(self.platform, path, interest, name)? else { return Ok(false) };
        self.trace.watches.push(aux);
        Ok(true)
    }
}

/// Returns whether an attempt to watch makes polling needless. A path that this user may not watch cannot be read
/// either, so polling it would show nothing.
fn is_covered(placed: Result<bool, Fault>) -> bool {
    placed.unwrap_or_else(|fault| !matches!(fault, Fault::Transient(_)))
}

/// Treats a file that may not be read as missing, as git does with ignore files and the user's configuration.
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
            for aux in old.watches {
                self.owners.remove(&(aux.watch, owner));
                aux.release(platform);
            }
        }
        if !trace.inputs.is_empty() {
            self.polled += usize::from(trace.needs_polling);
            self.owners.extend(trace.watches.iter().map(|aux| (aux.watch, owner)));
            self.traces.insert(owner, trace);
        }
    }

    /// Returns whether the rules of `owner` depend on any traced input.
    pub(crate) fn has_trace(&self, owner: DirId) -> bool {
        self.traces.contains_key(&owner)
    }

    /// Returns whether any input lacks the watch that it should have.
    pub(crate) fn need_polling(&self) -> bool {
        self.polled > 0
    }

    /// Returns the directories whose rules an event may have changed.
    pub(crate) fn hit_by(&self, watch: WatchId, name: &[u8]) -> impl Iterator<Item = DirId> {
        let owners = self.owners.range((watch, DirId::ROOT)..=(watch, DirId(u32::MAX))).map(|&(_, owner)| owner);
        owners.filter(move |owner| self.traces[owner].watches.iter().any(|aux| aux.is_hit(watch, name)))
    }

    /// Returns the directories whose inputs no longer look as they did.
    pub(crate) fn changed(&self, platform: &mut impl Platform) -> impl Iterator<Item = DirId> {
        let mut differs =
            |input: &Input| input.is_racy || Stamp::of(platform.stat(Place::Outside(&input.path))) != input.stamp;
        self.traces.iter().filter(move |(_, trace)| trace.inputs.iter().any(&mut differs)).map(|(&owner, _)| owner)
    }

    /// Returns every directory that has a trace.
    pub(crate) fn owners(&self) -> impl Iterator<Item = DirId> {
        self.traces.keys().copied()
    }

    /// Returns the directories with an input that has no watch.
    pub(crate) fn polled(&self) -> impl Iterator<Item = DirId> {
        self.traces.iter().filter(|(_, trace)| trace.needs_polling).map(|(&owner, _)| owner)
    }
}
