//! What a system must supply, on Linux. The crate's header lists it.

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

/// The parsers of what the kernel writes, for benchmarks and fuzzing.
pub mod parsers {
    pub use super::trace::record as perf;
    pub use super::watch::{fanotify, inotify};

    /// The files of `/proc` and `/sys`.
    pub mod procfs {
        pub use crate::os::procfs::{parse_cpus, parse_host, parse_numbers, parse_stat};
    }

    /// The bytes were not what the kernel documents. They count as lost events.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Malformed;
}
