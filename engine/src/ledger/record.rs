//! The journal's records, and the encoding of their payloads.

use std::io::{self, Write};

use super::codec::{Get, Put, check_path, invalid};
use super::head::{Head, Token};
use crate::entry::{Digest, Entry};
use crate::limits::MAX_PATH;

/// The length of a present entry: its mode, size and hash.
const ENTRY_LEN: usize = 1 + 8 + 32;
/// The greatest length of one encoded change.
pub(super) const MAX_CHANGE_LEN: usize = 2 + MAX_PATH + 2 * ENTRY_LEN;

/// One path's net change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathChange {
    /// The path, relative to the root.
    pub path: Vec<u8>,
    /// The entry before the change, or `None` if the path was added.
    pub old: Option<Entry>,
    /// The entry after the change, or `None` if the path was removed.
    pub new: Option<Entry>,
}

/// The kind of a record, with its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// A batch of changes.
    Changes {
        /// Whether the batch came after the seal.
        late: bool,
        /// The manifest's digest after the batch.
        digest: Digest,
        /// How many files the manifest has after the batch.
        files: u64,
    },
    /// The manifest was sealed.
    Sealed,
    /// A helper with this pid started.
    Started(u32),
    /// A helper ended, for this reason.
    Ended(String),
}

/// One record of the journal.
#[derive(Clone, Debug)]
pub struct Record {
    /// The time at which the record was written, in nanoseconds since the Unix epoch.
    pub time: i64,
    /// The record's kind.
    pub kind: RecordKind,
    /// A batch's changes, in path order.
    pub changes: Vec<PathChange>,
    /// The summary of the journal up to and including this record.
    pub head: Head,
}

impl RecordKind {
    /// Writes a record's start. A batch's changes follow it, to the record's end.
    pub(super) fn write(&self, out: &mut impl Write, time: i64) -> io::Result<()> {
        out.put_u64(time as u64)?;
        match self {
            Self::Changes { late, digest, files } => {
                out.write_all(&[1, u8::from(*late)])?;
                out.write_all(digest.as_bytes()).and_then(|()| out.put_u64(*files))
            }
            Self::Sealed => out.write_all(&[2]),
            Self::Started(pid) => out.write_all(&[3]).and_then(|()| out.write_all(&pid.to_le_bytes())),
            Self::Ended(reason) => out.write_all(&[4]).and_then(|()| out.put_bytes(reason.as_bytes())),
        }
    }

    /// Returns the head after a record of this kind that ends at `end` with the hash `chain`.
    pub(super) fn after(&self, before: &Head, time: i64, end: u64, chain: Digest) -> Head {
        let mut head = Head { end, chain, ..*before };
        match *self {
            Self::Changes { late, digest, files } => {
                head.token = Token::at(end, &chain);
                head.digest = digest;
                head.files = files;
                head.quarantined |= late;
                if !late {
                    head.seq = head.seq.saturating_add(1);
                    head.last_change = Some(time);
                }
            }
            Self::Sealed => head.sealed = true,
            Self::Started(_) => {
                head.incarnation = head.incarnation.saturating_add(1);
                head.running = true;
            }
            Self::Ended(_) => head.running = false,
        }
        head
    }
}

pub(super) fn write_change(
    out: &mut impl Write,
    path: &[u8],
    old: Option<Entry>,
    new: Option<Entry>,
) -> io::Result<()> {
    out.put_bytes(path)?;
    out.put_entry(old)?;
    out.put_entry(new)
}

/// Returns how many bytes [`write_change`] writes.
pub(super) fn change_len(path: &[u8], old: Option<Entry>, new: Option<Entry>) -> u64 {
    let entry_len = |entry: Option<Entry>| if entry.is_some() { ENTRY_LEN } else { 1 };
    (2 + path.len() + entry_len(old) + entry_len(new)) as u64
}

/// Splits a record into its time, its kind, and the bytes of its changes.
pub(super) fn parse(mut payload: &[u8]) -> io::Result<(i64, RecordKind, &[u8])> {
    let time = payload.get_u64()? as i64;
    let kind = match payload.get_array()? {
        [1] => {
            RecordKind::Changes { late: payload.get_flag()?, digest: payload.get_digest()?, files: payload.get_u64()? }
        }
        [2] => RecordKind::Sealed,
        [3] => RecordKind::Started(u32::from_le_bytes(payload.get_array()?)),
        [4] => {
            let mut reason = Vec::new();
            payload.get_bytes(&mut reason)?;
            RecordKind::Ended(String::from_utf8_lossy(&reason).into_owned())
        }
        _ => return Err(invalid()),
    };
    Ok((time, kind, payload))
}

/// Takes one change off the start of `bytes`. Its path replaces the content of `path`.
pub(super) fn parse_change(bytes: &mut &[u8], path: &mut Vec<u8>) -> io::Result<(Option<Entry>, Option<Entry>)> {
    path.clear();
    bytes.get_bytes(path)?;
    check_path(path)?;
    Ok((bytes.get_entry()?, bytes.get_entry()?))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_are_a_record_or_an_error(bytes in vec(prop_oneof![3 => 0..5u8, 1 => any::<u8>()], 0..200)) {
            let (mut rest, mut path) = (parse(&bytes).map(|(_, _, rest)| rest).unwrap_or_default(), Vec::new());
            while let (before, Ok((old, new))) = (rest.len(), parse_change(&mut rest, &mut path)) {
                prop_assert!(!path.is_empty() && change_len(&path, old, new) == (before - rest.len()) as u64);
            }
        }
    }
}
