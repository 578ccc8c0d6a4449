//! Directory digests, recomputed only along the paths that changed.

use super::order::{Child, Position};
use super::wide::WIDE;
use super::{DirId, Flags, Tree};
use crate::budget::{Budget, cost};
use crate::entry::Digest;
use crate::limits::MAX_NAME;

/// An upper bound on the length of the listing of a directory that is not wide.
pub(super) const MAX_NARROW_LISTING: usize = WIDE * (MAX_NAME + 64);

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

    /// Hashes the whole listing of a directory, unless that is empty.
    fn hash_listing(&mut self, id: DirId) -> Option<Digest> {
        let (mut listing, mut position) = (std::mem::take(&mut self.listing), Position::default());
        listing.clear();
        while let Some(child) = self.next_child(id, &mut position) {
            let Some([mode, space, name, nul, hash]) = self.line(child) else { continue };
            // The pieces are added one by one, and not in a loop, so that those of a fixed length need no call to copy them.
            listing.extend_from_slice(mode);
            listing.extend_from_slice(space);
            listing.extend_from_slice(name);
            listing.extend_from_slice(nul);
            listing.extend_from_slice(hash);
        }
        self.listing = listing;
        (!self.listing.is_empty()).then(|| Digest::of(&self.listing))
    }

    /// Brings digests up to date, children first, until the budget is spent. Returns whether all of them are.
    pub(super) fn refresh_digests(&mut self, budget: &mut Budget) -> bool {
        while let Some(&id) = self.stale.last() {
            if budget.is_spent() || !self.refresh_last_stale(id, budget) {
                return false;
            }
        }
        true
    }

    /// Works out the first digest of a directory that has just been filled, if no other must come before it.
    ///
    /// Its children are then still in the processor's cache, and the other threads still have work. A later edit only
    /// makes the digest out of date again.
    pub(crate) fn make_first_digest(&mut self, id: DirId, budget: &mut Budget) {
        let dir = self.dir(id);
        let is_narrow = dir.files.len() + dir.dirs.len() < WIDE;
        if is_narrow && dir.digest.is_none() && self.stale.last() == Some(&id) {
            self.refresh_last_stale(id, budget);
        }
    }

    /// Works on the digest of `id`, which is the last of the stale directories. Returns whether it is now up to date.
    fn refresh_last_stale(&mut self, id: DirId, budget: &mut Budget) -> bool {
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
            digest = self.hash_listing(id);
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
        true
    }
}
