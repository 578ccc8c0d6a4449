//! Snapshots: files that hold a whole manifest in path order. They are written and read as streams.

use std::io::{self, BufRead, Read, Write};
use std::num::NonZeroU64;

use super::codec::{Get, PathEncoder, Put, invalid, read_next_path};
use super::envelope::{self, Body, EnvelopeWriter};
use super::head::Head;
use super::staging::{StagedFile, discard};
use super::{Result, Store, StoreError};
use crate::entry::{Digest, Entry, Mode};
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
    row: Row,
    has_ended: bool,
}

impl<S: Store> Snapshot<S> {
    pub(super) fn open(store: &S, name: &str) -> Result<Self> {
        let mut body = envelope::open(store, name, KIND, true)?;
        let head = Head::read(&mut body).map_err(StoreError::on(name))?;
        let row =
            Row { path: Vec::new(), entry: Entry::new(Mode::File, 0, Digest::from_bytes([0; 32])), cached_stat: None };
        let mut snapshot = Self { name: name.into(), body, head, row, has_ended: false };
        snapshot.advance().map(|()| snapshot)
    }

    /// Returns the current row, or `None` after the last one.
    pub(super) fn row(&self) -> Option<(&[u8], Entry, Option<CachedStat>)> {
        (!self.has_ended).then_some((&self.row.path, self.row.entry, self.row.cached_stat))
    }

    pub(super) fn advance(&mut self) -> Result<()> {
        self.read_row().map_err(StoreError::on(&self.name))
    }

    fn read_row(&mut self) -> io::Result<()> {
        let buffered = self.body.fill_buf()?;
        match buffered.len() {
            0 => self.has_ended = true,
            // Most rows are whole in the buffer, and a slice is read several times faster than a stream.
            len @ MAX_ROW_LEN.. => {
                let mut rest = buffered;
                self.row.read_next(&mut rest)?;
                let left = rest.len();
                self.body.consume(len - left);
            }
            _ => self.row.read_next(&mut self.body)?,
        }
        Ok(())
    }
}

/// One file of a snapshot. It is overwritten in place, since returning each row slows a large load.
struct Row {
    path: Vec<u8>,
    entry: Entry,
    cached_stat: Option<CachedStat>,
}

impl Row {
    /// Replaces this row with the one that follows it.
    fn read_next(&mut self, input: &mut impl Read) -> io::Result<()> {
        read_next_path(input, &mut self.path)?;
        self.entry = input.get_entry()?.ok_or_else(invalid)?;
        self.cached_stat = None;
        if let [tag @ (1 | 2)] = input.get_array()? {
            let fingerprint = Fingerprint(NonZeroU64::new(input.get_u64()?).ok_or_else(invalid)?);
            let inode = u32::from_le_bytes(input.get_array()?);
            self.cached_stat = Some(CachedStat { fingerprint, inode, linked: tag == 2 });
        }
        Ok(())
    }
}
