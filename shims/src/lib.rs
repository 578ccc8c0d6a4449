//! FSEvents: the calls, on macOS, and what its events mean, on any system so that tests can run anywhere.
//!
//! This crate is internal. Programs use the `treewake` crate.

mod exclusions;
#[cfg(target_os = "macos")]
mod stream;
mod translate;

pub use exclusions::Exclusions;
#[cfg(target_os = "macos")]
pub use stream::Stream;
pub use translate::{Claim, Flags, Meaning, translate};
