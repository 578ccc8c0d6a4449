//! Tests of real limits on watches in user namespaces, of the user's own cap, and of `budget`.

use std::process::Stdio;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use treewake_testkit::{Lab, limited};

use crate::helpers::{Site, ops, pid_of, text};
use crate::support::{BINARY, Ran, Watch, command, run};

/// A script that adds 165 directories, 150 of them with a file.
const WIDE: &str = "mkdir -p m{1..15}/d{1..10}; for d in m*/d*; do echo x >$d/f; done";

#[test]
fn every_budget_stays_exact() {
    let budgets: [(&[(&str, u32)], &str); 8] = [
        (&[("fanotify_marks", 0), ("inotify_watches", 0)], "poll"),
        (&[("fanotify_groups", 0), ("inotify_instances", 0)], "poll"),
        (&[("fanotify_marks", 1), ("inotify_watches", 0)], "fanotify"),
        (&[("fanotify_groups", 0), ("inotify_watches", 1)], "inotify"),
        (&[("fanotify_marks", 107), ("inotify_instances", 0)], "fanotify"),
        (&[("fanotify_marks", 0), ("inotify_watches", 107)], "inotify"),
        (&[("fanotify_marks", 20)], "inotify"),
        (&[("inotify_instances", 0)], "fanotify"),
    ];
    for (limits, backend) in budgets {
        let Some(prefix) = limited(limits) else { return };
        let lab = Lab::repo();
        lab.sh(WIDE);
        let mut watch =
            Watch::start_at(&lab, &lab.root, &prefix, &["--poll-interval", "10ms"], lab.git_source(&lab.root));
        let coverage = &watch.ready["coverage"];
        assert_eq!(
            (text(coverage, "backend"), coverage["polled_dirs"] == 0),
            (backend, limits.len() == 1),
            "{limits:?}"
        );
        watch.follow(&[
            "echo y >>m1/d1/f; echo y >>m15/d10/f",
            "mkdir -p new/er; echo x >new/er/f; mv m2 m3/moved; mv m4 ../away",
            "echo x >m5/a.o; git add -f m5/a.o; echo m6 >>.git/info/exclude; for d in m*/d*; do echo z >>$d/f; done",
        ]);
    }
}

#[test]
fn without_polling_a_shortage_is_an_error_with_the_numbers() {
    let Some(prefix) = limited(&[("fanotify_marks", 30), ("inotify_watches", 7)]) else { return };
    let lab = Lab::repo();
    let mut watch = Watch::start_at(&lab, &lab.root, &prefix, &["--no-poll"], lab.git_source(&lab.root));
    lab.sh(WIDE);
    assert_eq!((watch.end(), &watch.last["error"]["code"]), (Some(4), &"watch_budget".into()));
    assert_eq!(numbers(&watch.last).1, 37);
    let ran = Ran::of(&mut command(&lab, &prefix, &["watch", "--json", "--no-poll"]));
    ran.assert_error(4, "watch_budget", &["max_fanotify_marks is 30", "max_inotify_watches is 7", "treewake budget"]);
    run(&lab, &["watch", "--json", "--no-poll", "--max-watches", "9"]).assert_error(
        4,
        "watch_budget",
        &["--max-watches is 9"],
    );
    let Some(prefix) = limited(&[("inotify_instances", 0)]) else { return };
    Ran::of(&mut command(&lab, &prefix, &["watch", "--json", "--backend", "inotify"])).assert_error(
        4,
        "watch_budget",
        &["instances"],
    );
}

/// Returns the two numbers of a `watch_budget` error: the watches needed, and those that could be had.
#[track_caller]
fn numbers(answer: &serde_json::Value) -> (u32, u32) {
    let message = text(&answer["error"], "message");
    let after = |words| message.split_once(words)?.1.split(' ').find_map(|word| word.parse().ok());
    after("that takes").zip(after("only")).unwrap_or_else(|| panic!("{message}"))
}

#[test]
fn the_error_says_how_many_watches_are_needed_and_that_many_are_enough() {
    let site = Site::new();
    site.sh(&format!("{WIDE}; mkdir -p target/d{{1..50}} extra/d{{1..50}}"));
    let fail = |prefix: &[String], name, flags: &[&str]| {
        let arguments = [&[name, "--json", "--no-poll", "--exclude", "extra"], flags].concat();
        let ran = Ran::of(&mut command(&site, prefix, &arguments));
        ran.assert_error(4, "watch_budget", &[]);
        numbers(&ran.json())
    };
    // The root has 169 source directories. Git's files and the root's ancestors take a few more watches.
    let (needed, available) = fail(&[], "watch", &["--max-watches", "9"]);
    assert!((169..200).contains(&needed) && available == 9, "{needed} {available}");
    assert_eq!(fail(&[], "start", &["--max-watches", "9"]), (needed, 9));
    if let Some(prefix) = limited(&[("fanotify_marks", 30), ("inotify_watches", 7)]) {
        assert_eq!([fail(&prefix, "watch", &[]), fail(&prefix, "start", &[])], [(needed, 37); 2]);
    }
    site.ask("start", &["--no-poll", "--exclude", "extra", "--max-watches", &needed.to_string()]);
    assert_eq!(site.status()["health"], "healthy");
}

