//! Reads stored directories, each checked against its digest.

mod compare;
pub(crate) mod node;

use treewake_engine::limits::MAX_PATH;
use treewake_engine::{Digest, Entry};

pub use self::compare::Comparison;
pub(crate) use self::compare::ManifestComparer;
use self::node::{Child, Item, Node, digest_of};
use crate::error::{Result, unless_damaged};
use crate::store::{Key, Store};

/// No directory has more levels of pieces than this, so a deeper one is damaged.
const MAX_PIECE_DEPTH: usize = 16;

impl Store {
    /// Returns a directory's children, or `None` if it is not kept or is damaged. `prefix` is its path, with a final slash.
    pub(crate) fn read_directory(&self, prefix: &[u8], digest: Digest) -> Result<Option<Vec<Item>>> {
        let mut items = Vec::new();
        if self.read_items(Key::Directory(digest), MAX_PIECE_DEPTH, &mut items)? && digest_of(&items) == digest {
            let fits = |(name, _): &Item| prefix.len() + name.len() <= MAX_PATH;
            return Ok(items.iter().all(fits).then_some(items));
        }
        if unless_damaged(self.find(Key::Directory(digest)))?.is_some_and(|object| object.is_complete) {
            // A reader may have no right to write. The damage is then found again by the next one.
            let _ = self.write(|| self.distrust_directories());
        }
        Ok(None)
    }

    /// Appends the children that a node leads to. Returns false if a node is missing or damaged.
    fn read_items(&self, key: Key, depth_left: usize, items: &mut Vec<Item>) -> Result<bool> {
        let Some(data) = unless_damaged(self.find(key))?.and_then(|object| object.data) else { return Ok(false) };
        match self.read_chunk(data, 0)?.as_deref().and_then(Node::decode) {
            Some(Node::Leaf(leaf)) => {
                // With names that only ascend and no empty piece, no damaged node can be read over and over.
                let is_sound = items.last().into_iter().chain(&leaf).is_sorted_by(|a, b| a.0 < b.0)
                    && (!leaf.is_empty() || matches!(key, Key::Directory(_)));
                items.extend(leaf);
                Ok(is_sound)
            }
            Some(Node::Inner(pieces)) if depth_left > 0 => {
                for piece in pieces {
                    if !self.read_items(Key::Piece(piece), depth_left - 1, items)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}

/// An iterator over the files of a stored tree, in path order. It holds only the directories on the current path.
pub(crate) struct Walk<'a> {
    store: &'a Store,
    /// Each open directory's path with a final slash, and its children that have not been visited.
    stack: Vec<(Vec<u8>, std::vec::IntoIter<Item>)>,
    /// The paths, each with a final slash, of the directories that were passed over because they are missing or damaged.
    pub(crate) unknown: Vec<Vec<u8>>,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(store: &'a Store, digest: Digest) -> Self {
        let top = vec![(Vec::new(), Child::Directory(digest))];
        Self { store, stack: vec![(Vec::new(), top.into_iter())], unknown: Vec::new() }
    }

    pub(crate) fn next(&mut self) -> Result<Option<(Vec<u8>, Entry)>> {
        while let Some((prefix, children)) = self.stack.last_mut() {
            let Some((name, child)) = children.next() else {
                self.stack.pop();
                continue;
            };
            let path = [&prefix[..], &name].concat();
            match child {
                Child::File(entry) => return Ok(Some((path, entry))),
                Child::Directory(digest) => match self.store.read_directory(&path, digest)? {
                    Some(items) => self.stack.push((path, items.into_iter())),
                    None => self.unknown.push(path),
                },
            }
        }
        Ok(None)
    }
}
