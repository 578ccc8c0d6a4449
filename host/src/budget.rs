//! The kernel's budgets for file watchers: the limits in force, who holds what, and whether more would fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use treewake_platform::process::inspect;
use treewake_platform::watch::KernelApi;
use treewake_platform::watch::holders::{Holding, holdings, is_offered, limit};

use crate::error::{Error, Result};

/// This user's inotify budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InotifyBudget {
    /// The limit on watches.
    pub max_watches: u64,
    /// How many are held.
    pub used_watches: u64,
    /// The limit on instances.
    pub max_instances: u64,
    /// How many are held.
    pub used_instances: u64,
}

/// This user's fanotify budget. Where watchers are asked about and fanotify is not offered, its limits are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FanotifyBudget {
    /// The limit on marks.
    pub max_marks: u64,
    /// How many are held.
    pub used_marks: u64,
    /// The limit on groups.
    pub max_groups: u64,
    /// How many are held.
    pub used_groups: u64,
}

/// One process's share. A descriptor that several have open counts for the lowest pid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its pid.
    pub pid: u32,
    /// Its name.
    pub command: String,
    /// inotify watches.
    pub watches: u64,
    /// inotify instances.
    pub instances: u64,
    /// fanotify marks.
    pub marks: u64,
    /// fanotify groups.
    pub groups: u64,
}

/// What more watchers would take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Need {
    /// Watches or marks.
    pub watches: u64,
    /// Instances or groups.
    pub instances: u64,
    /// Whether there is room, taking fanotify first and then inotify.
    pub fits: bool,
    /// If there is not, the command that makes room.
    pub remedy: Option<String>,
}

/// This user's budgets, as of one look.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Budget {
    /// inotify's.
    pub inotify: InotifyBudget,
    /// fanotify's.
    pub fanotify: FanotifyBudget,
    /// The biggest first.
    pub holders: Vec<Holder>,
    /// This user's processes that could not be read. What they hold is not counted.
    pub unreadable_processes: u64,
    /// What the watchers that were asked about would take.
    pub need: Need,
}

impl Budget {
    /// Looks at the host. `watchers` has, for each watcher that is to come, how many watches it needs.
    pub fn survey(watchers: &[u64]) -> Result<Self> {
        let (holdings, unreadable_processes) =
            holdings().map_err(|error| Error::io("list who holds watches", &error))?;
        let holders = holders_of(&holdings);
        let used = |share: fn(&Holder) -> u64| holders.iter().map(share).sum::<u64>();
        let most = |kernel_api: KernelApi, things| limit(kernel_api, things).map_or(0, |limit| limit.most);
        // Asking takes a group for a moment, and closing that takes tens of milliseconds, so it waits until it matters.
        let fanotify_most = |things| {
            if watchers.is_empty() || is_offered(KernelApi::Fanotify) { most(KernelApi::Fanotify, things) } else { 0 }
        };
        let inotify = InotifyBudget {
            max_watches: most(KernelApi::Inotify, "watches"),
            used_watches: used(|holder| holder.watches),
            max_instances: most(KernelApi::Inotify, "instances"),
            used_instances: used(|holder| holder.instances),
        };
        let fanotify = FanotifyBudget {
            max_marks: fanotify_most("marks"),
            used_marks: used(|holder| holder.marks),
            max_groups: fanotify_most("groups"),
            used_groups: used(|holder| holder.groups),
        };
        Ok(Self { inotify, fanotify, holders, unreadable_processes, need: need(watchers, inotify, fanotify) })
    }
}

fn holders_of(holdings: &[Holding]) -> Vec<Holder> {
    let mut holders = BTreeMap::new();
    let command_of = |pid| String::from_utf8_lossy(&inspect::look(pid).unwrap_or_default().name).into();
    for &Holding { pid, kernel_api, watches, .. } in holdings {
        let holder =
            holders.entry(pid).or_insert_with(|| Holder { pid, command: command_of(pid), ..Holder::default() });
        match kernel_api {
            KernelApi::Inotify => (holder.watches, holder.instances) = (holder.watches + watches, holder.instances + 1),
            _ => (holder.marks, holder.groups) = (holder.marks + watches, holder.groups + 1),
        }
    }
    let mut holders: Vec<_> = holders.into_values().collect();
    holders.sort_by_key(|holder| Reverse(holder.watches + holder.marks));
    holders
}

/// The inotify watches and instances that are needed once fanotify has taken what it can.
fn left_to_inotify(watchers: &[u64], fanotify: FanotifyBudget) -> [u64; 2] {
    let mut marks = fanotify.max_marks.saturating_sub(fanotify.used_marks);
    let groups = fanotify.max_groups.saturating_sub(fanotify.used_groups);
    let rests = watchers.iter().zip(0..).map(|(&wanted, index)| {
        let marked = if index < groups { wanted.min(marks) } else { 0 };
        marks -= marked;
        wanted - marked
    });
    rests.fold([0, 0], |[watches, instances], rest| [watches.saturating_add(rest), instances + u64::from(rest > 0)])
}

fn need(watchers: &[u64], inotify: InotifyBudget, fanotify: FanotifyBudget) -> Need {
    let [watches, instances] = left_to_inotify(watchers, fanotify);
    let demands = [
        ("watches", watches, inotify.used_watches, inotify.max_watches),
        ("instances", instances, inotify.used_instances, inotify.max_instances),
    ];
    let setting = |(things, wanted, used, _): (_, u64, u64, _)| {
        let sysctl = limit(KernelApi::Inotify, things)
            .map_or_else(|| format!("fs.inotify.max_user_{things}"), |limit| limit.sysctl);
        // With room to spare, since trees grow.
        format!("{sysctl}={}", used.saturating_add(wanted).saturating_mul(2))
    };
    let short = demands.into_iter().filter(|&(_, wanted, used, most)| wanted > most.saturating_sub(used));
    let settings: Vec<_> = short.map(setting).collect();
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
