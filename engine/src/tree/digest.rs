//! Directory digests, recomputed only along the paths that changed.

use std::cmp::Reverse;

use arrayvec::ArrayVec;

use super::order::{Child, Position};
use super::wide::WIDE;
use super::{DirId, Flags, Tree};
use crate::entry::Digest;

/// BLAKE3 uses its widest vector code on inputs of 16 KiB, so children are gathered before they are hashed.
const GATHER: usize = 16 << 10;

/// Hashes a whole listing.
#[derive(Default)]
struct DigestBuilder {
    hasher: blake3::Hasher,
    gathered: ArrayVec<u8, GATHER>,
}

impl DigestBuilder {
    #[inline]
    fn write(&mut self, mut bytes: &[u8]) {
        while self.gathered.try_extend_from_slice(bytes).is_err() {
            let (fitting, rest) = bytes.split_at(self.gathered.remaining_capacity());
            self.gathered.extend(fitting.iter().copied());
            self.hasher.update(&self.gathered);
            self.gathered.clear();
            bytes = rest;
        }
    }

    /// The digest, unless there was no child. The builder is then ready for another directory.
    fn finish(&mut self) -> Option<Digest> {
        self.hasher.update(&self.gathered);
        let digest = (self.hasher.count() > 0).then(|| Digest::from_bytes(self.hasher.finalize().into()));
        self.gathered.clear();
        self.hasher.reset();
        digest
    }
}

impl<S> Tree<S> {
    /// The manifest's digest, as of the last [`Tree::settle`].
    pub fn digest(&self) -> Digest {
        self.dir(DirId::ROOT).digest.unwrap_or_else(|| Digest::of(b""))
    }

    pub(super) fn mark_stale(&mut self, mut id: DirId) {
        while !self.dir(id).flags.contains(Flags::STALE) {
            self.dir_mut(id).flags.insert(Flags::STALE);
            self.stale.push(id);
            id = self.dir(id).parent;
        }
    }

    /// The pieces of a child's line in its directory's listing, if it has one: `MODE SP NAME NUL HASH`.
    #[inline]
    pub(super) fn line(&self, child: Child) -> Option<[&[u8]; 5]> {
        let (mode, name, hash) = match child {
            Child::File(id) => (self.file(id).mode?.as_str(), self.file_name(id), &self.file(id).hash),
            Child::Dir(id) => ("40000", self.dir_name(id), self.dir(id).digest.as_ref()?),
        };
        Some([mode.as_bytes(), b" ", name, b"\0", hash.as_bytes()])
    }

    fn digest_of(&mut self, id: DirId, builder: &mut DigestBuilder) -> Option<Digest> {
        let dir = self.dir_mut(id);
        if let (mut wide, WIDE..) = (dir.wide.take(), dir.files.len() + dir.dirs.len())
            && let Some(digest) = self.refresh_wide(id, wide.get_or_insert_default())
        {
            self.dir_mut(id).wide = wide;
            return Some(digest);
        }
        let mut position = Position::default();
        while let Some(child) = self.next_child(id, &mut position) {
            if let Some(line) = self.line(child) {
                line.into_iter().for_each(|piece| builder.write(piece));
            }
        }
        builder.finish()
    }

    pub(super) fn refresh_digests(&mut self) {
        let mut stale = std::mem::take(&mut self.stale);
        stale.sort_unstable_by_key(|&id| Reverse(self.dir(id).depth));
        let mut builder = DigestBuilder::default();
        for id in stale.drain(..) {
            let digest = self.digest_of(id, &mut builder);
            let dir = self.dir_mut(id);
            dir.flags.remove(Flags::STALE);
            let (parent, moves) =
                (dir.parent, std::mem::replace(&mut dir.digest, digest).is_some() != digest.is_some());
            if id != DirId::ROOT {
                self.note_line(parent, Child::Dir(id), moves);
            }
        }
        self.stale = stale;
    }
}
