//! The engine's platform trait on a real system, and the few process primitives that its callers need.
//!
//! This crate knows nothing of rules or manifests. It is internal: programs use the `treewake` crate.

pub mod channel;
pub mod clock;
mod git;
pub mod holders;
mod inode;
mod lanes;
mod lock;
mod memory;
pub mod output;
pub mod poller;
mod pool;
pub mod process;
mod read;
mod root;
pub mod signals;
mod stat;
mod store;
mod system;
mod wake;
pub mod watch;

pub use inode::DirectoryId;
pub use lock::Lock;
pub use memory::trim as trim_memory;
pub use read::hash_regular_file;
pub use root::Progress;
pub use store::Folder;
pub use system::{Readiness, System, SystemOptions};
pub use wake::Stop;
