//! Watches that wake when a directory may no longer be the one at its path, or may have another mode.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use treewake_engine::platform::WatchFault;

use super::vnodes::{DEPARTURE, Vnodes, refusal};
use crate::ipc::wait::await_any;

/// Writes in a watched directory wake nothing.
pub struct DirectoryMonitor(Vnodes);

impl DirectoryMonitor {
    /// It watches nothing yet.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Vnodes::new()?))
    }

    /// Watches a directory, given its physical path, and each step of the `way` that leads to it.
    pub fn guard<'a>(&mut self, dir: &Path, way: impl Iterator<Item = &'a Path>) -> Result<(), WatchFault> {
        let mut place = |path: &Path, what| self.0.watch(path.as_os_str().as_bytes(), true, what).map_err(refusal);
        place(dir, DEPARTURE | libc::NOTE_ATTRIB)?;
        // One that may be entered but not read takes no watch.
        way.map(|step| place(step, DEPARTURE))
            .find_map(|placed| placed.err().filter(|fault| matches!(fault, WatchFault::Fatal(_))))
            .map_or(Ok(()), Err)
    }

    /// Sleeps until a watch or one of `others` is ready. Returns whether the watches must be placed again.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>]) -> bool {
        await_any(others.iter().copied().chain([self.0.as_fd()]), None);
        self.0.take(Some(Duration::ZERO)).into_iter().flatten().any(|(_, what)| what & DEPARTURE != 0)
    }
}
