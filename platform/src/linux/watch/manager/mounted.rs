//! Keeping source watched across mounts. A file can be a mount point too, as is common in containers. It needs a watch
//! of its own, since a write to it is reported to the directory that it was mounted from.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::OFlags;
use treewake_engine::platform::{Event, Fault, Kind, WatchId};

use super::{Location, Mask, Mounts, Shortage, WatchError, WatchManager};
use crate::fs::root::split;
use crate::fs::stat::fault;

/// Returns the paths of the mounted files that `event` is about.
pub(super) fn files_named_by<'a>(
    files: &'a BTreeMap<Vec<u8>, WatchId>,
    event: Event<'a>,
) -> impl Iterator<Item = &'a [u8]> {
    let is_hit = move |watch: WatchId| matches!(event, Event::Watched(hit, ..) if hit == watch);
    files.iter().filter(move |&(_, &watch)| is_hit(watch)).map(|(path, _)| &path[..])
}

impl WatchManager {
    /// Watches each file directly in `dir` that is a mount point. If one is refused, the directory must be polled.
    pub(super) fn watch_mounted_files(&mut self, dir: &[u8]) -> Result<(), WatchError> {
        for path in self.mounts.as_ref().map(|mounts| mounts.points_in(dir)).unwrap_or_default() {
            match self.watch_if_file(&path) {
                // A mount point that is gone or too long is no reason to poll the directory.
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
            let full_path = [root.path(), b"/", path];
            let watch = self.place(inode.as_fd(), Mask::File, &full_path)?;
            self.mount_tops.note(Location::of(inode.as_fd()), &full_path);
            if let Some(old) = self.mounted_files.insert(path.into(), watch) {
                self.unwatch_file(old, path);
            }
        }
        Ok(())
    }

    fn unwatch_file(&mut self, watch: WatchId, path: &[u8]) {
        self.source.unwatch(watch, &[self.root.path(), b"/", path], || self.root.open_inside(path, OFlags::PATH));
    }

    /// Checks the mounts if `dir` holds a mounted file. Call this when it may have been renamed, which changes the
    /// mount table without a notice.
    pub(super) fn follow_mounted_files(&mut self, dir: &[u8]) {
        if self.mounted_files.keys().any(|path| split(path).0 == dir) {
            self.refresh_mounts();
        }
    }

    /// Reads the mount table again. If anything that concerns the root has changed, every watch must be placed anew.
    pub(crate) fn refresh_mounts(&mut self) {
        if let Some(churn) = &mut self.churn {
            churn.check_mount_tops();
        }
        if self.mounts.as_mut().is_some_and(Mounts::refresh) | self.mount_tops.any_replaced(&self.source) {
            for (path, watch) in std::mem::take(&mut self.mounted_files) {
                self.unwatch_file(watch, &path);
            }
            // The kernel drops the marks of an unmounted filesystem without an event.
            self.source.drop_all_marks();
            if let Some(churn) = &mut self.churn {
                churn.lose_track();
            }
            self.mounts_changed = true;
        }
    }
}
