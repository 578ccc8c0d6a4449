//! The engine's platform trait on a real system, and the few process primitives that its callers need.
//!
//! This crate knows nothing of rules or manifests. It is internal: programs use the `treewake` crate.

pub mod clock;
mod git;
mod lanes;
mod memory;
pub mod output;
mod pool;
mod read;
mod root;
pub mod signals;
mod stat;
mod system;
mod wake;
pub mod watch;

pub use root::Progress;
pub use system::{Readiness, System, SystemOptions};
pub use wake::Stop;
