//! Watches on single directories, for files being committed in them.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use treewake_engine::platform::{Event, WatchFault, WatchId};

use super::mounts::remote_filesystem;
use super::refusal::Shortage;
use super::watcher::{Miss, Watcher, open_outside};
use super::{Facility, Mask};
use crate::stat::fault;
use crate::wait::{Want, wait};

/// It holds one watch for each distinct directory, and no descriptor of any.
pub struct CommitWatcher(Watcher);

impl CommitWatcher {
    /// With a facility, the other is never used.
    pub fn new(only: Option<Facility>) -> io::Result<Self> {
        Ok(Self(Watcher::new(only)))
    }

    /// Watches the directory at an absolute path, for a name in it. Here that covers every name.
    pub fn watch(&mut self, path: &[u8], _: &[u8]) -> Result<WatchId, WatchFault> {
        let dir = open_outside(&[path, b"/"].concat(), false).map_err(|errno| WatchFault::Path(fault(errno)))?;
        let placed = match remote_filesystem(dir.as_fd()) {
            Some(kind) => Err(Miss::Refused(Shortage::Remote(kind))),
            None => self.0.place(dir.as_fd(), Mask::Commits, &[path], true),
        };
        placed.map_err(|miss| match miss {
            Miss::Path(fault) => WatchFault::Path(fault),
            Miss::Refused(shortage) => WatchFault::Fatal(shortage.error(true)),
        })
    }

    /// Gives a watch back.
    pub fn unwatch(&mut self, watch: WatchId, path: &[u8], _: &[u8]) {
        self.0.unwatch(watch, &[path], || open_outside(path, false));
    }

    /// How many the kernel has for us.
    pub fn watches(&self) -> usize {
        self.0.watches()
    }

    /// Waits for events until `deadline`, and hands over all that are queued by then.
    pub fn receive(&mut self, deadline: Option<Duration>, mut sink: impl FnMut(Event<'_>)) -> io::Result<()> {
        wait(self.0.descriptors().map(|fd| (fd, Want::Input)), deadline)?;
        self.0.fence();
        while !self.0.fence_passed() && self.0.drain(&mut sink) {}
        Ok(())
    }
}
