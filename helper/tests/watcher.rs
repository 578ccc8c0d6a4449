//! Tests of the watcher and of explanations, through the library's public interface.

use std::path::Path;
use std::time::Duration;

use treewake::{Category, ErrorKind, Event, ManifestOptions, Op, Options, Policy, Root, Rule, Watcher, Worktree};
use treewake_testkit::{DEADLINE, Lab};

/// Opens a watcher, and runs it through its first scan.
fn ready(lab: &Lab, options: &Options) -> Watcher {
    let mut watcher = Watcher::new(&Root::new(&lab.root).expect("a root"), options).expect("a watcher");
    while !matches!(watcher.next_event().expect("an event"), Event::Ready(_)) {}
    watcher
}

#[test]
fn a_sync_reports_finished_writes_without_waiting_to_settle() {
    let lab = Lab::repo();
    let mut watcher = ready(&lab, &Options::new().settle(Duration::MAX));
    lab.sh("echo new >src/lib.rs; mv docs/a.md b.md; head -c 3000000 /dev/zero >large");
    assert!(watcher.next_event_timeout(Duration::ZERO).unwrap().is_none());
    watcher.request_sync();
    let mut changes = Vec::new();
    let manifest = loop {
        match watcher.next_event_timeout(DEADLINE).unwrap().unwrap() {
            Event::Changes(batch) => changes.extend(batch.changes().map(|change| (change.path.clone(), change.op()))),
            Event::Synced(view) if view.changes().len() == 0 => break view.manifest(),
            other => panic!("{other:?}"),
        }
    };
    changes.sort_by(|a, b| a.0.cmp(&b.0));
    let expected =
        [("b.md", Op::Added), ("docs/a.md", Op::Removed), ("large", Op::Added), ("src/lib.rs", Op::Modified)];
    assert_eq!(changes, expected.map(|(path, op)| (path.into(), op)));
    assert_eq!(manifest, Worktree::new(Root::new(&lab.root).unwrap()).manifest(&ManifestOptions::new()).unwrap());
}

#[test]
fn another_thread_can_stop_it() {
    let lab = Lab::repo();
    let mut watcher = ready(&lab, &Options::new());
    let handle = watcher.stop_handle();
    let watching = std::thread::spawn(move || {
        [(); 2].map(|()| matches!(watcher.next_event_timeout(DEADLINE), Ok(Some(Event::Stopped(summary))) if summary.digest.is_some()))
    });
    handle.stop();
    assert_eq!(watching.join().unwrap(), [true; 2]);
}

#[test]
fn an_error_stays() {
    let lab = Lab::repo();
    let mut watcher = ready(&lab, &Options::new());
    lab.sh("mv ../repo ../moved");
    for _ in 0..2 {
        let error = watcher.next_event_timeout(DEADLINE).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::RootLost, Some(&*lab.root)));
    }
}

#[test]
fn explanations_are_typed() {
    let lab = Lab::repo();
    let policy = Policy::new().exclude("docs/").unwrap();
    let found = Worktree::new(Root::new(&lab.root).unwrap()).explain(Some(&policy), ["docs/a.md", "src/a.o"]).unwrap();
    assert_eq!((found[0].category, &*found[0].matched), (Some(Category::Generated), Path::new("docs")));
    assert!(matches!(&found[1].rule, Rule::IgnoreLine { file, line: 2, .. } if file == Path::new(".gitignore")));
    assert_eq!(Policy::new().force_include("**/x").unwrap_err().kind(), ErrorKind::Usage);
}
