//! Hearing from the kernel of changes to files.

pub(crate) use crate::os::watch::Ladder;
pub use crate::os::watch::{CommitWatcher, Tripwire};

/// A kernel's way of reporting changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facility {
    /// Linux's unprivileged fanotify, with a mark on each directory.
    Fanotify,
    /// Linux's inotify.
    Inotify,
    /// macOS's FSEvents, with one stream for the whole root.
    Fsevents,
}

impl Facility {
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
        crate::os::watch::FACILITIES.contains(&self)
    }
}

/// How watches are placed.
#[derive(Clone, Copy, Debug)]
pub struct WatchOptions {
    /// The one facility to use, which must be native. With none, each directory gets the best that takes it.
    pub facility: Option<Facility>,
    /// The most to hold.
    pub most: usize,
    /// Whether a directory that gets none is polled. If not, that is an error.
    pub may_poll: bool,
}
