//! Tests of what an error tells a program: its source, the system's error number, and the path.

use std::error::Error as _;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::process::Command;

use treewake_host::{Error, ErrorKind, Idle, Tether};

/// This number is the same on Linux and on macOS.
const ENOENT: i32 = 2;

#[test]
fn a_failed_system_call_keeps_its_source_number_and_path() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("missing");
    let cases = [
        (Idle::new().under(&missing).unwrap_err(), ErrorKind::Usage),
        (Idle::new().mapped(&missing).survey().unwrap_err(), ErrorKind::Io),
        (Tether::new().dir(&missing).run(Command::new("true")).unwrap_err(), ErrorKind::UnsafeDir),
        (Tether::new().run(Command::new(&missing)).unwrap_err(), ErrorKind::StartFailed),
    ];
    for (error, kind) in cases {
        assert_eq!(
            (error.kind(), error.raw_os_error(), error.path()),
            (kind, Some(ENOENT), Some(&*missing)),
            "{error}"
        );
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound), "{error}");
        let json = serde_json::to_value(&error).unwrap();
        assert_eq!(json.as_object().unwrap().keys().collect::<Vec<_>>(), ["code", "message"]);
    }
}

#[test]
fn other_errors_have_none_of_them() {
    fn with_released_traits<T: Clone + Send + Sync + UnwindSafe + RefUnwindSafe>(error: T) -> T {
        error
    }
    let error: Error = with_released_traits(Idle::new().matching("(").unwrap_err());
    assert_eq!((error.source().is_some(), error.raw_os_error(), error.path()), (false, None, None::<&Path>));
}
