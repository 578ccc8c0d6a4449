//! Stop flags that SIGINT, SIGTERM and SIGHUP raise. The handlers are installed only while such a flag exists.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::slot::Slot;
use super::{Signal, action, has_handler, is_ignored, sigaction};
use crate::clock;
use crate::ipc::wake::Stop;

/// Supervisors often send a signal twice at once. One that comes this much later is from a person who will not wait.
const FORCE_QUIT_AFTER_MS: u64 = 1000;

/// The flags to raise, and the actions that our handler replaced.
#[derive(Clone)]
struct Listeners {
    stops: Vec<Stop>,
    previous: Vec<(c_int, libc::sigaction)>,
}

static LISTENERS: Mutex<Listeners> = Mutex::new(Listeners { stops: Vec::new(), previous: Vec::new() });
/// The handler's copy of [`LISTENERS`]. It is replaced only under that lock.
static PUBLISHED: Slot<Listeners> = Slot::empty();
/// When the first signal came since a flag was last added, or zero if none has. It guards no other data.
static FIRST_SIGNAL_MS: AtomicU64 = AtomicU64::new(0);

fn lock() -> MutexGuard<'static, Listeners> {
    LISTENERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Creates a flag that SIGINT, SIGTERM and SIGHUP raise. An ignored SIGHUP, as under `nohup`, stays ignored.
///
/// Each call gives a new flag that is not raised, and a signal raises all flags that exist. A further signal, a second
/// or more after the first, goes to the handler that the process had before, or else ends the process. The former
/// handlers are put back when the last flag, with all its clones, is dropped.
pub fn stop_on_termination() -> io::Result<Stop> {
    let stop = Stop::new()?;
    // If the call fails half way, dropping this undoes it. The lock is released first.
    let registration = Registration(stop.clone());
    let mut listeners = lock();
    listeners.stops.push(stop.clone());
    let mut to_install = Vec::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let is_installed = listeners.previous.iter().any(|&(known, _)| known == signal.as_raw());
        if !(is_installed || (signal == Signal::HUP && is_ignored(signal))) {
            listeners.previous.push((signal.as_raw(), sigaction(signal.as_raw(), None)?));
            to_install.push(signal.as_raw());
        }
    }
    FIRST_SIGNAL_MS.store(0, Ordering::Relaxed);
    PUBLISHED.replace(Some(listeners.clone()));
    for signal in to_install {
        // Without `SA_RESTART`, a write that blocks on a terminal is interrupted.
        sigaction(signal, Some(action(handler_address(), 0)))?;
    }
    Ok(stop.with_handlers(registration))
}

/// Keeps one flag among those that the signals raise, until it is dropped.
#[derive(Debug)]
pub(crate) struct Registration(Stop);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut listeners = lock();
        listeners.stops.retain(|stop| !stop.is_same(&self.0));
        // treewake's own process is now on its way out, and a duplicate of the signal must not change its exit status.
        let is_exiting = crate::process::is_own_process() && FIRST_SIGNAL_MS.load(Ordering::Relaxed) != 0;
        if !listeners.stops.is_empty() || is_exiting {
            PUBLISHED.replace(Some(listeners.clone()));
            return;
        }
        for (signal, previous) in std::mem::take(&mut listeners.previous) {
            // A handler that the program has installed over ours is left in place.
            if has_handler(signal, handler_address()) {
                let _ = sigaction(signal, Some(previous));
            }
        }
        PUBLISHED.replace(None);
    }
}

fn handler_address() -> libc::sighandler_t {
    on_termination as extern "C" fn(c_int) as libc::sighandler_t
}

extern "C" fn on_termination(signal: c_int) {
    let now = (clock::elapsed().as_millis() as u64).max(1);
    let first = FIRST_SIGNAL_MS.compare_exchange(0, now, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(now);
    PUBLISHED.read(|listeners| {
        // Without listeners, a handler that was installed over ours has chained to it or has put it back too late.
        let Some(listeners) = listeners else { return pass_on(signal, None) };
        for stop in &listeners.stops {
            stop.raise();
        }
        if now.saturating_sub(first) >= FORCE_QUIT_AFTER_MS {
            let previous = listeners.previous.iter().find(|&&(known, _)| known == signal);
            pass_on(signal, previous.map(|&(_, previous)| previous));
        }
    });
}

/// From within our handler, hands `signal` to the `previous` handler if there was one, or else to its default action.
fn pass_on(signal: c_int, previous: Option<libc::sigaction>) {
    // If another handler has called ours, that one has the signal already.
    if !has_handler(signal, handler_address()) {
        return;
    }
    let previous = previous.filter(|previous| ![libc::SIG_IGN, handler_address()].contains(&previous.sa_sigaction));
    if sigaction(signal, Some(previous.unwrap_or(action(libc::SIG_DFL, 0)))).is_ok() {
        // SAFETY: `raise` takes no pointer and is async-signal-safe. The signal arrives when our handler returns.
        unsafe { libc::raise(signal) };
    }
}
