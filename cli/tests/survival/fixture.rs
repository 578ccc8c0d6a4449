//! A store of format 1, as the first release with history wrote it. Every later release must open it whole, so never write
//! it anew.
//!
//! It was taken of a root in which `FIRST` ran before the checkpoint `first`, and `SECOND` before an unnamed one. An undo
//! then went back to `first`.

use std::path::Path;

use serde_json::json;

use crate::helpers::{Site, text};
use crate::points::files_in;
use crate::support::assert_same;

const ROOT: &str = "/tmp/treewake-history-1";
/// This makes every kind of entry, a content of several chunks, and a directory that is kept in pieces.
const FIRST: &str = r"mkdir -p wide dir/deep; for n in {1..200}; do echo $((n % 3)) >wide/$n; done; : >empty
    echo run >script; chmod +x script; ln -s script link; echo odd >$'dir/deep/\xff'; yes | head -c 600000 >long";
const SECOND: &str = "echo edited >wide/100; rm -r dir; echo added >added";

fn site() -> Site {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/history-format-1");
    Site::with(&format!("cp -r '{}' ../../state; chmod -R u=rwX,go= ../../state", fixture.display()))
}

#[test]
fn its_points_are_listed_and_exported_although_the_root_is_gone() {
    let site = site();
    let points: Vec<serde_json::Value> =
        site.run("history", &[ROOT]).out.lines().map(|line| line.parse().unwrap()).collect();
    let fields: Vec<_> = points.iter().map(|point| json!([point["kind"], point["name"]])).collect();
    assert_eq!(json!(fields), json!([["undo", null], ["checkpoint", null], ["checkpoint", "first"]]));
    assert_eq!(points[2]["note"], "a note");
    for (script, point) in [FIRST, SECOND, ""].into_iter().zip(points.iter().rev()) {
        site.sh(script);
        let (ran, written) = site.export_of(Path::new(ROOT), text(point, "point"));
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        assert_same(&written, &files_in(&site.root));
    }
}

#[test]
fn a_new_checkpoint_shares_its_objects() {
    let site = site();
    let objects = site.number("SELECT count(*) FROM objects");
    site.sh(FIRST);
    site.assert_exports("again", &site.checkpoint("again"));
    assert_eq!(site.number("SELECT count(*) FROM objects"), objects);
}

#[test]
fn its_files_are_counted_and_its_points_forgotten_although_it_has_no_file_counts() {
    let site = site();
    let added_at_oldest = || {
        let oldest: serde_json::Value = site.run("history", &[ROOT]).out.lines().last().unwrap().parse().unwrap();
        (oldest["name"].clone(), oldest["changed"]["added"].clone())
    };
    assert_eq!(added_at_oldest(), (json!("first"), json!(205)));
    assert_eq!(site.run("forget", &[ROOT, "--point", "first"]).code, Some(0));
    assert_eq!(added_at_oldest(), (json!(null), json!(205)));
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    let site = Site::with("echo one >file");
    site.checkpoint("first");
    site.sh("echo two >file");
    site.database().execute_batch("PRAGMA user_version = 2").unwrap();
    let stored = || std::fs::read(site.store_dir().join("store.sqlite")).unwrap();
    let before = stored();
    for (name, arguments) in [
        ("checkpoint", &[][..]),
        ("history", &[]),
        ("diff", &[]),
        ("undo", &["--since", "first"]),
        ("export", &["--at", "first", "--to", "../to"]),
        ("forget", &["--history"]),
    ] {
        let ran = site.run(name, arguments);
        assert_eq!(ran.json()["error"]["code"], "state_too_new", "{name}: {}", ran.err);
    }
    site.number("PRAGMA wal_checkpoint(TRUNCATE)");
    assert!(stored() == before && site.sh("cat file") == b"two\n");
}
