use std::collections::BTreeMap;

use super::*;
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
            tree.settle();
            let plain = model.iter().map(|(path, entry)| (path.clone(), ("100644".into(), 1, entry.hash.to_string())));
            assert_eq!(tree.digest().to_string(), treewake_testkit::digest(&plain.collect()), "round {round}");
            tree.commit();
            if random.u8(..8) == 0 {
                tree.compact(|_, _| {});
            }
        }
    });
}

#[test]
fn random_edits_give_net_changes_in_path_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut tree, mut model) = (Tree::default(), Model::new());
    for round in 0..300 {
        tree.commit();
        if round % 7 == 0 {
            tree.compact(|_, _| {});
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
        }
        tree.settle();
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
fn a_tree_that_shrank_is_compacted() {
    let mut tree = built(&(0..20_000).map(|n| (format!("d/file{n}").into_bytes(), entry(0))).collect());
    assert!(!tree.is_sparse());
    for n in 1..20_000 {
        let file = file_at(&mut tree, format!("d/file{n}").as_bytes());
        tree.remove_file(file);
    }
    tree.settle();
    tree.commit();
    assert!(tree.is_sparse());
    tree.compact(|_, _| {});
    assert!(!tree.is_sparse() && tree.files.capacity() == 1 && tree.names.used_bytes() < 32);
    assert_eq!(listed(&tree), [(b"d/file0".to_vec(), entry(0))]);
}