#[test]
fn await_says_how_many_watches_it_needs() {
    let lab = Lab::empty();
    lab.sh("mkdir a b c d e; ln -s ../e/target a/link");
    for (limit, available) in [("inotify_watches", 2), ("inotify_instances", 0)] {
        let Some(prefix) = limited(&[("fanotify_groups", 0), (limit, available)]) else { return };
        let ran = Ran::of(&mut command(&lab, &prefix, &["await", "--json", "a/link", "b/f", "b/g", "c/f", "d/f"]));
        ran.assert_error(4, "watch_budget", &[&format!("max_{limit} is {available}")]);
        assert_eq!(numbers(&ran.json()), (5, available));
    }
}

#[test]
fn scarce_watches_go_to_where_files_change() {
    for backend in ["auto", "inotify"] {
        let site = Site::new();
        site.sh(WIDE);
        let pid = pid_of(&site.ask("start", &["--backend", backend, "--max-watches", "30", "--poll-interval", "1h"]))
            .as_raw_pid();
        let status = site.ask("status", &[]);
        assert!(status["health"] == "degraded" && text(&status, "reason").contains("--max-watches is 30"), "{status}");
        site.sh("for d in m{1,8,15}/d5; do echo y >$d/f; done");
        assert_eq!(ops(&site.ask("changes", &[])).len(), 3);
        let script = format!(
            "cat /proc/{pid}/fdinfo/* | grep 'notify.* ino:' >../held; wc -l <../held
            for d in m{{1,8,15}}/d5; do grep -c \" ino:$(printf %x $(stat -c %i $d)) \" ../held; done"
        );
        assert_eq!(site.sh(&script), b"30\n1\n1\n1\n");
    }
}

#[test]
fn polling_ends_when_a_neighbour_releases_its_watches() {
    let Some(prefix) = limited(&[("fanotify_groups", 0), ("inotify_watches", 200)]) else { return };
    let site = Site::new();
    site.sh(&format!("{WIDE}; cp -r ../repo ../neighbour"));
    let script = format!(
        "t='{BINARY}'; health() {{ $t changes >/dev/null; $t status --json | grep -o '\"health\":\"[a-z]*\"'; }}
        $t start ../neighbour >/dev/null; $t start --poll-interval 1h >/dev/null; health; $t stop ../neighbour >/dev/null; health; $t stop >/dev/null"
    );
    let ran = Ran::of(site.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-ec", &script]));
    assert_eq!(ran.out, "\"health\":\"degraded\"\n\"health\":\"healthy\"\n", "{}", ran.err);
}

#[test]
fn a_fleet_of_155_is_healthy_under_the_default_limits() {
    let Some(prefix) = limited(&[("fanotify_groups", 128), ("inotify_instances", 128)]) else { return };
    let site = Site::new();
    // Each helper stops when the shell does. They share the host's own 128 groups with the other tests, which need some
    // too.
    let script = format!(
        "echo 64 >/proc/sys/user/max_fanotify_groups; t='{BINARY}'
        for i in {{1..155}}; do mkdir -p ../w$i/src; $t start ../w$i --owner-pid $$ >/dev/null; done
        $t ls --json | grep -c '\"health\":\"healthy\"'"
    );
    let ran = Ran::of(site.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-ec", &script]));
    assert_eq!(ran.out, "155\n", "{}", ran.err);
}

#[test]
fn budget_counts_a_shared_descriptor_once_and_names_the_sysctl() {
    let lab = Lab::repo();
    lab.sh(WIDE);
    let instance = inotify::init(CreateFlags::CLOEXEC).unwrap();
    for index in 1..=13 {
        inotify::add_watch(&instance, lab.root.join(format!("m{index}")), WatchFlags::DELETE_SELF).unwrap();
    }
    // Both processes have the instance as their input, and wait on it for ever.
    let mut sharers = [(); 2]
        .map(|()| lab.command("cat").stdin(instance.try_clone().unwrap()).stdout(Stdio::null()).spawn().unwrap());
    drop(instance);
    let answer = run(&lab, &["budget", "--json", "."]).json();
    let is_sharer = |holder: &&serde_json::Value| sharers.iter().any(|sharer| holder["pid"] == sharer.id());
    let held: Vec<_> = answer["holders"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_sharer)
        .map(|holder| (text(holder, "command"), &holder["watches"]))
        .collect();
    for sharer in &mut sharers {
        sharer.kill().and_then(|()| sharer.wait()).unwrap();
    }
    assert_eq!((held, &answer["need"]["fits"]), (vec![("cat", &13.into())], &true.into()));

    let Some(prefix) = limited(&[("fanotify_marks", 0), ("inotify_watches", 107)]) else { return };
    let tight = Ran::of(&mut command(&lab, &prefix, &["budget", "."]));
    assert!(tight.code == Some(1) && tight.out.contains("\n  sudo sysctl user.max_inotify_watches=3"), "{}", tight.out);
    assert!(tight.err.contains("could not be read"), "{}", tight.err);
}
