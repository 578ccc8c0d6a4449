//! Watches on single directories, for files being committed in them.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use treewake_engine::platform::{Event, Hint, WatchFault, WatchId};

use super::mounts::Mounts;
use super::reach::open_outside;
use super::refusal::Shortage;
use super::remote::remote_filesystem;
use super::watcher::{Miss, Watcher};
use super::{KernelApi, Mask};
use crate::fs::stat::fault;
use crate::ipc::wait::{PollFor, wait};

/// It holds one watch for each distinct directory, and no descriptor of any.
pub struct CommitWatcher {
    watcher: Watcher,
    /// Each watch that was given out, and where its directory was.
    places: Vec<(WatchId, Vec<u8>)>,
    mounts: Option<Mounts>,
}

impl CommitWatcher {
    /// With a facility, the other is never used.
    pub fn new(only: Option<KernelApi>) -> io::Result<Self> {
        Ok(Self { watcher: Watcher::new(only), places: Vec::new(), mounts: Mounts::open(b"/") })
    }

    /// Watches the directory at an absolute path, for a name in it. Here that covers every name.
    pub fn watch(&mut self, path: &[u8], _: &[u8]) -> Result<WatchId, WatchFault> {
        let dir = open_outside(&[path, b"/"].concat(), false).map_err(|errno| WatchFault::Path(fault(errno)))?;
        let placed = match remote_filesystem(dir.as_fd()) {
            Some(kind) => Err(Miss::Refused(Shortage::Remote(kind))),
            None => self.watcher.place(dir.as_fd(), Mask::Commits, &[path], true),
        };
        placed.inspect(|&watch| self.places.push((watch, path.into()))).map_err(|miss| match miss {
            Miss::Path(fault) => WatchFault::Path(fault),
            Miss::Refused(shortage) => WatchFault::Fatal(shortage.error(true)),
        })
    }

    /// Gives a watch back.
    pub fn unwatch(&mut self, watch: WatchId, path: &[u8], _: &[u8]) {
        if let Some(index) = self.places.iter().position(|(given, place)| *given == watch && place == path) {
            self.places.swap_remove(index);
        }
        self.watcher.unwatch(watch, &[path], || open_outside(path, false));
    }

    /// How many the kernel has for us.
    pub fn watches(&self) -> usize {
        self.watcher.watches()
    }

    /// Waits for events until `deadline`, and hands over all that are queued by then.
    pub fn receive(&mut self, deadline: Option<Duration>, mut sink: impl FnMut(Event<'_>)) -> io::Result<()> {
        let queues = self.watcher.descriptors().map(|fd| (fd, PollFor::Input));
        let [is_first_met, ..] = wait(self.mounts.iter().map(Mounts::descriptor).chain(queues), deadline)?;
        self.watcher.fence();
        while !self.watcher.fence_passed() && self.watcher.drain(&mut sink) {}
        // No watch tells of a mount over its directory, and fanotify's not of an unmount.
        for (watch, path) in self.places.iter().filter(|_| is_first_met && self.mounts.is_some()) {
            if self.watcher.watch_at(path) != Some(*watch) {
                sink(Event::Watched(*watch, b"", Hint::DIRECTORY));
            }
        }
        Ok(())
    }
}
