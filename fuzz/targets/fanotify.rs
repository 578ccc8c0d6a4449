//! What a read of a fanotify group returns.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let records: Vec<_> = treewake_platform::parsers::fanotify::parse(bytes).collect();
    assert!(records.len() <= bytes.len().div_ceil(24) && records.iter().rev().skip(1).all(Result::is_ok));
    assert!(records.iter().flatten().all(|record| !record.name.contains(&0)));
});
