//! Stand-ins for the functions that need something that only Linux has.

use std::io;
use std::process::Command;
use std::time::Duration;

use crate::process::trace::{HostCounters, Sink, TraceError, TraceMethod};
use crate::watch::KernelApi;
use crate::watch::holders::{Holding, Limit};

/// Returns the error that says that macOS has no `what`.
pub(super) fn lacks(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("macOS has no {what}"))
}

/// Always fails, and runs nothing.
pub fn follow(_: Option<TraceMethod>, _: bool, _: Command, _: Sink<'_>) -> Result<(), TraceError> {
    Err(TraceError::Unsupported(lacks("way to follow a process tree without privileges")))
}

/// Always fails, since macOS has no perf events.
pub fn follow_host(_: Duration, _: Sink<'_>) -> io::Result<()> {
    Err(lacks("perf events"))
}

/// Always fails, since macOS does not count started tasks.
pub fn host_counters() -> io::Result<HostCounters> {
    Err(lacks("counter of started tasks"))
}

/// Always fails, since macOS has neither inotify nor fanotify.
pub fn holdings() -> io::Result<(Vec<Holding>, u64)> {
    Err(lacks("budget of inotify watches or fanotify marks"))
}

/// Always returns `None`, since macOS has no such limits.
pub fn limit(_: KernelApi, _: &str) -> Option<Limit> {
    None
}

/// Returns whether this process can use an API.
pub fn is_offered(kernel_api: KernelApi) -> bool {
    kernel_api.is_native()
}
