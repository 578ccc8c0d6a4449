//! Tests of `watch` on real kernel events.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::process::Signal;
use treewake_testkit::{Lab, unprivileged};

use crate::support::{Watch, backends, signal};

/// Runs `test` against a new repository and an unprivileged `watch`, once for each kernel backend.
fn on_each_backend(test: impl Fn(&Lab, &mut Watch<'_>)) {
    for backend in backends(&Lab::empty()) {
        let lab = Lab::repo();
        let mut watch =
            Watch::start_at(&lab, &lab.root, &unprivileged(), &["--backend", backend], lab.git_source(&lab.root));
        assert_eq!(watch.ready["coverage"]["backend"], backend);
        test(&lab, &mut watch);
    }
}

#[test]
fn everyday_edits() {
    on_each_backend(|_, watch| {
        watch.follow(&[
            "cp -p src/lib.rs ../keep; echo LIB >src/lib.rs; touch -r ../keep src/lib.rs",
            "for i in {1..50}; do mkdir -p n$i/b/c; echo x >n$i/b/c/f; done",
            "mv src lib; mkdir src; echo x >src/f",
            "echo y >>lib/deep/x.rs; truncate -s 1 lib/main.rs; chmod +x src/f",
            "rm -r docs; echo x >docs; rm src/f; mkdir src/f; ln -s .. src/f/up",
            "mv lib ../away; ln -s ../away lib; echo x >$'odd\\xff\\n'",
            "rm lib; mv ../away lib; mkfifo pipe; rm Cargo.toml; mkfifo Cargo.toml",
        ]);
    });
}

#[test]
fn writes_that_end_without_the_usual_events() {
    on_each_backend(|lab, watch| {
        let mut log = File::create(lab.root.join("open.log")).unwrap();
        let hidden = rustix::fs::open(&lab.root, OFlags::TMPFILE | OFlags::WRONLY, Mode::RUSR | Mode::WUSR).unwrap();
        let name = format!("/proc/self/fd/{}", hidden.as_raw_fd());
        rustix::fs::linkat(CWD, name, CWD, lab.root.join("linked"), AtFlags::SYMLINK_FOLLOW).unwrap();
        let mut hidden = File::from(hidden);
        for _ in 0..2 {
            watch.converge();
            log.write_all(b"line\n").and_then(|()| hidden.write_all(b"line\n")).unwrap();
        }
        rustix::fs::renameat_with(CWD, lab.root.join("src"), CWD, lab.root.join("docs"), RenameFlags::EXCHANGE)
            .unwrap();
        watch.converge();
        watch.follow(&["echo 1 >>src/a.md; echo 2 >>docs/deep/x.rs", "ln docs/lib.rs twin", "echo 3 >>twin"]);
    });
}

#[test]
fn a_rescan_recovers_from_an_overflow() {
    on_each_backend(|lab, watch| {
        let backend = watch.ready["coverage"]["backend"].as_str().unwrap();
        let capacity = std::fs::read_to_string(format!("/proc/sys/fs/{backend}/max_queued_events")).unwrap();
        signal(&watch.child, Signal::STOP);
        for index in 0..capacity.trim().parse::<u32>().unwrap() + 2000 {
            File::create(lab.root.join(format!("{index}.o"))).unwrap();
        }
        lab.sh("mkdir -p late/er; echo x >late/er/f; rm -r src/deep; mkdir src/deep; echo LIB >src/lib.rs");
        signal(&watch.child, Signal::CONT);
        watch.follow(&[":", "echo y >late/er/f; echo z >src/deep/new"]);
        assert_eq!(watch.stop()["overflows"], 1);
    });
}

#[test]
fn target_is_build_output_only_beside_a_manifest() {
    let lab = Lab::repo();
    lab.sh(": >.gitignore; mkdir -p sub/target; echo x >sub/target/f");
    let mut watch = Watch::start(&lab, &[]);
    lab.sh("touch sub/pom.xml");
    watch.until(|watch| !watch.source.contains_key(&b"sub/target/f"[..]));
    watch.follow(&["rm sub/pom.xml"]);
}

#[test]
fn watches_go_with_their_directories() {
    on_each_backend(|_, watch| {
        let held = watch.kernel_watches();
        assert_eq!(
            (&watch.ready["coverage"]["watches"], &watch.ready["coverage"]["aux_watches"]),
            (&held.into(), &(held - 4).into())
        );
        for undo in ["rm -r many", "echo many >>.git/info/exclude", ": >.git/info/exclude; mv many ../away"] {
            watch.follow(&["mkdir -p many/{1..200}; for d in many/*; do echo x >$d/f; done", undo]);
            // Each batch shows that the round before it is over.
            watch.follow(&["echo 1 >>src/lib.rs", "echo 2 >>src/lib.rs", "echo 3 >>src/lib.rs"]);
            assert_eq!(watch.kernel_watches(), held, "after {undo}");
        }
    });
}

#[test]
fn what_cannot_be_read_is_a_problem_and_no_removal() {
    on_each_backend(|lab, watch| {
        let before = watch.source.clone();
        lab.sh("chmod 0 src/deep docs/a.md; mkdir -m0 closed");
        watch.until(|watch| {
            watch.problems() == [("closed", "unreadable"), ("docs/a.md", "unreadable"), ("src/deep", "unreadable")]
        });
        assert_eq!(watch.source, before);
        lab.sh("chmod 755 closed; echo x >closed/f");
        watch.until(|watch| watch.problems().len() == 2 && watch.source.contains_key(&b"closed/f"[..]));
        watch.follow(&["chmod u+rwX src/deep docs/a.md; echo y >src/deep/x.rs"]);
        watch.until(|watch| watch.problems().is_empty());
    });
}

#[test]
fn a_huge_file_holds_up_nothing() {
    let lab = Lab::repo();
    let mut watch = Watch::start(&lab, &["--settle", "0"]);
    // The file is sparse, and far too large to be hashed before the deadline.
    let huge = File::create(lab.top.join("huge")).unwrap();
    huge.write_all_at(b"x", 1 << 40).unwrap();
    lab.sh("mv ../../huge .; head -c 5000000 /dev/urandom >large; echo x >small");
    watch.until(|watch| {
        ["large", "small"]
            .iter()
            .all(|path| watch.source.get(path.as_bytes()).is_some_and(|entry| entry.1 % 5_000_000 < 3 && entry.1 > 0))
    });
    watch.follow(&["rm huge"]);
    watch.stop();
}

#[test]
fn the_audit_finds_what_no_event_reports() {
    let lab = Lab::repo();
    Watch::start(&lab, &["--audit", "50ms"]).follow(&["ln src/lib.rs ../outside; echo x >>../outside"]);
}

#[test]
fn a_stop_reports_what_is_pending() {
    for stop in [Signal::INT, Signal::TERM, Signal::HUP] {
        let lab = Lab::repo();
        let prefix = ["env", "--default-signal"].map(String::from);
        let mut watch = Watch::start_at(&lab, &lab.root, &prefix, &["--settle", "1h"], lab.git_source(&lab.root));
        lab.sh("echo x >pending; echo x >a.o; rm a.o");
        signal(&watch.child, stop);
        assert_eq!((watch.end(), watch.batches), (Some(0), 1));
        watch.converge();
        let ignored = &watch.last["churn"]["categories"]["ignored"];
        assert_eq!((&ignored["created"], &ignored["removed"]), (&1.into(), &1.into()));
    }
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let lab = Lab::repo();
    let mut watch = Watch::start_at(&lab, &lab.root, &["nohup".into()], &[], lab.git_source(&lab.root));
    signal(&watch.child, Signal::HUP);
    watch.follow(&["echo 1 >f", "echo 2 >f"]);
}

#[test]
fn a_lost_root_ends_the_watch() {
    for harm in ["rm -rf ../repo", "mv ../repo ../moved; mkdir ../repo", "mv ../../work ../../moved"] {
        on_each_backend(|lab, watch| {
            lab.sh(harm);
            assert_eq!((watch.end(), &watch.last["error"]["code"]), (Some(4), &"root_lost".into()), "{harm}");
        });
    }
}
