//! Reads a span of the journal path by path instead of batch by batch.
//!
//! Each batch is sorted by path, so this is a k-way merge. It holds a few kilobytes of each batch at most, which is why a
//! batch of any size costs neither the helper nor a client its size in memory.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{Read, Seek};

use super::head::Token;
use super::journal::{ChangeStream, SegmentReader, read_span};
use super::{Result, Store};
use crate::entry::Entry;

/// A batch that has changes left.
struct Batch {
    changes: ChangeStream,
    /// The index of its segment.
    segment: usize,
    /// The journal offset at which it ends.
    end: u64,
}

/// The order is reversed, so that the heap's top is the first path and, for one path, the earliest batch.
impl Ord for Batch {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.changes.next_path(), other.end).cmp(&(self.changes.next_path(), self.end))
    }
}

impl PartialOrd for Batch {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Batch {}

/// The paths that a span of the journal touched, in order, each with its entry at chosen offsets and at the span's end.
pub(super) struct TouchedPaths<R> {
    segments: Vec<SegmentReader<R>>,
    batches: BinaryHeap<Batch>,
    offsets: Vec<u64>,
    /// The current path. It is empty after the last one.
    path: Vec<u8>,
    /// The current path's entry at each of `offsets`.
    entries: Vec<Option<Entry>>,
    last: Option<Entry>,
}

impl<R: Read + Seek> TouchedPaths<R> {
    /// Opens the span between two positions. Returns `None` if the journal does not have `from` at or before `until`.
    pub(super) fn open(store: &impl Store<Reader = R>, from: Token, until: Token) -> Result<Option<Self>> {
        Self::open_with_offsets(store, from, until, vec![from.offset])
    }

    /// Opens a span to look up entries at several offsets in it, which must be sorted.
    pub(super) fn open_with_offsets(
        store: &impl Store<Reader = R>,
        from: Token,
        until: Token,
        offsets: Vec<u64>,
    ) -> Result<Option<Self>> {
        let mut batches = Vec::new();
        let segments = read_span(store, from, until, |record, segment, end| {
            if !record.changes.is_empty() {
                batches.push(Batch { changes: record.changes, segment, end });
            }
        })?;
        let Some(segments) = segments else { return Ok(None) };
        let mut paths = Self { segments, batches: batches.into(), offsets, ..Self::empty() };
        paths.advance()?;
        Ok(Some(paths))
    }

    /// Returns a span that touched nothing.
    pub(super) fn empty() -> Self {
        let (segments, batches, offsets, path, entries) = Default::default();
        Self { segments, batches, offsets, path, entries, last: None }
    }

    /// Returns the current path, or `None` after the last one.
    pub(super) fn path(&self) -> Option<&[u8]> {
        if self.path.is_empty() { None } else { Some(&self.path) }
    }

    /// Returns the current path's entry at the offset with this index.
    pub(super) fn entry_at(&self, index: usize) -> Option<Entry> {
        self.entries[index]
    }

    /// Returns the current path's entry at the span's end.
    pub(super) fn last_entry(&self) -> Option<Entry> {
        self.last
    }

    /// Moves to the next path.
    pub(super) fn advance(&mut self) -> Result<()> {
        self.path.clear();
        self.entries.clear();
        while let Some(mut batch) = self.batches.peek_mut() {
            if !self.path.is_empty() && batch.changes.next_path() != self.path {
                break;
            }
            let (old, new) = self.segments[batch.segment].take_change(&mut batch.changes, &mut self.path)?;
            // The old entry held at every offset between the previous change of this path and this one.
            let before = self.offsets.partition_point(|&offset| offset < batch.end);
            self.entries.resize(before.max(self.entries.len()), old);
            self.last = new;
            if batch.changes.is_empty() {
                PeekMut::pop(batch);
            }
        }
        self.entries.resize(self.offsets.len(), self.last);
        Ok(())
    }
}

/// Returns the order of two streams' current paths, or `None` if both have ended. A stream that has ended comes last.
pub(super) fn compare_heads(a: Option<&[u8]>, b: Option<&[u8]>) -> Option<Ordering> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.cmp(b)),
        (Some(_), None) => Some(Ordering::Less),
        (None, Some(_)) => Some(Ordering::Greater),
        (None, None) => None,
    }
}
