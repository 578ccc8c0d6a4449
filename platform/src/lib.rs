//! The engine's platform traits on a real system, and the process primitives that its callers need.
//!
//! This crate knows nothing of rules, manifests or the command line: it reports facts, and its callers word the advice.
//! It is internal. Programs use the `treewake` crate.
//!
//! The portable code is grouped by job:
//!
//! | Module | Is for |
//! |---|---|
//! | `system` | [`System`], which puts the parts together for one root, and the wait for its events |
//! | `fs` | reading the source tree without following links, and the files and locks of stored state |
//! | `watch` | kernel watches: their options, their limits, and the reasons for a refusal |
//! | `jobs` | the threads that list directories and hash files for the engine |
//! | `git` | running the `git` program |
//! | `ipc` | sockets, pipes and output streams, waiting for descriptors, and waking a wait |
//! | `process` | handles on exact processes, children, signals, and the settings that only treewake's own process changes |
//! | `clock`, `memory` | the time, and giving memory back to the system |
//!
//! What differs between systems is in `linux/` and `macos/`. One of them is compiled, as the module `os`, and supplies:
//!
//! | Module | Supplies | Linux | macOS |
//! |---|---|---|---|
//! | `waker` | a descriptor that wakes a wait | eventfd | a pipe |
//! | `wait` | waiting for descriptors, pollers and timers | poll, epoll, timerfd | kqueue |
//! | `watch` | the watch manager, the commit watcher and the directory monitor | fanotify, inotify | FSEvents, kqueue |
//! | `files` | opening without links, listing, cold reads, syncing | openat2, io_uring | `O_NOFOLLOW_ANY`, `F_FULLFSYNC` |
//! | `sockets` | long addresses, and the peer's identity | `/proc`, `SO_PEERCRED` | a thread's own directory, `LOCAL_PEERPID` |
//! | `process` | a handle on one exact process | pidfd | kqueue |
//! | `inspect` | facts about other processes | `/proc` | libproc |
//! | `trace`, `holders` | the events of a process tree, and who holds watches | perf, ptrace, `/proc` | an error |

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
pub use fs::regular::open_regular_file;
pub use fs::replace::{close_written, inherit_access, is_open_for_writing};
pub use fs::root::Progress;
pub use fs::space::is_disk_full;
pub use fs::stat::io_error;
pub use fs::store::Folder;
pub use git::{GitVariables, git_command};
pub use ipc::wake::{Stop, Waker};
pub use memory::{free_thread_stacks_in, release_startup_code, trim as trim_memory};
pub use os::files::{begin_reading, disk_reads, network_filesystem, spelled_as_on_disk};
#[cfg(target_os = "linux")]
pub use os::parsers;
pub use system::{Readiness, System, SystemOptions};
