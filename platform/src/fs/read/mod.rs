//! Listing directories and hashing files.

mod cold;
mod file;
mod worker;

pub(crate) use self::file::{hash_any, hash_small};
pub(crate) use self::worker::{Limit, Outcome, Task, Worker};
