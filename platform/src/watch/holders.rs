//! The limits on kernel watches, and the descriptors that use them up. Only Linux has these.

pub use crate::os::holders::{holdings, is_offered, limit};
use crate::watch::KernelApi;

/// One limit of one facility.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The lower of the host's and this user namespace's.
    pub most: u64,
    /// The sysctl that sets it.
    pub sysctl: String,
}

/// One inotify instance or fanotify group.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    /// The first process that has it open.
    pub pid: u32,
    /// The number that it has there.
    pub fd: u32,
    /// Which it is.
    pub kernel_api: KernelApi,
    /// Its watches or marks.
    pub watches: u64,
}
