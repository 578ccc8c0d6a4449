//! The event path's benchmarks. They begin with Linux's buffers.

#[cfg(target_os = "linux")]
mod stages;

fn main() {
    #[cfg(target_os = "linux")]
    stages::run();
}
