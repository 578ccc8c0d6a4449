//! Turning signals into something that a wait can include.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use rustix::process::Signal;

use crate::clock;
use crate::ipc::wake::{Stop, Waker};

/// Supervisors often send a signal twice at once. One that comes this much later is a person who will not wait.
const IMPATIENCE_MS: u64 = 1000;

static STOP: OnceLock<Stop> = OnceLock::new();
static FIRST_SIGNAL_MS: AtomicU64 = AtomicU64::new(0);

static WAKER: OnceLock<Waker> = OnceLock::new();
static IS_CATCHING: AtomicBool = AtomicBool::new(false);
/// A bit for each signal that came, and 32 bits higher one that says that a process sent it. It guards no other data.
static CAUGHT: AtomicU64 = AtomicU64::new(0);
/// Ctrl-C was typed: at our own group, or at a child's while that had our terminal.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
static WITHHELD_INTERRUPT: AtomicBool = AtomicBool::new(false);

/// The flag that SIGINT, SIGTERM and SIGHUP raise from now on. An ignored SIGHUP, as under `nohup`, stays ignored.
/// A further signal, a second or more after the first, ends the process at once.
pub fn stop_on_termination() -> io::Result<Stop> {
    let fresh = Stop::new()?;
    let stop = STOP.get_or_init(|| fresh).clone();
    for signal in [Signal::INT, Signal::TERM].into_iter().chain((!is_ignored(Signal::HUP)).then_some(Signal::HUP)) {
        // Without `SA_RESTART`, a write that blocks on a terminal is interrupted.
        exchange(signal.as_raw(), Some(action(on_termination as extern "C" fn(c_int) as libc::sighandler_t, 0)))?;
    }
    Ok(stop)
}

extern "C" fn on_termination(signal: c_int) {
    let now = (clock::elapsed().as_millis() as u64).max(1);
    let first = FIRST_SIGNAL_MS.compare_exchange(0, now, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(now);
    if now.saturating_sub(first) >= IMPATIENCE_MS && exchange(signal, Some(action(libc::SIG_DFL, 0))).is_ok() {
        // SAFETY: `raise` takes no pointer and is async-signal-safe. The signal arrives when this handler returns.
        unsafe { libc::raise(signal) };
    }
    if let Some(stop) = STOP.get() {
        stop.raise();
    }
}

/// Signals that are noted instead of acted on, until the drop. A process has one of these at a time.
pub struct Caught {
    waker: &'static Waker,
    before: Vec<(Signal, libc::sigaction)>,
}

impl Caught {
    /// One that is ignored stays so, for children too. SIGCHLD does not, since no child could be waited for.
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        let fresh = Waker::new()?;
        // Pairs with the release in `drop`, after which the handlers are back in place.
        if IS_CATCHING.swap(true, Ordering::Acquire) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another call is handling this process's signals"));
        }
        let mut caught = Self { waker: WAKER.get_or_init(|| fresh), before: Vec::new() };
        let handler = on_caught as extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) as libc::sighandler_t;
        if is_ignored(Signal::CHILD) {
            exchange(libc::SIGCHLD, Some(action(libc::SIG_DFL, 0)))?;
        }
        for &signal in signals.iter().filter(|&&signal| !is_ignored(signal)) {
            let before = exchange(signal.as_raw(), Some(action(handler, libc::SA_SIGINFO | libc::SA_RESTART)))?;
            caught.before.push((signal, before));
        }
        Ok(caught)
    }

    /// One that came, and whether a process sent it. If not, a terminal did, to its whole foreground group.
    pub fn take(&self) -> Option<(Signal, bool)> {
        self.waker.clear();
        let taken = self.before.iter().find_map(|&(signal, _)| {
            let (came, was_sent) = (1 << signal.as_raw(), 1 << (32 + signal.as_raw()));
            let bits = CAUGHT.fetch_and(!(came | was_sent), Ordering::Relaxed);
            (bits & came != 0).then_some((signal, bits & was_sent != 0))
        });
        if CAUGHT.load(Ordering::Relaxed) != 0 {
            self.waker.wake();
        }
        taken
    }
}

extern "C" fn on_caught(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel promises a valid `siginfo_t`.
    let was_sent = crate::os::process::was_sent(unsafe { &*info });
    WAS_INTERRUPTED.fetch_or(signal == libc::SIGINT && !was_sent, Ordering::Relaxed);
    CAUGHT.fetch_or((1 | u64::from(was_sent) << 32) << signal, Ordering::Relaxed);
    WAKER.get().into_iter().for_each(Waker::wake);
}

impl AsFd for Caught {
    /// Readable while there may be one to take.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl Drop for Caught {
    /// One that nobody took is not lost: it goes to whatever handled it before.
    fn drop(&mut self) {
        for &(signal, before) in &self.before {
            let _ = exchange(signal.as_raw(), Some(before));
        }
        let untaken: Vec<_> = std::iter::from_fn(|| self.take()).collect();
        IS_CATCHING.store(false, Ordering::Release);
        for (signal, _) in untaken {
            let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
        }
    }
}

/// Notes a Ctrl-C that would have reached this process's group, had a child's not had the terminal.
pub fn note_withheld_interrupt() {
    WITHHELD_INTERRUPT.store(true, Ordering::Relaxed);
}

/// Dies of Ctrl-C, if that was typed. A shell ends its script only if it and its command both got that signal.
pub fn die_if_interrupted() {
    let was_withheld = WITHHELD_INTERRUPT.load(Ordering::Relaxed);
    if was_withheld || WAS_INTERRUPTED.load(Ordering::Relaxed) {
        undergo(Signal::INT, was_withheld);
    }
}

/// Lets a signal do to this process, or to its whole group, what it does by default. After a stop it returns once
/// the process is continued.
pub fn undergo(signal: Signal, whole_group: bool) {
    let Ok(before) = exchange(signal.as_raw(), Some(action(libc::SIG_DFL, 0))) else { return };
    let _ = match whole_group {
        true => rustix::process::kill_current_process_group(signal),
        false => rustix::process::kill_process(rustix::process::getpid(), signal),
    };
    let _ = exchange(signal.as_raw(), Some(before));
}

/// Holds a signal back from this thread during a call. This is safe between a fork and an exec.
pub(crate) fn while_blocked<T>(signal: Signal, call: impl FnOnce() -> T) -> T {
    let [mut blocked, mut before] = [action(0, 0).sa_mask; 2];
    // SAFETY: the set is valid and empty.
    unsafe { libc::sigaddset(&raw mut blocked, signal.as_raw()) };
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before) };
    let result = call();
    // SAFETY: the set is valid, and the old one may be null.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut()) };
    result
}

fn is_ignored(signal: Signal) -> bool {
    exchange(signal.as_raw(), None).is_ok_and(|action| action.sa_sigaction == libc::SIG_IGN)
}

fn action(sa_sigaction: libc::sighandler_t, sa_flags: c_int) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, for which zeros mean no flags and an empty mask.
    libc::sigaction { sa_sigaction, sa_flags, ..unsafe { std::mem::zeroed() } }
}

/// Returns the action that was in place.
fn exchange(signal: c_int, new: Option<libc::sigaction>) -> io::Result<libc::sigaction> {
    let (new, mut old) = (new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), action(0, 0));
    // SAFETY: `new` is null or valid and `old` is writable. Our handlers make only async-signal-safe calls.
    match unsafe { libc::sigaction(signal, new, &raw mut old) } {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}
