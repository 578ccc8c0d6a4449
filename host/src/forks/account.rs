//! The result of counting a command's processes.

use serde::Serialize;

/// A kernel facility that reports process creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// perf events, which hardly slow the command.
    Perf,
    /// ptrace, under which the command's tree cannot use a debugger, and a setuid program gets no privileges.
    Ptrace,
}

impl Method {
    /// Returns the method's name as JSON spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
        }
    }
}

/// The number of processes that one name accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// A process's short name, which the kernel cuts at 15 bytes.
    pub name: String,
    /// The number of processes under that name.
    pub processes: u64,
}

/// A process tree's CPU time, in milliseconds. An orphan that ended before the count did is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CpuTime {
    /// The time spent in user mode.
    pub user: u64,
    /// The time spent in the kernel.
    pub system: u64,
}

/// A count of the processes, threads and execs in a command's whole tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// The method that was used to count.
    pub method: Method,
    /// Whether the count is known to be complete.
    pub exact: bool,
    /// Each reason why the count may be incomplete, with its remedy.
    pub why_inexact: Vec<String>,
    /// The command's exit status, as a shell gives it. With several runs, it is that of the first run that failed.
    pub status: u8,
    /// Whether the command was ended because its time was up.
    pub timed_out: bool,
    /// The process budget, if one was set.
    pub budget: Option<u64>,
    /// Whether the tree started more processes than the budget allows.
    pub over_budget: bool,
    /// The number of runs that the figures are the medians of.
    pub runs: u32,
    /// The number of processes, the command's own included.
    pub processes: u64,
    /// The number of threads beyond each process's first.
    pub threads: u64,
    /// The number of successful execs, the command's own included.
    pub execs: u64,
    /// The number of processes that had not ended when the count did.
    pub still_running: u64,
    /// How long the count took, in milliseconds.
    pub wall_ms: u64,
    /// The CPU time that the tree used.
    pub cpu_ms: CpuTime,
    /// The processes by the name of their last exec, with the biggest share first. A process with no exec has its
    /// parent's name.
    pub by_command: Vec<Share>,
    /// The processes by the name that their parent had when it started them, with the biggest share first.
    pub by_parent: Vec<Share>,
    #[serde(skip)]
    pub(super) interrupted: bool,
}

impl Account {
    /// Returns whether the command failed by itself, as opposed to being ended because its time was up.
    pub fn failed(&self) -> bool {
        self.status != 0 && !self.timed_out
    }

    /// Returns whether the command did not fail and, if there is a budget, is known to be within it.
    pub fn passed(&self) -> bool {
        !self.failed() && self.is_within_budget()
    }

    pub(super) fn is_within_budget(&self) -> bool {
        self.budget.is_none() || (self.exact && !self.over_budget)
    }

    /// Combines several runs into one account that has the median of each figure, and the names of the median run.
    ///
    /// Of an even number of runs it takes the higher middle one, so that a budget errs on the strict side.
    pub(super) fn median(accounts: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> u64| {
            let mut figures: Vec<_> = accounts.iter().map(figure).collect();
            *figures.select_nth_unstable(accounts.len() / 2).1
        };
        let reported = accounts.iter().find(|account| account.failed()).unwrap_or(&accounts[0]);
        let inexact = accounts.iter().find(|account| !account.exact);
        let mut by_processes: Vec<_> = accounts.iter().collect();
        by_processes.sort_by_key(|account| account.processes);
        Self {
            exact: inexact.is_none(),
            why_inexact: inexact.map(|account| account.why_inexact.clone()).unwrap_or_default(),
            status: reported.status,
            timed_out: reported.timed_out,
            runs: accounts.len() as u32,
            threads: median(|account| account.threads),
            execs: median(|account| account.execs),
            still_running: median(|account| account.still_running),
            wall_ms: median(|account| account.wall_ms),
            cpu_ms: CpuTime {
                user: median(|account| account.cpu_ms.user),
                system: median(|account| account.cpu_ms.system),
            },
            interrupted: accounts.iter().any(|account| account.interrupted),
            ..by_processes[accounts.len() / 2].clone()
        }
    }
}
