//! The journal's files, called *segments*. Each starts with the head before it, its *anchor*, and goes on with records that
//! a hash chain links. A record of any size is read and written through a small buffer.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use super::codec::{Get, Put};
use super::envelope::{check_title, title};
use super::head::{Head, Token};
use super::record::{MAX_CHANGE_LEN, RecordKind, parse, parse_change, write_change};
use super::staging::{StagedFile, discard};
use super::{Result, Store, StoreError, names};
use crate::entry::{Digest, Entry};
use crate::limits::READ_BUFFER;

const KIND: &str = "journal";
const PREFIX: &str = "journal-";
/// The bytes before a payload: its length, and that length's complement.
const PREAMBLE: u64 = 8 + 8;
/// The bytes around a payload: the preamble before it, and the chain's hash after it.
const FRAME: u64 = PREAMBLE + 32;
/// A payload is read in pieces of this size. The first holds all but a batch's changes, even the longest reason for an end.
const PAYLOAD_PIECE: usize = READ_BUFFER + 64;
/// The most bytes of one batch that a reader holds in memory.
const CHANGE_BUFFER: usize = 2 * MAX_CHANGE_LEN;

pub(super) fn segment_name(start: u64) -> String {
    format!("{PREFIX}{start:016x}")
}

/// Returns the offset at which each segment starts, in order.
pub(super) fn segments(store: &impl Store) -> Result<Vec<u64>> {
    let start = |name: &String| {
        u64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok().filter(|&start| segment_name(start) == *name)
    };
    let mut starts: Vec<_> = names(store)?.iter().filter_map(start).collect();
    starts.sort_unstable();
    Ok(starts)
}

fn header(anchor: &Head) -> Vec<u8> {
    let mut bytes = title(KIND).into_bytes();
    // Writing to memory cannot fail.
    let _ = anchor.write(&mut bytes);
    [&bytes[..], Digest::of(&bytes).as_bytes()].concat()
}

/// The reason why a segment has no next record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The file ends after a whole record.
    Clean,
    /// The last record is still being written, or never reached the disk.
    Torn,
    /// A record does not match its length or the hash chain.
    Damaged,
}

/// A record that matches the hash chain.
pub(super) struct VerifiedRecord {
    pub(super) time: i64,
    pub(super) kind: RecordKind,
    pub(super) changes: ChangeStream,
}

/// The changes of one batch that have not been taken yet. The next one is in memory, and the rest may still be in the file.
pub(super) struct ChangeStream {
    buffer: Vec<u8>,
    /// The length of the part of `buffer` that has been taken.
    taken: usize,
    /// The part of the file that has not been read into `buffer`.
    unread: std::ops::Range<u64>,
}

impl ChangeStream {
    pub(super) fn is_empty(&self) -> bool {
        self.taken == self.buffer.len()
    }

    /// Returns the next change's path. It is empty if the bytes are malformed, and taking the change then fails.
    pub(super) fn next_path(&self) -> &[u8] {
        let Some((len, rest)) = self.buffer[self.taken..].split_first_chunk() else { return b"" };
        rest.get(..u16::from_le_bytes(*len).into()).unwrap_or_default()
    }
}

/// Reads one segment from its start, or from a token in it.
pub(super) struct SegmentReader<R> {
    pub(super) name: String,
    reader: BufReader<R>,
    header_len: u64,
    /// Whether `reader` has been moved away from the next record, to read a batch's changes.
    is_displaced: bool,
    pub(super) anchor: Head,
    /// The head after the last record that was read. After [`Self::seek`], only its position is right.
    pub(super) head: Head,
    /// The journal offset at which the file ends.
    pub(super) limit: u64,
    pub(super) ending: Option<Ending>,
    piece: Vec<u8>,
}

