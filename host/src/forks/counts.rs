//! Adding up trace events, in memory that grows only with the live processes and the distinct names.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use treewake_engine::Printable;
use treewake_platform::process::inspect::{self, Name, name_of};
use treewake_platform::process::trace::{Gap, TraceEvent};

use super::account::Share;

/// The most reasons for an inexact count that are kept.
const MAX_REASONS: usize = 8;

/// A process that has not ended yet.
pub(super) struct LiveProcess {
    name: Name,
    /// This is false for a process that existed before tracing began.
    is_counted: bool,
    /// An uptime by which the process had started, which tells it from a later process with the same pid.
    pub(super) seen_at: Duration,
}

/// The running totals of a trace.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) live: HashMap<u32, LiveProcess>,
    pub(super) processes: u64,
    pub(super) threads: u64,
    pub(super) execs: u64,
    pub(super) why_inexact: Vec<String>,
    by_command: BTreeMap<Name, u64>,
    by_parent: BTreeMap<Name, u64>,
}

impl Counts {
    /// Adds one event to the totals.
    pub(super) fn add(&mut self, event: &TraceEvent) {
        match *event {
            TraceEvent::Started(_, pid) => self.start(pid, name_of(b"?")),
            TraceEvent::Forked { parent, child } => {
                let looked_up = || inspect::process_info(parent).map_or_else(|_| name_of(b"?"), |seen| seen.name);
                let name = self.live.get(&parent).map_or_else(looked_up, |parent| parent.name.clone());
                *self.by_parent.entry(name.clone()).or_default() += 1;
                self.start(child, name);
            }
            TraceEvent::ThreadStarted => self.threads += 1,
            TraceEvent::Executed(pid, ref name) => self.rename(pid, name),
            TraceEvent::Ended(pid) => drop(self.live.remove(&pid)),
            TraceEvent::Gap(gap) => self.gap(gap),
            TraceEvent::Stopped | TraceEvent::Finished(_) => {}
        }
    }

    fn start(&mut self, pid: u32, name: Name) {
        self.processes += 1;
        *self.by_command.entry(name.clone()).or_default() += 1;
        self.live.insert(pid, LiveProcess { name, is_counted: true, seen_at: inspect::uptime() });
    }

    /// Counts an exec, and moves the process's share to its new name.
    fn rename(&mut self, pid: u32, name: &Name) {
        self.execs += 1;
        let unknown = || LiveProcess { name: Name::new(), is_counted: false, seen_at: inspect::uptime() };
        let live = self.live.entry(pid).or_insert_with(unknown);
        let before = std::mem::replace(&mut live.name, name.clone());
        if live.is_counted {
            self.by_command.entry(before).and_modify(|count| *count -= 1);
            *self.by_command.entry(name.clone()).or_default() += 1;
        }
    }

    /// Records, in words for the user, why the count may be incomplete.
    fn gap(&mut self, gap: Gap) {
        let name = |pid| Printable(self.live.get(&pid).map_or(b"a program", |live| &live.name[..]));
        let text = match gap {
            Gap::LostRecords => "the kernel's ring was full, so records may be lost; use --method ptrace".into(),
            Gap::CpusChanged => "a CPU came or went meanwhile; count again".into(),
            Gap::Detached(pid) => format!(
                "{} is setuid, setgid or unreadable, and the kernel reports nothing below such a program; count as root",
                name(pid)
            ),
            Gap::Unprivileged(pid) => {
                format!("{} is setuid or setgid, and ran without its privileges under ptrace; count as root", name(pid))
            }
        };
        if self.why_inexact.len() < MAX_REASONS && !self.why_inexact.contains(&text) {
            self.why_inexact.push(text);
        }
    }

    /// Returns the shares by command and the shares by parent, each with the biggest first.
    pub(super) fn shares(&self) -> [Vec<Share>; 2] {
        [&self.by_command, &self.by_parent].map(|counts| {
            let share =
                |(name, &processes): (&Name, _)| Share { name: String::from_utf8_lossy(name).into(), processes };
            let mut shares: Vec<_> = counts.iter().map(share).filter(|share| share.processes > 0).collect();
            shares.sort_by_key(|share| std::cmp::Reverse(share.processes));
            shares
        })
    }
}

#[cfg(test)]
mod tests {
    use treewake_platform::process::trace::TraceMethod;

    use super::*;

    #[test]
    fn a_storm_leaves_only_its_names() {
        let mut counts = Counts::default();
        let mut add = |events: &[TraceEvent]| {
            for event in events {
                counts.add(event);
            }
        };
        add(&[TraceEvent::Started(TraceMethod::Perf, 1), TraceEvent::Executed(1, name_of(b"sh"))]);
        for child in 2..50_002 {
            add(&[TraceEvent::Forked { parent: 1, child }]);
            if child % 5 == 0 {
                add(&[TraceEvent::Executed(child, name_of(b"env")), TraceEvent::Executed(child, name_of(b"stat"))]);
            }
            add(&[TraceEvent::Ended(child)]);
        }
        let pairs = counts.shares().map(|shares| shares.into_iter().map(|s| (s.name, s.processes)).collect::<Vec<_>>());
        assert_eq!(pairs, [vec![("sh".into(), 40_001), ("stat".into(), 10_000)], vec![("sh".into(), 50_000)]]);
        assert!(counts.live.len() == 1 && counts.live.capacity() < 16 && counts.by_command.len() < 5);
    }
}
