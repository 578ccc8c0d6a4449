//! The records in a perf ring.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    while let Ok(record) = treewake_platform::parsers::perf::parse(rest) {
        assert!(record.size >= 16);
        rest = &rest[record.size..];
    }
});
