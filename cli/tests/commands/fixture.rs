//! State of format 1, as the first release wrote it. Every later release must open it whole, so never write it anew.
//!
//! It was taken of a root with the files `kept`, `edited` and `dir/removed`, each holding its own name. A helper then saw
//! `edited` changed and `dir/removed` removed, the cursor `review` was acknowledged, `link` was added, the root was sealed,
//! and `late` was added.

use std::path::Path;

use serde_json::json;
use treewake::Digest;
use treewake_testkit::Lab;

use crate::helpers::{Site, ops, text};

const ROOT: &str = "/tmp/treewake-format-1";
const OWNER: [&str; 4] = ["--id", "task=fixture", "--epoch", "3"];

fn site() -> Site {
    let site = Site(Lab::empty());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    site.sh(&format!("cp -r '{}' ../../state; chmod -R u=rwX,go= ../../state", fixture.display()));
    site
}

#[test]
fn its_identity_and_journal_are_read() {
    let site = site();
    let status = site.run("status", &[ROOT]).json();
    let fields =
        ["health", "identity", "incarnation", "seq", "files", "sealed", "quarantined"].map(|key| status[key].clone());
    assert_eq!(json!(fields), json!(["held", {"id": {"task": "fixture"}, "epoch": 3}, 1, 2, 4, true, true]));
    let log: Vec<serde_json::Value> = site.run("log", &[ROOT]).out.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(
        log.iter().map(|record| text(record, "type")).collect::<Vec<_>>(),
        ["start", "changes", "changes", "seal", "changes", "end"]
    );
}

#[test]
fn its_baseline_cursor_seal_and_policy_hold() {
    let site = site();
    site.sh("for name in kept late ignored.log; do echo $name >$name; done; echo changed >edited; ln -s kept link");
    // The state was made under another HOME, so this ignore file must have no effect.
    site.sh("git init -q; mkdir -p ~/.config/git; echo late >~/.config/git/ignore");
    // No directory can be that root again, so its state is pinned to this one. Nothing else is touched.
    let old = std::fs::read_dir(site.top.join("state")).unwrap().next().unwrap().unwrap().path();
    let stored = std::fs::read(old.join("identity")).unwrap();
    let (title, body) = stored[..stored.len() - 32].split_at("treewake identity 1\n".len());
    let mut metadata: serde_json::Value = serde_json::from_slice(body).unwrap();
    metadata["root"] = json!(site.root);
    metadata["directory"] =
        json!({"inode": std::os::unix::fs::MetadataExt::ino(&site.root.metadata().unwrap()), "birth": null});
    let repinned = [title, metadata.to_string().as_bytes()].concat();
    std::fs::write(old.join("identity"), [&repinned[..], Digest::of(&repinned).as_bytes()].concat()).unwrap();
    std::fs::rename(old, site.state_dir()).unwrap();

    assert_eq!(site.ask("start", &OWNER)["state"], "reopened");
    assert_eq!(ops(&site.ask("changes", &[])), ["removed dir/removed", "modified edited", "added late", "added link"]);
    assert_eq!(ops(&site.ask("changes", &["--cursor", "review"])), ["added late", "added link"]);
    let findings = site.run("verify", &[]).json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| json!([finding["kind"], finding["path"]]))
        .collect::<Vec<_>>();
    assert_eq!(json!(findings), json!([["seal", "late"], ["quarantined", null]]));
    assert_eq!(site.status()["coverage"]["backend"], "inotify");
}
