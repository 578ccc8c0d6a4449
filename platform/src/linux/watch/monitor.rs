//! Watches that wake when a directory may no longer be the one at its path, or may have another mode.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use treewake_engine::platform::{Event, WatchFault};

use super::Mask;
use super::mounts::Mounts;
use super::reach::open_outside;
use super::watcher::{Miss, Watcher};
use crate::fs::stat::fault;
use crate::ipc::wait::{PollFor, wait};

/// Writes in a watched directory wake nothing.
pub struct DirectoryMonitor {
    watcher: Watcher,
    mounts: Option<Mounts>,
}

impl DirectoryMonitor {
    /// It watches nothing yet.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { watcher: Watcher::new(None), mounts: None })
    }

    /// Watches a directory, given its physical path, and each step of the `way` that leads to it.
    pub fn guard<'a>(&mut self, dir: &Path, way: impl Iterator<Item = &'a Path>) -> Result<(), WatchFault> {
        self.mounts = self.mounts.take().or_else(|| Mounts::open(b"/"));
        let mut place = |path: &Path, mask| {
            let path = path.as_os_str().as_bytes();
            let inode = open_outside(path, true).map_err(|errno| WatchFault::Path(fault(errno)))?;
            self.watcher.place(inode.as_fd(), mask, &[path], true).map(drop).map_err(|miss| match miss {
                Miss::Path(fault) => WatchFault::Path(fault),
                Miss::Refused(shortage) => WatchFault::Fatal(shortage.error(false)),
            })
        };
        place(dir, Mask::Attributes)?;
        // A directory's own removal is not reported while anyone is in it.
        let parent = dir.parent().map(|parent| (parent, Mask::Removals));
        for (path, mask) in parent.into_iter().chain(way.map(|step| (step, Mask::Departure))) {
            // One that may be entered but not read takes no watch.
            if let Err(fatal @ WatchFault::Fatal(_)) = place(path, mask) {
                return Err(fatal);
            }
        }
        Ok(())
    }

    /// Sleeps until a watch or one of `others` is ready. Returns whether the watches must be placed again.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>]) -> bool {
        let fds = self.watcher.descriptors().chain(others.iter().copied());
        // After a failure the caller looks, and comes back.
        let _ = wait(fds.map(|fd| (fd, PollFor::Input)).chain(self.mounts.as_ref().map(Mounts::descriptor)), None);
        let mut way_changed = false;
        self.watcher.drain(|event| way_changed |= !matches!(event, Event::Watched(_, [_, ..], _)));
        way_changed
    }
}
