//! Dropping points, and the contents that only they need.

use crate::copy::Files;
use crate::support::{Ran, Site, with_and_without_helper};

/// Writes a file that cannot be compressed, and returns a piece from its middle by which the store can be searched.
fn write_secret(site: &Site) -> Vec<u8> {
    site.sh("head -c 20000 /dev/urandom >secret; tail -c 10000 secret | head -c 16")
}

fn is_stored(site: &Site, piece: &[u8]) -> bool {
    let has_piece = |bytes: &[u8]| bytes.windows(piece.len()).any(|window| window == piece);
    Files::read(&site.top.join("state")).0.values().any(|file| has_piece(&file.bytes))
}

#[test]
fn forgetting_a_point_erases_what_no_other_needs() {
    let site = Site::new();
    let (first, secret) = (site.mark("first"), write_secret(&site));
    let [_, twin] = ["with", "twin"].map(|name| site.mark(name));
    site.sh("rm secret");
    let last = site.mark("without");
    site.run("forget", &["--point", "with"]).exits(0);
    assert!(is_stored(&site, &secret));
    site.ask("export", &["--at", "twin", "--to", "twin"]);
    site.run("forget", &["--point", &twin]).exits(0);
    assert!(!is_stored(&site, &secret));
    assert_eq!(site.ids(&["--all"]), [last, first]);
    site.refused("diff", &["--since", "with"], "unknown_point");
    site.ask("export", &["--at", "last", "--to", "last"]);
}

#[test]
fn forgetting_the_history_keeps_the_state_and_the_helper() {
    with_and_without_helper(|site| {
        let secret = write_secret(site);
        site.mark("a");
        site.sh("rm secret");
        site.mark("b");
        let before = site.run("status", &[]).json();
        assert!(is_stored(site, &secret));
        site.run("forget", &["--history"]).exits(0);
        assert!(!is_stored(site, &secret) && site.ids(&[]).is_empty());
        let after = site.run("status", &[]).json();
        assert!(["health", "pid", "token"].iter().all(|key| before[key] == after[key]), "{before} {after}");
        site.mark("c");
        site.ask("export", &["--at", "c", "--to", "out"]);
    });
}

#[test]
fn forgetting_a_root_drops_its_points_and_leaves_those_of_others() {
    let mut site = Site::new();
    site.sh("cp -a . ../other");
    let secret = write_secret(&site);
    let id = site.mark("a");
    site.move_to("other");
    site.mark("a");
    site.move_to("repo");
    assert!(is_stored(&site, &secret));
    site.run("forget", &[]).exits(0);
    assert!(!is_stored(&site, &secret));
    site.ask("prepare", &[]);
    site.refused("diff", &["--since", &id], "unknown_point");
    site.move_to("other");
    site.ask("export", &["--at", "a", "--to", "out"]);
}

#[test]
fn gone_skips_a_root_with_named_checkpoints_unless_forced() {
    let mut site = Site::new();
    let named = write_secret(&site);
    site.mark("keep");
    site.move_to("other");
    let unnamed = write_secret(&site);
    site.ask("checkpoint", &[]);
    site.sh_in(&site.top, "rm -rf work/*");
    let forget_gone = |flags: &[&str]| {
        let mut command = site.command(crate::support::BINARY);
        Ran::of(command.args(["forget", "--gone"]).args(flags).current_dir(&site.top)).exits(0)
    };
    forget_gone(&[]);
    assert_eq!((is_stored(&site, &named), is_stored(&site, &unnamed)), (true, false));
    forget_gone(&["--force"]);
    assert!(!is_stored(&site, &named));
}