impl<R: Read + Seek> SegmentReader<R> {
    pub(super) fn open(store: &impl Store<Reader = R>, start: u64) -> Result<Self> {
        let name = segment_name(start);
        let mut file = store.open(&name).map_err(StoreError::on(&name))?;
        let len =
            file.seek(SeekFrom::End(0)).and_then(|len| file.rewind().map(|()| len)).map_err(StoreError::on(&name))?;
        let mut reader = BufReader::with_capacity(READ_BUFFER / 4, file);
        check_title(&mut reader, &name, KIND)?;
        let anchor = Head::read(&mut reader).map_err(StoreError::on(&name))?;
        let (header, checksum) = (header(&anchor), reader.get_array::<32>().map_err(StoreError::on(&name))?);
        if !header.ends_with(&checksum) || anchor.end != start {
            return Err(StoreError::Damaged(name));
        }
        let header_len = header.len() as u64;
        let limit = start.saturating_add(len.saturating_sub(header_len));
        let piece = Vec::new();
        Ok(Self { name, reader, header_len, is_displaced: false, anchor, head: anchor, limit, ending: None, piece })
    }

    /// Skips to a token, right after opening. Returns false if the token is not of this segment.
    pub(super) fn seek(&mut self, token: Token) -> Result<bool> {
        if let Some(skip) = token.offset.checked_sub(self.anchor.end).and_then(|into| into.checked_sub(32))
            && token.offset <= self.limit
        {
            let chain = self.reader.seek_relative(skip as i64).and_then(|()| self.reader.get_digest());
            self.head.chain = chain.map_err(StoreError::on(&self.name))?;
            self.head.end = token.offset;
        }
        Ok(self.head.position() == token)
    }

