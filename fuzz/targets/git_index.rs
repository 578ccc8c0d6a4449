//! Fuzzes git's index, as the engine follows it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| treewake_fuzz::follow_rules(".git/index", bytes));
