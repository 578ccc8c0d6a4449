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
fn a_wide_directory_hashes_as_one_stream() {
    let model: Model = (0..2000).map(|n| (format!("f{n}").into_bytes(), entry(n as u8))).collect();
    let lines = model.iter().flat_map(|(name, entry)| [b"100644 ", &name[..], b"\0", entry.hash.as_bytes()].concat());
    assert_eq!(built(&model).digest(), Digest::of(&lines.collect::<Vec<_>>()));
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
