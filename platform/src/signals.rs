//! Turning the signals that ask a program to end into a [`Stop`].

use std::ffi::c_int;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::clock;
use crate::wake::Stop;

/// Supervisors often send a signal twice at once. One that comes this much later is a person who will not wait.
const IMPATIENCE_MS: u64 = 1000;

static STOP: OnceLock<Stop> = OnceLock::new();
static FIRST_SIGNAL_MS: AtomicU64 = AtomicU64::new(0);

/// The flag that SIGINT, SIGTERM and SIGHUP raise from now on. An ignored SIGHUP, as under `nohup`, stays ignored.
/// A further signal, a second or more after the first, ends the process at once.
pub fn stop_on_termination() -> io::Result<Stop> {
    let fresh = Stop::new()?;
    let stop = STOP.get_or_init(|| fresh).clone();
    let ignores_hangup = set_handler(libc::SIGHUP, None)? == libc::SIG_IGN;
    for signal in [libc::SIGINT, libc::SIGTERM].into_iter().chain((!ignores_hangup).then_some(libc::SIGHUP)) {
        set_handler(signal, Some(on_termination as extern "C" fn(c_int) as libc::sighandler_t))?;
    }
    Ok(stop)
}

extern "C" fn on_termination(signal: c_int) {
    let now = (clock::elapsed().as_millis() as u64).max(1);
    let first = FIRST_SIGNAL_MS.compare_exchange(0, now, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(now);
    if now.saturating_sub(first) >= IMPATIENCE_MS && set_handler(signal, Some(libc::SIG_DFL)).is_ok() {
        // SAFETY: `raise` takes no pointer and is async-signal-safe. The signal arrives when this handler returns.
        unsafe { libc::raise(signal) };
    }
    if let Some(stop) = STOP.get() {
        stop.raise();
    }
}

/// Returns the handler that was in place. Without `SA_RESTART`, a write that blocks on a terminal is interrupted.
fn set_handler(signal: c_int, handler: Option<libc::sighandler_t>) -> io::Result<libc::sighandler_t> {
    // SAFETY: `sigaction` is plain data, for which zeros mean no flags and an empty mask.
    let mut old: libc::sigaction = unsafe { std::mem::zeroed() };
    let new = handler.map(|sa_sigaction| libc::sigaction { sa_sigaction, ..old });
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `new` is null or valid and `old` is writable. Our one handler makes only async-signal-safe calls.
    match unsafe { libc::sigaction(signal, new, &raw mut old) } {
        0 => Ok(old.sa_sigaction),
        _ => Err(io::Error::last_os_error()),
    }
}
