//! The core of treewake: which paths are source, what they hold, and what changed.
//!
//! The engine makes no system call, reads no clock and starts no thread. It is given a [`platform::Platform`] and is
//! stepped with the time, so the same code runs on a kernel and in the simulator.
//!
//! This crate is internal. Programs use the `treewake` crate, whose interface is stable.
#![forbid(unsafe_code)]

mod budget;
mod churn;
mod engine;
mod entry;
mod error;
mod git;
pub mod hasher;
mod inputs;
pub mod job;
pub mod ledger;
pub mod limits;
mod path;
pub mod platform;
mod presence;
pub mod ring;
mod rules;
mod time;
mod touch_log;
pub mod tree;

/// The types that the ring is built from. The loom models compile the same ring against loom's types instead.
mod sync {
    pub(crate) use std::sync::Arc;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
}

pub use churn::{Category, Counters, Counts};
pub use engine::{Engine, Problem, ProblemKind, Settings, Statistics, Step, Ticket};
pub use entry::{Digest, Entry, Mode, ParseDigestError};
pub use error::Error;
pub use git::{
    Discovery, GitSetting, IndexEntry, OuterInputKind, discover_worktree, head_commit, is_relevant_git_setting,
    outer_inputs, parse_git_config, read_index,
};
pub use path::Printable;
pub use presence::Presence;
pub use rules::{Explainer, Explanation, Filter, Policy, RuleSource, is_rules_file};
pub use time::Now;
pub use touch_log::TouchKind;
