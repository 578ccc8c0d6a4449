//! Tests that run the binary from outside, against git and the real kernel.
#![cfg(target_os = "linux")]

mod auto_points;
mod bad_input;
mod budgets;
mod busy;
mod churn;
mod commits;
mod differential;
mod discovery;
mod explain;
mod filesystems;
mod filters;
mod fixture;
mod forks;
mod guard;
mod health;
mod help;
mod helpers;
mod history_output;
mod hostile;
mod idle;
mod lifecycle;
mod manifest;
mod output;
mod queries;
mod recipes;
mod repositories;
mod rerun;
mod slow_git;
mod startup;
mod support;
mod talk;
mod tether;
mod upgrade;
mod watch;
