//! Tests of polling a watcher or a commit observer, of deadlines, and of cancelling from another thread.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use treewake::{Backend, CancelHandle, CommitEvent, CommitObserver, ErrorKind, Event, Options, Root, Watcher};
use treewake_testkit::{DEADLINE, Lab};

/// How long a descriptor must stay unreadable to count as quiet.
const QUIET: Duration = Duration::from_millis(200);

fn open(lab: &Lab, options: &Options) -> Watcher {
    Watcher::new(&Root::new(&lab.root).expect("a root"), options).expect("a watcher")
}

fn is_readable_within(fd: impl AsFd, time: Duration) -> bool {
    let timeout = time.try_into().expect("a time-out");
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout))).expect("a poll") == 1
}

/// Runs a poll loop, which calls the watcher only when its descriptor is readable, until `wanted` accepts an event.
#[track_caller]
fn poll_until(watcher: &mut Watcher, wanted: impl Fn(&Event<'_>) -> bool) {
    let deadline = Instant::now() + DEADLINE;
    loop {
        assert!(is_readable_within(&*watcher, DEADLINE) && Instant::now() < deadline, "the event never came");
        if watcher.try_next_event().expect("no error").is_some_and(|event| wanted(&event)) {
            return;
        }
    }
}

/// Runs a poll loop until the descriptor is quiet. It fails if there is an event, or if the loop would spin.
#[track_caller]
fn poll_until_quiet(watcher: &mut Watcher) {
    let deadline = Instant::now() + DEADLINE;
    while is_readable_within(&*watcher, QUIET) {
        assert!(Instant::now() < deadline, "the descriptor stays readable");
        assert!(watcher.try_next_event().expect("no error").is_none());
    }
}

fn is_ready(event: &Event<'_>) -> bool {
    matches!(event, Event::Ready(_))
}

fn changes(path: &str) -> impl Fn(&Event<'_>) -> bool {
    move |event| matches!(event, Event::Changes(batch) if batch.changes().any(|change| change.path == Path::new(path)))
}

/// Makes a sparse file outside the root that is far too large to be hashed before any deadline.
fn huge_file(lab: &Lab) -> PathBuf {
    let path = lab.top.join("huge");
    File::create(&path).and_then(|file| file.set_len(1 << 40)).expect("a sparse file");
    path
}

/// Runs `call` on another thread, cancels it, and returns its result. The thread also drops what `call` owns.
fn cancel_during<T: Send + 'static>(handle: &CancelHandle, call: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || drop(sender.send(call())));
    assert!(receiver.recv_timeout(QUIET).is_err(), "the call ended by itself");
    handle.cancel();
    receiver.recv_timeout(DEADLINE).expect("the call to end")
}

/// Takes events until there is an error, and returns its kind.
fn run_to_error(mut watcher: Watcher) -> ErrorKind {
    loop {
        match watcher.next_event() {
            Ok(event) => assert!(!matches!(event, Event::Stopped(_))),
            Err(error) => return error.kind(),
        }
    }
}

#[test]
fn the_descriptor_is_readable_for_events_timers_jobs_and_requests_and_otherwise_quiet() {
    let lab = Lab::repo();
    let mut watcher = open(&lab, &Options::new());
    poll_until(&mut watcher, is_ready);
    poll_until_quiet(&mut watcher);

    // The batch needs the kernel's event and then the settle timer, and the large file also needs a finished job.
    for (script, path) in [("echo new >src/lib.rs", "src/lib.rs"), ("truncate -s 50M ../l; mv ../l large", "large")] {
        lab.sh(script);
        poll_until(&mut watcher, changes(path));
        poll_until_quiet(&mut watcher);
    }

    watcher.request_sync();
    poll_until(&mut watcher, |event| matches!(event, Event::Synced(_)));
    poll_until_quiet(&mut watcher);

    watcher.stop_handle().stop();
    poll_until(&mut watcher, |event| matches!(event, Event::Stopped(_)));
}

#[test]
fn the_descriptor_is_readable_when_polled_directories_are_due() {
    let lab = Lab::repo();
    let mut watcher = open(&lab, &Options::new().backend(Backend::Poll).poll_interval(Duration::from_millis(50)));
    poll_until(&mut watcher, is_ready);
    lab.sh("echo x >docs/new");
    poll_until(&mut watcher, changes("docs/new"));
}

