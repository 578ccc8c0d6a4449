//! What every stored file is wrapped in: a line with its kind and format, and a checksum at its end.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Take, Write};

use super::codec::{Get, Hashing, invalid};
use super::{Result, Store, StoreError};
use crate::limits::READ_BUFFER;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
pub(super) const UNFINISHED: &str = ".tmp";
const CHECKSUM: u64 = 32;

pub(super) fn title(kind: &str) -> String {
    format!("treewake {kind} {FORMAT}\n")
}

/// Reads the first line.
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

/// Replaces a file in one durable step.
pub(super) fn replace<S: Store>(
    store: &S,
    name: &str,
    write: impl FnOnce(&mut S::Writer) -> io::Result<()>,
) -> Result<()> {
    let unfinished = format!("{name}{UNFINISHED}");
    let written =
        store.append(&unfinished, 0).and_then(|mut file| write(&mut file).and_then(|()| store.sync(&mut file)));
    written.and_then(|()| store.rename(&unfinished, name)).map_err(|error| {
        // On a full disk it would hold on to the very room that is needed.
        let _ = store.remove(&unfinished);
        StoreError::Io(name.into(), error)
    })
}

/// Replaces a file with a wrapped body, in one durable step.
pub fn write(
    store: &impl Store,
    name: &str,
    kind: &str,
    body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    replace(store, name, |file| {
        let mut out = BufWriter::with_capacity(READ_BUFFER, Hashing { inner: file, hasher: blake3::Hasher::new() });
        out.write_all(title(kind).as_bytes())?;
        body(&mut out)?;
        let Hashing { inner, hasher } = out.into_inner()?;
        inner.write_all(hasher.finalize().as_bytes())
    })
}

pub(super) type Body<S> = BufReader<Take<<S as Store>::Reader>>;

/// Opens a file's body. Without `checked`, the checksum is not looked at.
pub(super) fn open<S: Store>(store: &S, name: &str, kind: &str, checked: bool) -> Result<Body<S>> {
    let mut file = store.open(name).map_err(StoreError::on(name))?;
    // A later format may check itself in another way, so the title comes first.
    check_title(&mut BufReader::with_capacity(64, &mut file), name, kind)?;
    let body = || {
        let (start, end) = (title(kind).len() as u64, file.seek(SeekFrom::End(0))?.saturating_sub(CHECKSUM));
        if checked {
            file.rewind()?;
            if blake3::Hasher::new().update_reader(file.by_ref().take(end))?.finalize() != file.get_array::<32>()? {
                return Err(invalid());
            }
        }
        file.seek(SeekFrom::Start(start))?;
        let len = end.checked_sub(start).ok_or_else(invalid)?;
        Ok(BufReader::with_capacity(READ_BUFFER.min(len as usize), file.take(len)))
    };
    body().map_err(StoreError::on(name))
}

/// Reads a small file's body, checked.
pub fn read(store: &impl Store, name: &str, kind: &str) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    open(store, name, kind, true)?.read_to_end(&mut body).map_err(StoreError::on(name))?;
    Ok(body)
}
