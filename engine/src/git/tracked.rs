//! The paths in an index, sorted and front-coded: about eleven bytes each for a real tree.

use std::cmp::Ordering;
use std::sync::{Mutex, PoisonError};

/// The number of paths in a block. The first path of each block is stored whole, which allows a binary search.
const BLOCK: usize = 32;

/// The set of paths that git tracks.
///
/// Each path is one record: the length that it shares with the path before it, twice the length of the rest plus one
/// for a submodule, and then the rest.
#[derive(Default)]
pub(crate) struct Tracked {
    records: Vec<u8>,
    /// The offset in `records` of each block.
    blocks: Vec<usize>,
    last_hit: Mutex<LastHit>,
    count: usize,
}

/// The last path that a lookup found. A sweep looks paths up in order, so the next record is usually the next hit.
#[derive(Default)]
struct LastHit {
    /// This buffer has room for the longest tracked path, so a lookup never allocates.
    path: Vec<u8>,
    /// The offset of the record after that path.
    next: usize,
}

/// One decoded record of [`Tracked`].
struct Record<'a> {
    shared: usize,
    rest: &'a [u8],
    is_submodule: bool,
}

/// The first path that is not before a key.
struct Found {
    /// The number of bytes that the path shares with the key.
    shared: usize,
    len: usize,
    is_submodule: bool,
    /// The offset of the record after the path.
    next: usize,
}

impl Tracked {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn contains(&self, path: &[u8]) -> bool {
        self.exactly(path).is_some()
    }

    /// Returns whether `dir` followed by each of `names` is a tracked path. It is quickest if the names are sorted.
    pub(crate) fn contains_all<'n>(&self, dir: &[u8], mut names: impl Iterator<Item = &'n [u8]>) -> bool {
        let (mut previous, mut records): (&[u8], &[u8]) = (b"", b"");
        names.all(|name| {
            let is_next = read_record(&mut records).is_some_and(|record| match record.shared.checked_sub(dir.len()) {
                Some(shared) => previous.get(..shared).and_then(|start| name.strip_prefix(start)) == Some(record.rest),
                None => record.rest.strip_prefix(&dir[record.shared..]) == Some(name),
            });
            previous = name;
            is_next || self.find(dir, name).inspect(|found| records = &self.records[found.next..]).is_some()
        })
    }

    pub(crate) fn is_submodule(&self, path: &[u8]) -> bool {
        self.exactly(path).is_some_and(|found| found.is_submodule)
    }

    /// Returns whether any tracked path lies below the directory `dir`.
    pub(crate) fn has_below(&self, dir: &[u8]) -> bool {
        self.seek(dir, b"/").is_some_and(|found| found.shared > dir.len())
    }

    /// Finds the record of exactly this path.
    fn exactly(&self, path: &[u8]) -> Option<Found> {
        let mut last_hit = self.last_hit.lock().unwrap_or_else(PoisonError::into_inner);
        let mut records = &self.records[last_hit.next..];
        let is_path = |record: &Record<'_>| {
            last_hit.path.get(..record.shared).and_then(|start| path.strip_prefix(start)) == Some(record.rest)
        };
        let found = match read_record(&mut records).filter(is_path) {
            Some(Record { is_submodule, .. }) => {
                Found { shared: path.len(), len: path.len(), is_submodule, next: self.records.len() - records.len() }
            }
            None => self.find(path, b"")?,
        };
        path.clone_into(&mut last_hit.path);
        last_hit.next = found.next;
        Some(found)
    }

    /// Searches for the path that is `head` followed by `tail`.
    fn find(&self, head: &[u8], tail: &[u8]) -> Option<Found> {
        let len = head.len() + tail.len();
        self.seek(head, tail).filter(|found| found.shared == len && found.len == len)
    }

    /// Finds the first path that is not before the key, which is `head` followed by `tail`. This does not allocate.
    fn seek(&self, head: &[u8], tail: &[u8]) -> Option<Found> {
        let is_before = |&start: &usize| {
            read_record(&mut &self.records[start..]).is_some_and(|first| compare(first.rest, head, tail, 0).1.is_lt())
        };
        let block = self.blocks.partition_point(is_before).saturating_sub(1);
        let mut records = &self.records[*self.blocks.get(block)?..];
        let mut matched = 0;
        while let Some(Record { shared, rest, is_submodule }) = read_record(&mut records) {
            // A path that shares more keeps the byte that put the previous path before the key, so it is skipped.
            if shared <= matched {
                let (more, order) = compare(rest, head, tail, shared);
                matched = shared + more;
                if order.is_ge() {
                    let next = self.records.len() - records.len();
                    return Some(Found { shared: matched, len: shared + rest.len(), is_submodule, next });
                }
            }
        }
        None
    }

    /// Visits each path that is in only one of the two, or is a submodule in only one.
    pub(crate) fn differences(&self, other: &Self, mut visit: impl FnMut(&[u8])) {
        // Most writes of an index only refresh its stats.
        if self.records == other.records {
            return;
        }
        let (mut a, mut b) = (Paths::new(self), Paths::new(other));
        loop {
            let order = match (a.current(), b.current()) {
                (None, None) => return,
                (Some(ours), Some(theirs)) if ours == theirs => {
                    a.advance();
                    b.advance();
                    continue;
                }
                (Some(ours), Some(theirs)) => ours.cmp(&theirs),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let behind = if order.is_lt() { &mut a } else { &mut b };
            visit(&behind.path);
            behind.advance();
        }
    }
}

