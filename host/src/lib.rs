//! Tools for a host that many agents share. They only look: no limit is changed, and no process is touched.
//!
//! ```
//! let budget = treewake_host::Budget::survey(&[5_000])?;
//! println!("a watcher of 5,000 directories fits: {}", budget.need.fits);
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod budget;

pub use budget::{Budget, FanotifyBudget, Holder, InotifyBudget, Need};
