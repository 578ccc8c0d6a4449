//! Watches on single directories, which report files being written, closed or put in place.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use treewake_engine::platform::{Event, Hint, WatchId};

use super::lookup::open_outside;
use super::mounts::Mounts;
use super::remote::remote_filesystem;
use super::watcher::Watcher;
use super::{KernelApi, Mask};
use crate::fs::stat::fault;
use crate::ipc::wait::{PollFor, PollHandle, PollRequest, wait};
use crate::ipc::wake::Waker;
use crate::watch::{Shortage, WatchError};

/// A set of watches for commits. It holds one watch for each distinct directory, and keeps none of them open.
pub struct CommitWatcher {
    watcher: Watcher,
    /// Each watch that was given out, with the path of its directory.
    dirs: Vec<(WatchId, Vec<u8>)>,
    mounts: Option<Mounts>,
}

impl CommitWatcher {
    /// Creates an empty set. With `only`, no other kernel API is used.
    pub fn new(only: Option<KernelApi>) -> io::Result<Self> {
        Ok(Self { watcher: Watcher::new(only), dirs: Vec::new(), mounts: Mounts::open(b"/") })
    }

    /// Returns how many watches it takes to watch names in `dirs` distinct directories, of which `files` exist.
    pub fn watches_needed(dirs: usize, _files: usize) -> usize {
        dirs
    }

    /// Watches the directory at the absolute path `path` for one name. On Linux the watch covers every name in it.
    pub fn watch(&mut self, path: &[u8], _name: &[u8]) -> Result<WatchId, WatchError> {
        let dir = open_outside(&[path, b"/"].concat(), false).map_err(|errno| WatchError::Path(fault(errno)))?;
        if let Some(kind) = remote_filesystem(dir.as_fd()) {
            return Err(WatchError::Refused(Shortage::Remote(kind)));
        }
        let watch = self.watcher.place(dir.as_fd(), Mask::Commits, &[path], true)?;
        self.dirs.push((watch, path.into()));
        Ok(watch)
    }

    /// Releases a watch that [`Self::watch`] returned for these arguments.
    pub fn unwatch(&mut self, watch: WatchId, path: &[u8], _name: &[u8]) {
        if let Some(index) = self.dirs.iter().position(|(given, dir)| *given == watch && dir == path) {
            self.dirs.swap_remove(index);
        }
        self.watcher.unwatch(watch, &[path], || open_outside(path, false));
    }

    /// Returns how many watches the kernel holds for this set.
    pub fn watches(&self) -> usize {
        self.watcher.watches()
    }

    /// Waits for an event, for `waker` or for `deadline`, and passes all events that are queued by then to `sink`.
    pub fn receive(
        &mut self,
        waker: &Waker,
        deadline: Option<Duration>,
        mut sink: impl FnMut(Event<'_>),
    ) -> io::Result<()> {
        let [first_is_ready, ..] = wait(self.poll_requests(waker), deadline)?;
        self.watcher.fence();
        while !self.watcher.fence_passed() && self.watcher.drain(&mut sink) {}
        // No watch reports a mount over its directory, and fanotify does not report an unmount.
        if first_is_ready && self.mounts.is_some() {
            for (watch, path) in &self.dirs {
                if self.watcher.watch_at(path) != Some(*watch) {
                    sink(Event::Watched(*watch, b"", Hint::DIRECTORY));
                }
            }
        }
        Ok(())
    }

    /// Makes `handle` readable when a call of [`Self::receive`] with these arguments would return.
    pub fn arm(&self, handle: &mut PollHandle, waker: &Waker, deadline: Option<Duration>) -> io::Result<()> {
        handle.arm(self.poll_requests(waker), deadline)
    }

    /// Lists what a wait includes, starting with the mount table.
    fn poll_requests<'a>(&'a self, waker: &'a Waker) -> impl Iterator<Item = PollRequest<'a>> {
        let inputs = self.watcher.descriptors().chain([waker.as_fd()]).map(|fd| (fd, PollFor::Input));
        self.mounts.iter().map(Mounts::descriptor).chain(inputs)
    }
}
