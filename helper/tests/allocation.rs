//! The event path allocates nothing, and memory follows the live tree. This runs on real kernel events.
//!
//! There is no test harness, so that no thread but the watcher's own can allocate while it is counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use treewake::{Backend, Category, ErrorKind, Event, Options, Root, Watcher};
use treewake_testkit::{DEADLINE, Lab, skip};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// An allocator that counts its calls and the bytes in use.
struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the pointer came from `alloc` above, and so from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A watcher under test, with its scratch repository.
struct Subject {
    lab: Lab,
    watcher: Watcher,
    known: Vec<PathBuf>,
    json: Vec<u8>,
}

impl Subject {
    /// Starts a watcher and takes it through its first scan. Returns `None` if the backend is not available.
    fn new(backend: Backend) -> Option<Self> {
        let lab = Lab::repo();
        // rustix would allocate for a path of 256 bytes or more.
        let long = lab.root.join("d".repeat(200)).join("e".repeat(200));
        std::fs::create_dir_all(&long).expect("a long path");
        let known: Vec<_> =
            (0..100).map(|index| [&long, &lab.root][index % 2].join(format!("known-{index}.rs"))).collect();
        for path in &known {
            std::fs::write(path, "").expect("a file");
        }
        let options = Options::new().backend(backend).settle(Duration::ZERO);
        let mut watcher = Watcher::new(&Root::new(&lab.root).expect("the root"), &options).expect("a watcher");
        loop {
            match watcher.next_event() {
                Ok(Event::Ready(_)) => return Some(Self { lab, watcher, known, json: Vec::with_capacity(1 << 20) }),
                Ok(_) => {}
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::BackendUnavailable, "{error}");
                    skip(&error.to_string());
                    return None;
                }
            }
        }
    }

    /// Runs the watcher, printing included, up to a batch that names `last`. Returns how often that allocated.
    fn report_through(&mut self, last: &str) -> usize {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        self.json.clear();
        while !str::from_utf8(&self.json).is_ok_and(|json| json.contains(last)) {
            let event = self.watcher.next_event_timeout(DEADLINE).expect("no error").expect("a batch in time");
            serde_json::to_writer(&mut self.json, &event).expect("JSON");
        }
        ALLOCATIONS.load(Ordering::Relaxed) - before
    }

    /// Changes a known file and runs the watcher until that is reported, with all that was queued before. Returns how
    /// often that allocated.
    fn flush(&mut self, round: usize) -> usize {
        std::fs::write(self.lab.root.join("src/lib.rs"), round.to_string()).expect("a write");
        self.report_through("src/lib.rs")
    }
}

fn known_files_and_excluded_names_allocate_nothing(backend: Backend) {
    let Some(mut subject) = Subject::new(backend) else { return };
    // The first step after the scan gives its buffers back, and the first large file starts a hash thread.
    let large = subject.lab.root.join("large");
    std::fs::write(&large, vec![0; 2 << 20]).expect("a large file");
    subject.report_through("large");
    let mut allocations = 0;
    for round in 0..100 {
        for index in 0..1000 {
            let name = subject.lab.root.join(format!("src/{index}.o"));
            if round % 2 == 0 { std::fs::write(name, "") } else { std::fs::remove_file(name) }.expect("churn");
        }
        for path in &subject.known {
            std::fs::write(path, format!("round {round}")).expect("a write");
        }
        allocations += subject.flush(round);
    }
    std::fs::write(&large, vec![1; 2 << 20]).expect("a large file");
    allocations += subject.report_through("large");
    assert_eq!(allocations, 0);

    subject.watcher.stop_handle().stop();
    let Ok(Event::Stopped(summary)) = subject.watcher.next_event() else { panic!("something was still pending") };
    let counts = summary.churn.categories[&Category::Ignored];
    assert!(
        counts.events >= 100_000 && (counts.created, counts.removed, summary.overflows) == (50_000, 50_000, 0),
        "{summary:?}"
    );
}

fn short_lived_names_leave_memory_where_it_was(backend: Backend) {
    let Some(mut subject) = Subject::new(backend) else { return };
    let mut live_bytes = Vec::with_capacity(101);
    for round in 0..101 {
        let root = subject.lab.root.clone();
        let names = || (0..1000).map(|index| root.join(format!("docs/short-{round:03}-{index}")));
        for name in names() {
            std::fs::write(name, "").expect("a file");
        }
        subject.flush(2 * round);
        for name in names() {
            std::fs::remove_file(name).expect("a removal");
        }
        subject.flush(2 * round + 1);
        live_bytes.push(LIVE_BYTES.load(Ordering::Relaxed));
    }
    assert_eq!(live_bytes.last(), live_bytes.first(), "{live_bytes:?}");
}

fn main() {
    if std::env::args().any(|argument| argument == "--list") {
        return println!(
            "{}",
            if std::env::args().any(|argument| argument == "--ignored") { "" } else { "allocation: test" }
        );
    }
    if !cfg!(target_os = "linux") {
        return;
    }
    for backend in [Backend::Fanotify, Backend::Inotify] {
        known_files_and_excluded_names_allocate_nothing(backend);
        short_lived_names_leave_memory_where_it_was(backend);
        println!("allocation with {}: ok", backend.as_str());
    }
}
