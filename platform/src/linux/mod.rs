//! The Linux side of the platform. The crate's documentation lists what each module supplies.

pub(crate) mod files;
pub(crate) mod holders;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod sockets;
pub(crate) mod trace;
mod uring;
pub(crate) mod wait;
pub(crate) mod waker;
pub(crate) mod watch;

pub(crate) use self::procfs as inspect;

/// The parsers of the kernel's binary and text formats, which are public for benchmarks and fuzzing.
pub mod parsers {
    pub use super::trace::record as perf;
    pub use super::watch::{fanotify, inotify};

    /// The parsers of files in `/proc` and `/sys`.
    pub mod procfs {
        pub use crate::os::procfs::{parse_cpus, parse_host, parse_numbers, parse_stat};
    }

    /// The error for bytes that are not what the kernel documents. They count as lost events.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Malformed;
}
