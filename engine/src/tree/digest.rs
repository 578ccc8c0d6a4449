//! Directory digests, recomputed only along the paths that changed.

use std::cmp::Reverse;

use arrayvec::ArrayVec;

use super::order::{Child, Position};
use super::{DirId, Flags, Tree};
use crate::entry::{Digest, Mode};

/// BLAKE3 uses its widest vector code on inputs of 16 KiB, so children are gathered before they are hashed.
const GATHER: usize = 16 << 10;

/// Computes a directory's digest: the BLAKE3 of `MODE SP NAME NUL HASH` for each child, in order.
#[derive(Default)]
pub struct DigestBuilder {
    hasher: blake3::Hasher,
    gathered: ArrayVec<u8, GATHER>,
}

impl DigestBuilder {
    /// Adds a file, or with no mode a directory.
    pub fn add(&mut self, mode: Option<Mode>, name: &[u8], hash: &Digest) {
        let mode = mode.map_or("40000", Mode::as_str);
        for piece in [mode.as_bytes(), b" ", name, b"\0", hash.as_bytes()] {
            self.write(piece);
        }
    }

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
    pub fn finish(&mut self) -> Option<Digest> {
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

    pub(super) fn refresh_digests(&mut self) {
        let mut stale = std::mem::take(&mut self.stale);
        stale.sort_unstable_by_key(|&id| Reverse(self.dir(id).depth));
        let mut builder = DigestBuilder::default();
        for id in stale.drain(..) {
            let mut position = Position::default();
            while let Some(child) = self.next_child(id, &mut position) {
                match child {
                    Child::File(file) => {
                        if let Some(entry) = self.file(file).entry() {
                            builder.add(Some(entry.mode), self.file_name(file), &entry.hash);
                        }
                    }
                    Child::Dir(dir) => {
                        if let Some(digest) = &self.dir(dir).digest {
                            builder.add(None, self.dir_name(dir), digest);
                        }
                    }
                }
            }
            let dir = self.dir_mut(id);
            dir.digest = builder.finish();
            dir.flags.remove(Flags::STALE);
        }
        self.stale = stale;
    }
}
