//! Catching signals so that they can be forwarded to a child, and dying of Ctrl-C afterwards as a shell expects.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::slot::Slot;
use super::{Signal, action, is_ignored, sigaction, undergo};
use crate::ipc::wake::Waker;

/// The waker of the one [`Caught`] that exists.
static WAKER: Slot<Arc<Waker>> = Slot::empty();
static IS_CATCHING: AtomicBool = AtomicBool::new(false);
/// Has a bit for each pending signal, and 32 bits higher one that says that a process sent it. It guards no other data.
static PENDING: AtomicU64 = AtomicU64::new(0);
/// Whether Ctrl-C was typed at this process's own group.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Whether Ctrl-C was typed at a child's group while that had this process's terminal.
static WITHHELD_INTERRUPT: AtomicBool = AtomicBool::new(false);

/// A set of signals that are recorded instead of acted on, until the drop. A process has one of these at a time.
pub struct Caught {
    waker: Arc<Waker>,
    /// Each signal that is caught, with the action that it had before.
    previous: Vec<(Signal, libc::sigaction)>,
    /// The action with which SIGCHLD was ignored before, if it was.
    ignored_child: Option<libc::sigaction>,
}

impl Caught {
    /// Starts catching `signals`. A signal that is ignored stays so, for children too. The exception is SIGCHLD, since
    /// no child could be waited for while it is ignored.
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        let waker = Arc::new(Waker::new()?);
        // Pairs with the release in `drop`, after which the former handlers are back in place.
        if IS_CATCHING.swap(true, Ordering::Acquire) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another call is handling this process's signals"));
        }
        WAKER.replace(Some(Arc::clone(&waker)));
        let mut caught = Self { waker, previous: Vec::new(), ignored_child: None };
        if is_ignored(Signal::CHILD) {
            caught.ignored_child = Some(sigaction(libc::SIGCHLD, Some(action(libc::SIG_DFL, 0)))?);
        }
        let handler = on_signal as extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) as libc::sighandler_t;
        for &signal in signals.iter().filter(|&&signal| !is_ignored(signal)) {
            let previous = sigaction(signal.as_raw(), Some(action(handler, libc::SA_SIGINFO | libc::SA_RESTART)))?;
            caught.previous.push((signal, previous));
        }
        Ok(caught)
    }

    /// Takes one pending signal, and says whether a process sent it. If none did, a terminal sent it to its whole
    /// foreground group.
    pub fn take(&self) -> Option<(Signal, bool)> {
        self.waker.clear();
        let taken = self.previous.iter().find_map(|&(signal, _)| {
            let (pending_bit, sent_bit) = (1 << signal.as_raw(), 1 << (32 + signal.as_raw()));
            let bits = PENDING.fetch_and(!(pending_bit | sent_bit), Ordering::Relaxed);
            (bits & pending_bit != 0).then_some((signal, bits & sent_bit != 0))
        });
        if PENDING.load(Ordering::Relaxed) != 0 {
            self.waker.wake();
        }
        taken
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel promises a valid `siginfo_t`.
    let was_sent = crate::os::process::was_sent(unsafe { &*info });
    WAS_INTERRUPTED.fetch_or(signal == libc::SIGINT && !was_sent, Ordering::Relaxed);
    PENDING.fetch_or((1 | u64::from(was_sent) << 32) << signal, Ordering::Relaxed);
    WAKER.read(|waker| {
        if let Some(waker) = waker {
            waker.wake();
        }
    });
}

impl AsFd for Caught {
    /// Returns a descriptor that is readable while a signal may be pending.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl Drop for Caught {
    /// Puts the former handlers back. A pending signal that nobody took is not lost: it goes to its former handler.
    fn drop(&mut self) {
        for &(signal, previous) in &self.previous {
            let _ = sigaction(signal.as_raw(), Some(previous));
        }
        if let Some(ignored) = self.ignored_child {
            let _ = sigaction(libc::SIGCHLD, Some(ignored));
        }
        let untaken: Vec<_> = std::iter::from_fn(|| self.take()).collect();
        WAKER.replace(None);
        IS_CATCHING.store(false, Ordering::Release);
        for (signal, _) in untaken {
            let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
        }
    }
}

/// Records a Ctrl-C that would have reached this process's group if a child's group had not had the terminal.
pub fn note_withheld_interrupt() {
    WITHHELD_INTERRUPT.store(true, Ordering::Relaxed);
}

/// Dies of SIGINT if Ctrl-C was typed. A shell ends its script only if it and its command both got that signal.
pub fn die_if_interrupted() {
    let was_withheld = WITHHELD_INTERRUPT.load(Ordering::Relaxed);
    if was_withheld || WAS_INTERRUPTED.load(Ordering::Relaxed) {
        undergo(Signal::INT, was_withheld);
    }
}
