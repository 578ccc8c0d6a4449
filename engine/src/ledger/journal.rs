//! The journal's segments. Each starts with the head before it, its *anchor*, and goes on with chained records.

use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use super::codec::{Get, Hashing, Put};
use super::envelope::{check_title, replace, title};
use super::head::{Head, Token};
use super::record::{Record, RecordKind, parse, parse_changes};
use super::{Result, Store, StoreError, names};
use crate::entry::Digest;
use crate::limits::READ_BUFFER;

const KIND: &str = "journal";
const PREFIX: &str = "journal-";
/// A record's length and that length's complement before it, and the chain's hash after it.
const FRAME: u64 = 8 + 8 + 32;

pub(super) fn segment_name(start: u64) -> String {
    format!("{PREFIX}{start:016x}")
}

/// Where each segment starts, in order.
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

/// Why a segment has no next record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Clean,
    /// The last record was being written, or never reached the disk.
    Torn,
    Damaged,
}

pub(super) struct SegmentReader<R> {
    pub(super) name: String,
    reader: BufReader<R>,
    pub(super) anchor: Head,
    /// After [`Self::seek`], only its place is right.
    pub(super) head: Head,
    /// Where the file ends, as an offset in the journal.
    pub(super) limit: u64,
    pub(super) ending: Option<Ending>,
    payload: Vec<u8>,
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
        let limit = start.saturating_add(len.saturating_sub(header.len() as u64));
        Ok(Self { name, reader, anchor, head: anchor, limit, ending: None, payload: Vec::new() })
    }

    /// Goes on from a token, right after opening. Returns false if it is not of this segment.
    pub(super) fn seek(&mut self, token: Token) -> Result<bool> {
        if let Some(skip) = token.offset.checked_sub(self.anchor.end).and_then(|into| into.checked_sub(32))
            && token.offset <= self.limit
        {
            let chain = self.reader.seek_relative(skip as i64).and_then(|()| self.reader.get_digest());
            (self.head.end, self.head.chain) = (token.offset, chain.map_err(StoreError::on(&self.name))?);
        }
        Ok(self.head.position() == token)
    }

    /// The next record, checked against the chain. Its changes are left out unless they are `wanted`.
    pub(super) fn next(&mut self, wanted: bool) -> Result<Option<Record>> {
        if self.ending.is_some() {
            return Ok(None);
        }
        match self.read_record(wanted) {
            Ok(Ok(record)) => {
                self.head = record.head;
                return Ok(Some(record));
            }
            Ok(Err(ending)) => self.ending = Some(ending),
            Err(error) => match StoreError::on(&self.name)(error) {
                StoreError::Damaged(_) => self.ending = Some(Ending::Damaged),
                error => return Err(error),
            },
        }
        Ok(None)
    }

    /// Checks the rest.
    pub(super) fn finish(&mut self) -> Result<Ending> {
        while self.next(false)?.is_some() {}
        Ok(self.ending.unwrap_or(Ending::Damaged))
    }

    fn read_record(&mut self, wanted: bool) -> io::Result<std::result::Result<Record, Ending>> {
        let left = self.limit - self.head.end;
        if left < FRAME {
            return Ok(Err(if left == 0 { Ending::Clean } else { Ending::Torn }));
        }
        let len = match (self.reader.get_u64()?, self.reader.get_u64()?) {
            // A power cut can leave a file longer than what reached it.
            (0, 0) => return Ok(Err(Ending::Torn)),
            (len, check) if len != !check => return Ok(Err(Ending::Damaged)),
            (len, _) if len > left - FRAME => return Ok(Err(Ending::Torn)),
            (len, _) => len,
        };
        self.payload.resize(len as usize, 0);
        self.reader.read_exact(&mut self.payload)?;
        let chain = self.reader.get_digest()?;
        if blake3::Hasher::new().update(self.head.chain.as_bytes()).update(&self.payload).finalize()
            != *chain.as_bytes()
        {
            return Ok(Err(Ending::Damaged));
        }
        let (time, kind, changes) = parse(&self.payload)?;
        let head = kind.after(&self.head, time, self.head.end + FRAME + len, chain);
        Ok(Ok(Record { time, kind, changes: if wanted { parse_changes(changes)? } else { Vec::new() }, head }))
    }
}

/// The newest segment, open at its end. After an error it must not be used again.
pub(super) struct SegmentWriter<W> {
    pub(super) start: u64,
    pub(super) head: Head,
    name: String,
    file: W,
}

/// Counts what is written to it.
struct Length(u64);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Write> SegmentWriter<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, anchor: Head) -> Result<Self> {
        replace(store, &segment_name(anchor.end), |file| file.write_all(&header(&anchor)))?;
        Self::resume(store, anchor.end, anchor)
    }

    /// Drops whatever follows `head`.
    pub(super) fn resume(store: &impl Store<Writer = W>, start: u64, head: Head) -> Result<Self> {
        let name = segment_name(start);
        let file = store.append(&name, header(&head).len() as u64 + head.end - start).map_err(StoreError::on(&name))?;
        Ok(Self { start, head, name, file })
    }

    /// `changes` is called twice, first to measure, so that a batch of any size needs one small buffer.
    pub(super) fn append(
        &mut self,
        kind: &RecordKind,
        time: i64,
        changes: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let payload = |out: &mut dyn Write| kind.write(out, time).and_then(|()| changes(out));
        let mut append = || {
            let mut len = Length(0);
            payload(&mut len)?;
            let mut out = BufWriter::with_capacity(READ_BUFFER.min((len.0 + FRAME) as usize), &mut self.file);
            out.put_u64(len.0).and_then(|()| out.put_u64(!len.0))?;
            let mut chained = Hashing { inner: out, hasher: blake3::Hasher::new() };
            chained.hasher.update(self.head.chain.as_bytes());
            payload(&mut chained)?;
            let chain = Digest::from_bytes(chained.hasher.finalize().into());
            chained.inner.write_all(chain.as_bytes()).and_then(|()| chained.inner.flush())?;
            Ok(kind.after(&self.head, time, self.head.end + FRAME + len.0, chain))
        };
        self.head = append().map_err(StoreError::on(&self.name))?;
        Ok(())
    }

    pub(super) fn sync(&mut self, store: &impl Store<Writer = W>) -> Result<()> {
        store.sync(&mut self.file).map_err(StoreError::on(&self.name))
    }

    pub(super) fn sync_later(&mut self, store: &impl Store<Writer = W>) {
        store.sync_later(&mut self.file);
    }
}
