//! The binary, from outside, against git and the real kernel.
#![cfg(target_os = "linux")]

mod bad_input;
mod budgets;
mod churn;
mod commits;
mod differential;
mod explain;
mod filesystems;
mod fixture;
mod forks;
mod help;
mod helpers;
mod hostile;
mod idle;
mod lifecycle;
mod manifest;
mod output;
mod queries;
mod recipes;
mod repositories;
mod rerun;
mod startup;
mod support;
mod talk;
mod tether;
mod watch;
