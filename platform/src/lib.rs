//! The engine's platform trait on a real system, and the process primitives that its callers need.
//!
//! This crate knows nothing of rules or manifests. It is internal: programs use the `treewake` crate.
//!
//! What differs between systems is in `linux/` and `macos/`, and only one of them is compiled. Each supplies:
//!
//! | Module | Supplies | Linux | macOS |
//! |---|---|---|---|
//! | `waker` | a descriptor to wake a wait with | eventfd | a pipe |
//! | `wait` | waiting for descriptors | poll, epoll | kqueue |
//! | `watch` | covers for directories, commits, tripwires | fanotify, inotify | FSEvents, kqueue |
//! | `files` | opening without links, listing, cold reads, syncing | openat2, io_uring | `O_NOFOLLOW_ANY`, `F_FULLFSYNC` |
//! | `sockets` | long addresses, and who the peer is | `/proc`, `SO_PEERCRED` | a thread's own directory, `LOCAL_PEERPID` |
//! | `process` | a handle on one exact process | pidfd | kqueue |
//! | `inspect` | looking at processes | `/proc` | libproc |
//! | `follow`, `holders` | a process tree's steps, and who holds watches | perf, ptrace, `/proc` | an error |

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("treewake runs on Linux and macOS; on Windows, use WSL");

pub mod clock;
mod fs;
mod git;
pub mod ipc;
mod jobs;
mod memory;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;
pub mod process;
mod system;
pub mod watch;

pub use fs::inode::{DirectoryId, HeldDirectory};
pub use fs::lock::Lock;
pub use fs::read::hash_regular_file;
pub use fs::regular::open_regular_file;
pub use fs::root::Progress;
pub use fs::space::is_disk_full;
pub use fs::stat::io_error;
pub use fs::store::Folder;
pub use git::GitVariables;
pub use ipc::wake::{Stop, Waker};
pub use memory::trim as trim_memory;
pub use os::files::as_spelt;
#[cfg(target_os = "linux")]
pub use os::parsers;
pub use system::{Readiness, System, SystemOptions};
