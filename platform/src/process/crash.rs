//! Recording why this process dies: panics, fatal signals, and what the Rust runtime prints before it aborts.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::{Once, OnceLock};

/// The signals that end a process by default and can be caught, other than those that ask it to stop.
const FATAL_SIGNALS: [(c_int, &str); 15] = [
    (libc::SIGSEGV, "fatal signal SIGSEGV\n"),
    (libc::SIGBUS, "fatal signal SIGBUS\n"),
    (libc::SIGABRT, "fatal signal SIGABRT\n"),
    (libc::SIGILL, "fatal signal SIGILL\n"),
    (libc::SIGFPE, "fatal signal SIGFPE\n"),
    (libc::SIGTRAP, "fatal signal SIGTRAP\n"),
    (libc::SIGSYS, "fatal signal SIGSYS (a forbidden system call)\n"),
    (libc::SIGQUIT, "fatal signal SIGQUIT\n"),
    (libc::SIGXCPU, "fatal signal SIGXCPU (the limit on CPU time, ulimit -t)\n"),
    (libc::SIGXFSZ, "fatal signal SIGXFSZ (the limit on file size, ulimit -f)\n"),
    (libc::SIGUSR1, "fatal signal SIGUSR1\n"),
    (libc::SIGUSR2, "fatal signal SIGUSR2\n"),
    (libc::SIGALRM, "fatal signal SIGALRM\n"),
    (libc::SIGVTALRM, "fatal signal SIGVTALRM\n"),
    (libc::SIGPROF, "fatal signal SIGPROF\n"),
];

/// The log's descriptor, or -1 while there is no log.
static LOG: AtomicI32 = AtomicI32::new(-1);
/// How many more bytes may be written to the log. It guards no other data.
static ROOM: AtomicUsize = AtomicUsize::new(0);
/// How many calls of [`write()`] are under way. It and [`LOG`] are sequentially consistent, so that either the drop sees
/// the writer or the writer sees that there is no log.
static WRITERS: AtomicUsize = AtomicUsize::new(0);
/// The handlers that SIGSEGV and SIGBUS had before ours. Those of the Rust runtime report a stack overflow.
static FAULT_HANDLERS: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

/// A file that the cause of this process's death is written to, until the drop. A process has one at a time.
///
/// The handlers stay installed after the drop, and then only let the signal take its usual course.
#[derive(Debug)]
pub struct CrashLog {
    /// The log, unless standard error stands for it.
    file: Option<OwnedFd>,
}

impl CrashLog {
    /// Logs at most `room` bytes to `file`, from its current offset. Standard error is left as it is, so a failed
    /// allocation or a stack overflow is logged only as the SIGABRT that follows it.
    pub fn beside_stderr(file: File, room: usize) -> Self {
        install(file.as_raw_fd(), room);
        Self { file: Some(file.into()) }
    }

    /// Like [`Self::beside_stderr`], but `file` also becomes standard error, which is `/dev/null` after the drop. That
    /// takes no further descriptor, and catches the lines that the runtime prints before it aborts, which do not count
    /// against `room`.
    pub fn as_stderr(file: File, room: usize) -> io::Result<Self> {
        rustix::stdio::dup2_stderr(file)?;
        install(libc::STDERR_FILENO, room);
        Ok(Self { file: None })
    }

    /// Adds a line to the log.
    pub fn write_line(&self, text: &str) {
        write_line(text);
    }
}

impl Drop for CrashLog {
    fn drop(&mut self) {
        LOG.store(-1, Ordering::SeqCst);
        // The file may be another process's log from now on.
        if self.file.is_none()
            && let Ok(null) = File::options().write(true).open("/dev/null")
        {
            let _ = rustix::stdio::dup2_stderr(null);
        }
        // A writer on another thread may have read the descriptor just before, so it must not be given to another file.
        if WRITERS.load(Ordering::SeqCst) != 0 {
            let _ = self.file.take().map(OwnedFd::into_raw_fd);
        }
    }
}

fn install(fd: c_int, room: usize) {
    static HANDLERS: Once = Once::new();
    ROOM.store(room, Ordering::Relaxed);
    LOG.store(fd, Ordering::SeqCst);
    // The hook and the handlers stay for good, so a program that only uses the library keeps its own.
    if !super::is_own_process() {
        return;
    }
    HANDLERS.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            write_line(&panic.to_string().replace(":\n", ": "));
            // The default hook would print the message again, at any length.
            if LOG.load(Ordering::SeqCst) != libc::STDERR_FILENO {
                previous(panic);
            }
        }));
        FAULT_HANDLERS.get_or_init(|| [libc::SIGSEGV, libc::SIGBUS].map(|signal| set_action(signal, None)));
        for (signal, _) in FATAL_SIGNALS {
            // A signal that is ignored, or that the program handles itself, is not fatal.
            if fault_handler(signal).is_some() || set_action(signal, None).sa_sigaction == libc::SIG_DFL {
                set_action(signal, Some(on_fatal_signal as Handler as libc::sighandler_t));
            }
        }
    });
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Returns the handler that a memory fault had before ours.
fn fault_handler(signal: c_int) -> Option<Handler> {
    let [segv, bus] = FAULT_HANDLERS.get()?;
    let action = match signal {
        libc::SIGSEGV => segv,
        libc::SIGBUS => bus,
        _ => return None,
    };
    if action.sa_flags & libc::SA_SIGINFO == 0 || [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
        return None;
    }
    // SAFETY: with `SA_SIGINFO`, and neither special value, the field is the address of a function of this type.
    Some(unsafe { std::mem::transmute::<libc::sighandler_t, Handler>(action.sa_sigaction) })
}

