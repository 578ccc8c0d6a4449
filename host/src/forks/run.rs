//! One counted run. A tracer thread follows the process tree, while the caller's thread keeps the deadline and relays
//! signals.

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
use treewake_platform::process::trace::{ExitInfo, TraceError, TraceEvent, TraceMethod, follow};
use treewake_platform::{Waker, clock};

use super::Forks;
use super::account::{Account, CpuTime, Method};
use super::counts::Counts;
use crate::error::{Error, ErrorKind, Result};

/// The time that a tree has to end after SIGTERM, and again after SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// The signals that ask a command to end.
const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
/// The signals of job control that stop a command.
const STOPPING: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];
/// The other signals that are relayed.
const OTHERS: [Signal; 3] = [Signal::CONT, Signal::USR1, Signal::USR2];

/// What the tracer has learned so far, and how it is to go on. Both threads use it, under a lock.
#[derive(Default)]
struct TraceState {
    counts: Counts,
    /// The method in use, and the pid of the command's own process.
    root: Option<(TraceMethod, u32)>,
    is_stopped: bool,
    exit: Option<ExitInfo>,
    waits_for_all: bool,
    /// Whether each new process is killed at once, as it is after the grace period.
    is_killing: bool,
    /// The CPU time that the tree had used when it was told to end. It is noted then, because a killed parent does not
    /// collect its children's.
    cpu_at_timeout: [Duration; 2],
    outcome: Option<Result<(), TraceError>>,
}

