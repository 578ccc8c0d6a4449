//! Bad input gets the cause and the remedy, and never a hang, a crash or a false removal.

use treewake_testkit::{Lab, source_of, unprivileged};

use crate::support::{Ran, Watch, command, manifest, run};

#[test]
fn bad_roots() {
    let lab = Lab::repo();
    lab.sh("ln -s loop ../loop; mkdir -m0 ../closed");
    for name in ["watch", "manifest"] {
        run(&lab, &[name, "--json", "../missing"]).assert_error(4, "bad_root", &["missing does not exist"]);
        run(&lab, &[name, "--json", "Cargo.toml"]).assert_error(4, "bad_root", &["Cargo.toml is not a directory"]);
        run(&lab, &[name, "--json", "../loop"]).assert_error(4, "bad_root", &["loop of symbolic links"]);
        let closed = Ran::of(&mut command(&lab, &unprivileged(), &[name, "--json", "../closed"]));
        closed.assert_error(4, "unreadable", &["closed: permission denied"]);
    }
    lab.sh("chmod 700 ../closed");
}

#[test]
fn bad_usage() {
    let lab = Lab::repo();
    let cases: [(&[&str], &str); 6] = [
        (&["manifest", ""], "empty"),
        (&["manifest", "--exclude", "a["], "'a[': a '[' is not closed"),
        (&["manifest", "--force-include", "**/dist"], "every excluded tree"),
        (&["watch", "--settle", "soon"], "250ms"),
        (&["watch", "--audit", "-5"], "not a duration"),
        (&["watch", "--backend", "kqueue"], "inotify"),
    ];
    for (arguments, words) in cases {
        let ran = run(&lab, arguments);
        assert!(ran.code == Some(2) && ran.out.is_empty() && ran.err.contains(words), "{arguments:?}: {}", ran.err);
    }
}

#[test]
fn a_corrupt_index_is_named_at_the_start_and_a_problem_later() {
    let lab = Lab::repo();
    lab.sh("echo x >kept.o; git add -f kept.o; cp .git/index ../good");
    let mut watch = Watch::start(&lab, &[]);
    for harm in ["truncate -s 100 .git/index", ": >.git/index", "seq 1000 >.git/index"] {
        lab.sh(harm);
        run(&lab, &["manifest", "--json"]).assert_error(4, "corrupt_index", &[".git/index", "git reset"]);
        watch.until(|watch| watch.problems() == [(".", "unreadable")]);
        lab.sh("cp ../good .git/index");
        watch.until(|watch| watch.problems().is_empty());
    }
    watch.converge();
}

#[test]
fn a_plain_repository_needs_no_git_and_others_say_so() {
    let lab = Lab::repo();
    lab.sh("echo x >a.o; git add -f a.o; echo x >MINE; echo mine >~/list; git config core.excludesFile '~/list'; git config core.ignoreCase 1");
    let without_git = || Ran::of(command(&lab, &[], &["manifest", "--json"]).env("PATH", "/nonexistent"));
    assert_eq!(source_of(&without_git().json()), lab.git_source(&lab.root));
    lab.sh("git update-index --split-index");
    without_git().assert_error(4, "git_missing", &["install git"]);
}

#[test]
fn broken_configuration_is_in_gits_own_words() {
    let lab = Lab::repo();
    lab.sh("echo '[broken' >>.git/config");
    run(&lab, &["manifest", "--json"]).assert_error(4, "git_failed", &["bad config line"]);
}

#[test]
fn an_oversized_ignore_file_is_refused() {
    let lab = Lab::repo();
    lab.sh("truncate -s 33M src/.gitignore");
    run(&lab, &["manifest", "--json"]).assert_error(4, "limit_exceeded", &["src/.gitignore", "32 MiB"]);
}

#[test]
fn special_files_under_special_names_are_not_opened() {
    let lab = Lab::repo();
    let expected = lab.git_source(&lab.root);
    lab.sh("mkfifo src/.gitignore src/deep/.git ~/list; mkdir docs/.gitignore; git config core.excludesFile '~/list'");
    assert_eq!(manifest(&lab, &[]), expected);
}

#[test]
fn a_path_past_the_limit_is_a_problem() {
    let lab = Lab::empty();
    // Sixteen levels of 250 and a name of 79 make exactly 4,095 bytes.
    let script = "n=$(printf %0250d 0); for i in {1..16}; do mkdir -p $n; cd $n; done
        echo x >$(printf %079d 0); echo x >$(printf %080d 0); mkdir $n; echo x >$n/f";
    let mut watch = Watch::start_at(&lab, &lab.root, &[], &[], Default::default());
    lab.sh(script);
    watch.until(|watch| {
        watch.problems().iter().map(|(path, kind)| (path.len(), *kind)).eq([(4096, "too_long"), (4266, "too_long")])
    });
    watch.until(|watch| watch.source.iter().map(|(path, entry)| (path.len(), entry.1)).eq([(4095, 2)]));
    let ran = run(&lab, &["manifest"]);
    assert_eq!((ran.code, ran.out.lines().count(), ran.err.matches("too_long").count()), (Some(1), 1, 2));
    lab.sh("rm -r ./*");
    watch.until(|watch| watch.source.is_empty() && watch.problems().is_empty());
}

#[test]
fn two_thousand_levels_are_no_trouble() {
    let lab = Lab::empty();
    lab.sh("p=$(printf 'd/%.0s' {1..2000}); mkdir -p $p; echo x >$p/f; echo x >$p/g; echo g >.gitignore");
    let listed = run(&lab, &["manifest"]);
    lab.sh("rm -r d");
    assert_eq!((listed.code, listed.out.lines().count()), (Some(0), 2));
}

#[test]
fn few_descriptors_are_enough() {
    let lab = Lab::repo();
    lab.sh("mkdir -p m{1..30}/d{1..10}; for d in m*/d*; do echo x >$d/f; done; for i in {1..5}; do head -c 2M /dev/zero >big$i; done");
    let limit = |count: u32| ["sh", "-c", &format!("ulimit -n {count}; exec \"$@\""), "sh"].map(String::from);
    let mut watch = Watch::start_at(&lab, &lab.root, &limit(16), &[], lab.git_source(&lab.root));
    watch.follow(&["for d in m*/d*; do echo y >$d/f; done; mv m1 moved"]);
    for count in 4..16 {
        let ran = Ran::of(&mut command(&lab, &limit(count), &["manifest"]));
        let is_whole = ran.code == Some(0) && ran.out.lines().count() == watch.source.len();
        assert!(is_whole || (ran.code != Some(0) && ran.err.contains("Too many open files")), "{count}: {}", ran.err);
    }
}

#[test]
fn likely_slips_get_a_hint() {
    let lab = Lab::repo();
    assert!(run(&lab, &["watch", "cargo", "test"]).err.contains("after '--'"));
    let absolute = run(&lab, &["manifest", "--exclude", lab.root.join("src").to_str().unwrap()]);
    assert!(absolute.code == Some(0) && absolute.err.contains("write '/src'"), "{}", absolute.err);
    let mut prepare = command(&lab, &[], &["prepare", "--json"]);
    Ran::of(prepare.env("TREEWAKE_STATE_DIR", lab.root.join("Cargo.toml"))).assert_error(
        4,
        "io",
        &["TREEWAKE_STATE_DIR"],
    );
}