extern "C" fn on_fatal_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if let Some(handler) = fault_handler(signal) {
        // The runtime's handler aborts on a stack overflow, and otherwise restores the default action. One that leaves
        // ours in place has dealt with the fault.
        handler(signal, info, context);
        if set_action(signal, None).sa_sigaction != libc::SIG_DFL {
            return;
        }
    }
    if let Some((_, line)) = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal) {
        write(line.as_bytes());
    }
    set_action(signal, Some(libc::SIG_DFL));
    // SAFETY: `raise` takes no pointer and is async-signal-safe. The signal arrives when this handler returns.
    unsafe { libc::raise(signal) };
}

/// Writes one line, cut to half of the room that is left, so that the signal which follows a long panic still fits.
fn write_line(text: &str) {
    let end = text.floor_char_boundary(ROOM.load(Ordering::Relaxed) / 2);
    write(format!("{}\n", &text[..end]).as_bytes());
}

/// Writes to the log, if there is one and it has room. This is async-signal-safe.
fn write(bytes: &[u8]) {
    WRITERS.fetch_add(1, Ordering::SeqCst);
    let fd = LOG.load(Ordering::SeqCst);
    if fd >= 0 && ROOM.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(bytes.len())).is_ok()
    {
        // SAFETY: the pointer and length are a live slice's, and `WRITERS` keeps the descriptor from being closed.
        unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) };
    }
    WRITERS.fetch_sub(1, Ordering::SeqCst);
}

/// Installs `handler` if there is one, and returns the action that was in place.
fn set_action(signal: c_int, handler: Option<libc::sighandler_t>) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, for which zeros mean the default action, no flags and an empty mask.
    let mut old: libc::sigaction = unsafe { std::mem::zeroed() };
    // After a stack overflow only the alternate stack has room for a handler.
    let sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let new = handler.map(|sa_sigaction| libc::sigaction { sa_sigaction, sa_flags, ..old });
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `new` is null or valid and `old` is writable. Our handler makes only async-signal-safe calls.
    unsafe { libc::sigaction(signal, new, &raw mut old) };
    old
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::process::Command;

    use super::*;

    const ROOM: usize = 1000;

    fn recurse(depth: u64) -> u64 {
        if black_box(depth) == u64::MAX { 0 } else { black_box([recurse(depth + 1); 64])[0] }
    }

    /// Runs this test again in a process of its own, which dies in the way that `TREEWAKE_DEATH` names.
    #[test]
    fn each_death_leaves_its_cause_within_the_bound() {
        if let (Ok(death), Some(path)) = (std::env::var("TREEWAKE_DEATH"), std::env::var_os("TREEWAKE_CRASH_LOG")) {
            let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
            rustix::process::setrlimit(rustix::process::Resource::Core, no_core).unwrap();
            crate::process::claim_process();
            let _log = CrashLog::as_stderr(File::create(path).unwrap(), ROOM).unwrap();
            match death.as_str() {
                "allocation" => drop(black_box(Vec::<u8>::with_capacity(1 << 60))),
                "overflow" => drop(black_box(recurse(0))),
                _ => drop(std::panic::catch_unwind(|| panic!("the reason {}", "é".repeat(100_000)))),
            }
            std::process::abort();
        }
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("log");
        for (death, causes) in [
            ("panic", &["panicked at", ": the reason é", "\nfatal signal SIGABRT\n"][..]),
            ("allocation", &["memory allocation of", "fatal signal SIGABRT\n"]),
            ("overflow", &["overflowed its stack"]),
        ] {
            let mut test = Command::new(std::env::current_exe().unwrap());
            test.args(["each_death_leaves_its_cause", "--nocapture"]).env_remove("RUST_BACKTRACE");
            let ended = test.env("TREEWAKE_DEATH", death).env("TREEWAKE_CRASH_LOG", &path).output().unwrap();
            let log = std::fs::read_to_string(&path).unwrap();
            assert_eq!(ended.status.code(), None, "{death}");
            assert!(log.len() <= ROOM && causes.iter().all(|cause| log.contains(cause)), "{death}: {log}");
        }
    }
}
