//! Damaged contents, and a damaged database. Damage is `missing` or an error, and never wrong bytes.

use std::os::unix::fs::FileExt;

use treewake::Digest;
use treewake_testkit::Source;

use crate::database::key;
use crate::helpers::Site;
use crate::points::{files_in, listed, noise};

const CHUNKS: &str = "id >> 24 = (SELECT data FROM objects WHERE key = ?1)";

/// Returns a site with the checkpoint `first`, and the content of its file `dir/large`, which takes two chunks.
fn site() -> (Site, Source, Vec<u8>) {
    let (site, large) = (Site::with("mkdir dir; echo small >small"), noise(0, 300_000));
    site.write("dir/large", &large);
    let source = site.checkpoint("first");
    (site, source, large)
}

#[track_caller]
fn assert_missing_and_then_mended(site: &Site, source: &Source, missing: &str) {
    let (ran, written) = site.export_of(&site.root, "first");
    assert_eq!((ran.code, listed(&ran.json(), "missing")), (Some(1), vec![missing.to_owned()]));
    assert_eq!(Vec::from_iter(&written), Vec::from_iter(source.get_key_value(&b"small"[..])));
    site.checkpoint("second");
    site.assert_exports("second", source);
    site.assert_exports("first", source);
}

#[test]
fn a_damaged_content_is_missing_until_a_checkpoint_stores_it_again() {
    let other = zstd::bulk::compress(&noise(1, 256 << 10), 1).unwrap();
    let other: String = other.iter().map(|byte| format!("{byte:02x}")).collect();
    for damage in [
        "UPDATE chunks SET bytes = substr(bytes, 1, 1000) WHERE",
        "UPDATE chunks SET bytes = zeroblob(length(bytes)) WHERE",
        "UPDATE chunks SET bytes = 7 WHERE",
        &format!("UPDATE chunks SET bytes = x'{other}' WHERE id % 2 = 0 AND"),
        "DELETE FROM chunks WHERE id % 2 = 1 AND",
    ] {
        let (site, source, large) = site();
        assert!(site.database().execute(&format!("{damage} {CHUNKS}"), [key(b'f', Digest::of(&large))]).unwrap() > 0);
        assert_missing_and_then_mended(&site, &source, "dir/large");
    }
}

#[test]
fn a_damaged_directory_is_missing_until_a_checkpoint_stores_it_again() {
    let (site, source, large) = site();
    let digest = Digest::of(&[&b"100644 large\0"[..], Digest::of(&large).as_bytes()].concat());
    let damage = format!("UPDATE chunks SET bytes = substr(bytes, 1, 20) WHERE {CHUNKS}");
    assert_eq!(site.database().execute(&damage, [key(b'd', digest)]).unwrap(), 1);
    assert_missing_and_then_mended(&site, &source, "dir");
}

#[test]
fn a_lost_page_in_a_content_is_missing_until_a_checkpoint_stores_it_again() {
    let (site, source, large) = site();
    site.number("PRAGMA wal_checkpoint(TRUNCATE)");
    let path = site.store_dir().join("store.sqlite");
    let mut bytes = std::fs::read(&path).unwrap();
    let holds =
        |page: &&mut [u8]| [100_000, 100_100].iter().any(|&at| page.windows(16).any(|w| w == &large[at..at + 16]));
    bytes.chunks_mut(4096).find(holds).unwrap().fill(0);
    std::fs::write(path, bytes).unwrap();
    assert_missing_and_then_mended(&site, &source, "dir/large");
}

#[test]
fn an_undo_leaves_a_file_whose_former_content_is_damaged() {
    let (site, source, large) = site();
    site.database().execute(&format!("DELETE FROM chunks WHERE {CHUNKS}"), [key(b'f', Digest::of(&large))]).unwrap();
    site.sh("echo new >dir/large; echo new >small");
    let diff = site.run("diff", &[]);
    assert_eq!((diff.code, listed(&diff.json(), "missing")), (Some(1), vec!["dir/large".into()]));
    let undo = site.run("undo", &["--since", "first"]);
    assert_eq!((undo.code, listed(&undo.json(), "left")), (Some(1), vec!["dir/large missing".into()]));
    assert_eq!(site.sh("cat dir/large small; ls -A dir"), b"new\nsmall\nlarge\n");
    assert_eq!(files_in(&site.root).len(), source.len());
}

#[test]
fn an_undo_does_not_rely_on_a_damaged_copy_of_what_it_replaces() {
    let (site, _, _) = site();
    site.write("small", "precious");
    let precious = site.checkpoint("second");
    let key = key(b'f', Digest::of(b"precious"));
    site.database().execute(&format!("UPDATE chunks SET bytes = x'00' WHERE {CHUNKS}"), [key]).unwrap();
    let undone = site.ask("undo", &["--since", "first"]);
    site.assert_exports(undone["saved"].as_str().unwrap(), &precious);
}

#[test]
fn a_database_that_is_damaged_anywhere_gives_no_wrong_byte() {
    let site = Site::with("mkdir dir; echo small >small");
    site.write("dir/large", noise(0, 10_000));
    let source = site.checkpoint("first");
    site.number("PRAGMA wal_checkpoint(TRUNCATE)");
    let path = site.store_dir().join("store.sqlite");
    let (sound, mut refusals) = (std::fs::read(&path).unwrap(), 0);
    for (offset, is_cut) in (0..sound.len() as u64).step_by(4096).flat_map(|offset| [(offset, false), (offset, true)]) {
        eprintln!("damage at {offset}, cut short: {is_cut}");
        site.sh_in(&site.store_dir(), "rm -f store.sqlite*");
        std::fs::write(&path, &sound).unwrap();
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        if is_cut { file.set_len(offset) } else { file.write_all_at(&noise(offset, 4096), offset) }.unwrap();

        let (exported, written) = site.export_of(&site.root, "first");
        assert!(written.iter().all(|(path, entry)| source.get(path) == Some(entry)));
        assert_eq!(exported.code == Some(0), written == source, "{}", exported.err);
        assert!(matches!(site.run("undo", &["--since", "first"]).code, Some(0 | 1 | 3 | 4)));
        assert_eq!(files_in(&site.root), source);
        let made = site.run("checkpoint", &["--name", "next"]);
        if made.code != Some(0) {
            // The message names the store, and history starts anew once that is out of the way.
            made.assert_error(4, "history_damaged", &[site.store_dir().to_str().unwrap()]);
            std::fs::remove_file(&path).unwrap();
            site.checkpoint("next");
            refusals += 1;
        }
        site.assert_exports("next", &source);
    }
    assert!(refusals > 0);
}
