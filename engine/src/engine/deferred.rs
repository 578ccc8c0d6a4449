//! Events that were drained but not yet classified, because the rules in force made the step's budget run out.
//!
//! Nothing more is drained until these are done, so they are never more than one drain gives.

use crate::limits::{EVENT_BUFFER, MAX_NAME};
use crate::platform::Hint;
use crate::tree::DirId;

/// A record's header is the directory's id in four bytes, the name's length in two, and the hint. The name follows it.
const HEADER: usize = 7;

/// A queue of events, each on a name in a directory.
pub(super) struct DeferredEvents {
    records: Vec<u8>,
    /// Where the oldest record begins.
    start: usize,
}

impl DeferredEvents {
    /// Makes a queue with room for one drain of two kernel queues. Its pages cost nothing until they are used.
    pub(super) fn new() -> Self {
        Self { records: Vec::with_capacity(2 * EVENT_BUFFER), start: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Appends an event, whose name has at most [`MAX_NAME`] bytes.
    pub(super) fn push(&mut self, dir: DirId, name: &[u8], hint: Hint) {
        self.records.extend(dir.0.to_ne_bytes());
        self.records.extend((name.len() as u16).to_ne_bytes());
        self.records.push(hint.bits());
        self.records.extend_from_slice(name);
    }

    /// Takes the oldest event, and copies its name into `buffer`.
    pub(super) fn pop<'b>(&mut self, buffer: &'b mut [u8; MAX_NAME]) -> Option<(DirId, &'b [u8], Hint)> {
        let (&[a, b, c, d, low, high, hint], rest) = self.records[self.start..].split_first_chunk::<HEADER>()?;
        let name = &mut buffer[..u16::from_ne_bytes([low, high]).into()];
        name.copy_from_slice(&rest[..name.len()]);
        self.start += HEADER + name.len();
        if self.start == self.records.len() {
            self.records.clear();
            self.start = 0;
        }
        Some((DirId(u32::from_ne_bytes([a, b, c, d])), name, Hint::from_bits_retain(hint)))
    }
}
