//! What needs a facility that only Linux has.

use std::io;
use std::process::Command;
use std::time::Duration;

use crate::process::trace::{HostCounters, Sink, TraceError, TraceMethod};
use crate::watch::KernelApi;
use crate::watch::holders::{Holding, Limit};

pub(super) fn lacks(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("macOS has no {what}"))
}

/// It always fails, and runs nothing.
pub fn follow(_: Option<TraceMethod>, _: bool, _: Command, _: Sink<'_>) -> Result<(), TraceError> {
    Err(TraceError::Unsupported(lacks("way to follow a process tree without privileges")))
}

/// It always fails.
pub fn follow_host(_: Duration, _: Sink<'_>) -> io::Result<()> {
    Err(lacks("perf events"))
}

/// It always fails.
pub fn host_counters() -> io::Result<HostCounters> {
    Err(lacks("counter of started tasks"))
}

/// It always fails.
pub fn holdings() -> io::Result<(Vec<Holding>, u64)> {
    Err(lacks("budget of inotify watches or fanotify marks"))
}

/// There is none.
pub fn limit(_: KernelApi, _: &str) -> Option<Limit> {
    None
}

/// Whether this process can use it.
pub fn is_offered(kernel_api: KernelApi) -> bool {
    kernel_api.is_native()
}
