//! The binary, from outside, against git and the real kernel.

mod bad_input;
mod budgets;
mod churn;
mod commits;
mod differential;
mod explain;
mod filesystems;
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
