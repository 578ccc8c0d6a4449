//! The tree against a plain map, with its work cut into slices of every size.

use std::collections::BTreeMap;

use super::*;
use crate::budget::Budget;
use crate::entry::{Entry, Mode};
use crate::limits::MAX_PATH;

type Model = BTreeMap<Vec<u8>, Entry>;

fn entry(content: u8) -> Entry {
    Entry::new(Mode::File, 1, Digest::of(&[content]))
}

fn file_at(tree: &mut Tree<()>, path: &[u8]) -> FileId {
    let mut parts: Vec<_> = path.split(|&byte| byte == b'/').collect();
    let name = parts.pop().unwrap();
    let dir = parts.into_iter().fold(DirId::ROOT, |dir, part| tree.add_dir(dir, part).unwrap());
    tree.add_file(dir, name).unwrap()
}

fn listed(tree: &Tree<()>) -> Vec<(Vec<u8>, Entry)> {
    let mut files = Vec::new();
    let walked = tree.walk(|path, entry, _| {
        files.push((path.to_vec(), entry));
        Ok::<_, ()>(())
    });
    assert!(walked.is_ok());
    files
}

fn built(model: &Model) -> Tree<()> {
    let mut tree = Tree::default();
    for (path, &entry) in model {
        let file = file_at(&mut tree, path);
        tree.set_entry(file, Some(entry));
    }
    tree.settle();
    tree
}

/// Calls `slice` with a budget of `size` until it says that it is done, and returns how many calls that took.
fn in_slices(size: usize, mut slice: impl FnMut(&mut Budget) -> bool) -> usize {
    (1..).find(|_| slice(&mut Budget::new(size))).unwrap()
}

fn settle(tree: &mut Tree<()>, size: usize) -> usize {
    tree.start_settling();
    in_slices(size, |budget| tree.advance_settling(budget))
}

fn commit(tree: &mut Tree<()>, size: usize) -> usize {
    tree.forget_changes();
    in_slices(size, |budget| tree.free_gone(budget))
}

fn compact(tree: &mut Tree<()>, size: usize) -> usize {
    let mut stage = Compaction::START;
    in_slices(size, |budget| tree.compact(&mut stage, budget, |_, _| {}))
}

fn any_size(random: &mut fastrand::Rng) -> usize {
    [1, 7, 300, 20_000][random.usize(..4)]
}

#[test]
fn the_digest_is_the_documented_one() {
    let model = Model::from([(b"a.b".to_vec(), entry(1)), (b"a/x".to_vec(), entry(2)), (b"a0".to_vec(), entry(3))]);
    let line = |head: &str, hash: Digest| [head.as_bytes(), b"\0", hash.as_bytes()].concat();
    let inner = Digest::of(&line("100644 x", entry(2).hash));
    let lines = [line("100644 a.b", entry(1).hash), line("40000 a", inner), line("100644 a0", entry(3).hash)];
    let mut tree = built(&model);
    tree.add_dir(DirId::ROOT, b"empty").unwrap();
    assert_eq!(tree.digest(), Digest::of(&lines.concat()));
    assert_eq!(built(&Model::new()).digest(), Digest::of(b""));
}

#[test]
fn a_wide_directory_hashes_as_one_stream_through_any_edits() {
    treewake_testkit::for_seeds(40, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        // Lines of 64 bytes end where leaves do, and the longest span two.
        let (names, padding) = (random.usize(200..3000), [0, 20, 1000][seed as usize % 3]);
        let path = |n: usize| format!("{n:04}{}{}", "x".repeat(padding), if n.is_multiple_of(9) { "d/f" } else { "" });
        let (mut tree, mut model) = (Tree::default(), Model::new());
        for round in 0..30 {
            let (span, removals) = (random.usize(..names), [0, 0, 30, 100][random.usize(..4)]);
            let edits = if round == 0 { 0..names } else { span..names.min(span + [1, 3, 2000][random.usize(..3)]) };
            for path in edits.chain([random.usize(..names)]).map(|n| path(n).into_bytes()) {
                let file = file_at(&mut tree, &path);
                if random.u8(..100) < removals {
                    tree.remove_file(file);
                    model.remove(&path);
                } else {
                    model.insert(path.clone(), entry(random.u8(..)));
                    tree.set_entry(file, Some(model[&path]));
                }
            }
            settle(&mut tree, any_size(&mut random));
            let plain = model.iter().map(|(path, entry)| (path.clone(), ("100644".into(), 1, entry.hash.to_string())));
            assert_eq!(tree.digest().to_string(), treewake_testkit::digest(&plain.collect()), "round {round}");
            commit(&mut tree, any_size(&mut random));
            if random.u8(..8) == 0 {
                compact(&mut tree, any_size(&mut random));
            }
        }
    });
}

