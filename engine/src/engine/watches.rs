//! Which directories each watch is for, and the watches around the root.

use super::Engine;
use crate::error::Error;
use crate::inputs::AuxWatch;
use crate::path::{Printable, file_name, parent};
use crate::platform::{Interest, Place, Platform, WatchId, WatchMode};
use crate::tree::DirId;

#[derive(Default)]
pub(super) struct WatchMap {
    /// By watch id. The other directories with that watch are linked from this one.
    first: Vec<Option<DirId>>,
    watches: usize,
    polled: usize,
    streamed: usize,
    /// A file has changed since watches were last moved.
    pub(super) has_activity: bool,
}

impl WatchMap {
    pub(super) fn first(&self, watch: WatchId) -> Option<DirId> {
        *self.first.get(watch.0 as usize)?
    }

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
    /// Gives the directory at the cursor a new cover, and returns its old watch to the platform.
    pub(super) fn set_cover(&mut self, dir: DirId, cover: Option<WatchMode>) {
        match std::mem::replace(&mut self.tree.state_mut(dir).cover, cover) {
            Some(WatchMode::Watch(watch)) => {
                self.unlink(dir, watch);
                self.platform.unwatch(watch, Place::Inside(self.cursor.relative()));
            }
            Some(WatchMode::Poll) => self.covers.polled -= 1,
            Some(WatchMode::Stream) => self.covers.streamed -= 1,
            None => {}
        }
        match cover {
            Some(WatchMode::Watch(WatchId(index))) => {
                let first = &mut self.covers.first;
                first.resize(first.len().max(index as usize + 1), None);
                let next = first[index as usize].replace(dir);
                self.covers.watches += usize::from(next.is_none());
                self.tree.state_mut(dir).next_alias = next;
            }
            Some(WatchMode::Poll) => self.covers.polled += 1,
            Some(WatchMode::Stream) => self.covers.streamed += 1,
            None => {}
        }
    }

    fn unlink(&mut self, dir: DirId, watch: WatchId) {
        let next = self.tree.state_mut(dir).next_alias.take();
        let mut link = &mut self.covers.first[watch.0 as usize];
        while let Some(alias) = link.filter(|&alias| alias != dir) {
            link = &mut self.tree.state_mut(alias).next_alias;
        }
        *link = next;
        self.covers.watches -= usize::from(self.covers.first(watch).is_none());
    }

    /// Watches for the root or an ancestor being moved, and for the root being removed, of which its own watch hears
    /// nothing while we hold it open. These are best effort: every barrier and sweep checks the root too.
    pub(super) fn place_anchors(&mut self) {
        let root = self.cursor.root();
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
        Error::RootLost { root: Printable(self.cursor.root()).to_string() }
    }
}
