//! Watches, and the hints that come through them.

use super::{Fault, Place};
use crate::error::Error;

/// A kernel watch. Ids are small and dense, and one inode has one id at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u32);

/// How changes in a directory come to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchMode {
    /// Through [`Event::Watched`]. What finished before a fence is queued before it.
    Watch(WatchId),
    /// Through [`Event::Path`], from one stream for the whole root. A fence does not vouch for it, so barriers sweep.
    Stream,
    /// Only by looking.
    Poll,
}

/// What an auxiliary watch is for. Each asks the kernel for as little as it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// A file being changed, moved or removed; a directory being moved or removed. Links are followed.
    Itself,
    /// A symbolic link being replaced or removed.
    Link,
    /// Names appearing in a directory.
    Arrivals,
    /// Names being removed from a directory.
    Removals,
}

/// Why a directory is not covered.
#[derive(Clone, Debug)]
pub enum WatchFault {
    /// The directory itself is the reason.
    Path(Fault),
    /// There is no watch to be had, and polling is not allowed.
    Fatal(Error),
}

bitflags::bitflags! {
    /// What an event claims. It steers counting and early dropping; what changed is decided by stat and read.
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
        /// It appeared by a rename.
        const RENAMED = 16;
        /// The file was written to.
        const WRITTEN = 32;
        /// The file was closed after writing.
        const CLOSED = 64;
        /// The filesystem also finds the name in other spellings, so only a listing tells what it is called now.
        const RESPELT = 128;
    }
}

/// One hint from the kernel, borrowed from the buffer that it was read into.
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

/// Learning that something may have changed. Watches are counted: each one given out is given back by `unwatch`.
pub trait Events {
    /// Covers a directory inside the root. Unless it `was_watched`, a platform that is out of watches need not look at it.
    fn watch(&mut self, path: &[u8], was_watched: bool) -> Result<WatchMode, WatchFault>;

    /// Watches a path that the rules or the root's identity depend on. `None` means that it must be polled.
    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault>;

    /// Gives a watch back. `last_seen` is where its inode was, since fanotify removes marks only by path.
    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>);

    /// Hands over at most [`crate::limits::EVENT_BUFFER`] bytes of events from each queue, without blocking or
    /// allocating. Returns whether more may be queued.
    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool;

    /// Notes how much is queued now.
    fn fence(&mut self);

    /// Whether all that was queued at the last fence has been drained.
    fn fence_passed(&self) -> bool;
}
