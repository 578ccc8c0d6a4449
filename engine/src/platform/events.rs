//! The part of a platform that places watches and delivers their events, which the engine takes as hints.

use super::{Fault, Place};
use crate::error::Error;

/// The id of a kernel watch. Ids are small and dense, and one inode has one id at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u32);

/// How the engine learns of changes in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchMode {
    /// The directory has a watch, which gives [`Event::Watched`]. A write that finished before a fence is queued before
    /// it.
    Watch(WatchId),
    /// One stream covers the whole root, and gives [`Event::Path`]. A fence guarantees nothing for it, so barriers
    /// sweep.
    Stream,
    /// The directory gives no events, and is swept at intervals and at each barrier.
    Poll,
}

/// The purpose of an auxiliary watch. Each kind asks the kernel for as few events as it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// The watch reports a file's change, move or removal, or a directory's move or removal. Links are followed.
    Itself,
    /// The watch reports a symbolic link's replacement or removal.
    Link,
    /// The watch reports names that appear in a directory.
    Arrivals,
    /// The watch reports names that are removed from a directory.
    Removals,
}

/// The reason that a directory can be neither watched nor polled.
#[derive(Clone, Debug)]
pub enum WatchFault {
    /// The directory could not be opened or read.
    Path(Fault),
    /// No watch can be had, and polling is not allowed. This stops the engine.
    Fatal(Error),
}

bitflags::bitflags! {
    /// What an event claims about a name. It steers counting and early filtering, but a stat and a read decide what
    /// changed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Hint: u8 {
        /// The name may be a directory's.
        const DIRECTORY = 1;
        /// The name may be that of something other than a directory.
        const FILE = 2;
        /// The name appeared.
        const CREATED = 4;
        /// The name went away.
        const REMOVED = 8;
        /// The name appeared by a rename.
        const RENAMED = 16;
        /// The file was written to.
        const WRITTEN = 32;
        /// The file was closed after writing.
        const CLOSED = 64;
        /// The filesystem also finds the name in other spellings, so only a listing tells how it is spelled now.
        const SPELLING_MAY_DIFFER = 128;
    }
}

/// One event from the kernel, borrowed from the buffer that it was read into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Something happened to a name in a watched directory or, if the name is empty, to the watched inode itself.
    Watched(WatchId, &'a [u8], Hint),
    /// Something happened at or below a path inside the root.
    Path(&'a [u8], Hint),
    /// The attributes of a directory without a watch changed, and the kernel does not say where it is.
    Unplaced,
    /// Events were lost.
    Overflow,
    /// The watches can no longer be trusted, and must all be placed again.
    Rewatch,
}

/// What lets a platform save work in watching a directory.
#[derive(Clone, Copy, Debug)]
pub struct WatchHints {
    /// Whether the directory has a watch. If not, a platform that is out of watches need not open it.
    pub was_watched: bool,
    /// Whether the job that follows comes with the names that it expects, so that it will probably list none.
    pub expects_names: bool,
}

/// The watches of a platform. They are counted: each one that is given out must be released with [`Events::unwatch`].
pub trait Events {
    /// Watches a directory inside the root, or says that it must be polled.
    fn watch(&mut self, path: &[u8], hints: WatchHints) -> Result<WatchMode, WatchFault>;

    /// Watches a path that the rules or the root's identity depend on. `None` means that it must be polled.
    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault>;

    /// Releases a watch. `last_seen` is where its inode was, since fanotify removes marks only by path.
    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>);

    /// Passes at most [`crate::limits::EVENT_BUFFER`] bytes of events from each queue to `sink`, without blocking or
    /// allocating. Returns whether more may be queued.
    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool;

    /// Records how much is queued now.
    fn fence(&mut self);

    /// Returns whether everything that was queued at the last fence has been drained.
    fn fence_passed(&self) -> bool;
}
