//! Waiting for single files to be committed, with one watch for each directory that holds one.

mod observer;
mod receipts;

pub use self::observer::{CommitEvent, CommitObserver};
pub use self::receipts::{ReceiptCheck, Receipts};