impl TraceState {
    /// Records one event, and returns whether the trace should go on.
    fn take(&mut self, event: &TraceEvent) -> ControlFlow<()> {
        self.counts.add(event);
        match *event {
            TraceEvent::Started(method, pid) => self.root = Some((method, pid)),
            TraceEvent::Forked { child, .. } if self.is_killing => self.signal(child, Signal::KILL),
            TraceEvent::Stopped => self.is_stopped = true,
            TraceEvent::Finished(exit) => self.exit = Some(exit),
            _ => {}
        }
        if self.exit.is_some() && !self.waits_for_all { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Returns the tree's user and system CPU time so far.
    fn cpu(&self) -> [Duration; 2] {
        let live = self.counts.live.keys().filter_map(|&pid| inspect::process_info(pid).ok()).map(|seen| seen.cpu);
        let all: Vec<_> = live.chain(self.exit.map(|exit| [exit.user, exit.system])).collect();
        [0, 1].map(|side| all.iter().map(|cpu| cpu[side]).sum::<Duration>().max(self.cpu_at_timeout[side]))
    }

    /// Opens a live process of the tree, unless its pid has since been reused.
    fn find(&self, pid: u32) -> Option<Process> {
        Process::open_if_started_by(pid, self.counts.live.get(&pid)?.seen_at)
    }

    fn signal(&self, pid: u32, signal: Signal) {
        // This fails for a process that has ended, or that has become another user's.
        if let Some(process) = self.find(pid) {
            let _ = process.signal(signal);
        }
    }

    fn signal_all(&self, signal: Signal) {
        // Parents go first, so that none answers a child's end with a new child.
        let mut pids: Vec<_> = self.counts.live.iter().map(|(&pid, live)| (live.seen_at, pid)).collect();
        pids.sort_unstable();
        for (_, pid) in pids {
            self.signal(pid, signal);
        }
    }
}

/// The state that the two threads share, and the waker with which the tracer calls on the supervisor.
struct Shared {
    state: Mutex<TraceState>,
    waker: Waker,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, TraceState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Traces the command until it ends. This is the body of the tracer thread.
    fn follow(&self, method: Option<TraceMethod>, low_latency: bool, command: Command) {
        let outcome = follow(method, low_latency, command, &|event| {
            let flow = self.lock().take(&event);
            if flow.is_break() || matches!(event, TraceEvent::Started(..) | TraceEvent::Stopped) {
                self.waker.wake();
            }
            flow
        });
        self.lock().outcome = Some(outcome);
        self.waker.wake();
    }
}

/// The state of the caller's thread, which enforces the time limit and relays signals.
#[derive(Default)]
struct Supervisor {
    deadline: Option<Duration>,
    /// The number of deadlines that have passed: first the time limit, and then each grace period.
    deadlines_passed: u8,
    timed_out: bool,
    interrupted: bool,
    /// A stop signal that this process has yet to obey. It stops only after the command has, since a stopped tracer
    /// could not pass the signal on to the command.
    stop: Option<Signal>,
}

impl Supervisor {
    /// Acts on a signal that this process caught. One from the terminal has reached the command too, and is not passed
    /// on.
    fn relay(&mut self, state: &mut TraceState, root: u32, (signal, was_sent): (Signal, bool)) {
        if was_sent {
            state.signal(root, signal);
        }
        if ENDING.contains(&signal) {
            // A tree with a time limit is ended now. Any other is no longer waited for, since its daemons may never
            // end.
            self.interrupted = true;
            state.waits_for_all = self.deadline.is_some();
            if self.deadline.is_some() && self.deadlines_passed == 0 {
                self.deadline = Some(Duration::ZERO);
            }
        } else if STOPPING.contains(&signal) {
            self.stop = Some(signal);
        } else if signal == Signal::CONT {
            self.stop = None;
            state.is_stopped = false;
        }
    }

    /// Takes the next step once a deadline has passed: SIGTERM, then SIGKILL, and then giving up on the tree.
    fn escalate(&mut self, state: &mut TraceState) {
        self.deadlines_passed = self.deadlines_passed.saturating_add(1);
        self.deadline = Some(clock::elapsed() + GRACE);
        match self.deadlines_passed {
            1 => {
                self.timed_out = state.exit.is_none() && !self.interrupted;
                state.waits_for_all = true;
                state.cpu_at_timeout = state.cpu();
                state.signal_all(Signal::TERM);
                state.signal_all(Signal::CONT);
            }
            2 => {
                state.is_killing = true;
                state.signal_all(Signal::KILL);
            }
            _ => state.waits_for_all = false,
        }
    }

    /// Waits until the count is over, and returns its final state.
    fn supervise<'a>(&mut self, shared: &'a Shared, signals: Option<&Caught>) -> MutexGuard<'a, TraceState> {
        loop {
            shared.waker.clear();
            let mut state = shared.lock();
            let root = state.root.map(|(_, pid)| pid);
            if let Some(root) = root {
                while let Some(caught) = signals.and_then(Caught::take) {
                    self.relay(&mut state, root, caught);
                }
                if self.deadline.is_some_and(|deadline| deadline <= clock::elapsed()) && state.outcome.is_none() {
                    self.escalate(&mut state);
                }
            }
            if state.outcome.is_some() || (!state.waits_for_all && (state.exit.is_some() || self.deadlines_passed > 2))
            {
                return state;
            }
            let may_stop = state.is_stopped || state.exit.is_some();
            drop(state);
            if may_stop && let Some(signal) = self.stop.take() {
                undergo(signal, false);
            }
            if root.is_some() {
                await_any(signals.map(Caught::as_fd).into_iter().chain([shared.waker.as_fd()]), self.deadline);
            } else {
                // Signals and the deadline have to wait until there is a command to act on.
                await_any([shared.waker.as_fd()], None);
            }
        }
    }
}

