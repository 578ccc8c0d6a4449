//! Benchmarks of the event path. They begin with Linux's event buffers, so they run only there.

#[cfg(target_os = "linux")]
mod stages;

fn main() {
    #[cfg(target_os = "linux")]
    stages::run();
}