#[test]
fn random_edits_give_net_changes_in_path_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut tree, mut model) = (Tree::default(), Model::new());
    for round in 0..300 {
        commit(&mut tree, any_size(&mut random));
        if round % 7 == 0 {
            compact(&mut tree, any_size(&mut random));
        }
        let before = model.clone();
        for _ in 0..random.usize(..40) {
            let parts: Vec<_> = (0..random.usize(1..4)).map(|_| ["a", "a.b", "a0", "a-"][random.usize(..4)]).collect();
            let path = parts.join("/").into_bytes();
            let file = file_at(&mut tree, &path);
            if random.bool() {
                let new = entry(random.u8(..2));
                tree.set_entry(file, Some(new));
                model.insert(path, new);
            } else {
                tree.remove_file(file);
                model.remove(&path);
            }
            if random.u8(..4) == 0 {
                tree.make_first_digest(tree.file(file).parent(), &mut Budget::unlimited());
            }
        }
        settle(&mut tree, any_size(&mut random));
        let mut expected: Vec<_> = before.keys().chain(model.keys()).cloned().collect();
        expected.sort();
        expected.dedup();
        let expected = expected.into_iter().map(|path| (before.get(&path).copied(), model.get(&path).copied(), path));
        let changes =
            tree.changes().map(|change| (change.old, change.new, change.path.write(&mut [0; MAX_PATH]).to_vec()));
        assert_eq!(changes.collect::<Vec<_>>(), expected.filter(|(old, new, _)| old != new).collect::<Vec<_>>());
        assert_eq!(listed(&tree), model.clone().into_iter().collect::<Vec<_>>());
        assert_eq!((tree.digest(), tree.entries()), (built(&model).digest(), model.len()));
    }
}

#[test]
fn a_first_digest_is_made_early_only_after_those_below_it_and_yields_to_later_edits() {
    let model = Model::from(["a/b/f", "a/b/g", "a/h"].map(|path| (path.into(), entry(0))));
    let (mut tree, mut budget) = (Tree::default(), Budget::unlimited());
    let fill = |tree: &mut Tree<()>, path: &str| {
        let file = file_at(tree, path.as_bytes());
        tree.set_entry(file, Some(entry(0)));
        tree.file(file).parent()
    };
    let (inner, outer) = (fill(&mut tree, "a/b/f"), fill(&mut tree, "a/h"));
    tree.make_first_digest(outer, &mut budget);
    assert!(tree.dir(outer).digest.is_none());
    for dir in [inner, outer] {
        tree.make_first_digest(dir, &mut budget);
        assert!(tree.dir(dir).digest.is_some());
    }
    fill(&mut tree, "a/b/g");
    tree.settle();
    assert_eq!(tree.digest(), built(&model).digest());
}

#[test]
fn a_tree_that_shrank_is_settled_freed_and_compacted_in_slices() {
    let path = |n: usize| format!("d/file{n:05}").into_bytes();
    let mut tree = built(&(0..20_000).map(|n| (path(n), entry(0))).collect());
    tree.commit();
    assert!(!tree.is_sparse());
    for n in (0..20_000).rev().filter(|n| n % 10 != 9) {
        let file = file_at(&mut tree, &path(n));
        tree.remove_file(file);
    }
    assert!(settle(&mut tree, 1000) > 100);
    let changed = tree.changes().map(|change| change.path.write(&mut [0; MAX_PATH]).to_vec());
    assert!(changed.eq((0..20_000).filter(|n| n % 10 != 9).map(path)));
    assert!(commit(&mut tree, 1000) >= 20);
    assert!(tree.is_sparse());
    assert!(compact(&mut tree, 1000) >= 20);
    assert!(!tree.is_sparse());
    assert_eq!((tree.files.slots(), tree.names.free_bytes()), (2000, 0));
    assert_eq!(listed(&tree), Vec::from_iter((9..20_000).step_by(10).map(|n| (path(n), entry(0)))));
}

#[test]
fn a_walk_in_slices_visits_what_a_whole_one_does() {
    let tree = built(&["a.b", "a/x", "a/y/z", "b"].map(|path| (path.into(), entry(0))).into());
    let (mut walk, mut seen) = (Walk::default(), Vec::new());
    let mut visit = |path: &[u8], entry, _| {
        seen.push((path.to_vec(), entry));
        Ok::<_, ()>(())
    };
    while !tree.walk_some(&mut walk, 1, &mut visit).unwrap() {}
    assert_eq!((seen.len(), seen), (4, listed(&tree)));
}
