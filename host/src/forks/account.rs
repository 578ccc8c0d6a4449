//! The result of a count.

use serde::Serialize;

/// A kernel's way of telling about processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// perf's records. It hardly slows the command.
    Perf,
    /// ptrace. Under it the tree cannot use a debugger, and a setuid program gets no privileges.
    Ptrace,
}

impl Method {
    /// The name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
        }
    }
}

/// How many processes one name accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// The kernel's short name, of at most 15 bytes.
    pub name: String,
    /// How many.
    pub processes: u64,
}

/// The tree's CPU time, in milliseconds. An orphan that ended before the count did is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CpuTime {
    /// Outside the kernel.
    pub user: u64,
    /// Inside it.
    pub system: u64,
}

/// What a command's tree started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// How it was counted.
    pub method: Method,
    /// Whether nothing can be missing.
    pub exact: bool,
    /// If something can, why, and the remedy.
    pub why_inexact: Vec<String>,
    /// The command's, as a shell gives it. Of several runs, the first that failed.
    pub status: u8,
    /// Whether the command was ended because its time was up.
    pub timed_out: bool,
    /// The budget, if there was one.
    pub budget: Option<u64>,
    /// Whether there were more processes than that.
    pub over_budget: bool,
    /// Of how many runs the figures are the medians.
    pub runs: u32,
    /// Processes, the command's own included.
    pub processes: u64,
    /// Threads beyond each process's first.
    pub threads: u64,
    /// Successful execs, the command's own included.
    pub execs: u64,
    /// Processes that had not ended when the count did.
    pub still_running: u64,
    /// How long the count took, in milliseconds.
    pub wall_ms: u64,
    /// The CPU time.
    pub cpu_ms: CpuTime,
    /// By a process's last exec, or for one with none by its parent's name. The biggest first.
    pub by_command: Vec<Share>,
    /// By the name that its parent had when it started it. The biggest first.
    pub by_parent: Vec<Share>,
    #[serde(skip)]
    pub(super) interrupted: bool,
}

impl Account {
    /// Whether the command failed, and not because its time was up.
    pub fn failed(&self) -> bool {
        self.status != 0 && !self.timed_out
    }

    /// Whether the command did not fail and, if there is a budget, is known to be within it.
    pub fn passed(&self) -> bool {
        !self.failed() && self.is_within_budget()
    }

    pub(super) fn is_within_budget(&self) -> bool {
        self.budget.is_none() || (self.exact && !self.over_budget)
    }

    /// Of an even number, the higher middle one, so that a budget errs on the strict side. The names are that run's.
    pub(super) fn median(mut accounts: Vec<Self>) -> Self {
        let median = |figure: fn(&Self) -> u64| {
            let mut figures: Vec<_> = accounts.iter().map(figure).collect();
            *figures.select_nth_unstable(accounts.len() / 2).1
        };
        let [threads, execs, still_running] = [median(|a| a.threads), median(|a| a.execs), median(|a| a.still_running)];
        let cpu_ms = CpuTime { user: median(|a| a.cpu_ms.user), system: median(|a| a.cpu_ms.system) };
        let (wall_ms, runs) = (median(|a| a.wall_ms), accounts.len() as u32);
        let &Self { status, timed_out, .. } = accounts.iter().find(|account| account.failed()).unwrap_or(&accounts[0]);
        let interrupted = accounts.iter().any(|account| account.interrupted);
        let why_inexact = accounts.iter().find(|account| !account.exact).map(|account| account.why_inexact.clone());
        accounts.sort_by_key(|account| account.processes);
        let middle = accounts.swap_remove(accounts.len() / 2);
        let (exact, why_inexact) = (why_inexact.is_none(), why_inexact.unwrap_or_default());
        Self {
            exact,
            why_inexact,
            status,
            timed_out,
            runs,
            threads,
            execs,
            still_running,
            wall_ms,
            cpu_ms,
            interrupted,
            ..middle
        }
    }
}