/// Runs and counts a command once.
pub(super) fn run(forks: &Forks, command: Command) -> Result<Account> {
    let setup_error = |error| Error::io("prepare to count", error);
    let mut signals = None;
    if forks.relays_signals {
        signals = Some(Caught::new(&[&ENDING[..], &STOPPING, &OTHERS].concat()).map_err(setup_error)?);
    }
    let state =
        Mutex::new(TraceState { waits_for_all: forks.waits_for_all || forks.limit.is_some(), ..TraceState::default() });
    let shared = Arc::new(Shared { state, waker: Waker::new().map_err(setup_error)? });
    let method =
        forks.method.map(|method| if method == Method::Perf { TraceMethod::Perf } else { TraceMethod::Ptrace });
    let program = command.get_program().to_owned();
    let tracer = Arc::clone(&shared);
    let began = clock::elapsed();
    let terminal = if forks.limit.is_some() { Terminal::open() } else { None };
    let modes = terminal.as_ref().and_then(Terminal::modes);
    let thread = std::thread::Builder::new().name("treewake-forks".into());
    // To end a tree, its processes must be known without delay.
    let low_latency = forks.limit.is_some();
    thread.spawn(move || tracer.follow(method, low_latency, command)).map_err(setup_error)?;
    let mut supervisor =
        Supervisor { deadline: forks.limit.map(|limit| began.saturating_add(limit)), ..Supervisor::default() };
    let mut state = supervisor.supervise(&shared, signals.as_ref());
    // A command that was ended here had no chance to restore the terminal's settings.
    if supervisor.timed_out
        && let (Some(terminal), Some(modes)) = (terminal, modes)
        && terminal.is_foreground(None)
    {
        terminal.restore(&modes);
    }
    if supervisor.interrupted {
        state
            .counts
            .why_inexact
            .push("the count was interrupted, so it may be short; let it finish, or give --for".into());
    }
    match state.outcome.take() {
        Some(Err(TraceError::Unstartable(error))) => return Err(Error::unstartable(&program, error)),
        Some(Err(TraceError::Unsupported(error))) => return Err(Error::io("count processes", error)),
        Some(Err(TraceError::Refused(refusals))) => return Err(refused(refusals)),
        _ => {}
    }
    let Some(((method, _), exit)) = state.root.zip(state.exit) else {
        let message = "the command's status is unknown, because it could not be ended, or because this program ignores \
            SIGCHLD or reaps all children; leave the command to be waited for here";
        return Err(Error::new(ErrorKind::Io, message));
    };
    let counts = &state.counts;
    let milliseconds = |time: Duration| time.as_millis() as u64;
    let [by_command, by_parent] = counts.shares();
    let [user, system] = state.cpu().map(milliseconds);
    Ok(Account {
        method: method_of(method),
        exact: counts.why_inexact.is_empty(),
        why_inexact: counts.why_inexact.clone(),
        status: exit.status,
        timed_out: supervisor.timed_out,
        budget: forks.budget,
        over_budget: forks.budget.is_some_and(|budget| counts.processes > budget),
        runs: 1,
        processes: counts.processes,
        threads: counts.threads,
        execs: counts.execs,
        still_running: counts
            .live
            .keys()
            .filter(|&&pid| state.find(pid).is_some_and(|process| !process.ends_by(Duration::ZERO)))
            .count() as u64,
        wall_ms: milliseconds(clock::elapsed() - began),
        cpu_ms: CpuTime { user, system },
        by_command,
        by_parent,
        interrupted: supervisor.interrupted,
    })
}

fn method_of(method: TraceMethod) -> Method {
    if method == TraceMethod::Perf { Method::Perf } else { Method::Ptrace }
}

/// Returns the error for a kernel that refused each method, with what each would need.
fn refused(mut refusals: Vec<(TraceMethod, std::io::Error)>) -> Error {
    let describe = |(method, error): &(TraceMethod, _)| {
        let needs = match method {
            TraceMethod::Perf => "kernel.perf_event_paranoid at 2 or less, and perf_event_open",
            TraceMethod::Ptrace => "no other tracer, kernel.yama.ptrace_scope at 1 or less, and ptrace",
        };
        format!("{} is refused ({error}): it needs {needs} allowed by the sandbox", method_of(*method).as_str())
    };
    let causes: Vec<_> = refusals.iter().map(describe).collect();
    let other = if causes.len() == 1 { "; or choose --method auto" } else { "" };
    let message = format!("cannot count, so nothing was run; {}{other}", causes.join("; "));
    let error = Error::new(ErrorKind::MethodUnavailable, message);
    match refusals.pop() {
        Some((_, last)) => error.with_source(last),
        None => error,
    }
}
