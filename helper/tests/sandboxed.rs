//! Tests of cold reads by both methods, and of a container's view of the kernel. Each test forbids system calls on its
//! own thread.
#![cfg(target_os = "linux")]

use std::fs::File;

use rustix::fs::{Advice, fadvise};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use treewake::{Backend, Event, Manifest, ManifestOptions, Options, Root, Watcher, Worktree};
use treewake_testkit::{Lab, fail_system_calls, forbid_system_calls, skip};

fn manifest(lab: &Lab) -> Manifest {
    Worktree::new(Root::new(&lab.root).expect("a root")).manifest(&ManifestOptions::new()).expect("a manifest")
}

/// Returns a tree that is not in the page cache, with its manifest. Skips the test if files cannot be evicted.
fn cold_tree() -> Option<(Lab, Manifest)> {
    let lab = Lab::empty();
    let sizes = (1..300).map(|index| index * index).chain([1 << 20; 3]);
    let paths: Vec<_> = sizes.enumerate().map(|(index, size)| (lab.root.join(format!("f{index}")), size)).collect();
    for (path, size) in &paths {
        std::fs::write(path, vec![*size as u8; *size]).expect("a file");
    }
    let warm = manifest(&lab);
    let probe = lab.top.join("probe");
    std::fs::write(&probe, "x").expect("a file");
    rustix::fs::syncfs(File::open(&probe).expect("the file")).expect("a sync");
    for path in paths.iter().map(|(path, _)| path).chain([&probe]) {
        fadvise(File::open(path).expect("the file"), 0, None, Advice::DontNeed).expect("an eviction");
    }
    let read = preadv2(
        File::open(&probe).expect("the file"),
        &mut [std::io::IoSliceMut::new(&mut [0])],
        0,
        ReadWriteFlags::NOWAIT,
    );
    if read != Err(Errno::AGAIN) {
        skip("the scratch filesystem has no page cache to evict, or cannot tell");
        return None;
    }
    Some((lab, warm))
}

/// Runs `run` on a thread on which `system_calls` fail.
fn forbidding<T: Send>(system_calls: &[i64], run: impl FnOnce() -> T + Send) -> T {
    let sandboxed = || {
        forbid_system_calls(system_calls);
        run()
    };
    std::thread::scope(|scope| scope.spawn(sandboxed).join().expect("the sandboxed thread"))
}

#[test]
fn cold_files_are_read_through_io_uring() {
    let Some((lab, warm)) = cold_tree() else { return };
    if io_uring::IoUring::new(1).is_err() {
        return skip("io_uring is forbidden");
    }
    // With plain reads forbidden, only the ring can have read them. A large file that the probe itself brought in is
    // warm, and would need a plain read for its rest.
    let cold = forbidding(&[libc::SYS_pread64], || manifest(&lab));
    assert!(
        cold.problems().len() < 30 && cold.files().all(|file| warm.files().any(|other| other == file)),
        "{:?}",
        cold.problems()
    );
}

#[test]
fn cold_files_are_read_where_io_uring_is_forbidden() {
    let Some((lab, warm)) = cold_tree() else { return };
    assert_eq!(forbidding(&[libc::SYS_io_uring_setup], || manifest(&lab)), warm);
}

#[test]
fn a_ring_that_breaks_loses_nothing() {
    let Some((lab, warm)) = cold_tree() else { return };
    assert_eq!(forbidding(&[libc::SYS_io_uring_enter], || manifest(&lab)), warm);
}

/// Returns the backend and the manifest that a watcher starts with.
fn watched(lab: &Lab) -> (Backend, Manifest) {
    let mut watcher = Watcher::new(&Root::new(&lab.root).expect("a root"), &Options::new()).expect("a watcher");
    loop {
        if let Event::Ready(view) = watcher.next_event().expect("an event") {
            return (view.coverage().backend, view.manifest());
        }
    }
}

#[test]
fn an_old_kernel_in_a_container_gets_inotify() {
    let lab = Lab::repo();
    let missing = [libc::SYS_fanotify_init, libc::SYS_openat2, libc::SYS_io_uring_setup, libc::SYS_preadv2];
    assert_eq!(forbidding(&missing, || watched(&lab)), (Backend::Inotify, manifest(&lab)));
}

#[test]
fn what_a_security_module_lets_be_read_and_not_watched_is_polled() {
    let lab = Lab::repo();
    let denied = || {
        fail_system_calls(&[libc::SYS_fanotify_mark, libc::SYS_inotify_add_watch], libc::EACCES);
        watched(&lab)
    };
    assert_eq!(std::thread::scope(|scope| scope.spawn(denied).join().unwrap()), (Backend::Poll, manifest(&lab)));
}
