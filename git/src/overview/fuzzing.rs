//! The fuzzer's entry point, which exists only in its builds.
//!
//! Each parser gets the bytes as they are. It then gets what git would print for paths that are cut from those bytes, and
//! must give the same paths back.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use treewake::Digest;

use super::ancestry::only_parent;
use super::listing;
use super::merges::{Merge, read_verdict};
use super::snapshot::{Difference, Snapshot};
use super::work::Entry;
use crate::command::{fields_and_path, nul_terminated, records};
use crate::fsmonitor::is_heeded;

/// Reads bytes as the output of each git command that is parsed, as a commit, and as a worktree's snapshot in the cache.
pub fn fuzz_output(bytes: &[u8]) {
    let paths: BTreeSet<_> = records(bytes).filter(|path| !path.is_empty() && !path.ends_with(b"/")).take(8).collect();
    let paths = Vec::from_iter(paths);
    check_index(bytes, &paths);
    check_listing(bytes, &paths);
    check_status(bytes, &paths);
    check_difference(bytes, &paths);
    check_merges(bytes, &paths);
    check_commit(bytes);
    check_snapshot(bytes);
    for path in paths {
        assert_eq!(is_heeded(&[b"a/", path, b"/b"].concat()), is_heeded(path));
        assert!(!is_heeded(&[path, b"/.Git"].concat()));
    }
}

/// Returns the output that has each path between two texts, which may depend on its index.
fn printed(paths: &[&[u8]], around: impl Fn(usize) -> [String; 2]) -> Vec<u8> {
    let print = |(index, path): (usize, &&[u8])| around(index).map(String::into_bytes).join(*path);
    paths.iter().enumerate().flat_map(print).collect()
}

fn check_index(bytes: &[u8], paths: &[&[u8]]) {
    let joined = nul_terminated(records(bytes).map(OsStr::from_bytes));
    assert!(joined == bytes || joined.strip_suffix(b"\0") == Some(bytes));
    let output = printed(paths, |_| ["100644 a1 0\t".into(), "\0".into()]);
    let expected = paths.iter().map(|path| Some((["100644", "a1"], OsStr::from_bytes(path))));
    assert!(records(&output).map(fields_and_path).eq(expected));
}

fn check_listing(bytes: &[u8], paths: &[&[u8]]) {
    assert!(listing::parse(bytes).len() <= records(bytes).filter(|record| record.starts_with(b"worktree")).count());
    let rests = ["HEAD a1\0branch refs/heads/b", "bare", "HEAD 00\0detached\0locked initializing"];
    let listed = listing::parse(&printed(paths, |index| ["worktree ".into(), format!("\0{}\0\0", rests[index % 3])]));
    assert!(listed.iter().map(|listed| listed.path.as_os_str().as_bytes()).eq(paths.iter().copied()));
    for (listed, kind) in listed.iter().zip((0..3).cycle()) {
        assert_eq!(listed.head.as_deref(), (kind == 0).then_some("a1"));
        assert_eq!(listed.branch.as_deref(), (kind == 0).then_some("b"));
        assert_eq!((listed.is_bare, listed.is_initializing), (kind == 1, kind == 2));
    }
}

fn check_status(bytes: &[u8], paths: &[&[u8]]) {
    assert!(records(bytes).filter_map(Entry::parse).all(|entry| !entry.path.as_os_str().as_bytes().contains(&0)));
    let output = printed(paths, |index| [["AM ", "\0"], ["?? ", "/\0"]][index % 2].map(String::from));
    let entries: Vec<_> = records(&output).filter_map(Entry::parse).collect();
    let expected = paths.iter().copied().zip("M?".chars().cycle());
    assert!(entries.iter().map(|entry| (entry.path.as_os_str().as_bytes(), entry.disk)).eq(expected));
}

fn check_difference(bytes: &[u8], paths: &[&[u8]]) {
    let inputs = Digest::from_bytes([0; 32]);
    assert!(Difference::parse(bytes, inputs).files.is_sorted_by_key(|file| file.path.as_os_str()));
    let raw = printed(paths, |index| [format!(":000000 100644 00 a{index} A\0"), "\0".into()]);
    let counts = printed(paths, |index| [["2\t1\t", "-\t-\t"][index % 2].into(), "\0".into()]);
    let Difference { files, insertions, deletions, .. } = Difference::parse(&[raw, counts].concat(), inputs);
    assert!(files.iter().map(|file| file.path.as_os_str().as_bytes()).eq(paths.iter().copied()));
    for (index, file) in files.into_iter().enumerate() {
        assert_eq!((file.old, file.new), (None, Some(format!("100644 a{index}"))));
    }
    let texts = paths.len().div_ceil(2) as u64;
    assert_eq!((insertions, deletions), (2 * texts, texts));
}

fn check_merges(bytes: &[u8], paths: &[&[u8]]) {
    let (absent, kept) = (None, Some("100644 b2".into()));
    let sides = [[&kept, &kept], [&absent, &kept], [&kept, &absent]].into_iter().cycle();
    let merge = Merge { places: [0, 1], paths: paths.iter().map(|path| OsStr::from_bytes(path)).zip(sides).collect() };
    assert!(read_verdict(&mut records(bytes), &merge).is_none_or(|verdict| verdict.len() == paths.len()));

    let count = paths.len() / 2;
    let conflicts = printed(&paths[..count], |_| ["100644 a1 2\t".into(), "\0".into()]);
    let output = [b"0\0tree\0", &conflicts[..], b"\0", b"1\0tree\0\0", b"0\0tree\0", &conflicts].concat();
    let mut records = records(&output);
    assert_eq!(read_verdict(&mut records, &merge), Some((0..paths.len()).map(|index| index < count).collect()));
    assert_eq!(read_verdict(&mut records, &merge), Some(vec![false; paths.len()]));
    // Output that was cut short must not pass for a verdict.
    assert_eq!(read_verdict(&mut records, &merge), None);
}

/// Whatever follows a commit's parents, it has only one if that is all that it names.
fn check_commit(bytes: &[u8]) {
    let id = "a1".repeat(20);
    assert!(only_parent(&[b"commit ", bytes].concat()).is_none_or(|parent| matches!(parent.len(), 40 | 64)));
    for count in 0..3 {
        let start = format!("commit 1\0tree {id}\n{}author ", format!("parent {id}\n").repeat(count));
        assert_eq!(only_parent(&[start.as_bytes(), bytes].concat()), (count == 1).then(|| id.clone()));
    }
}

/// A snapshot that loads is saved and loaded unchanged, and does not load once it is cut short.
fn check_snapshot(bytes: &[u8]) {
    let saved = |bytes: &[u8]| serde_json::to_vec(&serde_json::from_slice::<Snapshot>(bytes).ok()?).ok();
    if let Some(file) = saved(bytes) {
        assert_eq!(saved(&file[..bytes.len() % file.len()]), None);
        assert_eq!(saved(&file), Some(file));
    }
}
