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
pub(crate) use self::mounts::remote_filesystem;
pub use self::tripwire::Tripwire;

use crate::os::parsers::Malformed;
use crate::watch::Facility;

/// In order of preference.
pub(crate) const FACILITIES: &[Facility] = &[Facility::Fanotify, Facility::Inotify];

/// Whether the kernel offers it to this process, whatever is left of its budget.
pub fn is_offered(facility: Facility) -> bool {
    let opened = if facility == Facility::Fanotify { fanotify::open() } else { inotify::open() };
    facility.is_native() && matches!(opened, Ok(_) | Err(rustix::io::Errno::MFILE))
}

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
