//! Reads and writes the fields that the stored formats are made of. Numbers are little-endian.

use std::io::{self, Read, Write};

use crate::entry::{Digest, Entry, Mode};
use crate::limits::{MAX_NAME, MAX_PATH};
use crate::path::file_name;

const MODES: [Mode; 3] = [Mode::File, Mode::Executable, Mode::Symlink];

/// Returns the error for bytes that are not in the format.
pub(super) fn invalid() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Writes fields to any writer.
pub(super) trait Put: Write {
    fn put_u64(&mut self, number: u64) -> io::Result<()> {
        self.write_all(&number.to_le_bytes())
    }

    /// Writes a 16-bit length and then the bytes, cut off at the largest such length.
    fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.write_all(&len.to_le_bytes())?;
        self.write_all(&bytes[..len.into()])
    }

    fn put_entry(&mut self, entry: Option<Entry>) -> io::Result<()> {
        let Some(entry) = entry else { return self.write_all(&[0]) };
        self.write_all(&[1 + MODES.iter().take_while(|&&mode| mode != entry.mode).count() as u8])?;
        self.put_u64(entry.size)?;
        self.write_all(entry.hash.as_bytes())
    }
}

impl<W: Write + ?Sized> Put for W {}

/// Reads fields from any reader.
pub(super) trait Get: Read {
    fn get_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn get_u64(&mut self) -> io::Result<u64> {
        self.get_array().map(u64::from_le_bytes)
    }

    fn get_flag(&mut self) -> io::Result<bool> {
        self.get_array().map(|[byte]| byte != 0)
    }

    fn get_digest(&mut self) -> io::Result<Digest> {
        self.get_array().map(Digest::from_bytes)
    }

    /// Reads what [`Put::put_bytes`] wrote, and appends it to `bytes`.
    fn get_bytes(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let start = bytes.len();
        bytes.resize(start + usize::from(u16::from_le_bytes(self.get_array()?)), 0);
        self.read_exact(&mut bytes[start..])
    }

    fn get_entry(&mut self) -> io::Result<Option<Entry>> {
        let Some(index) = usize::from(self.get_array::<1>()?[0]).checked_sub(1) else { return Ok(None) };
        Ok(Some(Entry::new(*MODES.get(index).ok_or_else(invalid)?, self.get_u64()?, self.get_digest()?)))
    }
}

impl<R: Read + ?Sized> Get for R {}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME
}

/// Checks that a stored path stays inside the root. A checksum only proves that the bytes are as someone wrote them.
pub(super) fn check_path(path: &[u8]) -> io::Result<()> {
    if path.len() <= MAX_PATH && path.split(|&byte| byte == b'/').all(is_name) { Ok(()) } else { Err(invalid()) }
}

/// Writes paths in sorted order, each as the length that it shares with the one before and then its remaining bytes.
#[derive(Default)]
pub(super) struct PathEncoder {
    previous: Vec<u8>,
}

impl PathEncoder {
    pub(super) fn write(&mut self, out: &mut impl Write, path: &[u8]) -> io::Result<()> {
        let shared = self.previous.iter().zip(path).take_while(|(a, b)| a == b).count();
        self.previous.truncate(shared);
        self.previous.extend_from_slice(&path[shared..]);
        out.write_all(&(shared as u16).to_le_bytes())?;
        out.put_bytes(&path[shared..])
    }
}

/// Reads what [`PathEncoder`] wrote. `path` holds the previous path, and is replaced by the next.
pub(super) fn read_next_path(input: &mut impl Read, path: &mut Vec<u8>) -> io::Result<()> {
    path.truncate(u16::from_le_bytes(input.get_array()?).into());
    let shared = path.len();
    input.get_bytes(path)?;
    // Most paths share all their directories with the previous one, and those have been checked already.
    let name = file_name(path);
    let has_known_dirs = path.len() - name.len() <= shared;
    if has_known_dirs && is_name(name) && path.len() <= MAX_PATH { Ok(()) } else { check_path(path) }
}

/// A writer that hashes all the bytes that pass through it.
pub(super) struct Hashing<W> {
    pub(super) inner: W,
    pub(super) hasher: blake3::Hasher,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
