//! A wide directory keeps BLAKE3's own tree over its listing, so that one edit hashes one leaf and the path above it.
//!
//! An edit leaves every line's length as it was. A line that comes or goes moves all that follow, and those leaves are
//! hashed again.

use arrayvec::ArrayVec;
use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};

use super::order::{Child, Position};
use super::{DirId, Tree};
use crate::budget::{Budget, cost};
use crate::entry::Digest;

/// The size of a leaf. It is a power of two of BLAKE3's chunks, and longer than any line.
const LEAF: usize = 4 << 10;
/// A directory with this many children is wide, and its lines fill more than one leaf. A narrower one is hashed whole
/// about as quickly.
pub(super) const WIDE: usize = 256;

/// Where one leaf begins in the listing.
#[derive(Clone, Copy)]
struct Leaf {
    /// The child whose line holds the leaf's first byte.
    first: Child,
    /// How many bytes of that child's line come before the leaf.
    skipped: u16,
    is_edited: bool,
}

/// The hash tree over one directory's listing.
#[derive(Default)]
pub(super) struct Wide {
    leaves: Vec<Leaf>,
    /// The leaves' hashes, and above each level those of its pairs. An odd one at a level's end goes up as it is.
    levels: Vec<Vec<ChainingValue>>,
    /// The indexes of the edited leaves. It has room for every leaf, so that an edit allocates nothing.
    edited: Vec<u32>,
    /// How many leaves still begin where they did. The others must be laid out again.
    valid: usize,
    /// Whether a line has come or gone since the leaves were laid out.
    has_moved: bool,
}

impl Wide {
    /// Has every leaf laid out again at the next refresh, because the ids of files have changed.
    pub(super) fn forget(&mut self) {
        self.valid = 0;
        self.has_moved = true;
    }

    /// Returns the directory's digest after a refresh, unless its listing fits in one leaf.
    pub(super) fn digest(&self) -> Option<Digest> {
        let [left, right] = self.levels.last()?.as_slice() else { return None };
        Some(Digest::from_bytes(merge_subtrees_root(left, right, Mode::Hash).into()))
    }

    /// Returns the hash of the pair at `2 * index` in a level.
    fn parent(&self, level: usize, index: usize) -> ChainingValue {
        match self.levels[level][2 * index..] {
            [ref left, ref right, ..] => merge_subtrees_non_root(left, right, Mode::Hash),
            _ => self.levels[level][2 * index],
        }
    }

    /// Sets one leaf's hash, and recomputes those above it.
    fn set_leaf(&mut self, mut index: usize, value: ChainingValue) {
        self.levels[0][index] = value;
        for level in 1..self.levels.len() {
            index /= 2;
            self.levels[level][index] = self.parent(level - 1, index);
        }
    }

    /// Brings all that is above the leaves from `from` on up to date, until two values are left.
    fn rebuild_above(&mut self, mut from: usize) {
        let mut level = 0;
        while self.levels[level].len() > 2 {
            self.levels.resize_with(self.levels.len().max(level + 2), Vec::new);
            from = (from / 2).min(self.levels[level + 1].len());
            self.levels[level + 1].truncate(from);
            for index in from..self.levels[level].len().div_ceil(2) {
                let value = self.parent(level, index);
                self.levels[level + 1].push(value);
            }
            level += 1;
        }
        self.levels.truncate(level + 1);
    }
}

/// A reader that cuts a directory's listing into leaves.
struct Reader<'a, S> {
    tree: &'a Tree<S>,
    dir: DirId,
    position: Position,
    /// Where the next leaf begins, if there is one.
    next: Option<(Child, usize)>,
}

impl<'a, S> Reader<'a, S> {
    fn new(tree: &'a Tree<S>, dir: DirId, at: Option<&Leaf>) -> Self {
        let position = at.map_or_else(Position::default, |leaf| tree.position_of(dir, leaf.first));
        let mut reader = Self { tree, dir, position, next: None };
        reader.next = reader.next_line().map(|child| (child, at.map_or(0, |leaf| leaf.skipped.into())));
        reader
    }

