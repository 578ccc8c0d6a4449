//! Running commands under restrictions and faults, without changing the host.

use std::process::Command;
use std::time::Duration;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::skip;

/// Makes these system calls fail with `EPERM`, as a container does, for the calling thread and all that it starts.
pub fn forbid_system_calls(numbers: &[i64]) {
    fail_system_calls(numbers, libc::EPERM);
}

/// Makes these system calls fail with `errno`, for the calling thread and all that it starts.
pub fn fail_system_calls(numbers: &[i64], errno: i32) {
    let rules = numbers.iter().map(|&number| (number, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().expect("an architecture with seccomp");
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture);
    let program: BpfProgram = filter.and_then(TryInto::try_into).expect("a filter");
    seccompiler::apply_filter(&program).expect("seccomp");
}

/// Returns a command prefix under which file permissions apply, even to root.
pub fn unprivileged() -> Vec<String> {
    // SAFETY: the call takes nothing and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    if is_root { ["setpriv", "--bounding-set=-all", "--inh-caps=-all"].map(String::from).to_vec() } else { Vec::new() }
}

/// Returns a command prefix that enters a user and mount namespace with limits such as `("inotify_watches", 0)`.
///
/// Where namespaces are not available, this reports a skipped test and returns `None`.
pub fn limited(limits: &[(&str, u32)]) -> Option<Vec<String>> {
    let lines: String =
        limits.iter().map(|(name, limit)| format!("echo {limit} >/proc/sys/user/max_{name}; ")).collect();
    let prefix = ["unshare", "-Urm", "sh", "-ec", &format!("{lines}exec \"$@\""), "sh"].map(String::from).to_vec();
    if_it_works(prefix, "user namespaces with their own limits are not available")
}

/// Returns a command prefix under which each `fsync` and `fdatasync`, in any thread or descendant, takes `delay`
/// longer.
///
/// The command keeps the pid of the spawned child, and its tracer ends with it. Where strace cannot run, this reports a
/// skipped test and returns `None`.
pub fn slow_syncs(delay: Duration) -> Option<Vec<String>> {
    let inject = format!("--inject=fsync,fdatasync:delay_enter={}", delay.as_micros());
    let prefix = ["strace", "-Dfqq", "--seccomp-bpf", "--output=/dev/null", "--trace=fsync,fdatasync", &inject];
    if_it_works(prefix.map(String::from).to_vec(), "strace is not installed, or may not trace")
}

/// Returns `prefix` if a command can run under it, and otherwise reports a skipped test.
fn if_it_works(prefix: Vec<String>, why_not: &str) -> Option<Vec<String>> {
    let trial = Command::new(&prefix[0]).args(&prefix[1..]).arg("true").output();
    if !trial.is_ok_and(|trial| trial.status.success()) {
        skip(why_not);
        return None;
    }
    Some(prefix)
}
