//! Other processes at work on the store, and on the files.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::helpers::{Site, text};
use crate::points::{files_in, listed, noise};
use crate::support::assert_same;
use crate::tracer::Tracer;

#[test]
fn a_hundred_roots_keep_their_points_while_the_same_contents_are_collected() {
    let site = Site::with(
        "mkdir -p shared/{a,b}; for n in {1..6}; do echo $n >shared/a/$n; seq $n 99 >shared/b/$n; done
        for n in {0..99}; do mkdir ../$n; cp -r shared ../$n; echo $((n % 10)) >../$n/own; done",
    );
    let write = |index: usize| {
        let root = site.top.join(format!("work/{index}"));
        let word = root.to_str().unwrap();
        let checkpoint = || {
            let made = site.ask("checkpoint", &[word]);
            let (ran, written) = site.export_of(&root, text(&made, "point"));
            assert_eq!(ran.code, Some(0), "{}{}", ran.out, ran.err);
            assert_same(&written, &files_in(&root));
            made
        };
        site.ask("forget", &[word, "--point", text(&checkpoint(), "point")]);
        std::fs::write(root.join("shared/a/1"), format!("{}\n", index % 7)).unwrap();
        (checkpoint(), root)
    };
    let is_done = AtomicBool::new(false);
    let results = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                site.checkpoint("doomed");
                site.ask("forget", &["--history"]);
            }
        });
        let writers: Vec<_> = (0..100).map(|index| scope.spawn(move || write(index))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, Ordering::Relaxed);
        results
    });
    for (made, root) in results.into_iter().map(Result::unwrap) {
        assert_same(&site.export_of(&root, text(&made, "point")).1, &files_in(&root));
    }
    assert_eq!(site.number("SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'"), 0);
}

#[test]
fn a_checkpoint_stores_again_what_is_collected_after_it_has_found_it() {
    let site = Site::with("mkdir -p a/shared ../other; echo shared >a/shared/file; cp -r a ../other; echo own >z");
    site.ask("checkpoint", &["../other"]);
    let source = files_in(&site.root);
    let Some(tracer) = Tracer::new(&site, &["checkpoint", "--json"]) else { return };
    let calls = tracer.calls("openat");
    let last_read = calls.iter().rfind(|call| call.line.contains("\"z\"")).expect("a read of the new file");
    let ran = tracer.interrupt(last_read, || {
        assert_eq!(site.number("SELECT sum(files) FROM file_counts"), 1);
        site.ask("forget", &["../other", "--history"]);
        assert_eq!(site.number("SELECT count(*) + (SELECT count(*) FROM file_counts) FROM objects"), 0);
    });
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    site.assert_exports("last", &source);
}

#[test]
fn a_file_that_changes_while_it_is_captured_is_kept_whole_or_reported() {
    for change in ["echo short >file", "echo more >>file", "tr a b <file >new; mv new file", "mv file moved"] {
        let site = Site::with("echo first >early");
        site.write("file", noise(0, 600_000));
        let before = files_in(&site.root);
        let Some(tracer) = Tracer::new(&site, &["checkpoint", "--json"]) else { return };
        let calls = tracer.calls("openat");
        // By now the manifest has been taken. The last call has opened the file, and the one before it has not.
        let [early, file] = ["\"early\"", "\"file\""].map(|name| calls.iter().rfind(|call| call.line.contains(name)));
        for call in [early.unwrap(), file.unwrap()] {
            let ran = tracer.interrupt(call, || drop(site.sh(change)));
            assert_eq!(ran.code, Some(0), "{change}: {}", ran.err);
            let ((exported, kept), skipped) = (site.export_of(&site.root, "last"), listed(&ran.json(), "skipped"));
            assert_eq!(listed(&exported.json(), "missing").len(), skipped.len(), "{change}: {}", ran.out);
            let is_whole = kept == before || kept == files_in(&site.root);
            assert!(is_whole || skipped == ["file unstable"], "{change}: {kept:?}, {skipped:?}");
        }
    }
}

#[test]
fn a_write_at_any_moment_of_an_undo_is_not_lost() {
    let site = Site::with("echo old >edited; echo old >removed");
    site.checkpoint("before");
    site.sh("echo new >edited; echo new >added; rm removed");
    let Some(tracer) = Tracer::new(&site, &["undo", "--json", "--since", "before"]) else { return };
    let (mut calls, mut left) = (tracer.calls("openat,renameat2,unlinkat"), Vec::new());
    calls.retain(|call| ["edited", "added", "removed", "treewake-undo"].iter().any(|name| call.line.contains(name)));
    for call in &calls {
        let ran = tracer.interrupt(call, || drop(site.sh("for f in edited added removed; do echo late $f >>$f; done")));
        assert!(matches!(ran.code, Some(0 | 1 | 3)), "{}", ran.err);
        let answer = ran.json();
        let saved = site.top.join("saved-point");
        site.sh("rm -rf ../../saved-point; mkdir ../../saved-point");
        if let Some(point) = answer["saved"].as_str() {
            site.ask("export", &["--at", point, "--to", saved.to_str().unwrap()]);
            left.extend(listed(&answer, "left"));
            assert_eq!(ran.code == Some(0), listed(&answer, "left").is_empty());
        }
        site.sh("for f in edited added removed; do grep -qs \"late $f\" $f ../../saved-point/$f; done");
        let now = files_in(&site.root);
        assert!(now.len() <= 3, "a stray file is among {now:?}");
    }
    for name in ["edited", "added", "removed"] {
        assert!(left.contains(&format!("{name} changed")), "{left:?}");
    }
}
