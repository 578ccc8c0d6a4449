//! Saying why the kernel gave no watch, with the numbers and the remedy.

use rustix::io::Errno;
use treewake_engine::Error;

use super::Facility;

/// Why one facility did not take a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The user's inotify instances or fanotify groups are used up.
    NoQueue,
    /// The user's watches or marks are used up.
    NoWatch,
    /// The kernel, a sandbox or the filesystem does not offer it.
    Unsupported(Errno),
}

impl Refusal {
    fn describe(self, facility: Facility, held: usize) -> String {
        let name = facility.as_str();
        let (things, sysctl) = match (self, facility) {
            (Self::Unsupported(errno), _) => return format!("{name} is not available here: {errno}"),
            (Self::NoQueue, Facility::Fanotify) => ("groups", "max_user_groups"),
            (Self::NoQueue, Facility::Inotify) => ("instances", "max_user_instances"),
            (Self::NoWatch, Facility::Fanotify) => ("marks", "max_user_marks"),
            (Self::NoWatch, Facility::Inotify) => ("watches", "max_user_watches"),
        };
        // This file shows the limit of the user namespace that we are in.
        let limit = std::fs::read_to_string(format!("/proc/sys/user/max_{name}_{things}"));
        let limit = limit.as_deref().map_or("unknown", str::trim);
        let ours = if self == Self::NoWatch { format!(", {held} of them held here") } else { String::new() };
        format!("this user's {name} {things} are used up (fs.{name}.{sysctl} is {limit}{ours})")
    }
}

/// The error for a directory that each of these facilities refused. Each comes with how many watches it holds for us.
pub(super) fn error(refusals: &[(Facility, Refusal, usize)]) -> Error {
    let causes: Vec<_> = refusals.iter().map(|&(facility, refusal, held)| refusal.describe(facility, held)).collect();
    let causes = causes.join(", and ");
    if refusals.iter().all(|(_, refusal, _)| matches!(refusal, Refusal::Unsupported(_))) {
        return Error::BackendUnavailable(format!("{causes}; choose another --backend"));
    }
    Error::WatchBudget(format!(
        "cannot watch every source directory: {causes}; raise the limit with sysctl, end other watchers, or --exclude large trees"
    ))
}
