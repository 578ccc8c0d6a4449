//! A whole manifest in path order, written and read as a stream.

use std::io::{self, BufRead, Read, Write};
use std::num::NonZeroU64;

use super::codec::{Get, Put, check_path, invalid};
use super::envelope::{self, Body};
use super::head::Head;
use super::{Result, Store, StoreError};
use crate::entry::Entry;
use crate::limits::MAX_PATH;
use crate::platform::Fingerprint;
use crate::tree::CachedStat;

const KIND: &str = "snapshot";
/// A path, and more than enough for the rest.
const LONGEST_ROW: usize = MAX_PATH + 128;

/// Takes rows in path order.
pub(super) struct RowWriter<'a> {
    out: &'a mut dyn Write,
    last: Vec<u8>,
}

impl RowWriter<'_> {
    pub(super) fn add(&mut self, path: &[u8], entry: Entry, cached_stat: Option<CachedStat>) -> io::Result<()> {
        let shared = self.last.iter().zip(path).take_while(|(a, b)| a == b).count();
        self.last.truncate(shared);
        self.last.extend_from_slice(&path[shared..]);
        self.out.write_all(&(shared as u16).to_le_bytes())?;
        self.out.put_bytes(&path[shared..])?;
        self.out.put_entry(Some(entry))?;
        let Some(CachedStat { fingerprint, inode, linked }) = cached_stat else { return self.out.write_all(&[0]) };
        self.out.write_all(&[1 + u8::from(linked)])?;
        self.out.put_u64(fingerprint.0.get())?;
        self.out.write_all(&inode.to_le_bytes())
    }
}

pub(super) fn write(
    store: &impl Store,
    name: &str,
    head: &Head,
    rows: impl FnOnce(&mut RowWriter<'_>) -> io::Result<()>,
) -> Result<()> {
    envelope::write(store, name, KIND, |out| {
        head.write(out).and_then(|()| rows(&mut RowWriter { out, last: Vec::new() }))
    })
}

/// A snapshot's head, unchecked. A token from it proves itself, or else is unknown.
pub(super) fn peek(store: &impl Store, name: &str) -> Result<Head> {
    Head::read(&mut envelope::open(store, name, KIND, false)?).map_err(StoreError::on(name))
}

/// A checked snapshot, standing at one row.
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

    /// `None` past the last.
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
            len @ LONGEST_ROW.. => {
                let mut rest = buffered;
                let (row, left) = (parse_row(&mut rest, &mut self.path)?, rest.len());
                self.body.consume(len - left);
                Ok(Some(row))
            }
            _ => parse_row(&mut self.body, &mut self.path).map(Some),
        }
    }
}

/// `path` is that of the row before, and becomes this one's.
fn parse_row(input: &mut impl Read, path: &mut Vec<u8>) -> io::Result<(Entry, Option<CachedStat>)> {
    path.truncate(u16::from_le_bytes(input.get_array()?).into());
    // The names that it shares with the row before were checked there.
    let checked = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    input.get_bytes(path).and_then(|()| check_path(&path[checked..]))?;
    (path.len() <= MAX_PATH).then_some(()).ok_or_else(invalid)?;
    let entry = input.get_entry()?.ok_or_else(invalid)?;
    let [tag @ (1 | 2)] = input.get_array()? else { return Ok((entry, None)) };
    let fingerprint = Fingerprint(NonZeroU64::new(input.get_u64()?).ok_or_else(invalid)?);
    Ok((entry, Some(CachedStat { fingerprint, inode: u32::from_le_bytes(input.get_array()?), linked: tag == 2 })))
}
