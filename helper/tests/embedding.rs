//! Tests that the library leaves its process alone. There is only one test, since it changes process-wide settings.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use treewake::{Event, Options, Root, StartOptions, StateHome, Watcher, Worktree};
use treewake_testkit::{DEADLINE, Lab};

static TRIMS: AtomicUsize = AtomicUsize::new(0);
static OWN_SIGNALS: AtomicUsize = AtomicUsize::new(0);

/// Takes the place of glibc's function in this program, and counts the calls.
// SAFETY: it has glibc's signature, and trimming nothing is always allowed.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    TRIMS.fetch_add(1, Ordering::Relaxed);
    0
}

extern "C" fn own_handler(_: c_int) {
    OWN_SIGNALS.fetch_add(1, Ordering::Relaxed);
}

/// Sends this thread SIGTERM, and returns whether the program's own handler got it.
fn terminate() -> bool {
    let before = OWN_SIGNALS.load(Ordering::Relaxed);
    // SAFETY: the call takes no pointer, and the signal has a handler throughout the test.
    unsafe { libc::raise(libc::SIGTERM) };
    OWN_SIGNALS.load(Ordering::Relaxed) > before
}

/// Returns the handler of each standard signal.
fn handlers() -> Vec<libc::sighandler_t> {
    let handler = |signal| {
        // SAFETY: `sigaction` is plain data, for which zeros are valid.
        let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
        // SAFETY: no new action is given, and `action` is writable.
        unsafe { libc::sigaction(signal, std::ptr::null(), &raw mut action) };
        action.sa_sigaction
    };
    (1..32).map(handler).collect()
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/dev/fd").expect("a list").count()
}

/// Opens a foreground watcher, and asserts that it gets through its first scan.
fn foreground(root: &Root) -> Watcher {
    let mut watcher = Watcher::foreground(root, &Options::new()).expect("a watcher");
    loop {
        match watcher.next_event().expect("an event") {
            Event::Scanning(_) => {}
            Event::Ready(_) => return watcher,
            other => panic!("{other:?}"),
        }
    }
}

fn stops(watcher: &mut Watcher) -> bool {
    matches!(watcher.next_event_timeout(DEADLINE), Ok(Some(Event::Stopped(_))))
}

#[test]
fn signals_limits_descriptors_and_the_heap_are_as_they_were() {
    let lab = Lab::repo();
    let root = Root::new(&lab.root).unwrap();
    let limit = Rlimit { current: Some(200), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(libc::SIGTERM, own_handler as extern "C" fn(c_int) as libc::sighandler_t) };
    let descriptors = open_descriptors();
    let own_handlers = handlers();

    // A watcher that is opened after a signal is not stopped by it, even while the stopped one still exists.
    let mut first = foreground(&root);
    assert!(!terminate() && stops(&mut first));
    let (mut second, mut third) = (foreground(&root), foreground(&root));
    drop(first);
    assert!(!terminate() && stops(&mut second) && stops(&mut third));

    // A handle that outlives its watcher does not keep the signals.
    let handle = second.stop_handle();
    drop((second, third));
    assert!(terminate());
    drop(handle);

    let worktree = Worktree::new(root).state_home(StateHome::new(lab.top.join("state")).unwrap());
    for _ in 0..2 {
        let mut was_ready = false;
        let served = worktree.start_in_foreground(&StartOptions::new(), |_| was_ready = !terminate());
        assert!(served.is_ok() && was_ready, "{served:?}");
        assert!(terminate());
    }

    assert_eq!(handlers(), own_handlers);
    assert_eq!(getrlimit(Resource::Nofile), limit);
    assert_eq!(open_descriptors(), descriptors);
    assert_eq!(TRIMS.load(Ordering::Relaxed), 0);
}
