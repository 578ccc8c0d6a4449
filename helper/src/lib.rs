//! Says exactly what changed in a worktree's source, and costs nothing while builds churn.
//!
//! - [`Watcher`] streams changes, by content and mode. It can block, run until a deadline, be polled from an event loop
//!   (`examples/event_loop.rs`), and be stopped or cancelled from another thread.
//! - [`Worktree`] lists and explains the source, and runs the helper that answers "what changed since I last looked?"
//!   across any crash. `examples/orchestrate.rs` has its whole cycle.
//! - [`Worktree::checkpoint`], [`Worktree::diff`] and [`Worktree::undo`] keep the source's contents, show what changed and
//!   take it back.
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
//!
//! # The `treewake` binary
//!
//! [`Worktree::start`] runs the helper as a separate process, so **it needs the `treewake` binary**, which this crate does
//! not include. Install the `treewake-cli` package. The binary is looked for on `PATH`, unless [`StartOptions::program`]
//! names it. Everything else runs in the calling process and needs no binary.
//!
//! # Effects on the calling process
//!
//! The library does not trim the heap, raise resource limits, or touch the standard streams. Only
//! [`Watcher::foreground`] and [`Worktree::start_in_foreground`] handle signals, and they put the former handlers back when
//! the last of them has ended.
#![forbid(unsafe_code)]

mod api;
mod client;
mod commits;
mod daemon;
#[cfg(fuzzing)]
mod fuzzing;
mod state;
mod watch;
mod wire;

/// What the `treewake` command and the `treewake-git` crate need besides the public interface. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use treewake_engine::TouchKind;

    pub use crate::api::error::shown;
    pub use crate::api::json::{Bytes, bytes_field, hex, path_field, rfc3339};
    pub use crate::api::scanned::Scanned;
    pub use crate::api::touched::{TouchPosition, Touched};
    pub use crate::client::agent::{AgentEvent, AgentNews, AgentReport};
    pub use crate::client::{BatchWait, WaitState, statuses};
    pub use crate::state::Notices;
}

pub use api::digest_prefix::DigestPrefix;
pub use api::error::{Error, ErrorKind, Phase, Result};
pub use api::explain::{Explanation, Rule};
pub use api::figures::{Churn, ChurnMode, Coverage, Figures, Progress, Queue};
pub use api::filter::Filter;
pub use api::identity::Identity;
pub use api::manifest::{File, Manifest};
pub use api::options::{Backend, Options};
pub use api::policy::Policy;
pub use api::records::{Change, Op, Problem, Token};
pub use api::root::Root;
pub use api::shell::CommandLine;
pub use client::{
    ChangeCounts, Checkpoint, CheckpointOptions, Diff, DiffChange, DiffQuery, DiffSummary, Exported, HeadMove,
    HistoryQuery, Left, PatchLine, Point, Skipped, UndoOptions, Undone,
};
pub use client::{
    Changes, Finding, FindingKind, Forgetting, Health, HistoryStatus, LogEvent, LogRecord, ManifestOptions, Prepared,
    Query, Sealing, StartOptions, Started, Status, Unsealed, Verification, VerifyOptions, Worktree,
};
pub use client::{CursorClaim, CursorStatus, FleetOutcome};
pub use commits::{CommitEvent, CommitObserver, ReceiptCheck, Receipts};
#[doc(hidden)]
pub use daemon::serve_detached;
#[cfg(fuzzing)]
pub use fuzzing::{fuzz_arguments, fuzz_crash_log, fuzz_messages};
pub use state::{Opening, StateHome};
#[doc(hidden)]
pub use treewake_engine::Printable;
pub use treewake_engine::{Category, Counts, Digest, Entry, Mode, ParseDigestError, ProblemKind};
pub use treewake_history::diff::LineKind;
#[doc(hidden)]
pub use treewake_history::diff::quote_path;
pub use treewake_history::undo::LeftKind;
pub use treewake_history::{GapKind as SkipKind, PointKind};
pub use watch::{CancelHandle, Event, StopHandle, Summary, View, Watcher};