    /// Returns the next child that has a line.
    fn next_line(&mut self) -> Option<Child> {
        std::iter::from_fn(|| self.tree.next_child(self.dir, &mut self.position))
            .find(|&child| self.tree.line(child).is_some())
    }

    /// Hashes the next leaf, which is the one at `index`. Returns `None` at the end of the listing.
    fn read(&mut self, index: usize) -> Option<(Leaf, ChainingValue)> {
        let (first, skipped) = self.next?;
        let mut bytes = ArrayVec::<u8, { 2 * LEAF }>::new();
        let (start, end) = (skipped, skipped + LEAF);
        while bytes.len() < end
            && let Some((child, _)) = self.next
        {
            let line_start = bytes.len();
            for piece in self.tree.line(child)? {
                bytes.try_extend_from_slice(piece).ok()?;
            }
            self.next = if bytes.len() > end {
                Some((child, end - line_start))
            } else {
                self.next_line().map(|child| (child, 0))
            };
        }
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset((index * LEAF) as u64).update(&bytes[start..end.min(bytes.len())]);
        Some((Leaf { first, skipped: skipped as u16, is_edited: false }, hasher.finalize_non_root()))
    }
}

impl<S> Tree<S> {
    /// Notes that a child's line has changed or, with `moves`, has come or gone.
    #[inline]
    pub(super) fn note_line(&mut self, dir: DirId, child: Child, moves: bool) {
        let Some(mut wide) = self.dir_mut(dir).wide.take() else { return };
        let leaves = &wide.leaves[..wide.valid];
        let before = leaves.partition_point(|leaf| self.compare_children(leaf.first, child).is_lt());
        // The line lies in the last leaf that begins before it, and in the next if that begins with it.
        let last = before + usize::from(leaves.get(before).is_some_and(|leaf| leaf.first == child));
        if moves {
            // The leaf that the new layout starts from must keep its first line.
            wide.valid = before;
            wide.has_moved = true;
        } else {
            for index in before.saturating_sub(1)..last {
                if !std::mem::replace(&mut wide.leaves[index].is_edited, true) {
                    wide.edited.push(index as u32);
                }
            }
        }
        self.dir_mut(dir).wide = Some(wide);
    }

    /// Hashes the leaves that are out of date until the budget is spent, and returns whether none is left.
    pub(super) fn refresh_wide(&self, dir: DirId, wide: &mut Wide, budget: &mut Budget) -> bool {
        wide.has_moved |= wide.leaves.is_empty();
        let kept = if wide.has_moved { wide.valid.saturating_sub(1) } else { wide.leaves.len() };
        while let Some(index) = wide.edited.pop().map(|index| index as usize) {
            if index >= kept {
                continue;
            }
            let Some((leaf, value)) = Reader::new(self, dir, Some(&wide.leaves[index])).read(index) else {
                // Without leaves there is no digest, and the caller hashes the listing whole.
                *wide = Wide::default();
                return true;
            };
            wide.leaves[index] = leaf;
            wide.set_leaf(index, value);
            budget.spend(cost::LEAF);
            if budget.is_spent() {
                return false;
            }
        }
        if wide.has_moved {
            let mut reader = Reader::new(self, dir, wide.leaves[..wide.valid].last());
            wide.levels.resize_with(wide.levels.len().max(1), Vec::new);
            wide.leaves.truncate(kept);
            wide.levels[0].truncate(kept);
            // A slice begins with the last leaf of the one before, so it must hash at least two.
            while (!budget.is_spent() || wide.leaves.len() < kept + 2)
                && let Some((leaf, value)) = reader.read(wide.leaves.len())
            {
                wide.leaves.push(leaf);
                wide.levels[0].push(value);
                budget.spend(cost::LEAF);
            }
            wide.rebuild_above(kept);
            wide.edited.reserve(wide.leaves.len());
            wide.valid = wide.leaves.len();
            wide.has_moved = reader.next.is_some();
        }
        !wide.has_moved
    }
}
