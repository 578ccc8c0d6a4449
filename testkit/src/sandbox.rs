//! Running with less than the host gives, without changing the host.

use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::skip;

/// Makes these system calls fail with `EPERM`, as a container does, for the calling thread and all that it starts.
pub fn forbid_system_calls(numbers: &[i64]) {
    fail_system_calls(numbers, libc::EPERM);
}

/// The same with any error.
pub fn fail_system_calls(numbers: &[i64], errno: i32) {
    let rules = numbers.iter().map(|&number| (number, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().expect("an architecture with seccomp");
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture);
    let program: BpfProgram = filter.and_then(TryInto::try_into).expect("a filter");
    seccompiler::apply_filter(&program).expect("seccomp");
}

/// A command prefix under which file permissions bind, even for root.
pub fn unprivileged() -> Vec<String> {
    // SAFETY: the call takes nothing and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    ["setpriv", "--bounding-set=-all", "--inh-caps=-all"].into_iter().filter(|_| is_root).map(String::from).collect()
}

/// A command prefix: a user and mount namespace with limits such as `("inotify_watches", 0)`. `None` skips the test.
pub fn limited(limits: &[(&str, u32)]) -> Option<Vec<String>> {
    let lines: String =
        limits.iter().map(|(name, limit)| format!("echo {limit} >/proc/sys/user/max_{name}; ")).collect();
    let prefix = ["unshare", "-Urm", "sh", "-ec", &format!("{lines}exec \"$@\""), "sh"].map(String::from).to_vec();
    let works =
        Command::new(&prefix[0]).args(&prefix[1..]).arg("true").output().is_ok_and(|done| done.status.success());
    if !works {
        skip("user namespaces with their own limits are not available");
    }
    works.then_some(prefix)
}
