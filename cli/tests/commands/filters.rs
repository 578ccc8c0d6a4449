//! Tests of `--glob`, `--existing` and `on_disk`.

use rustix::process::{Signal, kill_process};
use serde_json::Value;
use treewake::CheckpointOptions;
use treewake_testkit::{Lab, digest};

use crate::helpers::{Site, ops, text};
use crate::support::{Watch, backends, command, run};
use crate::talk::{Talk, eventually};

/// Runs `test` on a root that has state, once with a helper and once without.
fn with_and_without_a_helper(test: impl Fn(&Site)) {
    for name in ["start", "prepare"] {
        let lab = Site::new();
        lab.ask(name, &[]);
        test(&lab);
    }
}

fn next(talk: &Talk) -> Value {
    serde_json::from_str(&talk.line()).expect("JSON")
}

/// Returns the paths of an answer's changes that have `on_disk`.
fn on_disk(answer: &Value) -> Vec<&str> {
    let changes = answer["changes"].as_array().expect("changes").iter();
    changes
        .filter(|change| change.get("on_disk").is_some_and(|is| is == true))
        .map(|change| text(change, "path"))
        .collect()
}

#[test]
fn a_manifest_lists_what_matches_under_the_whole_digest() {
    let lab = Lab::repo();
    lab.sh("mkdir out; echo x >out/ignored.rs");
    let answer = run(&lab, &["manifest", "--json", "--glob", "*.rs", "--glob", "!deep/"]).json();
    let paths: Vec<_> = answer["files"].as_array().expect("files").iter().map(|file| text(file, "path")).collect();
    assert_eq!(paths, ["src/lib.rs", "src/main.rs"]);
    assert_eq!(answer["digest"], digest(&lab.git_source(&lab.root)));
    let only_digest = run(&lab, &["manifest", "--digest", "--glob", "*.rs"]);
    assert_eq!(only_digest.out.trim(), answer["digest"]);
    assert!(only_digest.err.contains("--exclude"), "{}", only_digest.err);
}

#[test]
fn a_glob_that_can_never_match_is_bad_usage() {
    let lab = Lab::repo();
    for name in ["manifest", "changes", "watch"] {
        let ran = run(&lab, &[name, "--glob", "./src"]);
        assert!(ran.code == Some(2) && ran.err.contains("./src"), "{name}: {}", ran.err);
    }
}

#[test]
fn changes_are_narrowed_and_their_token_is_not() {
    with_and_without_a_helper(|lab| {
        lab.sh("echo 2 >src/lib.rs; echo 2 >src/deep/x.rs; echo 2 >docs/a.md; rm src/main.rs");
        let flags = ["--glob", "*.rs", "--glob", "!deep/"];
        let (answer, whole) = (lab.ask("changes", &flags), lab.ask("changes", &[]));
        assert_eq!(ops(&answer), ["modified src/lib.rs", "removed src/main.rs"]);
        assert_eq!(answer["digest"], whole["digest"]);
        assert!(ops(&lab.ask("changes", &["--since", text(&answer, "token")])).is_empty());
        assert_eq!(run(lab, &[&["changes", "--name-only", "--existing"], &flags[..]].concat()).out, "src/lib.rs\n");
        let reset = lab.ask("changes", &["--since", "unknown", "--glob", "docs", "--wait"]);
        assert_eq!((ops(&reset), &reset["reset"]), (vec!["added docs/a.md".into()], &true.into()));
    });
}

#[test]
fn changes_start_from_any_point() {
    with_and_without_a_helper(|lab| {
        lab.sh("echo 1 >before.rs");
        let point = lab.worktree().checkpoint(&CheckpointOptions::new().name("a")).expect("a checkpoint").point;
        assert_eq!(lab.run("changes", &["--since", "a", "--wait=10ms"]).code, Some(1));
        lab.sh("echo 2 >src/lib.rs; echo 2 >docs/a.md");
        for since in ["a", "last", &point] {
            let answer = lab.ask("changes", &["--since", since, "--glob", "*.rs"]);
            assert_eq!((ops(&answer), &answer["reset"]), (vec!["modified src/lib.rs".into()], &false.into()));
        }
        for since in ["b", "@1d"] {
            assert_eq!(lab.ask("changes", &["--since", since])["reset"], true, "{since}");
        }
    });
}

#[test]
fn a_wait_lasts_until_a_change_matches() {
    with_and_without_a_helper(|lab| {
        let flags = ["changes", "--json", "--cursor", "lint", "--glob", "*.rs", "--existing"];
        lab.sh("echo 2 >docs/a.md; rm src/main.rs");
        let timed_out = run(lab, &[&flags[..], &["--wait=50ms"]].concat());
        assert_eq!((timed_out.code, ops(&timed_out.json())), (Some(1), Vec::new()));
        let mut talk = Talk::start(command(lab, &[], &flags).arg("--wait"));
        eventually("the wait begins", || lab.worktree().is_awaited("lint").expect("an answer"));
        lab.sh("echo 3 >docs/a.md; rm src/lib.rs");
        lab.ask("changes", &[]);
        lab.sh("echo 2 >../new; mv ../new src/main.rs");
        assert_eq!((ops(&next(&talk)), talk.end()), (vec!["modified src/main.rs".into()], Some(0)));
    });
}

