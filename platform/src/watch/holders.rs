//! The limits on kernel watches, and the descriptors that count against them. Only Linux has these.

pub use crate::os::holders::{holdings, is_offered, limit};
use crate::watch::KernelApi;

/// One of the kernel's limits on inotify or fanotify.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The limit's value, which is the lower of the host's and this user namespace's.
    pub max: u64,
    /// The name of the sysctl that sets that value.
    pub sysctl: String,
}

/// One inotify instance or fanotify group that some process holds.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    /// The pid of the first process that was found to have it open.
    pub pid: u32,
    /// The number of its descriptor in that process.
    pub fd: u32,
    /// The API that it belongs to.
    pub kernel_api: KernelApi,
    /// The number of its watches or marks.
    pub watches: u64,
}