/// Compares `text` with the key from byte `skip` on. Returns the number of bytes that they share, and their order.
fn compare(text: &[u8], head: &[u8], tail: &[u8], skip: usize) -> (usize, Ordering) {
    let (head, tail) = head.get(skip..).map_or_else(|| (&[][..], &tail[skip - head.len()..]), |head| (head, tail));
    let shared = shared_len(text, head);
    if shared < head.len() {
        return (shared, text.get(shared).cmp(&head.get(shared)));
    }
    (shared + shared_len(&text[shared..], tail), text[shared..].cmp(tail))
}

/// Returns the length of the common prefix, comparing eight bytes at a time.
fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (&a, &b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        match u64::from_le_bytes(a) ^ u64::from_le_bytes(b) {
            0 => len += 8,
            differing => return len + differing.trailing_zeros() as usize / 8,
        }
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}

fn read_record<'a>(records: &mut &'a [u8]) -> Option<Record<'a>> {
    let (shared, tagged_len) = (read_number(records)?, read_number(records)?);
    Some(Record { shared, rest: records.split_off(..tagged_len / 2)?, is_submodule: tagged_len % 2 == 1 })
}

/// Reads a number of seven bits a byte, least significant first.
fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}

fn write_number(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Decodes the paths of a [`Tracked`] in order, into one buffer.
struct Paths<'a> {
    records: &'a [u8],
    path: Vec<u8>,
    /// This is `None` after the last path.
    is_submodule: Option<bool>,
}

impl<'a> Paths<'a> {
    fn new(tracked: &'a Tracked) -> Self {
        let mut paths = Self { records: &tracked.records, path: Vec::new(), is_submodule: None };
        paths.advance();
        paths
    }

    fn current(&self) -> Option<(&[u8], bool)> {
        self.is_submodule.map(|is_submodule| (&self.path[..], is_submodule))
    }

    fn advance(&mut self) {
        self.is_submodule = read_record(&mut self.records).map(|record| {
            self.path.truncate(record.shared);
            self.path.extend_from_slice(record.rest);
            record.is_submodule
        });
    }
}

/// Builds a [`Tracked`] from paths that come in order.
#[derive(Default)]
pub(super) struct TrackedBuilder {
    tracked: Tracked,
    last: Vec<u8>,
    /// The offset of the byte that holds the last record's submodule bit.
    last_tag: usize,
}

