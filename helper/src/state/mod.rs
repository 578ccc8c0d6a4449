//! A root's state on disk, and who may write it.
//!
//! The *gate* lock is held to check or replace the identity, and to work without a helper. The *life* lock is held by the
//! helper for as long as it lives, is taken only under the gate, and is only probed by others. So the store has one
//! writer: the holder of the life lock or, when there is none, of the gate.

mod admission;
pub(crate) mod crash_log;
mod errors;
mod folder;
pub(crate) mod git_view;
mod history_store;
mod history_switch;
mod home;
mod listing_stamps;
mod locks;
mod metadata;
mod notices;
mod ownership;
mod recorder;
mod run;
mod sessions;
mod stored_rules;

pub(crate) use self::admission::Admission;
pub use self::admission::Opening;
pub(crate) use self::crash_log::Stderr;
pub(crate) use self::folder::StateFolder;
pub(crate) use self::history_store::limits_from_env;
pub use self::home::StateHome;
pub(crate) use self::locks::with_heartbeat;
pub(crate) use self::metadata::Metadata;
pub use self::notices::Notices;
pub(crate) use self::ownership::IdentityMatch;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::run::{Ending, Run};
pub(crate) use self::sessions::{Moment, SessionFile, SessionNote};
pub(crate) use self::stored_rules::{exclusions, git_head};
