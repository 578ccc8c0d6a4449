//! The engine's platform trait on a real system, and the few process primitives that its callers need.
//!
//! This crate knows nothing of rules or manifests. It is internal: programs use the `treewake` crate.

pub mod census;
pub mod channel;
pub mod child;
pub mod clock;
mod git;
pub mod holders;
mod inode;
mod lanes;
pub mod lineage;
mod lock;
mod memory;
#[path = "linux/mod.rs"]
mod os;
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
pub mod terminal;
mod wake;
pub mod watch;

pub use inode::{DirectoryId, HeldDirectory};
pub use lock::Lock;
pub use memory::trim as trim_memory;
pub use read::hash_regular_file;
pub use root::Progress;
pub use store::Folder;
pub use system::{Readiness, System, SystemOptions};
pub use wake::{Bell, Stop};

/// The parsers of what the kernel writes, for benchmarks and fuzzing.
pub mod parsers {
    pub use crate::os::follow::record::{Body as PerfBody, Record as PerfRecord, parse as parse_perf};
    pub use crate::os::procfs::{parse_cpus, parse_host, parse_numbers, parse_stat};
}
