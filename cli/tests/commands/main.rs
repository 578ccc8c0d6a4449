//! The binary, from outside, against git and the real kernel.

mod bad_input;
mod differential;
mod explain;
mod manifest;
mod output;
mod repositories;
mod support;
mod watch;
