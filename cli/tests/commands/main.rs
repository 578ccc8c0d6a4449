//! The binary, from outside, against git and the real kernel.

mod bad_input;
mod differential;
mod explain;
mod fixture;
mod helpers;
mod hostile;
mod lifecycle;
mod manifest;
mod output;
mod queries;
mod repositories;
mod startup;
mod support;
mod watch;
