//! Fuzzes the lines of an ignore file, and the globs of a policy.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut policy = treewake_engine::Policy::default();
    let _ = (policy.exclude(bytes), policy.force_include(bytes));
    treewake_fuzz::follow_rules(".gitignore", bytes);
});
