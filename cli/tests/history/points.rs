//! Making points, the ways to name them, and listing them.

use std::time::SystemTime;

use serde_json::Value;
use treewake_testkit::{apply, digest};

use crate::support::{Site, ops, text, with_and_without_helper};

/// Returns the digest of the point that `diff` finds for a POINT.
#[track_caller]
fn digest_at(site: &Site, point: &str) -> Value {
    site.ask("diff", &["--since", point, "--until", point])["digest"].take()
}

#[test]
fn a_checkpoint_makes_state_and_turns_history_on() {
    let site = Site::new();
    let made = site.ask("checkpoint", &["--name", "first", "--note", "a \"note\"\x1b[2J"]);
    assert_eq!((text(&made, "name"), text(&made, "digest")), ("first", &digest(&site.source())[..]));
    let [listed] = &site.history(&[])[..] else { panic!("not one point") };
    assert!(["point", "name", "time", "digest"].iter().all(|key| listed[key] == made[key]), "{listed} {made}");
    assert_eq!((text(listed, "kind"), text(listed, "note")), ("checkpoint", "a \"note\"\x1b[2J"));
    let plain = site.plain("history", &[]).exits(0).text();
    assert!(plain.contains("first") && plain.contains("note") && !plain.contains('\x1b'), "{plain}");
    assert_eq!(site.run("status", &[]).json()["history"]["points"], 1);
}

#[test]
fn where_history_is_off_nothing_is_stored() {
    with_and_without_helper(|site| {
        assert_eq!(site.run("status", &[]).json().get("history"), Some(&Value::Null));
        assert!(site.history(&["--all"]).is_empty());
        site.refused("diff", &[], "unknown_point");
        site.refused("undo", &["--since", "last"], "unknown_point");
        assert!(!site.top.join("state/history").exists());
    });
}

#[test]
fn history_needs_no_git() {
    let site = Site::new();
    let source = site.source();
    site.mark("a");
    site.sh("rm -rf .git src");
    assert_eq!(site.ask("undo", &["--since", "a"])["digest"], digest(&source));
    assert_eq!(site.show("cat src/deep/x.rs"), "deep\n");
}

#[test]
fn a_point_is_found_by_name_id_token_and_time() {
    with_and_without_helper(|site| {
        let made = ["one", "two", "three"].map(|name| {
            site.sh(&format!("echo {name} >notes"));
            (site.ask("checkpoint", &["--name", name]), humantime::format_rfc3339_nanos(SystemTime::now()))
        });
        for (point, just_after) in &made {
            for key in ["name", "point", "token"] {
                assert_eq!(digest_at(site, text(point, key)), point["digest"], "by its {key}");
            }
            assert_eq!(digest_at(site, &format!("@{just_after}")), point["digest"]);
            assert_eq!(digest_at(site, &format!("@{}", text(point, "time"))), point["digest"], "by its own time");
        }
        for newest in ["last", "@0s", "@2200-01-31T09:00:00Z"] {
            assert_eq!(digest_at(site, newest), made[2].0["digest"], "{newest}");
        }
    });
}

#[test]
fn a_token_at_which_no_point_was_made_serves_while_the_contents_are_kept() {
    with_and_without_helper(|site| {
        site.mark("a");
        site.sh("rm docs/a.md");
        let token = site.ask("changes", &[])["token"].take();
        let since = ["--since", token.as_str().expect("a token")];
        site.sh("echo more >>src/lib.rs");
        assert_eq!(ops(&site.ask("diff", &since)), ["modified src/lib.rs"]);
        assert_eq!(ops(&site.ask("undo", &since)), ["modified src/lib.rs"]);
    });
}

#[test]
fn a_point_that_names_nothing_is_refused() {
    let site = Site::new();
    site.mark("a");
    site.sh("echo more >>src/lib.rs");
    for point in ["typo", "0123456789ab", "@10m", "@2001-01-31T09:00:00Z"] {
        let error = site.refused("diff", &["--since", point], "unknown_point");
        assert!(text(&error, "message").contains(point), "{error}");
        site.refused("diff", &["--until", point], "unknown_point");
        site.refused("undo", &["--since", point], "unknown_point");
        site.refused("undo", &["--since", "a", "--until", point], "unknown_point");
        site.refused("export", &["--at", point, "--to", "out"], "unknown_point");
        site.refused("forget", &["--point", point], "unknown_point");
    }
    assert!(!site.top.join("out").exists());
    assert_eq!(site.ids(&[]).len(), 1);
}

#[test]
fn a_name_that_would_mean_something_else_is_bad_usage() {
    let site = Site::new();
    for name in ["", "last", "@10m"] {
        site.run("checkpoint", &["--name", name]).exits(2);
    }
}

