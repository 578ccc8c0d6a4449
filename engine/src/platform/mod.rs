//! What a platform must supply.
//!
//! | Part | Supplies |
//! |---|---|
//! | [`Files`] | stat, read and hash, without following a link inside the root |
//! | [`Events`] | watches, and a queue of hints to drain |
//! | [`ChurnWatches`] | counting what happens in excluded trees, where that is wanted |
//! | [`Jobs`] | listing and hashing on every core, and threads for files that take long |
//! | [`Git`] | the `git` program and its environment |
//!
//! Paths are bytes. One inside the root is relative to it, and the root itself is empty. One outside is absolute, and
//! the filesystem's top is empty.

mod churn;
mod events;
mod files;
mod git;
mod jobs;

pub use self::churn::{ChurnCounter, ChurnWatches, ChurnWork};
pub use self::events::{Event, Events, Hint, Interest, WatchFault, WatchHints, WatchId, WatchMode};
pub use self::files::{Fault, Files, Fingerprint, Kind, Place, Reading, Stat};
pub(crate) use self::git::Answer;
pub use self::git::{Composer, FinishedGit, Git, GitAnswers, GitCommand, GitEnvironment, GitFault, GitJob, GitJobId};
pub use self::jobs::Jobs;

/// Everything that the engine needs from the world.
pub trait Platform: Files + Events + ChurnWatches + Jobs + Git {}

impl<P: Files + Events + ChurnWatches + Jobs + Git> Platform for P {}
