//! Tests that nothing is leaked. There is only one test, so that nothing else opens a descriptor meanwhile.
#![cfg(target_os = "linux")]

use treewake::{Backend, CommitObserver};
use treewake_testkit::Lab;

/// Returns the number of this process's descriptors, and of the watches on them.
fn held() -> (usize, usize) {
    let files: Vec<_> = std::fs::read_dir("/proc/self/fdinfo").expect("a list").flatten().collect();
    let watches = files
        .iter()
        .filter_map(|file| std::fs::read_to_string(file.path()).ok())
        .map(|text| text.matches(" ino:").count());
    (files.len(), watches.sum())
}

#[test]
fn arming_and_dropping_leaves_nothing_behind() {
    let lab = Lab::repo();
    let files = ["src/a", "src/b", "docs/c", "missing/d"].map(|file| lab.root.join(file));
    let before = held();
    for round in 0..1000 {
        let backend = if round % 4 < 2 { Backend::Auto } else { Backend::Inotify };
        let armed = CommitObserver::arm(&files[..3 + round % 2], backend);
        assert_eq!((armed.is_ok(), held().1), if round % 2 == 0 { (true, 2) } else { (false, 0) });
    }
    assert_eq!(held(), before);
}
