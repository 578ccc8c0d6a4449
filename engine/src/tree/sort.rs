//! A quicksort that can stop after any comparison and go on in the next step. It sorts in place.

use std::cmp::Ordering;
use std::ops::Range;

use crate::budget::{Budget, cost};

/// How far the partition of a range has come. The pivot is at the range's start.
struct Partition {
    range: Range<usize>,
    /// The items after the pivot and before this index are less than it.
    boundary: usize,
    /// The first item that has not been compared yet.
    next: usize,
}

/// How far a sort has come.
#[derive(Default)]
pub(super) struct Sort {
    /// The ranges that are still unsorted. Taking the shorter half first keeps them fewer than a length has bits.
    ranges: Vec<Range<usize>>,
    partition: Option<Partition>,
    /// How many pivots have been picked.
    pivots: u64,
}

impl Sort {
    /// Makes a sort that will never have to allocate.
    pub(super) fn new() -> Self {
        Self { ranges: Vec::with_capacity(usize::BITS as usize), ..Self::default() }
    }

    /// Begins to sort `len` items, no two of which may be equal.
    pub(super) fn start(&mut self, len: usize) {
        self.ranges.push(0..len);
    }

    /// Sorts until the budget is spent, and returns whether the items are in order.
    pub(super) fn advance<T>(
        &mut self,
        items: &mut [T],
        budget: &mut Budget,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> bool {
        while !budget.is_spent() {
            if let Some(Partition { range, boundary, next }) = &mut self.partition {
                if *next < range.end {
                    if compare(&items[*next], &items[range.start]).is_lt() {
                        items.swap(*next, *boundary);
                        *boundary += 1;
                    }
                    *next += 1;
                    budget.spend(cost::LOOK);
                } else {
                    items.swap(range.start, *boundary - 1);
                    let (low, high) = (range.start..*boundary - 1, *boundary..range.end);
                    self.ranges.extend(if low.len() > high.len() { [low, high] } else { [high, low] });
                    self.partition = None;
                }
                continue;
            }
            let Some(range) = self.ranges.pop() else { break };
            let comparisons = range.len() * range.len().max(1).ilog2() as usize;
            if comparisons * cost::LOOK <= budget.size() {
                items[range].sort_unstable_by(&compare);
                budget.spend(comparisons * cost::LOOK);
            } else {
                // The pivots are scattered, so that no usual order of changes gives a bad one every time.
                self.pivots += 1;
                let offset = (self.pivots.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % range.len();
                items.swap(range.start, range.start + offset);
                self.partition = Some(Partition { boundary: range.start + 1, next: range.start + 1, range });
            }
        }
        self.ranges.is_empty() && self.partition.is_none()
    }
}
