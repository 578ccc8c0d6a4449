//! Says exactly what changed in a worktree's source, and costs nothing while builds churn.
//!
//! - [`Watcher`] streams changes, by content and mode.
//! - [`manifest`](manifest()) lists the source once, with one digest for all of it.
//! - [`explain`](explain()) says why a path is source or not.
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

mod error;
mod explain;
mod figures;
mod json;
mod manifest;
mod options;
mod policy;
mod records;
mod root;
mod session;
mod watch;

pub use error::{Error, ErrorKind, Result};
pub use explain::{Explanation, Rule, explain};
pub use figures::{Churn, ChurnMode, Coverage, Progress};
pub use manifest::{File, Manifest, ManifestOptions, manifest};
pub use options::{Backend, Options};
pub use policy::Policy;
pub use records::{Change, Op, Problem};
pub use root::Root;
pub use treewake_engine::{Category, Counts, Digest, Entry, Mode, ParseDigestError, ProblemKind};
pub use watch::{Event, StopHandle, Summary, View, Watcher};
