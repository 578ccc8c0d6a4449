//! One counted run. A thread follows the tree, and the caller's keeps the time and passes signals on.

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use treewake_platform::ipc::wait::await_any;
use treewake_platform::process::Process;
use treewake_platform::process::inspect;
use treewake_platform::process::signals::{Caught, Signal, undergo};
use treewake_platform::process::terminal::Terminal;
use treewake_platform::process::trace::{Ending, Means, NotFollowed, Step, follow};
use treewake_platform::{Waker, clock};

use super::Forks;
use super::account::{Account, CpuTime, Method};
use super::tally::Tally;
use crate::error::{Error, ErrorKind, Result};

/// The time that a tree has to end after SIGTERM, and again after SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const STOPPING: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];
const OTHERS: [Signal; 3] = [Signal::CONT, Signal::USR1, Signal::USR2];

#[derive(Default)]
struct Progress {
    tally: Tally,
    /// The command's own process.
    root: Option<(Means, u32)>,
    is_stopped: bool,
    ending: Option<Ending>,
    waits_for_all: bool,
    /// Every new process is killed.
    is_killing: bool,
    /// What the tree had used when it was ended. A killed parent does not collect its children's.
    cpu_at_lapse: [Duration; 2],
    outcome: Option<Result<(), NotFollowed>>,
}

impl Progress {
    fn take(&mut self, step: &Step) -> ControlFlow<()> {
        self.tally.add(step);
        match *step {
            Step::Began(means, pid) => self.root = Some((means, pid)),
            Step::Forked { child, .. } if self.is_killing => self.signal(child, Signal::KILL),
            Step::Stopped => self.is_stopped = true,
            Step::Finished(ending) => self.ending = Some(ending),
            _ => {}
        }
        if self.ending.is_some() && !self.waits_for_all { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The CPU time so far, outside the kernel and inside.
    fn cpu(&self) -> [Duration; 2] {
        let live = self.tally.live.keys().filter_map(|&pid| inspect::look(pid).ok()).map(|seen| seen.cpu);
        let all: Vec<_> = live.chain(self.ending.map(|ending| [ending.user, ending.system])).collect();
        [0, 1].map(|side| all.iter().map(|cpu| cpu[side]).sum::<Duration>().max(self.cpu_at_lapse[side]))
    }

    fn find(&self, pid: u32) -> Option<Process> {
        Process::open_if_started_by(pid, self.tally.live.get(&pid)?.seen_at)
    }

    fn signal(&self, pid: u32, signal: Signal) {
        // It fails for one that has ended, or that has become another user's.
        let _ = self.find(pid).map(|process| process.signal(signal));
    }

    fn signal_all(&self, signal: Signal) {
        // Parents first, so that none answers a child's end with a new child.
        let mut pids: Vec<_> = self.tally.live.iter().map(|(&pid, live)| (live.seen_at, pid)).collect();
        pids.sort_unstable();
        pids.into_iter().for_each(|(_, pid)| self.signal(pid, signal));
    }
}

struct Shared {
    progress: Mutex<Progress>,
    waker: Waker,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn follow(&self, means: Option<Means>, is_prompt: bool, command: Command) {
        let outcome = follow(means, is_prompt, command, &|step| {
            let flow = self.lock().take(&step);
            if flow.is_break() || matches!(step, Step::Began(..) | Step::Stopped) {
                self.waker.wake();
            }
            flow
        });
        self.lock().outcome = Some(outcome);
        self.waker.wake();
    }
}

/// What the caller's thread has done and heard.
#[derive(Default)]
struct Minder {
    deadline: Option<Duration>,
    /// How many deadlines have passed: the tree's time, and then each grace.
    lapses: u8,
    timed_out: bool,
    interrupted: bool,
    /// The job was told to stop. We do once the command has, or it could not take the signal from its tracer.
    stop: Option<Signal>,
}

impl Minder {
    fn relay(&mut self, progress: &mut Progress, root: u32, (signal, was_sent): (Signal, bool)) {
        if was_sent {
            progress.signal(root, signal);
        }
        if ENDING.contains(&signal) {
            // A tree that was to be ended is ended now. Daemons of another would be waited for without end.
            (self.interrupted, progress.waits_for_all) = (true, self.deadline.is_some());
            self.deadline = self.deadline.map(|deadline| if self.lapses == 0 { Duration::ZERO } else { deadline });
        } else if STOPPING.contains(&signal) {
            self.stop = Some(signal);
        } else if signal == Signal::CONT {
            (self.stop, progress.is_stopped) = (None, false);
        }
    }

    fn lapse(&mut self, progress: &mut Progress) {
        (self.lapses, self.deadline) = (self.lapses.saturating_add(1), Some(clock::elapsed() + GRACE));
        match self.lapses {
            1 => {
                (self.timed_out, progress.waits_for_all) = (progress.ending.is_none() && !self.interrupted, true);
                progress.cpu_at_lapse = progress.cpu();
                [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| progress.signal_all(signal));
            }
            2 => {
                progress.is_killing = true;
                progress.signal_all(Signal::KILL);
            }
            _ => progress.waits_for_all = false,
        }
    }

    fn mind<'a>(&mut self, shared: &'a Shared, signals: Option<&Caught>) -> MutexGuard<'a, Progress> {
        loop {
            shared.waker.clear();
            let mut progress = shared.lock();
            let root = progress.root.map(|(_, pid)| pid);
            if let Some(root) = root {
                std::iter::from_fn(|| signals?.take()).for_each(|taken| self.relay(&mut progress, root, taken));
                if self.deadline.is_some_and(|deadline| deadline <= clock::elapsed()) && progress.outcome.is_none() {
                    self.lapse(&mut progress);
                }
            }
            if progress.outcome.is_some() || (!progress.waits_for_all && (progress.ending.is_some() || self.lapses > 2))
            {
                return progress;
            }
            let stop = self.stop.take_if(|_| progress.is_stopped || progress.ending.is_some());
            drop(progress);
            stop.into_iter().for_each(|signal| undergo(signal, false));
            await_any(
                root.and(signals).map(Caught::as_fd).into_iter().chain([shared.waker.as_fd()]),
                root.and(self.deadline),
            );
        }
    }
}

