//! The fixtures that treewake's tests and benchmarks share. This crate uses none of treewake's code, so that it can be
//! the oracle.

mod lab;
mod oracle;
#[cfg(target_os = "linux")]
mod sandbox;
mod terminal;

use std::time::Duration;

pub use lab::Lab;
pub use oracle::{Entry, Source, apply, digest, entries, path_of, replay, source_of};
#[cfg(target_os = "linux")]
pub use sandbox::{fail_system_calls, forbid_system_calls, limited, slow_syncs, unprivileged};

pub use terminal::Terminal;

/// How long a test waits for something that should come at once.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// Says why a test cannot run here. With `CI=true` that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none_or(|value| value != "true"), "cannot run in CI: {why}");
    // Write to the stream itself, because the test harness captures `eprintln!`.
    let name = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED {name}: {why}\n").as_bytes());
}

/// Runs a test for seeds from zero: `count` of them, or `TREEWAKE_SEEDS`, or only `TREEWAKE_SEED`. A failure names its
/// seed.
pub fn for_seeds(count: u64, mut test: impl FnMut(u64)) {
    /// Prints the seed if it is dropped by a panic.
    struct Running(u64);
    impl Drop for Running {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("to replay this failure, set TREEWAKE_SEED={}", self.0);
            }
        }
    }
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    for seed in number("TREEWAKE_SEED").map_or(0..number("TREEWAKE_SEEDS").unwrap_or(count), |seed| seed..seed + 1) {
        let _running = Running(seed);
        test(seed);
    }
}
