//! The files of /proc and /sys.
#![no_main]

use treewake_platform::parsers::procfs::{parse_cpus, parse_host, parse_numbers, parse_stat};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(parse_stat(bytes).is_none_or(|seen| (seen.cpu[0] + seen.cpu[1]) >= seen.cpu[0]));
    assert!(parse_numbers(bytes, "Uid:").len() <= bytes.len());
    assert!(parse_host(bytes, b"0.5").is_none_or(|host| host.kernel_ticks <= host.all_ticks));
    assert!(parse_cpus(&String::from_utf8_lossy(bytes)).is_none_or(|cpus| cpus.len() <= u16::MAX.into()));
});
