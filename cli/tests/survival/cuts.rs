//! A kill or an error at every change that a command makes to the store or the root.

use serde_json::Value;
use treewake_testkit::digest;

use crate::helpers::Site;
use crate::points::{files_in, noise};
use crate::support::assert_same;
use crate::tracer::{CHANGES, Tracer};

const TREE: &str = "mkdir -p dir/deep; echo kept >kept; echo one >edited; echo gone >dir/deep/removed; ln -s kept link
    echo file >becomes-dir; echo run >script";
const EDITS: &str = "echo two >edited; rm -r dir becomes-dir; mkdir becomes-dir; echo inner >becomes-dir/added
    ln -sfn edited link; chmod +x script";
const CHECKPOINT: [&str; 4] = ["checkpoint", "--json", "--name", "cut"];

fn has(points: &[Value], key: &str, value: &str) -> bool {
    points.iter().any(|point| point[key] == value)
}

/// Cuts a checkpoint everywhere. The named points in `earlier` must stay.
fn cut_checkpoint(site: &Site, earlier: &[&str]) {
    let Some(tracer) = Tracer::new(site, &CHECKPOINT) else { return };
    tracer.cut_everywhere(|ran| {
        let points = site.whole_points();
        assert!(ran.code != Some(0) || has(&points, "name", "cut"), "a checkpoint that returned is not listed");
        assert!(earlier.iter().all(|name| has(&points, "name", name)), "{points:?}");
        site.assert_exports("next", &site.checkpoint("next"));
    });
}

#[test]
fn a_first_checkpoint_is_whole_or_absent() {
    cut_checkpoint(&Site::with(TREE), &[]);
}

#[test]
fn a_later_checkpoint_is_whole_or_absent() {
    let site = Site::with(TREE);
    site.checkpoint("first");
    site.sh(EDITS);
    cut_checkpoint(&site, &["first"]);
}

#[test]
fn a_checkpoint_that_is_killed_between_its_batches_leaves_nothing_behind() {
    let site = Site::with(TREE);
    let first = site.checkpoint("first");
    site.write("large", noise(0, 3 << 20));
    let Some(tracer) = Tracer::new(&site, &CHECKPOINT) else { return };
    let calls = tracer.calls("pwrite64");
    let log_writes: Vec<_> = calls.iter().filter(|call| call.line.contains("-wal>")).collect();
    tracer.kill(log_writes[log_writes.len() * 3 / 4]);
    assert_eq!(site.number("SELECT count(*) FROM leases"), 1);
    site.sh("rm large");
    site.checkpoint("next");
    site.assert_exports("first", &first);
    assert_eq!(site.number("SELECT count(*) FROM leases"), 0);
    assert!(site.number("SELECT sum(length(bytes)) FROM chunks") < 10_000);
}

#[test]
fn forgetting_a_point_harms_no_other() {
    let site = Site::with(TREE);
    site.checkpoint("kept");
    site.sh(EDITS);
    site.checkpoint("doomed");
    let Some(tracer) = Tracer::new(&site, &["forget", "--json", "--point", "doomed"]) else { return };
    tracer.cut_everywhere(|ran| {
        // This takes up again whatever the collector has not reached, before anything else can finish its work.
        let next = site.checkpoint("next");
        let points = site.whole_points();
        assert!(has(&points, "name", "kept") && has(&points, "digest", &digest(&next)), "{points:?}");
        assert!(ran.code != Some(0) || !has(&points, "name", "doomed"));
    });
}

#[test]
fn forgetting_the_last_point_does_not_harm_the_next() {
    let site = Site::with(TREE);
    site.checkpoint("doomed");
    let Some(tracer) = Tracer::new(&site, &["forget", "--json", "--point", "doomed"]) else { return };
    tracer.cut_everywhere(|_| site.assert_exports("next", &site.checkpoint("next")));
}

#[test]
fn an_undo_is_finished_by_running_it_again() {
    let site = Site::with(TREE);
    let before = site.checkpoint("before");
    site.sh(EDITS);
    let edited = files_in(&site.root);
    let Some(tracer) = Tracer::new(&site, &["undo", "--json", "--since", "before"]) else { return };
    tracer.cut_everywhere(|ran| {
        if ran.code != Some(0) {
            site.ask("undo", &["--since", "before"]);
        }
        assert_same(&files_in(&site.root), &before);
        let points = site.points();
        let saved = points.iter().find(|point| point["digest"] == digest(&edited)).expect("the edits are saved");
        site.assert_exports(saved["point"].as_str().unwrap(), &edited);
    });
}

#[test]
fn a_checkpoint_is_synced_before_it_returns_and_an_undo_before_it_changes_anything() {
    for (arguments, is_first) in [(&CHECKPOINT[..], true), (&CHECKPOINT, false), (&["undo", "--since", "first"], false)]
    {
        let site = Site::with(TREE);
        if !is_first {
            site.checkpoint("first");
            site.sh(EDITS);
        }
        let Some(tracer) = Tracer::new(&site, arguments) else { return };
        let mut calls = tracer.calls(CHANGES);
        let root = site.root.to_str().unwrap();
        calls.truncate(calls.iter().position(|call| call.line.contains(root)).unwrap_or(calls.len()));
        calls.retain(|call| call.line.contains("store.sqlite-wal>"));
        if arguments[0] == "undo" {
            // After its point, an undo notes the directories that it will work in.
            calls.truncate(calls.iter().rposition(|call| call.name.contains("sync")).map_or(0, |sync| sync + 1));
        }
        assert!(calls.len() > 10 && calls.last().is_some_and(|call| call.name.contains("sync")), "{calls:#?}");
    }
}
