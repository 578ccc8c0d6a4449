//! Each message between processes, and the JSON files of the state.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| treewake::fuzz_messages(bytes));
