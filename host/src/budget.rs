//! The kernel's budgets for file watchers: the limits in force, who holds what, and whether more would fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use treewake_platform::process::inspect;
use treewake_platform::watch::KernelApi;
use treewake_platform::watch::holders::{Holding, holdings, is_offered, limit};

use crate::error::{Error, Result};

/// This user's inotify limits, and how much of them is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InotifyBudget {
    /// The limit on inotify watches.
    pub max_watches: u64,
    /// The number of watches that this user's processes hold.
    pub used_watches: u64,
    /// The limit on inotify instances.
    pub max_instances: u64,
    /// The number of instances that this user's processes hold.
    pub used_instances: u64,
}

/// This user's fanotify limits, and how much of them is in use.
///
/// The limits are zero if the survey was asked about new watchers and fanotify is not available to this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FanotifyBudget {
    /// The limit on fanotify marks.
    pub max_marks: u64,
    /// The number of marks that this user's processes hold.
    pub used_marks: u64,
    /// The limit on fanotify groups.
    pub max_groups: u64,
    /// The number of groups that this user's processes hold.
    pub used_groups: u64,
}

/// One process's share of the budgets. A descriptor that several processes have open counts for the lowest pid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The process's pid.
    pub pid: u32,
    /// The process's short name.
    pub command: String,
    /// The number of inotify watches that the process holds.
    pub watches: u64,
    /// The number of inotify instances that the process holds.
    pub instances: u64,
    /// The number of fanotify marks that the process holds.
    pub marks: u64,
    /// The number of fanotify groups that the process holds.
    pub groups: u64,
}

/// What a set of new watchers would take from the budgets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Need {
    /// The number of watches or marks that the watchers need.
    pub watches: u64,
    /// The number of instances or groups that the watchers need.
    pub instances: u64,
    /// Whether the budgets have room for the watchers, taking fanotify first and then inotify.
    pub fits: bool,
    /// A shell command that raises the limits far enough, if the watchers do not fit.
    pub remedy: Option<String>,
}

/// A snapshot of this user's watch budgets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Budget {
    /// The inotify limits and their use.
    pub inotify: InotifyBudget,
    /// The fanotify limits and their use.
    pub fanotify: FanotifyBudget,
    /// The processes that hold watches or marks, with the biggest holder first.
    pub holders: Vec<Holder>,
    /// The number of this user's processes that could not be read. What they hold is not counted.
    pub unreadable_processes: u64,
    /// What the watchers that were asked about would take.
    pub need: Need,
}

impl Budget {
    /// Surveys the host's budgets. `watchers` gives, for each planned watcher, the number of watches that it needs.
    pub fn survey(watchers: &[u64]) -> Result<Self> {
        let (holdings, unreadable_processes) =
            holdings().map_err(|error| Error::io("list who holds watches", error))?;
        let holders = holders_of(&holdings);
        let used = |share: fn(&Holder) -> u64| holders.iter().map(share).sum::<u64>();
        let max_of = |kernel_api: KernelApi, things| limit(kernel_api, things).map_or(0, |limit| limit.max);
        // Probing for fanotify opens a group, and closing that takes tens of milliseconds, so probe only when there are
        // watchers to place.
        let fanotify_max = |things| {
            if watchers.is_empty() || is_offered(KernelApi::Fanotify) { max_of(KernelApi::Fanotify, things) } else { 0 }
        };
        let inotify = InotifyBudget {
            max_watches: max_of(KernelApi::Inotify, "watches"),
            used_watches: used(|holder| holder.watches),
            max_instances: max_of(KernelApi::Inotify, "instances"),
            used_instances: used(|holder| holder.instances),
        };
        let fanotify = FanotifyBudget {
            max_marks: fanotify_max("marks"),
            used_marks: used(|holder| holder.marks),
            max_groups: fanotify_max("groups"),
            used_groups: used(|holder| holder.groups),
        };
        Ok(Self { inotify, fanotify, holders, unreadable_processes, need: need(watchers, inotify, fanotify) })
    }
}

/// Adds up the descriptors of each process, and sorts the processes with the biggest holder first.
fn holders_of(holdings: &[Holding]) -> Vec<Holder> {
    let mut holders = BTreeMap::new();
    let command_of = |pid| String::from_utf8_lossy(&inspect::process_info(pid).unwrap_or_default().name).into();
    for &Holding { pid, kernel_api, watches, .. } in holdings {
        let holder =
            holders.entry(pid).or_insert_with(|| Holder { pid, command: command_of(pid), ..Holder::default() });
        match kernel_api {
            KernelApi::Inotify => {
                holder.watches += watches;
                holder.instances += 1;
            }
            _ => {
                holder.marks += watches;
                holder.groups += 1;
            }
        }
    }
    let mut holders: Vec<_> = holders.into_values().collect();
    holders.sort_by_key(|holder| Reverse(holder.watches + holder.marks));
    holders
}

/// Returns the inotify watches and instances that are still needed once fanotify has taken what it can.
fn left_to_inotify(watchers: &[u64], fanotify: FanotifyBudget) -> [u64; 2] {
    let mut marks = fanotify.max_marks.saturating_sub(fanotify.used_marks);
    let groups = fanotify.max_groups.saturating_sub(fanotify.used_groups);
    let mut watches: u64 = 0;
    let mut instances = 0;
    for (&wanted, index) in watchers.iter().zip(0..) {
        let marked = if index < groups { wanted.min(marks) } else { 0 };
        marks -= marked;
        if wanted > marked {
            watches = watches.saturating_add(wanted - marked);
            instances += 1;
        }
    }
    [watches, instances]
}

/// Works out whether `watchers` fit, and which limits to raise if they do not.
fn need(watchers: &[u64], inotify: InotifyBudget, fanotify: FanotifyBudget) -> Need {
    let [watches, instances] = left_to_inotify(watchers, fanotify);
    let demands = [
        ("watches", watches, inotify.used_watches, inotify.max_watches),
        ("instances", instances, inotify.used_instances, inotify.max_instances),
    ];
    let mut settings = Vec::new();
    for (things, wanted, used, max) in demands {
        if wanted > max.saturating_sub(used) {
            let sysctl = limit(KernelApi::Inotify, things)
                .map_or_else(|| format!("fs.inotify.max_user_{things}"), |limit| limit.sysctl);
            // Advise twice the need, since trees grow.
            settings.push(format!("{sysctl}={}", used.saturating_add(wanted).saturating_mul(2)));
        }
    }
    Need {
        watches: watchers.iter().copied().fold(0, u64::saturating_add),
        instances: watchers.len() as u64,
        fits: settings.is_empty(),
        remedy: (!settings.is_empty()).then(|| format!("sudo sysctl {}", settings.join(" "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inotify_gets_what_fanotify_has_no_room_for() {
        let left = |watchers: &[u64], marks: u64, groups: u64| {
            left_to_inotify(
                watchers,
                FanotifyBudget { max_marks: marks + 5, used_marks: 5, max_groups: groups + 1, used_groups: 1 },
            )
        };
        assert_eq!(left(&[10, 10], 20, 2), [0, 0]);
        assert_eq!(left(&[10, 10], 15, 2), [5, 1]);
        assert_eq!(left(&[10, 10, 10], 99, 1), [20, 2]);
        assert_eq!(left(&[10], 0, 9), [10, 1]);
        assert_eq!(left(&[], 0, 0), [0, 0]);
    }
}
