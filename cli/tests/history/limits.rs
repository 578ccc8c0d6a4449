//! The limits on a file and on the store.

use crate::support::{Site, text};

const NEW_BLOB: &str = "head -c 400000 /dev/urandom >blob";

#[test]
fn a_bad_size_is_refused_with_the_name_of_its_variable() {
    let mut site = Site::new();
    let id = site.mark("a");
    site.sh("echo more >>src/lib.rs");
    let before = site.everything();
    for variable in ["TREEWAKE_HISTORY_MAX", "TREEWAKE_HISTORY_MAX_FILE"] {
        for size in ["lots", "-1", "5XB", "MiB"] {
            site.variables = vec![(variable, size)];
            for ran in [site.plain("checkpoint", &[]), site.plain("undo", &["--since", "a"])] {
                let err = ran.exits(2).err;
                assert!(err.contains(variable) && err.contains(size), "{err}");
            }
        }
    }
    site.variables.clear();
    before.assert_untouched(&site.everything());
    assert_eq!(site.ids(&["--all"]), [id]);
}

#[test]
fn the_oldest_unnamed_checkpoints_go_first_and_protected_points_stay() {
    let mut site = Site::new();
    site.variables.push(("TREEWAKE_HISTORY_MAX", "3MiB"));
    site.sh(NEW_BLOB);
    let named = site.mark("named");
    site.sh(NEW_BLOB);
    let saved = text(&site.ask("undo", &["--since", "named"]), "saved").to_owned();
    let mut unnamed = Vec::new();
    for _ in 0..12 {
        site.sh(NEW_BLOB);
        unnamed.insert(0, text(&site.ask("checkpoint", &[]), "point").to_owned());
    }
    let kept = site.ids(&[]);
    assert!((4..8).contains(&kept.len()), "{kept:?}");
    assert_eq!(kept, [&unnamed[..kept.len() - 2], &[saved, named]].concat());
    assert!(site.stored_bytes() < 4 << 20, "{}", site.stored_bytes());
    for id in &kept {
        site.ask("export", &["--at", id, "--to", id]);
    }
}

#[test]
fn a_full_store_fails_checkpoint_and_undo_and_watching_goes_on() {
    let mut site = Site::new();
    site.variables.push(("TREEWAKE_HISTORY_MAX", "1MiB"));
    site.ask("start", &[]);
    for name in ["a", "b"] {
        site.sh(NEW_BLOB);
        site.mark(name);
    }
    site.sh(NEW_BLOB);
    let before = site.everything();
    for ran in [site.run("checkpoint", &[]), site.run("undo", &["--since", "a"])] {
        assert_eq!(ran.exits(4).json()["error"]["code"], "history_full");
    }
    before.assert_untouched(&site.everything());
    assert_eq!(site.ask("status", &[])["health"], "degraded");
    assert_eq!(crate::support::ops(&site.ask("changes", &["--since", "b"])), ["modified blob"]);
    site.run("forget", &["--point", "b"]).exits(0);
    site.ask("undo", &["--since", "a"]);
    assert_eq!(site.ask("status", &[])["health"], "healthy");
}
