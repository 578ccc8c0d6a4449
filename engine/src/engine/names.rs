//! Working off one dirty name. What the event said is forgotten by now: a stat and a read decide.

use super::Engine;
use super::ingress::RELIST;
use super::sweep::Reach;
use crate::error::Error;
use crate::platform::{Fault, Kind, Place, Platform, Reading, Stat, WatchMode};
use crate::tree::DirId;

impl<P: Platform> Engine<P> {
    pub(super) fn reconcile_name(&mut self, dir: DirId, name: &[u8]) -> Result<(), Error> {
        // The id may have been freed or reused since the event. A hint about the wrong directory is harmless.
        if !self.tree.has_dir(dir) {
            return Ok(());
        }
        if let Some(file) = self.tree.find_file(dir, name) {
            self.tree.file_mut(file).status.queued = false;
        }
        if !self.tree.is_live(dir) || self.tree.state(dir).churn_category().is_some() {
            return Ok(());
        }
        if name.is_empty() || !self.tree.state(dir).has_rules() {
            self.visit(dir, Reach::Deep);
            return Ok(());
        }
        if name == RELIST {
            self.visit(dir, Reach::Shallow);
            return Ok(());
        }
        let path = self.paths.child(&self.tree, dir, name);
        let seen =
            if path.is_too_long() { Err(Fault::TooLong) } else { self.platform.stat(Place::Inside(path.relative())) };
        let (known_file, known_dir) = (self.tree.live_file(dir, name), self.tree.live_dir(dir, name));
        let stat = match seen {
            Ok(stat) => Some(stat),
            Err(Fault::Absent) => {
                self.links.note_absent_name(name);
                None
            }
            // A listing can tell what is there without a stat, or else becomes the problem.
            Err(fault) => {
                if let Some(file) = known_file {
                    self.record_failure(file, fault);
                }
                if let Some(child) = known_dir {
                    self.visit(child, Reach::Deep);
                }
                self.visit(dir, Reach::Shallow);
                return Ok(());
            }
        };
        let state = self.tree.state(dir);
        let is_source = |stat: &Stat| {
            matches!(stat.kind, Kind::File(_)) && self.rules.file_exclusion(state.scope(), path).is_none()
        };
        let source_file = stat.filter(is_source);
        // A stat finds any spelling, and the event that asked for a listing may have been lost after this one.
        let folds_case = state.watch_mode() == Some(WatchMode::Stream) || state.scope().ignore_case();
        if folds_case && stat.is_some() && known_file.is_none() && known_dir.is_none() {
            self.visit(dir, Reach::Shallow);
        }
        match (source_file, known_file) {
            (Some(stat), _) => self.read_now(dir, name, &stat)?,
            (None, Some(file)) => self.remove_file(file),
            (None, None) => {}
        }
        match (stat.map(|stat| stat.kind), known_dir) {
            // Even the same directory may have been away for a while, and its events misread.
            (Some(Kind::Directory), _) => self.found_dir(dir, name, true)?,
            (_, Some(child)) => self.remove_dir(child),
            (_, None) => {}
        }
        Ok(())
    }

    /// Reads a file now, whatever its stat says.
    fn read_now(&mut self, dir: DirId, name: &[u8], stat: &Stat) -> Result<(), Error> {
        let file = self.tree.add_file(dir, name)?;
        let reading = if self.background.is_restless(file) {
            Reading::Large(*stat)
        } else {
            self.platform.hash(self.paths.file(&self.tree, file).relative(), stat)
        };
        self.apply_reading(file, reading, self.now);
        Ok(())
    }
}
