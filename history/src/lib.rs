//! Keeps the contents of source files, so that a change can be shown and taken back.
//!
//! A manifest is a Merkle tree, so the [`Store`] keeps directories by their digests as it keeps files by their hashes. A
//! [`Point`] is then one digest, a new point costs only the changed paths, and a comparison skips equal subtrees.
//!
//! | Module | Its job |
//! |---|---|
//! | `store` | The database that all roots share: objects, points, garbage collection and thinning |
//! | `tree` | Stored directories: their encoding, and walking and comparing them |
//! | [`capture`] | Making a point from the ledger's manifest and the files on the disk |
//! | [`diff`] | Turning changes into line counts and git's patch format |
//! | [`undo`] | Planning an undo, and carrying it out |
//!
//! This crate knows nothing of events or sockets. It is internal: programs use the `treewake` crate.
#![forbid(unsafe_code)]

pub mod capture;
pub mod diff;
mod disk;
mod error;
mod export;
mod present;
mod store;
mod throttle;
mod tree;
pub mod undo;

pub use disk::Disk;
pub use error::{Error, Result};
pub use export::Export;
pub use present::Present;
pub use store::{FORMAT, Gap, GapKind, Limits, NewPoint, Point, PointKind, Store, Timeline, Usage};
pub use throttle::Throttle;
pub use tree::Comparison;
