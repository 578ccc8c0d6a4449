//! Kernel watches: fanotify where it works, since editors do not use its budget, inotify for the rest, and else polling.

mod commits;
pub mod fanotify;
pub mod inotify;
mod ladder;
mod mounts;
mod queue;
mod refusal;
mod table;
mod tally;
mod tripwire;
mod watcher;

pub use self::commits::CommitWatcher;
pub(crate) use self::ladder::Ladder;
pub use self::ladder::WatchOptions;
pub(crate) use self::mounts::remote_filesystem;
pub use self::tripwire::Tripwire;

/// A kernel's way of reporting changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facility {
    /// Unprivileged fanotify, with a mark on each directory.
    Fanotify,
    /// inotify.
    Inotify,
}

impl Facility {
    /// Its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
        }
    }

    /// Whether the kernel offers it to this process, whatever is left of its budget.
    pub fn is_offered(self) -> bool {
        let opened = if self == Self::Fanotify { fanotify::open() } else { inotify::open() };
        matches!(opened, Ok(_) | Err(rustix::io::Errno::MFILE))
    }
}

/// The bytes were not what the kernel documents. They count as lost events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// What a watch asks the kernel for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mask {
    /// Every change to a directory's children. Reads are left out, so that they wake nothing.
    Source,
    /// Names coming and going, for counting.
    Names,
    /// Files being written, closed or put in place.
    Commits,
    /// Every change to one file.
    File,
    /// A directory being moved or removed.
    Departure,
    /// That, or its mode changing.
    Attributes,
    Arrivals,
    Removals,
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}
