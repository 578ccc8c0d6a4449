//! macOS's kernel watches: FSEvents for the tree, and kqueue for single files and directories.

mod commits;
mod manager;
mod monitor;
mod stream;
mod vnodes;

pub use self::commits::CommitWatcher;
pub(crate) use self::manager::WatchManager;
pub use self::monitor::DirectoryMonitor;
use crate::watch::KernelApi;

/// The APIs of this system that a user can name.
pub(crate) const KERNEL_APIS: &[KernelApi] = &[KernelApi::Fsevents];
