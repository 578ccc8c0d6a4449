//! Saying why the kernel gave no watch, with the numbers and the remedy.

use rustix::io::Errno;
use treewake_engine::Error;

use super::KernelApi;
use crate::watch::holders::limit;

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
    fn describe(self, kernel_api: KernelApi, held: usize) -> String {
        let name = kernel_api.as_str();
        let things = match (self, kernel_api) {
            (Self::Unsupported(errno), _) => return format!("{name} is not available here: {errno}"),
            (Self::NoQueue, KernelApi::Fanotify) => "groups",
            (Self::NoQueue, _) => "instances",
            (Self::NoWatch, KernelApi::Fanotify) => "marks",
            (Self::NoWatch, _) => "watches",
        };
        let limit = limit(kernel_api, things)
            .map_or("the limit is unknown".into(), |limit| format!("{} is {}", limit.sysctl, limit.most));
        let ours = if self == Self::NoWatch { format!(", {held} of them held here") } else { String::new() };
        format!("this user's {name} {things} are used up ({limit}{ours})")
    }
}

/// Why a directory has no watch.
#[derive(Clone, Debug)]
pub(super) enum Shortage {
    /// Each facility that was tried, why it refused, and how many watches it holds for us.
    Kernel(Vec<(KernelApi, Refusal, usize)>),
    /// The user's own limit.
    Cap(usize),
    /// Events cannot vouch for this kind of filesystem.
    Remote(&'static str),
    /// It holds a file that is a mount, and may not be read.
    UnreadableMount,
}

impl Shortage {
    /// Whether watches that are given back would help.
    pub(super) fn is_of_budget(&self) -> bool {
        match self {
            Self::Kernel(refusals) => {
                refusals.iter().any(|(_, refusal, _)| !matches!(refusal, Refusal::Unsupported(_)))
            }
            Self::Cap(_) => true,
            Self::Remote(_) | Self::UnreadableMount => false,
        }
    }

    /// The cause and the remedy.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Kernel(refusals) => {
                let causes: Vec<_> =
                    refusals.iter().map(|&(kernel_api, refusal, held)| refusal.describe(kernel_api, held)).collect();
                let remedy = match self.is_of_budget() {
                    true => "`treewake budget ROOT` shows who holds them, and the sysctl that makes room",
                    false => "choose another --backend",
                };
                format!("{}; {remedy}", causes.join(", and "))
            }
            Self::Cap(most) => format!(
                "--max-watches is {most}; raise it to what `treewake budget ROOT` says is needed, or --exclude large trees"
            ),
            Self::UnreadableMount => "a file that is a mount cannot be watched; give this user read access".into(),
            Self::Remote(kind) => format!(
                "events cannot vouch for a {kind} filesystem, which changes without them; --exclude it, or let it be polled"
            ),
        }
    }

    pub(super) fn error(&self, is_backend_named: bool) -> Error {
        let message = format!("cannot watch every directory: {}", self.describe());
        if is_backend_named && !self.is_of_budget() {
            Error::BackendUnavailable(message)
        } else {
            Error::WatchBudget(message)
        }
    }
}
