//! The envelope of a stored file: a first line, the *title*, with its kind and format, and a checksum at its end.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Take, Write};

use super::codec::{Get, Hashing, invalid};
use super::staging::{StagedFile, discard};
use super::{Result, Store, StoreError};
use crate::hasher::hash_stream;
use crate::limits::READ_BUFFER;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
const CHECKSUM: u64 = 32;

pub(super) fn title(kind: &str) -> String {
    format!("treewake {kind} {FORMAT}\n")
}

/// Reads the title, and fails unless it names this kind of file in a known format.
pub(super) fn check_title(reader: &mut impl BufRead, name: &str, kind: &str) -> Result<()> {
    let mut line = Vec::new();
    reader.take(64).read_until(b'\n', &mut line).map_err(StoreError::on(name))?;
    let format = |line: &str| line.strip_prefix("treewake ")?.strip_prefix(kind)?.trim().parse().ok();
    match str::from_utf8(&line).ok().and_then(format) {
        Some(format) if format > FORMAT => Err(StoreError::TooNew(name.into(), format)),
        _ if line == title(kind).as_bytes() => Ok(()),
        _ => Err(StoreError::Damaged(name.into())),
    }
}

/// Writes a file under its temporary name, with the title before its body and the checksum after it.
pub(super) struct EnvelopeWriter<W: Write> {
    pub(super) name: String,
    pub(super) body: BufWriter<Hashing<W>>,
}

impl<W: Write> EnvelopeWriter<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, name: &str, kind: &str) -> Result<Self> {
        let StagedFile { name, file } = StagedFile::create(store, name)?;
        let mut body = BufWriter::with_capacity(READ_BUFFER, Hashing { inner: file, hasher: blake3::Hasher::new() });
        body.write_all(title(kind).as_bytes()).map_err(StoreError::on(&name))?;
        Ok(Self { name, body })
    }

    pub(super) fn finish(self, store: &impl Store) -> Result<StagedFile<W>> {
        let finish = || {
            let Hashing { mut inner, hasher } = self.body.into_inner()?;
            inner.write_all(hasher.finalize().as_bytes()).map(|()| inner)
        };
        match finish() {
            Ok(file) => Ok(StagedFile { name: self.name, file }),
            Err(error) => Err(discard(store, &self.name, error)),
        }
    }
}

/// Writes a whole file under its temporary name.
pub(super) fn stage<S: Store>(
    store: &S,
    name: &str,
    kind: &str,
    body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<StagedFile<S::Writer>> {
    let mut writer = EnvelopeWriter::create(store, name, kind)?;
    body(&mut writer.body).map_err(|error| discard(store, name, error))?;
    writer.finish(store)
}

/// Replaces a file in one step, and returns when that is durable.
pub fn write(
    store: &impl Store,
    name: &str,
    kind: &str,
    body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    stage(store, name, kind, body)?.commit(store)
}

/// A file's bytes between its title and its checksum.
pub(super) type Body<S> = BufReader<Take<<S as Store>::Reader>>;

/// Opens a file's body. The checksum is verified first if `checked` is true.
pub(super) fn open<S: Store>(store: &S, name: &str, kind: &str, checked: bool) -> Result<Body<S>> {
    let mut file = store.open(name).map_err(StoreError::on(name))?;
    // A later format may check itself in another way, so the title comes first.
    check_title(&mut BufReader::with_capacity(64, &mut file), name, kind)?;
    let body = || {
        let (start, end) = (title(kind).len() as u64, file.seek(SeekFrom::End(0))?.saturating_sub(CHECKSUM));
        if checked {
            file.rewind()?;
            // BLAKE3 uses its widest vector code only on large pieces.
            let covered = BufReader::with_capacity(READ_BUFFER.min(end as usize), file.by_ref().take(end));
            if hash_stream(covered)?.1 != file.get_digest()? {
                return Err(invalid());
            }
        }
        file.seek(SeekFrom::Start(start))?;
        let len = end.checked_sub(start).ok_or_else(invalid)?;
        Ok(BufReader::with_capacity(READ_BUFFER.min(len as usize), file.take(len)))
    };
    body().map_err(StoreError::on(name))
}

/// Verifies a small file's checksum, and returns its body.
pub fn read(store: &impl Store, name: &str, kind: &str) -> Result<Vec<u8>> {
    let mut file = open(store, name, kind, true)?;
    let mut body = Vec::with_capacity(file.capacity());
    file.read_to_end(&mut body).map_err(StoreError::on(name))?;
    Ok(body)
}
