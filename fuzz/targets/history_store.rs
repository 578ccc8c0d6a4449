//! The history store's directories, contents, points and receipts, damaged in ways that SQLite does not notice.
//!
//! Whatever the damage, an answer is right or says what it does not know.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::Path;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use treewake_engine::ledger::Head;
use treewake_engine::{Digest, Entry, Mode};
use treewake_history::{Comparison, Error, Gap, GapKind, NewPoint, Point, PointKind, Result, Store, Timeline};

const TIMELINE: Timeline<'_> = Timeline { root: b"/root", nonce: "nonce" };
const CONTENTS: [&[u8]; 3] = [b"", b"one\n", &[b'x'; 300]];
const DIRS: [&str; 6] = ["", "a/", "a/a/", "a/b/", "a.b/", "b/"];

type Files = BTreeMap<Vec<u8>, Entry>;

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Write {
        dir: u8,
        name: &'a [u8],
        content: u8,
    },
    /// Adds so many files that the directory may be cut into pieces.
    Fill {
        dir: u8,
        count: u8,
    },
    Remove(u8),
    /// The edits so far make the first point, and all of them the second.
    EndFirst,
    Splice {
        chunk: u8,
        is_inside: bool,
        splice: Splice<'a>,
    },
    /// Replaces a chunk with an inner node.
    Link {
        chunk: u8,
        pieces: &'a [u8],
    },
    Column {
        column: u8,
        rows: u8,
        value: &'a [u8],
    },
    Receipt(Splice<'a>),
}

#[derive(Arbitrary, Debug)]
struct Splice<'a> {
    at: u16,
    len: u8,
    bytes: &'a [u8],
}

impl Splice<'_> {
    fn apply(&self, content: &mut Vec<u8>) {
        let at = usize::from(self.at) % (content.len() + 1);
        content.splice(at..content.len().min(at + usize::from(self.len)), self.bytes.iter().copied());
    }
}

fn entry(content: u8) -> Entry {
    let bytes = CONTENTS[usize::from(content % 3)];
    let mode = [Mode::File, Mode::Executable, Mode::Symlink][usize::from(content / 3 % 3)];
    Entry::new(mode, bytes.len() as u64, Digest::of(bytes))
}

fn sources(steps: &[Step<'_>]) -> [Files; 2] {
    let path = |dir: u8, name: &[u8]| [DIRS[usize::from(dir) % DIRS.len()].as_bytes(), name].concat();
    let (mut first, mut files) = (Files::new(), Files::new());
    for step in steps {
        match *step {
            Step::Write { dir, name, content } if Store::fuzz_is_name(name) => {
                files.insert(path(dir, name), entry(content));
            }
            Step::Fill { dir, count } if files.len() < 64 => {
                let entry = entry(count);
                files.extend((0..count / 2).map(|index| (path(dir, index.to_string().as_bytes()), entry)));
            }
            Step::Remove(index) => {
                files.keys().nth(index.into()).cloned().and_then(|path| files.remove(&path));
            }
            Step::EndFirst => first = files.clone(),
            _ => {}
        }
    }
    [first, files]
}

fn listed(files: &Files) -> Vec<(&[u8], Entry)> {
    files.iter().map(|(path, entry)| (&path[..], *entry)).collect()
}

/// Returns `None` for damage, which is the only error that a store in memory may give.
fn unless_damaged<T>(result: Result<T>, is_sound: bool) -> Option<T> {
    match result {
        Err(Error::Damaged(_)) if !is_sound => None,
        result => Some(result.expect("no other error")),
    }
}

/// Asserts that a comparison has exactly the changes that are outside the directories which it calls unknown.
fn check_comparison(comparison: Result<Comparison>, old: &Files, new: &Files, is_sound: bool) {
    let Some(Comparison { changes, unknown }) = unless_damaged(comparison, is_sound) else { return };
    assert!(unknown.is_empty() || !is_sound);
    // A directory's digest does not cover sizes, so damage to one shows only when the content is read.
    let proven = |entry: Option<Entry>| entry.map(|entry| (entry.mode, entry.hash, is_sound.then_some(entry.size)));
    let known = |path: &&Vec<u8>| !unknown.iter().any(|prefix| path.starts_with(prefix));
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).filter(known).collect();
    let expected = paths.into_iter().map(|path| (path, proven(old.get(path).copied()), proven(new.get(path).copied())));
    let found = changes.iter().map(|change| (&change.path, proven(change.old), proven(change.new)));
    assert!(found.filter(|(_, old, new)| is_sound || old != new).eq(expected.filter(|(_, old, new)| old != new)));
}

fn check_contents(store: &Store, is_sound: bool) {
    for (index, content) in (0..).zip(CONTENTS) {
        let mut read = Vec::new();
        let is_kept = unless_damaged(store.read_content(&entry(index), &mut read), is_sound);
        assert!(if matches!(is_kept, Some(Ok(true))) { read == content } else { !is_sound });
    }
}

