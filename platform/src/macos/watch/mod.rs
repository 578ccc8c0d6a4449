//! FSEvents for the tree, and kqueue for single files and directories.

mod commits;
mod ladder;
mod stream;
mod tripwire;
mod vnodes;

pub use self::commits::CommitWatcher;
pub(crate) use self::ladder::Ladder;
pub use self::tripwire::Tripwire;
use crate::watch::Facility;

pub(crate) const FACILITIES: &[Facility] = &[Facility::Fsevents];