#[test]
fn a_watch_prints_only_batches_that_match() {
    let lab = Lab::repo();
    let mut whole = Watch::start(&lab, &[]);
    let mut talk = Talk::start(&mut command(&lab, &[], &["watch", "--json", "--glob", "*.rs"]));
    assert_eq!(next(&talk)["digest"], whole.ready["digest"]);
    whole.follow(&["echo 2 >docs/a.md", "echo 2 >notes", "rm notes; echo 2 >../new; mv ../new src/lib.rs"]);
    let batch = next(&talk);
    assert_eq!((ops(&batch), &batch["seq"]), (vec!["modified src/lib.rs".into()], &1.into()));
    assert_eq!(batch["digest"], digest(&whole.source));
    whole.follow(&["echo 3 >docs/a.md"]);
    kill_process(talk.pid(), Signal::TERM).expect("a signal");
    let last = next(&talk);
    assert_eq!((text(&last, "type"), text(&last, "digest")), ("stopped", &*digest(&whole.source)));
    assert_eq!(talk.end(), Some(0));
}

#[test]
fn a_command_is_rerun_only_for_a_change_that_matches() {
    let lab = Lab::repo();
    let script = "echo x >>own.log; cat $TREEWAKE_CHANGES";
    let talk = Talk::start(&mut command(&lab, &[], &["watch", "--glob", "src", "--", "sh", "-c", script]));
    assert!(ops(&next(&talk)).is_empty());
    for name in ["src/a", "src/b"] {
        lab.sh(&format!("echo x >>docs/a.md; echo x >../new; mv ../new {name}"));
        assert_eq!(ops(&next(&talk)), [format!("added {name}")]);
    }
}

/// Makes files that [`EXCLUDE_OR_REMOVE`] takes out of the source.
const UNTRACKED: &str =
    ": >.gitignore; mkdir -p gen/sub gone inner linked lib/target ../elsewhere; ln -s nowhere link.env
    touch a.env b.env c.env gen/a gen/sub/b gone/a inner/a linked/a lib/target/a ../elsewhere/a";
/// Excludes some of those files and deletes others, leaving a directory or a link in the place of some.
const EXCLUDE_OR_REMOVE: &str = "rm -r b.env c.env gone linked; mkdir c.env; ln -s ../elsewhere linked
    printf '*.env\\ngen\\ngone\\nlinked\\n' >>.git/info/exclude; git init -q inner; touch lib/Cargo.toml";
const STILL_THERE: [&str; 6] = ["a.env", "gen/a", "gen/sub/b", "inner/a", "lib/target/a", "link.env"];

#[test]
fn changes_tell_an_excluded_file_from_a_deleted_one() {
    with_and_without_a_helper(|lab| {
        lab.sh(UNTRACKED);
        let before = lab.ask("changes", &[]);
        lab.sh(EXCLUDE_OR_REMOVE);
        let since = ["--since", text(&before, "token")];
        let answer = lab.ask("changes", &since);
        assert_eq!(on_disk(&answer), STILL_THERE);
        assert_eq!(ops(&answer).iter().filter(|op| op.starts_with("removed")).count(), STILL_THERE.len() + 4);
        let plain = run(lab, &[&["changes"], &since[..]].concat()).out;
        assert!(plain.contains("a.env  still on disk") && plain.contains("b.env\n"), "{plain}");
    });
}

#[test]
fn a_watch_tells_an_excluded_file_from_a_deleted_one() {
    for backend in backends(&Lab::empty()) {
        for churn in ["prune", "count"] {
            let lab = Lab::repo();
            lab.sh(UNTRACKED);
            let flags = ["watch", "--json", "--backend", backend, "--churn", churn, "--glob", "!Cargo.toml"];
            let talk = Talk::start(&mut command(&lab, &[], &flags));
            assert_eq!(next(&talk)["type"], "ready");
            lab.sh(EXCLUDE_OR_REMOVE);
            let (mut removed, mut marked) = (0, Vec::new());
            while removed < STILL_THERE.len() + 4 {
                let batch = next(&talk);
                removed += ops(&batch).iter().filter(|op| op.starts_with("removed") && *op != "removed linked").count();
                marked.extend(on_disk(&batch).into_iter().filter(|path| *path != "linked").map(String::from));
            }
            marked.sort();
            assert_eq!(marked, STILL_THERE, "{backend} {churn}");
        }
    }
}