fn check_points(store: &Store, points: &[Point; 2], gaps: &[Gap], dirs: &BTreeSet<Vec<u8>>, is_sound: bool) {
    let mut found = Vec::new();
    let visit = |point| {
        found.insert(0, point);
        Ok(ControlFlow::Continue(()))
    };
    unless_damaged(store.for_each_point(TIMELINE, true, visit), is_sound);
    assert!(if is_sound { found == points } else { found.len() <= points.len() });
    let rest = (
        unless_damaged(store.point_by_name(TIMELINE, "name"), is_sound).flatten(),
        unless_damaged(store.gaps(&points[1]), is_sound),
        unless_damaged(store.fuzz_undo_dirs(TIMELINE, None), is_sound),
        unless_damaged(store.usage(TIMELINE), is_sound).map(|usage| usage.points),
    );
    assert!(!is_sound || rest == (Some(points[1].clone()), Some(gaps.into()), Some(dirs.clone()), Some(2)));
    assert!(store.file_count(&points[1]) == Some(0) || !is_sound);
}

fn put_point(store: &Store, files: &Files, name: Option<&str>, gaps: &[Gap]) -> Result<Point> {
    let kind = if name.is_some() { PointKind::Checkpoint } else { PointKind::Auto };
    let new = NewPoint { timeline: TIMELINE, kind, time: 1, name, note: name, git_head: None };
    store.fuzz_put_point(&new, store.fuzz_put_tree(&listed(files))?, gaps)
}

fn check_store(store: &Store, steps: &[Step<'_>]) -> Result<()> {
    store.fuzz_clear()?;
    CONTENTS.iter().try_for_each(|content| store.fuzz_put_content(content))?;
    let [old, new] = sources(steps);
    let dirs: BTreeSet<_> = new.keys().take(2).cloned().collect();
    let gaps: Vec<_> = dirs.iter().map(|path| Gap { path: path.clone(), kind: GapKind::Unstable }).collect();
    let points = [put_point(store, &old, None, &[])?, put_point(store, &new, Some("name"), &gaps)?];
    store.fuzz_undo_dirs(TIMELINE, Some(&dirs))?;

    let mut is_sound = true;
    for step in steps {
        // Earlier damage may keep later damage from being done.
        let _ = match *step {
            Step::Splice { chunk, is_inside, ref splice } => {
                store.fuzz_edit_chunk(chunk, is_inside, |bytes| splice.apply(bytes))
            }
            Step::Link { chunk, pieces } => {
                store.fuzz_inner_node(pieces).and_then(|node| store.fuzz_edit_chunk(chunk, true, |bytes| *bytes = node))
            }
            Step::Column { column, rows, value } => store.fuzz_set_column(column, rows, value),
            _ => continue,
        };
        is_sound = false;
    }

    let [first, second] = [points[0].digest, points[1].digest];
    check_comparison(store.compare(Some(first), Some(second)), &old, &new, is_sound);
    check_comparison(store.fuzz_compare_with(first, &listed(&new)), &old, &new, is_sound);
    check_contents(store, is_sound);
    check_points(store, &points, &gaps, &dirs, is_sound);
    // The collector takes nothing that the second point needs, and in the end leaves nothing.
    unless_damaged(store.fuzz_drop_point(&points[0]), is_sound);
    check_comparison(store.compare(None, Some(second)), &Files::new(), &new, is_sound);
    let left = unless_damaged(store.fuzz_drop_point(&points[1]), is_sound);
    assert!(!is_sound || left == Some(0));
    Ok(())
}

/// A receipt counts only while it is whole, and only for the head that it was given for.
fn check_receipt(splice: &Splice<'_>) -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::fuzz_new(dir.path()).expect("a store");
    let point = put_point(&store, &Files::new(), None, &[]).expect("a point");
    let head: Head = serde_json::from_value(serde_json::json!({
        "end": 0, "chain": point.digest, "token": {"offset": 0, "proof": vec![0; 12]}, "digest": point.digest, "files": 0,
        "seq": 0, "incarnation": 0, "running": true, "sealed": false, "quarantined": false,
    }))?;
    store.write_receipt(TIMELINE, &point, &head).expect("a receipt");
    let file = dir.path().read_dir()?.next().ok_or("no receipt")??.path();
    std::fs::write(Store::database_path(dir.path()), "")?;
    assert_eq!(Store::read_receipt(dir.path(), TIMELINE, &head).as_ref(), Some(&point.id));

    let whole = std::fs::read(&file)?;
    let mut bytes = whole.clone();
    splice.apply(&mut bytes);
    std::fs::remove_file(&file)?;
    std::fs::write(&file, &bytes)?;
    if let Some(id) = Store::read_receipt(dir.path(), TIMELINE, &head) {
        assert_eq!(bytes, String::from_utf8(whole)?.replace(&point.id, &id).into_bytes());
    }
    Ok(())
}

thread_local! {
    // No receipt is written here, and the place of one that is revoked must not exist.
    static STORE: Store = Store::fuzz_new(Path::new("/nonexistent")).expect("a store");
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<'_>>| {
    match &steps[..] {
        [Step::Receipt(splice)] => check_receipt(splice).expect("a scratch folder"),
        steps => STORE.with(|store| check_store(store, &steps[..steps.len().min(24)])).expect("a sound store"),
    }
});
