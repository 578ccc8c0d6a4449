//! Tests of what history must survive: cuts, races, a full disk, damage and extreme files. They run the binary.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "the fixtures are parts of tests, which fail by panicking")]

#[expect(dead_code, reason = "the tests of the commands use the rest")]
#[path = "../commands/helpers.rs"]
mod helpers;
#[expect(dead_code, reason = "the tests of the commands use the rest")]
#[path = "../commands/support.rs"]
mod support;

mod cuts;
mod damage;
mod database;
mod extremes;
mod fixture;
mod names;
mod points;
mod races;
mod room;
mod tracer;
