//! The store's limit, and a disk that is full.

use serde_json::Value;
use treewake_testkit::limited;

use crate::helpers::{Site, text};
use crate::points::{files_in, noise};
use crate::support::{BINARY, Ran, command};

/// The size of the file that each point has of its own.
const SIZE: usize = 1 << 20;

/// Runs a command with a limit that has room for this many such files.
fn run_within(site: &Site, files: usize, arguments: &[&str]) -> Ran {
    let limit = files * SIZE + SIZE * 3 / 4;
    Ran::of(command(site, &[], arguments).arg("--json").env("TREEWAKE_HISTORY_MAX", limit.to_string()))
}

#[test]
fn automatic_points_go_first_and_then_the_oldest_unnamed_checkpoints() {
    let site = Site::with("");
    let mut seed = 0;
    let mut add = |note: &str, flags: &[&str]| {
        seed += 1;
        site.write("file", noise(seed, SIZE));
        let ran = run_within(&site, 5, &[&["checkpoint", "--note", note], flags].concat());
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        site.points().iter().rev().map(|point| text(point, "note")).collect::<Vec<_>>().join(" ")
    };
    add("named", &["--name", "named"]);
    for note in ["a", "b", "auto", "c"] {
        add(note, &[]);
    }
    site.database().execute("UPDATE points SET kind = 'auto' WHERE note = 'auto'", []).unwrap();
    assert_eq!(add("d", &[]), "named a b c d");
    assert_eq!(add("e", &[]), "named b c d e");
    assert_eq!(add("f", &[]), "named c d e f");
    site.whole_points();
}

#[test]
fn equal_files_count_once_against_the_limit() {
    let site = Site::with("");
    for copy in 0..8 {
        site.write(&format!("copy{copy}"), noise(1, SIZE));
    }
    let ran = run_within(&site, 1, &["checkpoint"]);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    site.whole_points();
}

#[test]
fn automatic_points_go_after_seven_days() {
    let site = Site::with("echo x >file");
    for days in [8, 6] {
        site.ask("checkpoint", &["--note", &days.to_string()]);
    }
    site.database().execute("UPDATE points SET kind = 'auto', time = time - note * 86400000000000", []).unwrap();
    site.ask("checkpoint", &["--note", "0"]);
    assert_eq!(site.whole_points().iter().map(|point| text(point, "note")).collect::<Vec<_>>(), ["0", "6"]);
}

#[test]
fn named_points_stay_and_a_full_store_refuses_until_one_is_forgotten() {
    let site = Site::with("");
    for (seed, name) in [(1, "one"), (2, "two")] {
        site.write("file", noise(seed, SIZE));
        site.checkpoint(name);
    }
    site.write("file", noise(3, SIZE));
    let unsaved = files_in(&site.root);
    run_within(&site, 2, &["checkpoint"]).assert_error(4, "history_full", &["TREEWAKE_HISTORY_MAX", "forget"]);
    run_within(&site, 2, &["undo", "--since", "one"]).assert_error(4, "history_full", &[]);
    assert_eq!((files_in(&site.root), site.whole_points().len()), (unsaved.clone(), 2));
    assert!(site.number("SELECT sum(length(bytes)) FROM chunks") < SIZE as i64 * 5 / 2);
    site.ask("forget", &["--point", "one"]);
    assert_eq!(run_within(&site, 2, &["checkpoint"]).code, Some(0));
    site.assert_exports("last", &unsaved);
}

#[test]
fn on_a_full_disk_nothing_is_lost_and_forgetting_makes_room() {
    let Some(prefix) = limited(&[]) else { return };
    // The disk is filled by history itself, or to its last block by someone else.
    for fill in ["cp ../huge file", "cp ../3 file; $t changes >/dev/null; ! cat /dev/zero >$state/filler"] {
        let site = Site::with("mkdir dir; seq 1000 >dir/kept");
        for (seed, name, size) in
            [(1, "../1", 4 * SIZE), (2, "../2", SIZE / 2), (3, "../3", SIZE), (4, "../huge", 12 * SIZE)]
        {
            site.write(name, noise(seed, size));
        }
        let script = format!(
            "t='{BINARY}'; state=$TREEWAKE_STATE_DIR; mkdir $state; mount -t tmpfs -o size=12m,mode=700 none $state
            for n in 1 2; do cp ../$n file; $t checkpoint --name p$n >/dev/null; done
            {fill}; cp file ../unsaved
            $t checkpoint --json || :; $t undo --since p2 --json || :; cmp file ../unsaved
            $t export --at p1 --to ../p1 >/dev/null; cmp ../p1/file ../1
            $t forget --point p1 >/dev/null
            cp ../3 file; $t checkpoint --name p3 >/dev/null
            for n in 2 3; do $t export --at p$n --to ../p$n >/dev/null; cmp ../p$n/file ../$n; done"
        );
        let ran = Ran::of(site.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-ec", &script]));
        assert_eq!((ran.code, ran.out.lines().count()), (Some(0), 2), "{fill}: {}{}", ran.out, ran.err);
        for refusal in ran.out.lines().map(|line| line.parse::<Value>().unwrap()) {
            assert!(text(&refusal["error"], "message").contains("room"), "{refusal}");
        }
    }
}
