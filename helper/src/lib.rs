//! Says exactly what changed in a worktree's source, and costs nothing while builds churn.
//!
//! - [`Watcher`] streams changes, by content and mode.
//! - [`Worktree`] lists and explains the source, and runs the helper that answers "what changed since I last looked?"
//!   across any crash. `examples/orchestrate.rs` has its whole cycle.
//! - [`CommitObserver`] waits for single files to be written, with one watch a directory.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path();
//! use treewake::{Event, Options, Root, Watcher};
//!
//! let mut watcher = Watcher::new(&Root::new(path)?, &Options::new())?;
//! loop {
//!     match watcher.next_event()? {
//!         Event::Ready(_) => std::fs::write(path.join("notes.txt"), "hello")?,
//!         Event::Changes(batch) => {
//!             assert!(batch.changes().all(|change| change.path.ends_with("notes.txt")));
//!             break;
//!         }
//!         _ => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Results implement `Serialize`, as the JSON that the `treewake` command prints.
#![forbid(unsafe_code)]

mod commits;
mod contact;
mod error;
mod explain;
mod figures;
#[cfg(fuzzing)]
mod fuzzing;
mod identity;
mod json;
mod manifest;
mod options;
mod policy;
mod records;
mod root;
mod server;
mod session;
mod shell;
mod state;
mod watch;
mod wire;
mod worktree;

pub use commits::{CommitEvent, CommitObserver, ReceiptCheck, Receipts};
pub use error::{Error, ErrorKind, Phase, Result};
pub use explain::{Explanation, Rule};
pub use figures::{Churn, ChurnMode, Coverage, Figures, Progress, Queue};
#[cfg(fuzzing)]
pub use fuzzing::fuzz_messages;
pub use identity::Identity;
pub use manifest::{File, Manifest};
pub use options::{Backend, Options};
pub use policy::Policy;
pub use records::{Change, Op, Problem, Token};
pub use root::Root;
#[doc(hidden)]
pub use server::serve_detached;
pub use shell::CommandLine;
pub use state::{Opening, StateHome};
pub use treewake_engine::{Category, Counts, Digest, Entry, Mode, ParseDigestError, ProblemKind};
pub use watch::{Event, StopHandle, Summary, View, Watcher};
pub use worktree::{
    Changes, Finding, FindingKind, Forgetting, Health, LogEvent, LogRecord, ManifestOptions, Prepared, Query, Sealing,
    StartOptions, Started, Status, Unsealed, Verification, Worktree,
};
