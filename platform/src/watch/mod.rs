//! Kernel watches: the types that all systems share, and the engine's watch traits on top of the system's manager.

pub mod holders;
mod shortage;

use std::time::Duration;

use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, ChurnWork, Event, Events, Fault, Interest, Place, WatchFault, WatchHints, WatchId,
    WatchMode,
};

pub use self::shortage::{Refusal, RefusalCause, Shortage, WatchError};
pub(crate) use crate::os::watch::WatchManager;
pub use crate::os::watch::{CommitWatcher, DirectoryMonitor};
use crate::system::System;

/// A kernel's API for reporting changes to files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelApi {
    /// Linux's unprivileged fanotify, with a mark on each directory.
    Fanotify,
    /// Linux's inotify.
    Inotify,
    /// macOS's FSEvents, with one stream for the whole root.
    Fsevents,
}

impl KernelApi {
    /// Returns the API's name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
            Self::Fsevents => "fsevents",
        }
    }

    /// Returns whether the API belongs to the system that this was compiled for.
    pub fn is_native(self) -> bool {
        crate::os::watch::KERNEL_APIS.contains(&self)
    }
}

/// The options for placing watches.
#[derive(Clone, Copy, Debug)]
pub struct WatchOptions {
    /// The only API to use, which must be native. With `None`, each directory gets the best one that accepts it.
    pub kernel_api: Option<KernelApi>,
    /// The largest number of watches to hold.
    pub max_watches: usize,
    /// Whether a directory that gets no watch is polled. If not, that is an error.
    pub may_poll: bool,
}

impl Events for System {
    fn watch(&mut self, path: &[u8], hints: WatchHints) -> Result<WatchMode, WatchFault> {
        self.watch_manager.as_mut().map_or(Ok(WatchMode::Poll), |manager| manager.watch(path, hints))
    }

    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        match &mut self.watch_manager {
            Some(manager) => manager.watch_outside(path, interest),
            None => {
                self.wanted_outside.insert((path.into(), interest == Interest::Link));
                Ok(None)
            }
        }
    }

    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>) {
        if let Some(manager) = &mut self.watch_manager {
            manager.unwatch(watch, last_seen);
        }
    }

    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool {
        self.watch_manager.as_mut().is_some_and(|manager| manager.drain(sink))
    }

    fn fence(&mut self) {
        if let Some(manager) = &mut self.watch_manager {
            manager.fence();
        }
    }

    fn fence_passed(&self) -> bool {
        self.watch_manager.as_ref().is_none_or(WatchManager::fence_passed)
    }
}

impl ChurnWatches for System {
    fn start_counting(&mut self, path: &[u8], counter: ChurnCounter, is_new: bool) {
        if let Some(manager) = &mut self.watch_manager {
            manager.start_counting(path, counter, is_new);
        }
    }

    fn stop_counting(&mut self, path: &[u8]) {
        if let Some(manager) = &mut self.watch_manager {
            manager.stop_counting(path);
        }
    }

    fn count_churn(&mut self, now: Duration, may_arm: bool) -> ChurnWork {
        self.watch_manager.as_mut().map(|manager| manager.count_churn(now, may_arm)).unwrap_or_default()
    }
}