pub(super) fn run(forks: &Forks, command: Command) -> Result<Account> {
    let unprepared = |error| Error::io("prepare to count", &error);
    let signals = forks.relays_signals.then(|| Caught::new(&[&ENDING[..], &STOPPING, &OTHERS].concat()));
    let signals = signals.transpose().map_err(unprepared)?;
    let progress =
        Mutex::new(Progress { waits_for_all: forks.waits_for_all || forks.limit.is_some(), ..Progress::default() });
    let shared = Arc::new(Shared { progress, waker: Waker::new().map_err(unprepared)? });
    let means = forks.method.map(|method| if method == Method::Perf { Means::Perf } else { Means::Ptrace });
    let (program, follower, began) = (command.get_program().to_owned(), Arc::clone(&shared), clock::elapsed());
    let terminal = forks.limit.and_then(|_| Terminal::open()).and_then(|terminal| Some((terminal.modes()?, terminal)));
    let thread = std::thread::Builder::new().name("treewake-forks".into());
    // A tree that is to be ended must be known as it is now.
    let is_prompt = forks.limit.is_some();
    thread.spawn(move || follower.follow(means, is_prompt, command)).map_err(unprepared)?;
    let mut minder = Minder { deadline: forks.limit.map(|limit| began.saturating_add(limit)), ..Minder::default() };
    let mut progress = minder.mind(&shared, signals.as_ref());
    // What we ended could not undo its settings.
    if let Some((modes, terminal)) = terminal.filter(|(_, terminal)| minder.timed_out && terminal.is_with(None)) {
        terminal.restore(&modes);
    }
    if minder.interrupted {
        progress
            .tally
            .doubts
            .push("the count was interrupted, so it may be short; let it finish, or give --for".into());
    }
    match progress.outcome.take() {
        Some(Err(NotFollowed::Unstartable(error))) => return Err(Error::unstartable(&program, &error)),
        Some(Err(NotFollowed::Unsupported(error))) => return Err(Error::io("count processes", &error)),
        Some(Err(NotFollowed::Refused(refusals))) => return Err(refused(&refusals)),
        _ => {}
    }
    let Some(((means, _), ending)) = progress.root.zip(progress.ending) else {
        let message = "the command's status is unknown, because it could not be ended, or because this program ignores \
            SIGCHLD or reaps all children; leave the command to be waited for here";
        return Err(Error::new(ErrorKind::Io, message));
    };
    let (tally, milliseconds) = (&progress.tally, |time: Duration| time.as_millis() as u64);
    let ([by_command, by_parent], [user, system]) = (tally.shares(), progress.cpu().map(milliseconds));
    Ok(Account {
        method: method_of(means),
        exact: tally.doubts.is_empty(),
        why_inexact: tally.doubts.clone(),
        status: ending.status,
        timed_out: minder.timed_out,
        budget: forks.budget,
        over_budget: forks.budget.is_some_and(|budget| tally.processes > budget),
        runs: 1,
        processes: tally.processes,
        threads: tally.threads,
        execs: tally.execs,
        still_running: tally
            .live
            .keys()
            .filter(|&&pid| progress.find(pid).is_some_and(|process| !process.ends_by(Duration::ZERO)))
            .count() as u64,
        wall_ms: milliseconds(clock::elapsed() - began),
        cpu_ms: CpuTime { user, system },
        by_command,
        by_parent,
        interrupted: minder.interrupted,
    })
}

fn method_of(means: Means) -> Method {
    if means == Means::Perf { Method::Perf } else { Method::Ptrace }
}

fn refused(refusals: &[(Means, std::io::Error)]) -> Error {
    let describe = |(means, error): &(Means, _)| {
        let needs = match means {
            Means::Perf => "kernel.perf_event_paranoid at 2 or less, and perf_event_open",
            Means::Ptrace => "no other tracer, kernel.yama.ptrace_scope at 1 or less, and ptrace",
        };
        format!("{} is refused ({error}): it needs {needs} allowed by the sandbox", method_of(*means).as_str())
    };
    let causes: Vec<_> = refusals.iter().map(describe).collect();
    let other = if causes.len() == 1 { "; or choose --method auto" } else { "" };
    Error::new(ErrorKind::MethodUnavailable, format!("cannot count, so nothing was run; {}{other}", causes.join("; ")))
}
