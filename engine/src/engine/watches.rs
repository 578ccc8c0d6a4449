//! Which directories each watch is for, and the watches around the root.

use super::Engine;
use crate::error::Error;
use crate::inputs::AuxWatch;
use crate::path::{file_name, parent};
use crate::platform::{Interest, Place, Platform, WatchId, WatchMode};
use crate::tree::DirId;

/// The directories of each watch, and how many directories have each watch mode.
#[derive(Default)]
pub(super) struct WatchMap {
    /// The first directory of each watch, by its id. The other directories with that watch are linked from this one.
    first: Vec<Option<DirId>>,
    watches: usize,
    polled: usize,
    streamed: usize,
    /// Whether a file has changed since watches were last moved.
    pub(super) has_activity: bool,
}

impl WatchMap {
    pub(super) fn first(&self, watch: WatchId) -> Option<DirId> {
        *self.first.get(watch.0 as usize)?
    }

    /// Returns how many distinct watches are on source directories.
    pub(super) fn watches(&self) -> usize {
        self.watches
    }

    pub(super) fn polled(&self) -> usize {
        self.polled
    }

    pub(super) fn streamed(&self) -> usize {
        self.streamed
    }
}

impl<P: Platform> Engine<P> {
    /// Gives a directory a new watch mode, and returns its old watch to the platform.
    pub(super) fn set_watch_mode(&mut self, dir: DirId, mode: Option<WatchMode>) {
        match self.tree.state_mut(dir).replace_watch_mode(mode) {
            Some(WatchMode::Watch(watch)) => {
                self.unlink(dir, watch);
                self.platform.unwatch(watch, Place::Inside(self.paths.dir(&self.tree, dir).relative()));
            }
            Some(WatchMode::Poll) => self.watch_map.polled -= 1,
            Some(WatchMode::Stream) => self.watch_map.streamed -= 1,
            None => {}
        }
        match mode {
            Some(WatchMode::Watch(WatchId(index))) => {
                let first = &mut self.watch_map.first;
                first.resize(first.len().max(index as usize + 1), None);
                let next = first[index as usize].replace(dir);
                self.watch_map.watches += usize::from(next.is_none());
                self.tree.state_mut(dir).replace_next_alias(next);
            }
            Some(WatchMode::Poll) => self.watch_map.polled += 1,
            Some(WatchMode::Stream) => self.watch_map.streamed += 1,
            None => {}
        }
    }

    /// Takes a directory out of the list of those that share a watch.
    fn unlink(&mut self, dir: DirId, watch: WatchId) {
        let next = self.tree.state_mut(dir).replace_next_alias(None);
        let mut aliases = std::iter::successors(self.watch_map.first(watch), |&id| self.tree.state(id).next_alias());
        if let Some(previous) = aliases.find(|&id| self.tree.state(id).next_alias() == Some(dir)) {
            self.tree.state_mut(previous).replace_next_alias(next);
        } else {
            self.watch_map.first[watch.0 as usize] = next;
            self.watch_map.watches -= usize::from(next.is_none());
        }
    }

    /// Watches for the root or an ancestor being moved, and for the root being removed, of which its own watch hears
    /// nothing while the platform holds it open. These watches are best effort: every barrier and sweep checks the root
    /// too.
    pub(super) fn place_anchors(&mut self) {
        let root = self.paths.root();
        let moves = std::iter::successors(Some(root), |path| parent(path)).take_while(|path| !path.is_empty());
        let removal = parent(root).map(|dir| (dir, Interest::Removals, file_name(root)));
        let wanted = removal.into_iter().chain(moves.map(|path| (path, Interest::Itself, &b""[..])));
        let placed = wanted
            .filter_map(|(path, interest, name)| AuxWatch::place(&mut self.platform, path, interest, name).ok()?);
        let placed = placed.collect();
        for old in std::mem::replace(&mut self.anchors, placed) {
            old.release(&mut self.platform);
        }
    }

    /// Fails if the root has been removed, moved or replaced.
    pub fn check_root(&mut self) -> Result<(), Error> {
        if self.platform.root_is_intact() { Ok(()) } else { Err(self.root_lost()) }
    }

    pub(super) fn root_lost(&self) -> Error {
        Error::root_lost(self.paths.root())
    }
}
