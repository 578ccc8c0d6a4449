//! Snapshots: files that hold a whole manifest in path order. They are written and read as streams.

use std::io::{self, BufRead, Read, Write};
use std::num::NonZeroU64;

use super::codec::{Get, PathEncoder, Put, invalid, read_next_path};
use super::envelope::{self, Body, EnvelopeWriter};
use super::head::Head;
use super::staging::{StagedFile, discard};
use super::{Result, Store, StoreError};
use crate::entry::Entry;
use crate::limits::MAX_PATH;
use crate::platform::Fingerprint;
use crate::tree::CachedStat;

const KIND: &str = "snapshot";
/// An upper bound on a row's length: the longest path, and more than enough for the other fields.
const MAX_ROW_LEN: usize = MAX_PATH + 128;

/// Writes a snapshot under its temporary name. Rows must be added in path order.
pub(super) struct SnapshotWriter<W: Write> {
    envelope: EnvelopeWriter<W>,
    paths: PathEncoder,
}

impl<W: Write> SnapshotWriter<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, name: &str, head: &Head) -> Result<Self> {
        let mut envelope = EnvelopeWriter::create(store, name, KIND)?;
        head.write(&mut envelope.body).map_err(StoreError::on(name))?;
        Ok(Self { envelope, paths: PathEncoder::default() })
    }

    pub(super) fn add(
        &mut self,
        store: &impl Store,
        path: &[u8],
        entry: Entry,
        stat: Option<CachedStat>,
    ) -> Result<()> {
        self.write_row(path, entry, stat).map_err(|error| discard(store, &self.envelope.name, error))
    }

    fn write_row(&mut self, path: &[u8], entry: Entry, stat: Option<CachedStat>) -> io::Result<()> {
        let out = &mut self.envelope.body;
        self.paths.write(out, path)?;
        out.put_entry(Some(entry))?;
        let Some(CachedStat { fingerprint, inode, linked }) = stat else { return out.write_all(&[0]) };
        out.write_all(&[1 + u8::from(linked)])?;
        out.put_u64(fingerprint.0.get())?;
        out.write_all(&inode.to_le_bytes())
    }

    pub(super) fn finish(self, store: &impl Store) -> Result<StagedFile<W>> {
        self.envelope.finish(store)
    }
}

/// Reads a snapshot's head without verifying the checksum. A damaged token in it matches no other, so it does no harm.
pub(super) fn peek(store: &impl Store, name: &str) -> Result<Head> {
    Head::read(&mut envelope::open(store, name, KIND, false)?).map_err(StoreError::on(name))
}

/// A reader of a snapshot whose checksum has been verified.
pub(super) struct Snapshot<S: Store> {
    name: String,
    body: Body<S>,
    pub(super) head: Head,
    path: Vec<u8>,
    row: Option<(Entry, Option<CachedStat>)>,
}

impl<S: Store> Snapshot<S> {
    pub(super) fn open(store: &S, name: &str) -> Result<Self> {
        let mut body = envelope::open(store, name, KIND, true)?;
        let head = Head::read(&mut body).map_err(StoreError::on(name))?;
        let mut snapshot = Self { name: name.into(), body, head, path: Vec::new(), row: None };
        snapshot.advance().map(|()| snapshot)
    }

    /// Returns the current row, or `None` after the last one.
    pub(super) fn row(&self) -> Option<(&[u8], Entry, Option<CachedStat>)> {
        self.row.map(|(entry, cached_stat)| (&self.path[..], entry, cached_stat))
    }

    pub(super) fn advance(&mut self) -> Result<()> {
        self.row = self.read_row().map_err(StoreError::on(&self.name))?;
        Ok(())
    }

    fn read_row(&mut self) -> io::Result<Option<(Entry, Option<CachedStat>)>> {
        let buffered = self.body.fill_buf()?;
        match buffered.len() {
            0 => Ok(None),
            // Most rows are whole in the buffer, and a slice is read several times faster than a stream.
            len @ MAX_ROW_LEN.. => {
                let mut rest = buffered;
                let (row, left) = (parse_row(&mut rest, &mut self.path)?, rest.len());
                self.body.consume(len - left);
                Ok(Some(row))
            }
            _ => parse_row(&mut self.body, &mut self.path).map(Some),
        }
    }
}

/// Reads one row. `path` holds the previous row's path, and is replaced by this row's.
fn parse_row(input: &mut impl Read, path: &mut Vec<u8>) -> io::Result<(Entry, Option<CachedStat>)> {
    read_next_path(input, path)?;
    let entry = input.get_entry()?.ok_or_else(invalid)?;
    let [tag @ (1 | 2)] = input.get_array()? else { return Ok((entry, None)) };
    let fingerprint = Fingerprint(NonZeroU64::new(input.get_u64()?).ok_or_else(invalid)?);
    Ok((entry, Some(CachedStat { fingerprint, inode: u32::from_le_bytes(input.get_array()?), linked: tag == 2 })))
}