impl TrackedBuilder {
    /// Adds a path, or returns false if it is out of order. A path may repeat, as an unmerged one does for each stage.
    pub(super) fn add(&mut self, path: &[u8], is_submodule: bool) -> bool {
        let records = &mut self.tracked.records;
        let mut shared = shared_len(&self.last, path);
        match path.get(shared).cmp(&self.last.get(shared)) {
            Ordering::Equal if self.tracked.count > 0 => {
                records[self.last_tag] |= u8::from(is_submodule);
                return true;
            }
            Ordering::Greater => {}
            _ => return false,
        }
        self.last.truncate(shared);
        self.last.extend_from_slice(&path[shared..]);
        if self.tracked.count.is_multiple_of(BLOCK) {
            self.tracked.blocks.push(records.len());
            shared = 0;
        }
        write_number(records, shared);
        self.last_tag = records.len();
        write_number(records, (path.len() - shared) * 2 + usize::from(is_submodule));
        records.extend_from_slice(&path[shared..]);
        self.tracked.count += 1;
        true
    }

    pub(super) fn finish(mut self) -> Tracked {
        self.tracked.records.shrink_to_fit();
        self.tracked.blocks.shrink_to_fit();
        // This buffer has held every path, so it is large enough for any hit.
        self.last.clear();
        self.tracked.last_hit = Mutex::new(LastHit { path: self.last, next: 0 });
        self.tracked
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    const PATH: &str = "(a{9})?[ab./0]{1,5}(c{130})?";

    fn built(paths: &BTreeMap<String, bool>) -> Tracked {
        let mut builder = TrackedBuilder::default();
        for (path, &is_submodule) in paths {
            assert!(builder.add(path.as_bytes(), false) && builder.add(path.as_bytes(), is_submodule));
        }
        assert!(paths.is_empty() || !builder.add(b"!", false));
        builder.finish()
    }

    proptest! {
        #[test]
        fn lookups_agree_with_a_map(paths in btree_map(PATH, any::<bool>(), 0..90), others in vec(PATH, 50)) {
            let tracked = built(&paths);
            let prefixes = paths.keys().flat_map(|path| (1..=path.len().min(15)).map(|len| &path[..len]));
            for key in prefixes.chain(paths.keys().chain(&others).map(String::as_str)) {
                prop_assert_eq!(tracked.contains(key.as_bytes()), paths.contains_key(key));
                prop_assert_eq!(tracked.is_submodule(key.as_bytes()), paths.get(key) == Some(&true));
                let dir = format!("{key}/");
                prop_assert_eq!(tracked.has_below(key.as_bytes()), paths.keys().any(|path| path.starts_with(&dir)));
            }
        }

        #[test]
        fn a_run_of_lookups_agrees_with_a_map(
            paths in btree_map("(a/|a/b/|ab)?[ab./]{1,4}", any::<bool>(), 0..120),
            dir in "(a/|a/b/)?",
            skipped in vec(any::<usize>(), 0..4),
            other in proptest::option::of("[ab.]{1,4}"),
        ) {
            let mut names: Vec<_> = paths.keys().filter_map(|path| path.strip_prefix(&dir)).collect();
            for index in skipped {
                names = names.iter().enumerate().filter(|(at, _)| *at != index % 40).map(|(_, name)| *name).collect();
            }
            names.extend(other.as_deref());
            names.sort_unstable();
            let expected = names.iter().all(|name| paths.contains_key(&format!("{dir}{name}")));
            prop_assert_eq!(built(&paths).contains_all(dir.as_bytes(), names.iter().map(|name| name.as_bytes())), expected);
        }

        #[test]
        fn differences_agree_with_maps(
            a in btree_map("[ab/]{1,4}", any::<bool>(), 0..60),
            b in btree_map("[ab/]{1,4}", any::<bool>(), 0..60),
        ) {
            let mut found = Vec::new();
            built(&a).differences(&built(&b), |path| found.push(path.to_vec()));
            let differing = a.keys().chain(b.keys()).filter(|&path| a.get(path) != b.get(path));
            prop_assert_eq!(BTreeSet::from_iter(found), differing.map(|path| path.clone().into_bytes()).collect());
        }
    }
}