    /// Reads and verifies the next record. After `None`, `ending` says why there is none.
    pub(super) fn next(&mut self) -> Result<Option<VerifiedRecord>> {
        if self.ending.is_some() {
            return Ok(None);
        }
        match self.read_record().map_err(StoreError::on(&self.name)) {
            Ok(Ok(record)) => return Ok(Some(record)),
            Ok(Err(ending)) => self.ending = Some(ending),
            Err(StoreError::Damaged(_)) => self.ending = Some(Ending::Damaged),
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Verifies all remaining records.
    pub(super) fn finish(&mut self) -> Result<Ending> {
        while self.next()?.is_some() {}
        Ok(self.ending.unwrap_or(Ending::Damaged))
    }

    fn read_record(&mut self) -> io::Result<std::result::Result<VerifiedRecord, Ending>> {
        let left = self.limit - self.head.end;
        if left < FRAME {
            return Ok(Err(if left == 0 { Ending::Clean } else { Ending::Torn }));
        }
        let file_offset = self.header_len + (self.head.end - self.anchor.end);
        if std::mem::take(&mut self.is_displaced) {
            self.reader.seek(SeekFrom::Start(file_offset))?;
        }
        let len = match (self.reader.get_u64()?, self.reader.get_u64()?) {
            // A power cut can leave a file longer than what reached it.
            (0, 0) => return Ok(Err(Ending::Torn)),
            (len, check) if len != !check => return Ok(Err(Ending::Damaged)),
            (len, _) if len > left - FRAME => return Ok(Err(Ending::Torn)),
            (len, _) => len,
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.head.chain.as_bytes());

        let mut read = self.read_piece(len, &mut hasher)?;
        let (time, kind, changes) = parse(&self.piece)?;
        let buffer = changes[..changes.len().min(CHANGE_BUFFER)].to_vec();
        let payload_start = file_offset + PREAMBLE;
        let unread = payload_start + read - (changes.len() - buffer.len()) as u64..payload_start + len;
        while read < len {
            read += self.read_piece(len - read, &mut hasher)?;
        }
        let chain = self.reader.get_digest()?;
        if hasher.finalize() != *chain.as_bytes() {
            return Ok(Err(Ending::Damaged));
        }
        self.head = kind.after(&self.head, time, self.head.end + FRAME + len, chain);
        Ok(Ok(VerifiedRecord { time, kind, changes: ChangeStream { buffer, taken: 0, unread } }))
    }

    /// Reads and hashes the next piece of a payload, of which `left` bytes remain. Returns the piece's length.
    fn read_piece(&mut self, left: u64, hasher: &mut blake3::Hasher) -> io::Result<u64> {
        self.piece.resize(left.min(PAYLOAD_PIECE as u64) as usize, 0);
        self.reader.read_exact(&mut self.piece)?;
        hasher.update(&self.piece);
        Ok(self.piece.len() as u64)
    }

    /// Takes the next change of one of this segment's batches, and returns its old and its new entry. Its path replaces
    /// the content of `path`.
    pub(super) fn take_change(
        &mut self,
        changes: &mut ChangeStream,
        path: &mut Vec<u8>,
    ) -> Result<(Option<Entry>, Option<Entry>)> {
        let mut rest = &changes.buffer[changes.taken..];
        let entries = parse_change(&mut rest, path).map_err(StoreError::on(&self.name))?;
        let left = rest.len();
        changes.taken = changes.buffer.len() - left;
        if left < MAX_CHANGE_LEN && !changes.unread.is_empty() {
            self.refill(changes).map_err(StoreError::on(&self.name))?;
        }
        Ok(entries)
    }

    fn refill(&mut self, changes: &mut ChangeStream) -> io::Result<()> {
        changes.buffer.drain(..std::mem::take(&mut changes.taken));
        let kept = changes.buffer.len();
        let more = (changes.unread.end - changes.unread.start).min((CHANGE_BUFFER - kept) as u64);
        changes.buffer.resize(kept + more as usize, 0);
        self.is_displaced = true;
        // Seeking empties the reader's own buffer, so the file can be read directly.
        self.reader.seek(SeekFrom::Start(changes.unread.start))?;
        changes.unread.start += more;
        self.reader.get_mut().read_exact(&mut changes.buffer[kept..])
    }

    /// Visits the path, the old entry and the new entry of each change in one of this segment's batches.
    pub(super) fn for_each_change(
        &mut self,
        mut changes: ChangeStream,
        mut visit: impl FnMut(&[u8], Option<Entry>, Option<Entry>),
    ) -> Result<()> {
        let mut path = Vec::new();
        while !changes.is_empty() {
            let (old, new) = self.take_change(&mut changes, &mut path)?;
            visit(&path, old, new);
        }
        Ok(())
    }
}

/// A record that is being appended. Until it is finished, readers take it for a torn one.
pub(super) struct OpenRecord {
    kind: RecordKind,
    time: i64,
    payload_len: u64,
    hasher: blake3::Hasher,
    /// The bytes that have not been written yet.
    buffer: Vec<u8>,
    /// The length of the part of `buffer` that is hashed already, or is no part of the payload.
    hashed: usize,
}

impl OpenRecord {
    fn hash_buffer(&mut self) {
        self.hasher.update(&self.buffer[self.hashed..]);
        self.hashed = self.buffer.len();
    }
}

/// Appends to the newest segment. After an error it must be made again with [`Self::resume`].
pub(super) struct SegmentWriter<W> {
    /// The journal offset at which the segment starts.
    pub(super) start: u64,
    pub(super) head: Head,
    pub(super) name: String,
    pub(super) file: W,
}

impl<W: Write> SegmentWriter<W> {
    /// Begins a segment under its temporary name. Nothing may be appended until the staged file has been committed.
    pub(super) fn stage(store: &impl Store<Writer = W>, anchor: Head) -> Result<(Self, StagedFile<W>)> {
        let name = segment_name(anchor.end);
        let mut staged = StagedFile::create(store, &name)?;
        let file = staged.file.write_all(&header(&anchor)).and_then(|()| store.duplicate(&staged.file));
        let file = file.map_err(|error| discard(store, &name, error))?;
        Ok((Self { start: anchor.end, head: anchor, name, file }, staged))
    }

    /// Opens the segment that starts at `start`, and cuts off whatever follows `head`.
    pub(super) fn resume(store: &impl Store<Writer = W>, start: u64, head: Head) -> Result<Self> {
        let name = segment_name(start);
        let file = store.append(&name, header(&head).len() as u64 + head.end - start).map_err(StoreError::on(&name))?;
        Ok(Self { start, head, name, file })
    }

    /// Appends a record that has no changes.
    pub(super) fn append(&mut self, kind: RecordKind, time: i64) -> Result<()> {
        self.finish(self.begin(kind, time, 0))
    }

    /// Begins a record whose changes will take `changes_len` bytes.
    pub(super) fn begin(&self, kind: RecordKind, time: i64, changes_len: u64) -> OpenRecord {
        let mut buffer = Vec::with_capacity(READ_BUFFER.min(changes_len as usize) + 128);
        buffer.resize(PREAMBLE as usize, 0);
        // Writing to memory cannot fail.
        let _ = kind.write(&mut buffer, time);
        let payload_len = buffer.len() as u64 - PREAMBLE + changes_len;
        let mut preamble = &mut buffer[..];
        let _ = preamble.put_u64(payload_len).and_then(|()| preamble.put_u64(!payload_len));
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.head.chain.as_bytes());
        OpenRecord { kind, time, payload_len, hasher, buffer, hashed: PREAMBLE as usize }
    }

    pub(super) fn add_change(
        &mut self,
        record: &mut OpenRecord,
        path: &[u8],
        old: Option<Entry>,
        new: Option<Entry>,
    ) -> Result<()> {
        if record.buffer.len() + MAX_CHANGE_LEN > READ_BUFFER {
            record.hash_buffer();
            self.file.write_all(&record.buffer).map_err(StoreError::on(&self.name))?;
            record.buffer.clear();
            record.hashed = 0;
        }
        write_change(&mut record.buffer, path, old, new).map_err(StoreError::on(&self.name))
    }

    pub(super) fn finish(&mut self, mut record: OpenRecord) -> Result<()> {
        record.hash_buffer();
        let chain = Digest::from_bytes(record.hasher.finalize().into());
        record.buffer.extend_from_slice(chain.as_bytes());
        self.file.write_all(&record.buffer).map_err(StoreError::on(&self.name))?;
        self.head = record.kind.after(&self.head, record.time, self.head.end + FRAME + record.payload_len, chain);
        Ok(())
    }
}

/// Opens the segment that holds a token, and skips to it. Returns `None` if the journal does not have the token.
pub(super) fn open_at<S: Store>(store: &S, token: Token) -> Result<Option<SegmentReader<S::Reader>>> {
    let Some(start) = segments(store)?.into_iter().rfind(|&start| start <= token.offset) else { return Ok(None) };
    let mut segment = match SegmentReader::open(store, start) {
        Err(error) if error.is_missing() => return Ok(None),
        opened => opened?,
    };
    Ok(segment.seek(token)?.then_some(segment))
}

/// Verifies the records between two positions, and passes each to `visit` with the index of its segment and the offset at
/// which it ends. Returns the segments that were read, or `None` if the journal does not have `from` at or before `until`.
pub(super) fn read_span<S: Store>(
    store: &S,
    from: Token,
    until: Token,
    mut visit: impl FnMut(VerifiedRecord, usize, u64),
) -> Result<Option<Vec<SegmentReader<S::Reader>>>> {
    if from.offset > until.offset {
        return Ok(None);
    }
    let Some(mut segment) = open_at(store, from)? else { return Ok(None) };
    let mut finished = Vec::new();
    while segment.head.end < until.offset {
        if let Some(record) = segment.next()? {
            visit(record, finished.len(), segment.head.end);
        } else {
            let next = open_successor(store, &segment)?;
            finished.push(std::mem::replace(&mut segment, next));
        }
    }
    if segment.head.position() != until {
        return Err(StoreError::Damaged(segment.name));
    }
    finished.push(segment);
    Ok(Some(finished))
}

/// Opens the segment that continues one which has been read to its end.
fn open_successor<S: Store>(store: &S, segment: &SegmentReader<S::Reader>) -> Result<SegmentReader<S::Reader>> {
    let damaged = || StoreError::Damaged(segment.name.clone());
    if segment.ending != Some(Ending::Clean) || segment.head.end == segment.anchor.end {
        return Err(damaged());
    }
    match SegmentReader::open(store, segment.head.end) {
        Ok(next) if next.anchor.position() == segment.head.position() => Ok(next),
        // Compaction removes the oldest segment first, so it has removed both.
        Err(error) if error.is_missing() && !segments(store)?.contains(&segment.anchor.end) => {
            Err(StoreError::Overtaken)
        }
        Err(error) if !error.is_missing() && !matches!(error, StoreError::Damaged(_)) => Err(error),
        _ => Err(damaged()),
    }
}
