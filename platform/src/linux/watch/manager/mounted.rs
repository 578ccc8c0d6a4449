//! Keeping source covered across mounts. A file can be one too, as a container's often are, and needs a watch of its own:
//! a write to it is told to the directory that it came from.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::OFlags;
use treewake_engine::platform::{Event, Fault, Kind, WatchId};

use super::{ChurnWatcher, Mask, Mounts, Shortage, WatchError, WatchManager};
use crate::fs::root::split;
use crate::fs::stat::fault;

/// The mounted files that an event is about.
pub(super) fn hit_by<'a>(files: &'a BTreeMap<Vec<u8>, WatchId>, event: Event<'a>) -> impl Iterator<Item = &'a [u8]> {
    let is_hit = move |watch: WatchId| matches!(event, Event::Watched(hit, ..) if hit == watch);
    files.iter().filter(move |&(_, &watch)| is_hit(watch)).map(|(path, _)| &path[..])
}

impl WatchManager {
    /// A refusal is the directory's, which is then polled.
    pub(super) fn watch_mounted_files(&mut self, dir: &[u8]) -> Result<(), WatchError> {
        for path in self.mounts.as_ref().map(|mounts| mounts.points_in(dir)).unwrap_or_default() {
            match self.watch_if_file(&path) {
                // That says nothing of the directory.
                Ok(()) | Err(WatchError::Path(Fault::Absent | Fault::TooLong)) => {}
                Err(WatchError::Path(Fault::Denied)) => return Err(WatchError::Refused(Shortage::UnreadableMount)),
                Err(miss) => return Err(miss),
            }
        }
        Ok(())
    }

    fn watch_if_file(&mut self, path: &[u8]) -> Result<(), WatchError> {
        let root = Arc::clone(&self.root);
        let inode = root.open_inside(path, OFlags::PATH).map_err(|errno| WatchError::Path(fault(errno)))?;
        if let Kind::File(_) = root.stat_open(inode.as_fd()).map_err(WatchError::Path)?.kind {
            let spelt = [root.path(), b"/", path];
            let watch = self.place(inode.as_fd(), Mask::File, &spelt)?;
            self.mount_tops.note(inode.as_fd(), &spelt);
            if let Some(old) = self.mounted_files.insert(path.into(), watch) {
                self.unwatch_file(old, path);
            }
        }
        Ok(())
    }

    fn unwatch_file(&mut self, watch: WatchId, path: &[u8]) {
        self.source.unwatch(watch, &[self.root.path(), b"/", path], || self.root.open_inside(path, OFlags::PATH));
    }

    /// Call when a directory may have been renamed, which changes the mount table without a notice.
    pub(super) fn follow_mounted_files(&mut self, dir: &[u8]) {
        if self.mounted_files.keys().any(|path| split(path).0 == dir) {
            self.look_at_mounts();
        }
    }

    pub(crate) fn look_at_mounts(&mut self) {
        self.churn.iter_mut().for_each(ChurnWatcher::look_at_mount_tops);
        if self.mounts.as_mut().is_some_and(Mounts::look) | self.mount_tops.any_replaced(&self.source) {
            for (path, watch) in std::mem::take(&mut self.mounted_files) {
                self.unwatch_file(watch, &path);
            }
            // The marks of a filesystem that was unmounted went without a word.
            self.source.drop_all_marks();
            self.churn.iter_mut().for_each(ChurnWatcher::lose_track);
            self.mounts_changed = true;
        }
    }
}
