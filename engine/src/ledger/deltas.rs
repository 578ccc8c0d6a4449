//! The `deltas` file, which keeps the cursors whose tokens have left the journal.
//!
//! The file names a *base*, which is a position that the journal still has, and those tokens. For each path that differs
//! between any of the tokens and the base, it holds the path's entry at each. Neighbouring tokens with an equal entry share
//! it, so any number of cursors together cost only what changed between them and the base.

use std::io::{self, BufRead, Write};

use super::codec::{Get, PathEncoder, Put, read_next_path};
use super::envelope::{self, Body, EnvelopeWriter};
use super::head::Token;
use super::staging::discard;
use super::{Result, Store, StoreError};
use crate::entry::Entry;

/// The file's name, which is also its kind.
pub(super) const DELTAS: &str = "deltas";

/// The positions that the file is about.
#[derive(PartialEq)]
pub(super) struct Header {
    pub(super) base: Token,
    /// The tokens, oldest first.
    pub(super) tokens: Vec<Token>,
}

impl Header {
    /// Reads the header without verifying the checksum. A damaged token in it matches no other, so it does no harm.
    pub(super) fn peek(store: &impl Store) -> Result<Self> {
        Self::read(&mut envelope::open(store, DELTAS, DELTAS, false)?).map_err(StoreError::on(DELTAS))
    }

    fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let base = Token::read(input)?;
        let [count] = input.get_array()?;
        Ok(Self { base, tokens: (0..count).map(|_| Token::read(input)).collect::<io::Result<_>>()? })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.base.write(out)?;
        out.write_all(&[self.tokens.len() as u8])?;
        self.tokens.iter().try_for_each(|token| token.write(out))
    }

    pub(super) fn index_of(&self, token: Token) -> Option<usize> {
        self.tokens.iter().position(|&known| known == token)
    }
}

/// A reader of the file, whose checksum has been verified.
pub(super) struct Deltas<S: Store> {
    pub(super) header: Header,
    body: Body<S>,
    /// The current path. It is empty after the last one.
    path: Vec<u8>,
    /// The current path's entries, each with the index of the last token at which it held.
    versions: Vec<(u8, Option<Entry>)>,
    at_base: Option<Entry>,
}

impl<S: Store> Deltas<S> {
    pub(super) fn open(store: &S) -> Result<Self> {
        let mut body = envelope::open(store, DELTAS, DELTAS, true)?;
        let header = Header::read(&mut body).map_err(StoreError::on(DELTAS))?;
        let mut deltas = Self { header, body, path: Vec::new(), versions: Vec::new(), at_base: None };
        deltas.advance()?;
        Ok(deltas)
    }

    /// Returns the current path, or `None` after the last one.
    pub(super) fn path(&self) -> Option<&[u8]> {
        if self.path.is_empty() { None } else { Some(&self.path) }
    }

    /// Returns the current path's entry at the token with this index.
    pub(super) fn entry_at(&self, index: usize) -> Option<Entry> {
        let version = self.versions.partition_point(|&(last, _)| usize::from(last) < index);
        self.versions.get(version).map_or(self.at_base, |&(_, entry)| entry)
    }

    /// Returns the current path's entry at the base.
    pub(super) fn entry_at_base(&self) -> Option<Entry> {
        self.at_base
    }

    /// Moves to the next path.
    pub(super) fn advance(&mut self) -> Result<()> {
        self.read_row().map_err(StoreError::on(DELTAS))
    }

    fn read_row(&mut self) -> io::Result<()> {
        self.versions.clear();
        if self.body.fill_buf()?.is_empty() {
            self.path.clear();
            return Ok(());
        }
        read_next_path(&mut self.body, &mut self.path)?;
        let [count] = self.body.get_array()?;
        for _ in 0..count {
            let [last] = self.body.get_array()?;
            self.versions.push((last, self.body.get_entry()?));
        }
        self.at_base = self.body.get_entry()?;
        Ok(())
    }
}

/// Writes a new file. Rows must be added in path order.
pub(super) struct DeltasWriter<W: Write> {
    envelope: EnvelopeWriter<W>,
    paths: PathEncoder,
}

impl<W: Write> DeltasWriter<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, header: &Header) -> Result<Self> {
        let mut envelope = EnvelopeWriter::create(store, DELTAS, DELTAS)?;
        header.write(&mut envelope.body).map_err(StoreError::on(DELTAS))?;
        Ok(Self { envelope, paths: PathEncoder::default() })
    }

    /// Adds a path with its entry at each token and then at the base. A path whose entries are all equal is left out.
    pub(super) fn add(&mut self, store: &impl Store, path: &[u8], entries: &[Option<Entry>]) -> Result<()> {
        self.write_row(path, entries).map_err(|error| discard(store, DELTAS, error))
    }

    fn write_row(&mut self, path: &[u8], entries: &[Option<Entry>]) -> io::Result<()> {
        let versions = || entries.windows(2).enumerate().filter(|(_, pair)| pair[0] != pair[1]);
        let count = versions().count();
        if count == 0 {
            return Ok(());
        }
        let out = &mut self.envelope.body;
        self.paths.write(out, path)?;
        out.write_all(&[count as u8])?;
        for (last, pair) in versions() {
            out.write_all(&[last as u8])?;
            out.put_entry(pair[0])?;
        }
        out.put_entry(entries[entries.len() - 1])
    }

    /// Replaces the old file, and returns when that is durable.
    pub(super) fn commit(self, store: &impl Store<Writer = W>) -> Result<()> {
        self.envelope.finish(store)?.commit(store)
    }
}