#[test]
fn a_name_that_is_used_again_moves() {
    let site = Site::new();
    let old = site.mark("good");
    site.sh("echo more >>src/lib.rs");
    let new = site.mark("good");
    let names: Vec<_> = site.history(&[]).iter().map(|point| point["name"].clone()).collect();
    assert_eq!((site.ids(&[]), names), (vec![new, old.clone()], vec!["good".into(), Value::Null]));
    assert_eq!(ops(&site.ask("diff", &["--since", &old, "--until", "good"])), ["modified src/lib.rs"]);
}

#[test]
fn last_is_a_checkpoint_and_only_all_lists_automatic_points() {
    let site = Site::new();
    site.ask("start", &[]);
    let checkpoint = site.ask("checkpoint", &[]);
    site.sh("echo work >notes");
    let automatic = site.await_point(&digest(&site.source()));
    assert_eq!(automatic["kind"], "auto");
    assert_eq!(digest_at(&site, "@0s"), automatic["digest"]);
    let undone = site.ask("undo", &["--since", "last"]);
    assert_eq!(digest_at(&site, "last"), checkpoint["digest"]);
    assert_eq!(site.ids(&[]), [text(&undone, "saved"), text(&checkpoint, "point")]);
    assert_eq!(site.history(&[])[0]["kind"], "undo");
}

#[test]
fn only_ids_reach_into_replaced_state_and_only_while_its_archive_is_kept() {
    let site = Site::new();
    let replace = |glob| assert_eq!(site.ask("prepare", &["--exclude", glob])["result"], "replaced");
    let id = site.mark("old");
    replace("*.a");
    site.sh("echo more >>src/lib.rs");
    for point in ["old", "last", "@2200-01-31T09:00:00Z"] {
        let found = site.run("diff", &["--since", point]);
        // The new state may have an automatic point of its own.
        assert!(found.code == Some(3) || point.starts_with('@'), "{point}: {}", found.text());
    }
    assert!(site.ids(&[]).is_empty());
    assert_eq!(ops(&site.ask("undo", &["--since", &id])), ["modified src/lib.rs"]);
    ["*.b", "*.c"].into_iter().for_each(replace);
    assert_eq!(site.ask("export", &["--at", &id, "--to", "out"])["digest"], digest(&site.source()));
    replace("*.d");
    site.refused("export", &["--at", &id, "--to", "other"], "unknown_point");
}

#[test]
fn a_point_of_another_root_is_unknown() {
    let mut site = Site::new();
    let id = site.mark("theirs");
    site.move_to("other");
    site.mark("ours");
    for point in ["theirs", &id] {
        site.refused("undo", &["--since", point], "unknown_point");
        site.refused("forget", &["--point", point], "unknown_point");
    }
}

#[test]
fn a_filtered_history_lists_the_points_at_which_a_matching_path_changed() {
    let site = Site::new();
    let [first, code, docs, _same, gone] =
        ["", "echo 2 >src/lib.rs", "chmod +x docs/a.md", "", "rm src/main.rs"].map(|edit| {
            site.sh(edit);
            text(&site.ask("checkpoint", &[]), "point").to_owned()
        });
    assert_eq!(site.ids(&["--glob", "*.rs"]), [&gone[..], &code, &first]);
    assert_eq!(site.ids(&["--glob", "*.rs", "--glob", "!lib.rs"]), [&gone[..], &first]);
    assert_eq!(site.ids(&["--glob", "docs/"]), [docs, first]);
    assert!(site.ids(&["--glob", "*.py"]).is_empty());
}

#[test]
fn at_the_oldest_point_every_matching_file_was_added() {
    with_and_without_helper(|site| {
        let oldest = |arguments: &[&str]| site.history(arguments).pop().map(|mut point| point["changed"].take());
        let added = |files: usize| Some(serde_json::json!({"added": files, "modified": 0, "removed": 0}));
        let files = site.source().len();
        site.mark("first");
        site.sh("echo new >new; ln -s new link");
        site.mark("second");
        assert_eq!((oldest(&[]), oldest(&["--glob", "lib.rs"])), (added(files), added(1)));
        site.ask("forget", &["--point", "first"]);
        assert_eq!(oldest(&[]), added(files + 2));
    });
}

#[test]
fn changes_takes_a_point_and_resets_for_one_that_names_nothing() {
    with_and_without_helper(|site| {
        site.sh("echo before >notes");
        let (id, before) = (site.mark("a"), site.source());
        site.sh("echo more >>src/lib.rs; rm notes");
        for point in ["a", &id, "last"] {
            let answer = site.ask("changes", &["--since", point]);
            assert_eq!(ops(&answer), ["removed notes", "modified src/lib.rs"]);
            assert_eq!(answer["reset"], false);
            apply(&mut before.clone(), &answer);
        }
        for point in ["typo", "@10m"] {
            let answer = site.ask("changes", &["--since", point]);
            assert_eq!((&answer["reset"], ops(&answer).len()), (&true.into(), site.source().len()));
        }
    });
}
