//! The encoding of a stored directory.
//!
//! A narrow directory is one *leaf* node that lists its children. A wide one is cut into leaves, called *pieces*, under
//! *inner* nodes. Where the cuts fall depends only on the names, so an edit makes one new piece and shares all the others.

use std::ops::Range;

use treewake_engine::limits::MAX_NAME;
use treewake_engine::{Digest, Entry, Mode};

use crate::store::Key;

/// A directory with at most this many children is not cut, and neither is a list of this many pieces.
const MAX_UNCUT: usize = 48;
/// One name in this many ends a piece.
const AVERAGE_PIECE: u8 = 32;
/// No piece has more children than this, so that one with the longest names still fits in a chunk.
const MAX_PIECE: usize = 192;
const LEAF: u8 = 0;
const INNER: u8 = 1;
/// A child's tag is its mode's index here. The next index stands for a directory.
const MODES: [Mode; 3] = [Mode::File, Mode::Executable, Mode::Symlink];

/// What a name in a directory stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Child {
    File(Entry),
    Directory(Digest),
}

/// A name and what it stands for. A directory's name ends in a slash, so sorting by bytes gives the manifest's order.
pub(crate) type Item = (Vec<u8>, Child);

/// Returns the manifest's digest of a directory with these children.
pub(crate) fn digest_of(items: &[Item]) -> Digest {
    let mut listing = Vec::new();
    for (name, child) in items {
        let (mode, hash) = match child {
            Child::File(entry) => (entry.mode.as_str(), &entry.hash),
            Child::Directory(digest) => ("40000", digest),
        };
        listing.extend([mode.as_bytes(), b" ", bare(name), b"\0", hash.as_bytes()].into_iter().flatten());
    }
    Digest::of(&listing)
}

fn bare(name: &[u8]) -> &[u8] {
    name.strip_suffix(b"/").unwrap_or(name)
}

/// Returns true if source can have this name. Any other could lead a write out of its place, or into a repository.
pub(crate) fn is_source_name(name: &[u8]) -> bool {
    let is_reserved = |reserved: &&[u8]| {
        // The usual filesystem of macOS ignores case.
        if cfg!(target_os = "macos") { name.eq_ignore_ascii_case(reserved) } else { name == *reserved }
    };
    let reserved: [&[u8]; _] = [b"", b".", b"..", b".git", b".hg", b".jj", b".svn"];
    name.len() <= MAX_NAME && memchr::memchr2(b'/', 0, name).is_none() && !reserved.iter().any(is_reserved)
}

/// One stored node.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Leaf(Vec<Item>),
    /// The hashes of its pieces, in order.
    Inner(Vec<Digest>),
}

