//! Watches that wake when a directory may no longer be the one at its path, or may have another mode.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use super::vnodes::{DEPARTURE, Vnodes, watch_error};
use crate::ipc::wait::await_any;
use crate::watch::WatchError;

/// A set of watches on directories themselves. Writes inside a watched directory wake nothing.
pub struct DirectoryMonitor(Vnodes);

impl DirectoryMonitor {
    /// Creates a monitor that watches nothing yet.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Vnodes::new()?))
    }

    /// Watches the directory at the physical path `dir`, and each of the directories and links on the `way` to it.
    pub fn watch<'a>(&mut self, dir: &Path, way: impl Iterator<Item = &'a Path>) -> Result<(), WatchError> {
        let mut place =
            |path: &Path, notes| self.0.watch(path.as_os_str().as_bytes(), true, notes).map_err(watch_error);
        place(dir, DEPARTURE | libc::NOTE_ATTRIB)?;
        for step in way {
            // A path error is ignored, since a directory that may be entered but not read takes no watch.
            if let Err(refused @ WatchError::Refused(_)) = place(step, DEPARTURE) {
                return Err(refused);
            }
        }
        Ok(())
    }

    /// Sleeps until a watch or one of `others` is ready. Returns whether the watches must be placed again.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>]) -> bool {
        await_any(others.iter().copied().chain([self.0.as_fd()]), None);
        self.0.take(Some(Duration::ZERO)).into_iter().flatten().any(|(_, notes)| notes & DEPARTURE != 0)
    }
}
