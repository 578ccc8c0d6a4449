//! Directory digests, recomputed only along the paths that changed.

use arrayvec::ArrayVec;

use super::order::{Child, Position};
use super::wide::WIDE;
use super::{DirId, Flags, Tree};
use crate::budget::{Budget, cost};
use crate::entry::Digest;
use crate::limits::MAX_NAME;

/// BLAKE3 uses its widest vector code on inputs of 16 KiB, so children are gathered before they are hashed.
const GATHER: usize = 16 << 10;
/// An upper bound on the length of a child's line.
const MAX_LINE: usize = MAX_NAME + 64;

/// A hasher for a whole listing.
#[derive(Default)]
struct DigestBuilder {
    hasher: blake3::Hasher,
    gathered: ArrayVec<u8, { GATHER + MAX_LINE }>,
}

impl DigestBuilder {
    #[inline(always)]
    fn add_line(&mut self, [mode, space, name, nul, hash]: [&[u8]; 5]) {
        // The pieces are added one by one, and not in a loop, so that those of a fixed length need no call to copy them.
        let mut add = |piece| self.gathered.try_extend_from_slice(piece).expect("room for one more line");
        add(mode);
        add(space);
        add(name);
        add(nul);
        add(hash);
        if self.gathered.len() >= GATHER {
            self.hasher.update(&self.gathered[..GATHER]);
            self.gathered.drain(..GATHER);
        }
    }

    /// Returns the digest, unless there was no child. The builder is then ready for another directory.
    fn finish(&mut self) -> Option<Digest> {
        self.hasher.update(&self.gathered);
        let digest = (self.hasher.count() > 0).then(|| Digest::from_bytes(self.hasher.finalize().into()));
        self.gathered.clear();
        self.hasher.reset();
        digest
    }
}

impl<S> Tree<S> {
    /// Returns the manifest's digest, as of the last [`Tree::settle`].
    pub fn digest(&self) -> Digest {
        self.dir(DirId::ROOT).digest.unwrap_or_else(|| Digest::of(b""))
    }

    /// Marks the digests of a directory and of all above it as out of date.
    pub(super) fn mark_stale(&mut self, mut id: DirId) {
        let start = self.stale.len();
        while !self.dir(id).flags.contains(Flags::STALE) {
            self.dir_mut(id).flags.insert(Flags::STALE);
            self.stale.push(id);
            id = self.dir(id).parent;
        }
        self.stale[start..].reverse();
    }

    /// Returns the pieces of a child's line in its directory's listing, if it has one: `MODE SP NAME NUL HASH`.
    #[inline(always)]
    pub(super) fn line(&self, child: Child) -> Option<[&[u8]; 5]> {
        let (mode, name, hash) = match child {
            Child::File(id) => (self.file(id).mode()?.as_str(), self.file_name(id), &self.file(id).hash),
            Child::Dir(id) => ("40000", self.dir_name(id), self.dir(id).digest.as_ref()?),
        };
        Some([mode.as_bytes(), b" ", name, b"\0", hash.as_bytes()])
    }

    /// Hashes the whole listing of a directory.
    fn hash_listing(&self, id: DirId, builder: &mut DigestBuilder) -> Option<Digest> {
        let mut position = Position::default();
        while let Some(child) = self.next_child(id, &mut position) {
            if let Some(line) = self.line(child) {
                builder.add_line(line);
            }
        }
        builder.finish()
    }

    /// Brings digests up to date, children first, until the budget is spent. Returns whether all of them are.
    pub(super) fn refresh_digests(&mut self, budget: &mut Budget) -> bool {
        let mut builder = DigestBuilder::default();
        while let Some(&id) = self.stale.last() {
            if budget.is_spent() {
                return false;
            }
            let dir = self.dir_mut(id);
            let (children, wide) = (dir.files.len() + dir.dirs.len(), dir.wide.take());
            let mut digest = None;
            if children >= WIDE {
                let mut wide = wide.unwrap_or_default();
                if !self.refresh_wide(id, &mut wide, budget) {
                    self.dir_mut(id).wide = Some(wide);
                    return false;
                }
                digest = wide.digest();
                if digest.is_some() {
                    self.dir_mut(id).wide = Some(wide);
                }
            }
            if digest.is_none() {
                digest = self.hash_listing(id, &mut builder);
                budget.spend(cost::NODE + children * cost::LOOK);
            }
            self.stale.pop();
            let dir = self.dir_mut(id);
            dir.flags.remove(Flags::STALE);
            let old = std::mem::replace(&mut dir.digest, digest);
            let parent = dir.parent;
            if id != DirId::ROOT {
                self.note_line(parent, Child::Dir(id), old.is_some() != digest.is_some());
            }
        }
        true
    }
}