impl Node {
    /// Returns the objects that the node refers to, once for each time that it does.
    pub(crate) fn children(&self) -> Vec<Key> {
        let key = |(_, child): &Item| match *child {
            Child::File(entry) => Key::File(entry.hash),
            Child::Directory(digest) => Key::Directory(digest),
        };
        match self {
            Self::Leaf(items) => items.iter().map(key).collect(),
            Self::Inner(pieces) => pieces.iter().copied().map(Key::Piece).collect(),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let items = match self {
            Self::Leaf(items) => items,
            Self::Inner(pieces) => {
                return [INNER].iter().chain(pieces.iter().flat_map(Digest::as_bytes)).copied().collect();
            }
        };
        let mut bytes = vec![LEAF];
        for (name, child) in items {
            bytes.extend((bare(name).len() as u16).to_le_bytes());
            bytes.extend(bare(name));
            match child {
                Child::File(entry) => {
                    bytes.push(MODES.iter().take_while(|&&mode| mode != entry.mode).count() as u8);
                    bytes.extend(entry.size.to_le_bytes());
                    bytes.extend(entry.hash.as_bytes());
                }
                Child::Directory(digest) => {
                    bytes.push(MODES.len() as u8);
                    bytes.extend(digest.as_bytes());
                }
            }
        }
        bytes
    }

    /// Parses a node. Returns `None` if it is malformed, or has a name that source cannot have.
    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        match take(&mut bytes)? {
            [LEAF] => {}
            [INNER] if let (hashes @ [_, ..], []) = bytes.as_chunks() => {
                return Some(Self::Inner(hashes.iter().copied().map(Digest::from_bytes).collect()));
            }
            _ => return None,
        }
        let mut items = Vec::new();
        while !bytes.is_empty() {
            let len = u16::from_le_bytes(take(&mut bytes)?);
            let name = bytes.split_off(..usize::from(len)).filter(|name| is_source_name(name))?;
            let [tag] = take(&mut bytes)?;
            items.push(if let Some(&mode) = MODES.get(usize::from(tag)) {
                let size = u64::from_le_bytes(take(&mut bytes)?);
                (name.to_vec(), Child::File(Entry::new(mode, size, Digest::from_bytes(take(&mut bytes)?))))
            } else if usize::from(tag) == MODES.len() {
                ([name, b"/"].concat(), Child::Directory(Digest::from_bytes(take(&mut bytes)?)))
            } else {
                return None;
            });
        }
        Some(Self::Leaf(items))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Returns the ranges into which a list is cut, or `None` if it is short enough to be one node. `random_byte` gives a
/// byte of a hash that stands for the element at an index.
fn cuts(len: usize, random_byte: impl Fn(usize) -> u8) -> Option<Vec<Range<usize>>> {
    if len <= MAX_UNCUT {
        return None;
    }
    let (mut ranges, mut start) = (Vec::new(), 0);
    for end in 1..=len {
        // With at least two elements in a piece, each level is shorter than the one below it.
        let is_cut = end - start >= 2 && random_byte(end - 1).is_multiple_of(AVERAGE_PIECE);
        if is_cut || end - start == MAX_PIECE || end == len {
            ranges.push(start..end);
            start = end;
        }
    }
    Some(ranges)
}

/// Passes each node of a directory to `store` with its key, children before their parents.
pub(crate) fn for_each_node<E>(
    digest: Digest,
    items: &[Item],
    mut store: impl FnMut(Key, Node) -> Result<(), E>,
) -> Result<(), E> {
    let Some(ranges) = cuts(items.len(), |index| Digest::of(&items[index].0).as_bytes()[0]) else {
        return store(Key::Directory(digest), Node::Leaf(items.to_vec()));
    };
    let mut store_piece = |node: Node| {
        let hash = Digest::of(&node.encode());
        store(Key::Piece(hash), node).map(|()| hash)
    };
    let leaves = ranges.into_iter().map(|range| store_piece(Node::Leaf(items[range].to_vec())));
    let mut pieces = leaves.collect::<Result<Vec<_>, E>>()?;
    while let Some(ranges) = cuts(pieces.len(), |index| pieces[index].as_bytes()[0]) {
        let level = ranges.into_iter().map(|range| store_piece(Node::Inner(pieces[range].to_vec())));
        pieces = level.collect::<Result<_, E>>()?;
    }
    store(Key::Directory(digest), Node::Inner(pieces))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn file(name: &[u8], content: u32) -> Item {
        (name.to_vec(), Child::File(Entry::new(Mode::File, 4, Digest::of(&content.to_le_bytes()))))
    }

    #[test]
    fn a_name_that_could_leave_its_place_is_damage() {
        for name in [&b".."[..], b".", b"", b"/etc", b"a/b", b".git", b".hg", b"a\0"] {
            assert_eq!(Node::decode(&Node::Leaf(vec![file(name, 0)]).encode()), None, "{name:?}");
        }
        let sound = Node::Leaf(vec![file(b"..a\xff", 0), (b".github/".to_vec(), Child::Directory(Digest::of(b"")))]);
        assert_eq!(Node::decode(&sound.encode()), Some(sound));
    }

    #[test]
    fn an_edit_in_a_wide_directory_makes_few_new_nodes() {
        let nodes = |items: &[Item]| {
            let mut nodes = HashSet::new();
            let Ok(()) = for_each_node(digest_of(items), items, |key, node| {
                nodes.insert((key, node.encode().len()));
                Ok::<_, std::convert::Infallible>(())
            });
            nodes
        };
        let mut items: Vec<_> = (0..20_000).map(|index| file(format!("{index:05}").as_bytes(), index)).collect();
        let before = nodes(&items);
        items.remove(7000);
        items[15_000].1 = file(b"", 1).1;
        let new_bytes: usize = nodes(&items).difference(&before).map(|(_, len)| len).sum();
        assert!(before.len() > 400 && new_bytes < 30_000, "{new_bytes} new bytes");
    }

    proptest! {
        #[test]
        fn what_decodes_encodes_to_the_same_bytes(bytes in vec(prop_oneof![4 => 0..4u8, 1 => any::<u8>()], 0..200)) {
            prop_assert!(Node::decode(&bytes).is_none_or(|node| node.encode() == bytes));
        }
    }
}
