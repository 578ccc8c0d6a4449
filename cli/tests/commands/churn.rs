//! Tests of `--churn count`.

use std::fs::File;

use rustix::process::{Signal, kill_process};
use serde_json::json;
use treewake_testkit::{Lab, apply, limited};

use crate::helpers::{Site, pid_of};
use crate::support::{Watch, backends};

/// Creates and removes one file under `target/` for each number in `names`.
fn churn(lab: &Lab, names: std::ops::Range<u32>) {
    for index in names {
        let name = lab.root.join(format!("target/d{}/e{}/{index}.o", index % 8, index / 8 % 8));
        File::create(&name).and_then(|_| std::fs::remove_file(&name)).expect("churn");
    }
}

/// Reads one number from a process's `status` file.
fn proc_number(pid: i32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("its status");
    status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).expect("the field")
}

#[test]
fn nested_events_are_counted_exactly_in_flat_memory() {
    for backend in backends(&Lab::empty()) {
        let site = Site::new();
        site.sh("mkdir -p target/d{0..7}/e{0..7}");
        let pid = pid_of(&site.ask("start", &["--churn", "count", "--backend", backend]));
        let mut source = site.git_source(&site.root);
        let before = proc_number(pid.as_raw_pid(), "RssAnon:");
        for round in 0..20 {
            churn(&site, round * 5000..(round + 1) * 5000);
            site.sh(&format!("echo {round} >src/{round}.rs"));
            // A status request counts all that is queued, so a slow machine cannot make the queue overflow.
            site.status();
        }
        apply(&mut source, &site.ask("changes", &[]));
        let status = site.status();
        let build = &status["churn"]["categories"]["build"];
        assert_eq!(
            json!([status["churn"]["complete"], build["created"], build["removed"]]),
            json!([true, 100_000, 100_000])
        );
        assert!(source == site.git_source(&site.root) && proc_number(pid.as_raw_pid(), "RssAnon:") < before + 1024);

        kill_process(pid, Signal::STOP).unwrap();
        churn(&site, 0..20_000);
        kill_process(pid, Signal::CONT).unwrap();
        let status = site.status();
        assert_eq!(json!([status["churn"]["complete"], status["overflows"], status["rescans"]]), json!([false, 0, 0]));
    }
}

#[test]
fn watches_follow_excluded_directories_and_categories_follow_the_rules() {
    for backend in backends(&Lab::empty()) {
        let lab = Lab::repo();
        lab.sh("mkdir -p out/a/node_modules out/.git target/old; git init -q other");
        let mut watch = Watch::start(&lab, &["--churn", "count", "--backend", backend]);
        let held = watch.kernel_watches();
        assert_eq!(watch.ready["coverage"]["watches"], held);
        watch.follow(&[
            "touch out/a/{1,2} out/a/node_modules/3 out/.git/4 other/5 src/6.o; rm -r out target; echo 1 >k",
            "echo 2 >k",
        ]);
        assert_eq!(watch.kernel_watches(), held - 5);
        let churn = &watch.stop()["churn"];
        let counts = ["ignored", "dependencies", "nested", "build"]
            .map(|name| json!([churn["categories"][name]["created"], churn["categories"][name]["removed"]]));
        assert_eq!(json!([churn["complete"], counts]), json!([true, [[3, 4], [1, 2], [1, 0], [0, 2]]]));
    }
}

#[test]
fn counting_gives_its_watches_up_to_source() {
    let Some(prefix) = limited(&[("fanotify_groups", 0), ("inotify_watches", 60)]) else { return };
    let lab = Lab::repo();
    lab.sh("mkdir -p target/d{1..100}");
    let mut watch =
        Watch::start_at(&lab, &lab.root, &prefix, &["--churn", "count", "--no-poll"], lab.git_source(&lab.root));
    assert_eq!(watch.kernel_watches(), 60);
    watch.follow(&["mkdir new{1..30}; for d in new*; do echo x >$d/f; done", "for d in new*; do echo y >$d/f; done"]);
    assert_eq!(watch.stop()["churn"]["complete"], false);
}
