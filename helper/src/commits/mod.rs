//! Waiting for single files to be committed, with one watch for each directory that holds one.

mod event;
mod observer;
mod receipts;

pub use self::event::CommitEvent;
pub use self::observer::CommitObserver;
pub use self::receipts::{ReceiptCheck, Receipts};
