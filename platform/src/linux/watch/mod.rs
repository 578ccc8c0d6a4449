//! Kernel watches: fanotify where it works, since editors do not use its budget, inotify for the rest, and else polling.

mod churn;
mod commits;
pub mod fanotify;
pub mod inotify;
mod manager;
mod monitor;
mod mounts;
mod queue;
mod reach;
mod remote;
mod table;
mod watcher;

pub use self::commits::CommitWatcher;
pub(crate) use self::manager::WatchManager;
pub use self::monitor::DirectoryMonitor;
pub(crate) use self::remote::remote_filesystem;

use crate::os::parsers::Malformed;
use crate::watch::KernelApi;

/// In order of preference.
pub(crate) const KERNEL_APIS: &[KernelApi] = &[KernelApi::Fanotify, KernelApi::Inotify];

/// Whether the kernel offers it to this process, whatever is left of its budget.
pub fn is_offered(kernel_api: KernelApi) -> bool {
    let opened = if kernel_api == KernelApi::Fanotify { fanotify::open() } else { inotify::open() };
    kernel_api.is_native() && matches!(opened, Ok(_) | Err(rustix::io::Errno::MFILE))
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

impl Mask {
    /// Whether it is for a directory that is also listed and entered.
    fn is_for_tree(self) -> bool {
        matches!(self, Self::Source | Self::Names)
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}

/// The records in a buffer, as `split` cuts each off the start. Nothing follows an error.
fn records<'a, R>(
    mut buffer: &'a [u8],
    split: impl Fn(&'a [u8]) -> Option<(R, &'a [u8])>,
) -> impl Iterator<Item = Result<R, Malformed>> {
    std::iter::from_fn(move || {
        let whole = Some(std::mem::take(&mut buffer)).filter(|whole| !whole.is_empty())?;
        Some(split(whole).ok_or(Malformed).map(|(record, rest)| {
            buffer = rest;
            record
        }))
    })
}
