//! Adding up steps, in memory that follows the live processes and the distinct names.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use treewake_engine::Printable;
use treewake_platform::process::inspect::{self, Name, name_of};
use treewake_platform::process::trace::{Doubt, Step};

use super::account::Share;

const MOST_DOUBTS: usize = 8;

pub(super) struct Live {
    name: Name,
    /// One that was there before we looked is not.
    is_counted: bool,
    /// It had started by this uptime, which tells it from a later process with its pid.
    pub(super) seen_at: Duration,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) live: HashMap<u32, Live>,
    pub(super) processes: u64,
    pub(super) threads: u64,
    pub(super) execs: u64,
    pub(super) doubts: Vec<String>,
    by_command: BTreeMap<Name, u64>,
    by_parent: BTreeMap<Name, u64>,
}

impl Tally {
    pub(super) fn add(&mut self, step: &Step) {
        match *step {
            Step::Began(_, pid) => self.start(pid, name_of(b"?")),
            Step::Forked { parent, child } => {
                let looked_up = || inspect::look(parent).map_or_else(|_| name_of(b"?"), |seen| seen.name);
                let name = self.live.get(&parent).map_or_else(looked_up, |parent| parent.name.clone());
                *self.by_parent.entry(name.clone()).or_default() += 1;
                self.start(child, name);
            }
            Step::Threaded => self.threads += 1,
            Step::Executed(pid, ref name) => self.rename(pid, name),
            Step::Ended(pid) => drop(self.live.remove(&pid)),
            Step::Doubt(doubt) => self.doubt(doubt),
            Step::Stopped | Step::Finished(_) => {}
        }
    }

    fn start(&mut self, pid: u32, name: Name) {
        self.processes += 1;
        *self.by_command.entry(name.clone()).or_default() += 1;
        self.live.insert(pid, Live { name, is_counted: true, seen_at: inspect::uptime() });
    }

    fn rename(&mut self, pid: u32, name: &Name) {
        self.execs += 1;
        let unknown = || Live { name: Name::new(), is_counted: false, seen_at: inspect::uptime() };
        let live = self.live.entry(pid).or_insert_with(unknown);
        let before = std::mem::replace(&mut live.name, name.clone());
        if live.is_counted {
            self.by_command.entry(before).and_modify(|count| *count -= 1);
            *self.by_command.entry(name.clone()).or_default() += 1;
        }
    }

    fn doubt(&mut self, doubt: Doubt) {
        let name = |pid| Printable(self.live.get(&pid).map_or(b"a program", |live| &live.name[..]));
        let text = match doubt {
            Doubt::LostRecords => "the kernel's ring was full, so records may be lost; use --method ptrace".into(),
            Doubt::CpusChanged => "a CPU came or went meanwhile; count again".into(),
            Doubt::Detached(pid) => format!(
                "{} is setuid, setgid or unreadable, and the kernel reports nothing below such a program; count as root",
                name(pid)
            ),
            Doubt::Unprivileged(pid) => {
                format!("{} is setuid or setgid, and ran without its privileges under ptrace; count as root", name(pid))
            }
        };
        if self.doubts.len() < MOST_DOUBTS && !self.doubts.contains(&text) {
            self.doubts.push(text);
        }
    }

    /// By command, and by parent.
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
    use treewake_platform::process::trace::Means;

    use super::*;

    #[test]
    fn a_storm_leaves_only_its_names() {
        let mut tally = Tally::default();
        let mut add = |steps: &[Step]| steps.iter().for_each(|step| tally.add(step));
        add(&[Step::Began(Means::Perf, 1), Step::Executed(1, name_of(b"sh"))]);
        for child in 2..50_002 {
            add(&[Step::Forked { parent: 1, child }]);
            if child % 5 == 0 {
                add(&[Step::Executed(child, name_of(b"env")), Step::Executed(child, name_of(b"stat"))]);
            }
            add(&[Step::Ended(child)]);
        }
        let pairs = tally.shares().map(|shares| shares.into_iter().map(|s| (s.name, s.processes)).collect::<Vec<_>>());
        assert_eq!(pairs, [vec![("sh".into(), 40_001), ("stat".into(), 10_000)], vec![("sh".into(), 50_000)]]);
        assert!(tally.live.len() == 1 && tally.live.capacity() < 16 && tally.by_command.len() < 5);
    }
}
