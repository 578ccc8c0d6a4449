//! Tests of the details that errors carry for programs: the source, the errno and the path.

use std::error::Error as _;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use serde_json::json;
use treewake::{Backend, CancelHandle, CommitObserver, Error, ErrorKind, Options, Receipts, Root, StopHandle, Watcher};
use treewake_testkit::Lab;

#[test]
fn errors_and_handles_can_cross_threads_and_panics() {
    fn check<T: Clone + Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() {}
    check::<Error>();
    check::<StopHandle>();
    check::<CancelHandle>();
}

#[test]
fn a_failed_system_call_gives_its_source_errno_and_exact_path() {
    let lab = Lab::empty();
    let missing = lab.root.join("mis\nsing");
    let log = missing.join("log");
    let failures = [
        (Watcher::new(&Root::new(&missing).unwrap(), &Options::new()).unwrap_err(), &missing),
        (CommitObserver::arm([&log], Backend::Auto).unwrap_err(), &missing),
        (Receipts::open(&log).unwrap_err(), &log),
    ];
    for (error, path) in failures {
        assert_eq!((error.raw_os_error(), error.path()), (Some(libc::ENOENT), Some(&**path)), "{error}");
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound));
        assert!(error.to_string().contains(r"mis\nsing"), "{error}");
        assert_eq!(serde_json::to_value(&error).unwrap(), json!({"code": error.kind(), "message": error.to_string()}));
    }
}

fn first_error(lab: &Lab) -> Error {
    let mut watcher = Watcher::new(&Root::new(&lab.root).expect("a root"), &Options::new()).expect("a watcher");
    loop {
        match watcher.next_event() {
            Ok(event) => assert!(matches!(event, treewake::Event::Scanning(_)), "{event:?}"),
            Err(error) => return error,
        }
    }
}

#[test]
fn an_error_of_the_engine_gives_its_path() {
    let lab = Lab::repo();
    lab.sh("echo garbage >.git/index");
    let error = first_error(&lab);
    assert_eq!((error.kind(), error.path()), (ErrorKind::CorruptIndex, Some(&*lab.root.join(".git/index"))));
    assert!(error.source().is_none());
}

#[test]
#[cfg(target_os = "linux")]
fn an_error_of_the_engine_gives_its_errno() {
    let lab = Lab::empty();
    let failing = || {
        treewake_testkit::fail_system_calls(&[libc::SYS_getdents64], libc::EIO);
        first_error(&lab)
    };
    let error = std::thread::scope(|scope| scope.spawn(failing).join().unwrap());
    assert_eq!(error.kind(), ErrorKind::Unreadable);
    assert_eq!((error.raw_os_error(), error.path()), (Some(libc::EIO), Some(&*lab.root)));
}

#[test]
fn the_details_of_a_helpers_error_are_optional() {
    let old: Error = serde_json::from_value(json!({"code": "io", "message": "m"})).unwrap();
    assert_eq!((old.raw_os_error(), old.path()), (None, None));
    let new: Error = serde_json::from_value(json!({"code": "io", "message": "m", "errno": 28, "path": "/a"})).unwrap();
    assert_eq!((new.raw_os_error(), new.path()), (Some(28), Some("/a".as_ref())));
    assert_eq!(serde_json::to_value(&new).unwrap(), serde_json::to_value(&old).unwrap());
}
