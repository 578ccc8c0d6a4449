//! Hearing from the kernel of changes to files.

pub mod holders;
mod shortage;

use std::time::Duration;

use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, ChurnWork, Event, Events, Fault, Interest, Place, WatchFault, WatchId, WatchMode,
};

pub use self::shortage::{Refusal, RefusalCause, Shortage, WatchError};
pub(crate) use crate::os::watch::WatchManager;
pub use crate::os::watch::{CommitWatcher, DirectoryMonitor};
use crate::system::System;

/// A kernel's way of reporting changes.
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
    /// Its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
            Self::Fsevents => "fsevents",
        }
    }

    /// Whether this system has it at all.
    pub fn is_native(self) -> bool {
        crate::os::watch::KERNEL_APIS.contains(&self)
    }
}

/// How watches are placed.
#[derive(Clone, Copy, Debug)]
pub struct WatchOptions {
    /// The one facility to use, which must be native. With none, each directory gets the best that takes it.
    pub kernel_api: Option<KernelApi>,
    /// The most to hold.
    pub most: usize,
    /// Whether a directory that gets none is polled. If not, that is an error.
    pub may_poll: bool,
}

impl Events for System {
    fn watch(&mut self, path: &[u8], was_watched: bool) -> Result<WatchMode, WatchFault> {
        self.watch_manager.as_mut().map_or(Ok(WatchMode::Poll), |watch_manager| watch_manager.watch(path, was_watched))
    }

    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        self.wanted_outside = self.wanted_outside.saturating_add(1);
        self.watch_manager.as_mut().map_or(Ok(None), |watch_manager| watch_manager.watch_outside(path, interest))
    }

    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>) {
        self.watch_manager.iter_mut().for_each(|watch_manager| watch_manager.unwatch(watch, last_seen));
    }

    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool {
        self.watch_manager.as_mut().is_some_and(|watch_manager| watch_manager.drain(sink))
    }

    fn fence(&mut self) {
        self.watch_manager.iter_mut().for_each(WatchManager::fence);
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
        self.watch_manager.iter_mut().for_each(|watch_manager| watch_manager.stop_counting(path));
    }

    fn count_churn(&mut self, now: Duration, may_arm: bool) -> ChurnWork {
        self.watch_manager.as_mut().map(|watch_manager| watch_manager.count_churn(now, may_arm)).unwrap_or_default()
    }
}
