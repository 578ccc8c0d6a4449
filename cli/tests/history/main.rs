//! Tests of history in ordinary use. They run the binary from outside, against git and plain copies of the tree.
#![cfg(target_os = "linux")]

mod copy;
mod diff;
mod edits;
mod export;
mod forget;
mod limits;
mod model;
mod points;
mod support;
mod undo;