#[test]
fn the_descriptor_can_be_taken_after_blocking_calls_and_shows_a_cancellation() {
    let lab = Lab::repo();
    let mut watcher = open(&lab, &Options::new());
    while !is_ready(&watcher.next_event().unwrap()) {}
    assert!(watcher.next_event_timeout(Duration::from_millis(10)).unwrap().is_none());
    lab.sh("echo x >late");
    poll_until(&mut watcher, changes("late"));
    poll_until_quiet(&mut watcher);

    watcher.cancel_handle().cancel();
    for _ in 0..2 {
        assert!(is_readable_within(&watcher, DEADLINE));
        assert_eq!(watcher.try_next_event().unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_edge_triggered_loop_misses_nothing() {
    use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

    let lab = Lab::repo();
    lab.sh("mkdir -p m{1..20}/d{1..10}; for d in m*/d*; do echo x >$d/f; done");
    let mut watcher = open(&lab, &Options::new());
    let reactor = epoll::create(CreateFlags::CLOEXEC).unwrap();
    epoll::add(&reactor, &watcher, EventData::new_u64(0), EventFlags::IN | EventFlags::ET).unwrap();
    let mut batches = 0;
    while batches < 20 {
        let mut edges = [std::mem::MaybeUninit::uninit(); 1];
        let (edges, _) = epoll::wait(&reactor, &mut edges, Some(&DEADLINE.try_into().unwrap())).unwrap();
        assert_eq!(edges.len(), 1, "no edge came after {batches} batches");
        while let Some(event) = watcher.try_next_event().unwrap() {
            if matches!(event, Event::Ready(_) | Event::Changes(_)) {
                batches += 1;
                std::fs::write(lab.root.join(format!("new{batches}")), "x").unwrap();
            }
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_descriptor_is_readable_after_a_mount() {
    const IN_NAMESPACE: &str = "TREEWAKE_TEST_IN_NAMESPACE";
    let lab = Lab::repo();
    if std::env::var_os(IN_NAMESPACE).is_none() {
        let Some(prefix) = treewake_testkit::limited(&[]) else { return };
        let mut command = lab.command(&prefix[0]);
        command.args(&prefix[1..]).arg(std::env::current_exe().unwrap()).arg("readable_after_a_mount");
        let output = String::from_utf8(command.env(IN_NAMESPACE, "1").output().unwrap().stdout).unwrap();
        assert!(output.contains("ok. 1 passed"), "{output}");
        return;
    }
    let mut watcher = open(&lab, &Options::new());
    poll_until(&mut watcher, is_ready);
    for script in ["mount -t tmpfs none docs", "umount docs"] {
        poll_until_quiet(&mut watcher);
        lab.sh(script);
        // The kernel's own notice of a mount is gone after one poll, but the watcher's must last.
        assert!(is_readable_within(&watcher, DEADLINE) && is_readable_within(&watcher, Duration::ZERO));
        poll_until(&mut watcher, changes("docs/a.md"));
    }
}

#[test]
fn a_deadline_holds_during_the_first_scan() {
    let lab = Lab::repo();
    std::fs::rename(huge_file(&lab), lab.root.join("huge")).unwrap();
    let mut watcher = open(&lab, &Options::new());
    // The scan never ends. If calls ran on to its next report of progress, each would have an event.
    let mut timeouts = 0;
    for _ in 0..50 {
        let deadline = Instant::now() + Duration::from_millis(1);
        match watcher.next_event_deadline(deadline).unwrap() {
            Some(event) => assert!(matches!(event, Event::Scanning(_))),
            None => {
                assert!(Instant::now() >= deadline);
                timeouts += 1;
            }
        }
    }
    assert!(timeouts > 0);
}

#[test]
fn a_deadline_holds_while_the_watcher_is_busy() {
    let lab = Lab::repo();
    let mut watcher = open(&lab, &Options::new());
    while !is_ready(&watcher.next_event().unwrap()) {}
    lab.sh("mkdir -p m{1..30}/d{1..10}; for d in m*/d*; do echo x >$d/f; done");
    watcher.request_sync();
    // The work is spread over many calls that are all out of time, and none of it is lost.
    let (deadline, mut timeouts, mut added) = (Instant::now(), 0, 0);
    loop {
        match watcher.next_event_deadline(deadline).unwrap() {
            None => timeouts += 1,
            Some(Event::Changes(batch)) => added += batch.changes().len(),
            Some(_) => break,
        }
        assert!(deadline.elapsed() < DEADLINE);
    }
    assert!(timeouts > 1 && added == 300, "{timeouts} time-outs, {added} changes");
}

#[test]
fn cancelling_ends_an_idle_wait_a_first_scan_and_a_stop_that_waits_for_a_huge_file() {
    let lab = Lab::repo();
    let idle = open(&lab, &Options::new());
    assert_eq!(cancel_during(&idle.cancel_handle(), || run_to_error(idle)), ErrorKind::Cancelled);

    let mut stopping = open(&lab, &Options::new());
    while !is_ready(&stopping.next_event().unwrap()) {}
    std::fs::rename(huge_file(&lab), lab.root.join("huge")).unwrap();
    stopping.stop_handle().stop();
    assert_eq!(cancel_during(&stopping.cancel_handle(), || run_to_error(stopping)), ErrorKind::Cancelled);

    let scanning = open(&lab, &Options::new());
    assert_eq!(cancel_during(&scanning.cancel_handle(), || run_to_error(scanning)), ErrorKind::Cancelled);
}

#[test]
fn an_observer_can_be_polled() {
    let lab = Lab::empty();
    let mut observer = CommitObserver::arm([lab.root.join("f")], Backend::Auto).unwrap();
    // A link whose other name is gone is recognized only by a timer.
    for (script, expected_size) in [("echo 1 >f", 2), ("rm f; echo 22 >t; ln t f; rm t", 3)] {
        let deadline = Instant::now() + DEADLINE;
        while is_readable_within(&observer, QUIET) {
            assert!(observer.next_commit(Duration::ZERO).unwrap().is_none() && Instant::now() < deadline);
        }
        lab.sh(script);
        let commit = loop {
            assert!(is_readable_within(&observer, DEADLINE) && Instant::now() < deadline);
            if let Some(commit) = observer.next_commit(Duration::ZERO).unwrap() {
                break commit;
            }
        };
        assert!(matches!(commit, CommitEvent::Committed { size, .. } if size == expected_size), "{commit:?}");
    }
}

#[test]
fn cancelling_ends_an_observers_wait_and_its_read_of_a_huge_file() {
    for is_committed in [false, true] {
        let lab = Lab::empty();
        let mut observer = CommitObserver::arm([lab.root.join("f")], Backend::Auto).unwrap();
        if is_committed {
            std::fs::rename(huge_file(&lab), lab.root.join("f")).unwrap();
        }
        let result = cancel_during(&observer.cancel_handle(), move || observer.next_commit(Duration::MAX));
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
    }
}
