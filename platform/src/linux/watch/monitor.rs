//! Watches that wake when a directory may no longer be the one at its path, or may have another mode.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use treewake_engine::platform::Event;

use super::Mask;
use super::lookup::open_outside;
use super::mounts::Mounts;
use super::watcher::Watcher;
use crate::fs::stat::fault;
use crate::ipc::wait::{PollFor, wait};
use crate::watch::WatchError;

/// A set of watches on directories themselves. Writes inside a watched directory wake nothing.
pub struct DirectoryMonitor {
    watcher: Watcher,
    mounts: Option<Mounts>,
}

impl DirectoryMonitor {
    /// Creates a monitor that watches nothing yet.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { watcher: Watcher::new(None), mounts: None })
    }

    /// Watches the directory at the physical path `dir`, and each of the directories and links on the `way` to it.
    pub fn watch<'a>(&mut self, dir: &Path, way: impl Iterator<Item = &'a Path>) -> Result<(), WatchError> {
        if self.mounts.is_none() {
            self.mounts = Mounts::open(b"/");
        }
        let mut place = |path: &Path, mask| {
            let path = path.as_os_str().as_bytes();
            let inode = open_outside(path, true).map_err(|errno| WatchError::Path(fault(errno)))?;
            self.watcher.place(inode.as_fd(), mask, &[path], true)
        };
        place(dir, Mask::Attributes)?;
        // A directory's own watch does not report its removal while any process is in it, but its parent's does.
        let parent = dir.parent().map(|parent| (parent, Mask::Removals));
        for (path, mask) in parent.into_iter().chain(way.map(|step| (step, Mask::Departure))) {
            // A path error is ignored, since a directory that may be entered but not read takes no watch.
            if let Err(refused @ WatchError::Refused(_)) = place(path, mask) {
                return Err(refused);
            }
        }
        Ok(())
    }

    /// Sleeps until a watch or one of `others` is ready. Returns whether the watches must be placed again.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>]) -> bool {
        let fds = self.watcher.descriptors().chain(others.iter().copied());
        // The caller checks its directories in a loop, so a failed wait counts as a spurious wake-up.
        let _ = wait(fds.map(|fd| (fd, PollFor::Input)).chain(self.mounts.as_ref().map(Mounts::descriptor)), None);
        let mut way_changed = false;
        self.watcher.drain(|event| way_changed |= !matches!(event, Event::Watched(_, [_, ..], _)));
        way_changed
    }
}
