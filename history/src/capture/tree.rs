//! Stores a tree from the bottom up, either from a whole manifest or as changes to a stored tree.

use std::collections::BTreeMap;

use treewake_engine::ledger::{self, PathChange};
use treewake_engine::{Digest, Entry};

use super::Capture;
use crate::error::Result;
use crate::present::Present;
use crate::store::Key;
use crate::tree::node::{Child, Item, Node, digest_of, for_each_node};

/// A directory whose children are being gathered. Its path ends in a slash, except the root's, which is empty.
type OpenDirectory = (Vec<u8>, Vec<Item>);

/// The stored tree that changes were to be applied to is missing or damaged.
pub(super) struct UnreadableBase;

impl Capture<'_> {
    /// Stores a directory and the contents of its files, unless all of that is stored already. Returns its digest.
    fn keep_directory(&mut self, prefix: &[u8], items: &[Item]) -> Result<Digest> {
        let digest = digest_of(items);
        if !self.store.is_complete(Key::Directory(digest))? {
            for_each_node(digest, items, |key, node| self.keep_node(prefix, key, &node))?;
        }
        self.progress.files += items.iter().filter(|(_, child)| matches!(child, Child::File(_))).count() as u64;
        self.report_progress().map(|()| digest)
    }

    fn keep_node(&mut self, prefix: &[u8], key: Key, node: &Node) -> Result<()> {
        if matches!(key, Key::Piece(_)) && self.store.is_complete(key)? {
            return Ok(());
        }
        if let Node::Leaf(items) = node {
            self.keep_files(prefix, items)?;
        }
        self.batch.add_node(key, node)?;
        self.flush_if_full()
    }

    /// Stores the whole manifest, and returns its digest. Only the directories on the current path are in memory.
    pub(super) fn keep_manifest(&mut self, present: &Present<'_, impl ledger::Store>) -> Result<Digest> {
        let (mut top, mut open) = (Vec::new(), Vec::new());
        present.for_each_file(|path, entry| self.add_to_open(&mut top, &mut open, path, entry))?;
        while !open.is_empty() {
            self.close_innermost(&mut top, &mut open)?;
        }
        self.keep_directory(b"", &top)
    }

    fn add_to_open(
        &mut self,
        top: &mut Vec<Item>,
        open: &mut Vec<OpenDirectory>,
        path: &[u8],
        entry: Entry,
    ) -> Result<()> {
        while open.last().is_some_and(|(prefix, _)| !path.starts_with(prefix)) {
            self.close_innermost(top, open)?;
        }
        let mut start = open.last().map_or(0, |(prefix, _)| prefix.len());
        while let Some(slash) = memchr::memchr(b'/', &path[start..]) {
            start += slash + 1;
            open.push((path[..start].to_vec(), Vec::new()));
        }
        open.last_mut().map_or(top, |(_, items)| items).push((path[start..].to_vec(), Child::File(entry)));
        Ok(())
    }

    fn close_innermost(&mut self, top: &mut Vec<Item>, open: &mut Vec<OpenDirectory>) -> Result<()> {
        let Some((prefix, items)) = open.pop() else { return Ok(()) };
        let digest = self.keep_directory(&prefix, &items)?;
        let (parent_len, siblings) = open.last_mut().map_or((0, top), |(parent, items)| (parent.len(), items));
        siblings.push((prefix[parent_len..].to_vec(), Child::Directory(digest)));
        Ok(())
    }

    /// Stores the tree that results from changes, which are in path order, to a stored one. Returns its digest.
    ///
    /// Only the directories on the changed paths are read, and those that lack something which may be there to keep now.
    pub(super) fn keep_changed(
        &mut self,
        base: Digest,
        changes: &[PathChange],
    ) -> Result<Result<Digest, UnreadableBase>> {
        let Some(mut frame) = self.open_frame(Vec::new(), Some(base), changes)? else { return Ok(Err(UnreadableBase)) };
        let mut parents = Vec::new();
        loop {
            if let Some((name, changes)) = frame.pending.pop() {
                let base = match frame.children.remove(&name) {
                    Some(Child::Directory(digest)) => Some(digest),
                    _ => None,
                };
                let prefix = [&frame.prefix[..], &name].concat();
                let Some(child) = self.open_frame(prefix, base, changes)? else { return Ok(Err(UnreadableBase)) };
                parents.push(std::mem::replace(&mut frame, child));
                continue;
            }
            let items: Vec<_> = frame.children.into_iter().collect();
            let Some(mut parent) = parents.pop() else { return self.keep_directory(b"", &items).map(Ok) };
            if !items.is_empty() {
                let digest = self.keep_directory(&frame.prefix, &items)?;
                parent.children.insert(frame.prefix[parent.prefix.len()..].to_vec(), Child::Directory(digest));
            }
            frame = parent;
        }
    }

    /// Reads a stored directory and applies the changes to its own files. Returns `None` if it cannot be read.
    fn open_frame<'c>(
        &self,
        prefix: Vec<u8>,
        base: Option<Digest>,
        mut changes: &'c [PathChange],
    ) -> Result<Option<Frame<'c>>> {
        let (mut children, mut pending) = (BTreeMap::new(), BTreeMap::new());
        if let Some(digest) = base {
            let Some(items) = self.store.read_directory(&prefix, digest)? else { return Ok(None) };
            if !self.store.is_complete(Key::Directory(digest))? {
                for (name, child) in &items {
                    if let Child::Directory(digest) = *child
                        && !self.store.is_complete(Key::Directory(digest))?
                    {
                        pending.insert(name.clone(), &changes[..0]);
                    }
                }
            }
            children = BTreeMap::from_iter(items);
        }
        while let Some(first) = changes.first() {
            let rest = &first.path[prefix.len()..];
            let mut count = 1;
            if let Some(slash) = memchr::memchr(b'/', rest) {
                let subdirectory = &first.path[..=prefix.len() + slash];
                count = changes.iter().take_while(|change| change.path.starts_with(subdirectory)).count();
                pending.insert(rest[..=slash].to_vec(), &changes[..count]);
            } else if let Some(entry) = first.new {
                children.insert(rest.to_vec(), Child::File(entry));
            } else {
                children.remove(rest);
            }
            changes = &changes[count..];
        }
        Ok(Some(Frame { prefix, children, pending: pending.into_iter().rev().collect() }))
    }
}

/// A directory to which changes are being applied.
struct Frame<'c> {
    prefix: Vec<u8>,
    children: BTreeMap<Vec<u8>, Child>,
    /// The subdirectories that are still to be worked out, each with the changes below it. The next one is last.
    pending: Vec<(Vec<u8>, &'c [PathChange])>,
}
