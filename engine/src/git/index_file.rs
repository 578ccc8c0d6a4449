//! A streaming reader of git's index file, versions 2 to 4.

use std::io::{self, BufRead, Read};

use crate::limits::READ_BUFFER;
use crate::platform::Fault;

/// Git has no limit on a path. This one is far above any that a filesystem takes.
pub(super) const MAX_INDEX_PATH: usize = 1 << 20;
/// The length of the stat data that opens an entry: times, device, inode, mode, owner and size.
const STAT_LEN: usize = 40;
/// The flag which says that a second word of flags follows.
const EXTENDED: u16 = 0x4000;
/// The flag, in the second word, of a file that a sparse checkout left out.
const SKIP_WORKTREE: u16 = 0x4000;

/// An entry that is not whole in the reader's buffer is gathered in pieces of at least this size, which most fit in.
const STRADDLING_STEP: usize = 256;

/// One entry of git's index, borrowed from the parser's buffers.
#[doc(hidden)]
#[non_exhaustive]
pub struct IndexEntry<'a> {
    pub path: &'a [u8],
    pub mode: u32,
    pub id: &'a [u8],
    /// The low bits of the size that the file had on the disk, or zero if git must compare its content.
    pub size: u32,
    pub(super) skip_worktree: bool,
}

/// Why an index could not be parsed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum IndexFault {
    Corrupt(&'static str),
    /// Only git can list the entries, because the index is split or has an unknown version or required extension.
    NeedsGit,
    Read(Fault),
}

impl From<io::Error> for IndexFault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => TRUNCATED,
            _ => Self::Read(Fault::from(&error)),
        }
    }
}

const TRUNCATED: IndexFault = IndexFault::Corrupt("it ends too soon");
const GARBLED: IndexFault = IndexFault::Corrupt("a path is garbled");

/// Visits each entry of git's index, which has `len` bytes and ids of `id_len`. Returns false if the index is damaged or only
/// git can list it, and the entries then mean nothing.
#[doc(hidden)]
pub fn read_index(index: impl Read, len: u64, id_len: usize, visit: impl FnMut(IndexEntry<'_>)) -> bool {
    parse(io::BufReader::with_capacity(READ_BUFFER, index), len, id_len, visit).is_ok()
}

/// Visits the entries of an index of `len` bytes. They mean nothing unless the result is `Ok`.
pub(super) fn parse(
    reader: impl BufRead,
    len: u64,
    id_len: usize,
    mut visit: impl FnMut(IndexEntry<'_>),
) -> Result<(), IndexFault> {
    // The file ends in a checksum, which git itself does not check when it reads.
    let mut reader = reader.take(len.saturating_sub(id_len as u64));
    if array(&mut reader)? != *b"DIRC" {
        return Err(IndexFault::Corrupt("it does not begin as an index does"));
    }
    let version = u32::from_be_bytes(array(&mut reader)?);
    if !(2..=4).contains(&version) {
        return Err(IndexFault::NeedsGit);
    }
    let mut parser = EntryParser { version, id_len, path: Vec::new() };
    let mut straddling = Vec::new();
    for _ in 0..u32::from_be_bytes(array(&mut reader)?) {
        let mut len = parser.next(reader.fill_buf()?, &mut visit)?;
        // An entry that goes past the end of the reader's buffer is gathered in another.
        straddling.clear();
        while len.is_none() {
            let buffered = reader.fill_buf()?;
            if buffered.is_empty() || straddling.len() > MAX_INDEX_PATH {
                return Err(TRUNCATED);
            }
            let (consumed, taken) = (straddling.len(), buffered.len().min(straddling.len() + STRADDLING_STEP));
            straddling.extend_from_slice(&buffered[..taken]);
            len = parser.next(&straddling, &mut visit)?.map(|len| len - consumed);
            if len.is_none() {
                reader.consume(taken);
            }
        }
        reader.consume(len.unwrap_or_default());
    }
    while reader.limit() > 0 {
        let signature = array::<4>(&mut reader)?;
        let size = u32::from_be_bytes(array(&mut reader)?).into();
        // A lowercase extension is required, but that of a sparse index only says that entries may be directories.
        if !signature[0].is_ascii_uppercase() && signature != *b"sdir" {
            return Err(if size > reader.limit() { TRUNCATED } else { IndexFault::NeedsGit });
        }
        if io::copy(&mut reader.by_ref().take(size), &mut io::sink())? < size {
            return Err(TRUNCATED);
        }
    }
    Ok(())
}

fn array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

/// What the parsing of one entry needs to know of the index.
struct EntryParser {
    version: u32,
    id_len: usize,
    /// The path of the entry before. Only version 4 needs it.
    path: Vec<u8>,
}

impl EntryParser {
    /// Visits the entry at the start of `bytes` and returns its length, or does nothing if it is not whole there.
    #[inline]
    fn next(&mut self, bytes: &[u8], visit: &mut impl FnMut(IndexEntry<'_>)) -> Result<Option<usize>, IndexFault> {
        let Some((fixed, mut rest)) = bytes.split_at_checked(STAT_LEN + self.id_len) else { return Ok(None) };
        let Some(flags) = split_flags(&mut rest) else { return Ok(None) };
        let Some(more_flags) = (if flags & EXTENDED == 0 { Some(0) } else { split_flags(&mut rest) }) else {
            return Ok(None);
        };
        let Some(dropped) = (if self.version == 4 { split_number(&mut rest)? } else { Some(0) }) else {
            return Ok(None);
        };
        let Some(mut path) = memchr::memchr(0, rest).map(|end| &rest[..end]) else { return Ok(None) };
        let mut len = bytes.len() - rest.len() + path.len() + 1;
        if self.version == 4 {
            self.path.truncate(self.path.len().checked_sub(dropped).ok_or(GARBLED)?);
            self.path.extend_from_slice(path);
            path = &self.path;
        } else {
            len = len.next_multiple_of(8);
        }
        if len > bytes.len() {
            return Ok(None);
        }
        if path.len() >= MAX_INDEX_PATH {
            return Err(GARBLED);
        }
        let word = |at: usize| u32::from_be_bytes([fixed[at], fixed[at + 1], fixed[at + 2], fixed[at + 3]]);
        let (mode, size) = (word(24), word(36));
        visit(IndexEntry { path, mode, size, id: &fixed[STAT_LEN..], skip_worktree: more_flags & SKIP_WORKTREE != 0 });
        Ok(Some(len))
    }
}

/// Takes one word of flags off the start of `bytes`.
fn split_flags(bytes: &mut &[u8]) -> Option<u16> {
    bytes.split_off(..2)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// Takes a number off the start of `bytes`, unless they end too soon. It is in git's offset encoding: seven bits a byte,
/// most significant first, with one added before each shift.
fn split_number(bytes: &mut &[u8]) -> Result<Option<usize>, IndexFault> {
    let mut number = 0;
    while number < MAX_INDEX_PATH {
        let Some(&byte) = bytes.split_off_first() else { return Ok(None) };
        number |= usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Ok(Some(number));
        }
        number = (number + 1) << 7;
    }
    Err(GARBLED)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Encodes an index. In version 4, each entry drops the whole path of the entry before it.
    fn encode(version: u32, id_len: usize, paths: &[String], extension: &[u8; 4]) -> Vec<u8> {
        let mut file = [*b"DIRC", version.to_be_bytes(), (paths.len() as u32).to_be_bytes()].concat();
        let mut before = 0;
        for path in paths {
            let start = file.len();
            file.resize(start + STAT_LEN + id_len, 7);
            file.extend(if version == 2 { &[0, 0][..] } else { &[0x40, 0, 0x40, 0] });
            if version == 4 {
                if before >= 0x80 {
                    file.push(0x80 | ((before >> 7) - 1) as u8);
                }
                file.push(before as u8 & 0x7f);
            }
            file.extend(path.bytes().chain([0]));
            if version < 4 {
                file.resize(start + (file.len() - start).next_multiple_of(8), 0);
            }
            before = path.len();
        }
        [&file[..], extension, &[0, 0, 0, 2, 9, 9], &vec![0; id_len]].concat()
    }

    fn paths_in(file: &[u8], id_len: usize) -> Result<Vec<String>, IndexFault> {
        let [whole, pieces @ ..] = [file.len().max(1), 1, 7, 100].map(|capacity| {
            let (reader, mut paths) = (io::BufReader::with_capacity(capacity, file), Vec::new());
            let visit = |entry: IndexEntry<'_>| paths.push(String::from_utf8_lossy(entry.path).into_owned());
            parse(reader, file.len() as u64, id_len, visit).map(|()| paths)
        });
        assert!(pieces.iter().all(|paths| *paths == whole), "the size of the buffer matters");
        whole
    }

    #[test]
    fn an_extension_that_changes_the_meaning_is_left_to_git() {
        for extension in [b"link", b"next"] {
            assert_eq!(paths_in(&encode(2, 20, &["a".into()], extension), 20), Err(IndexFault::NeedsGit));
        }
    }

    proptest! {
        #[test]
        fn every_version_reads_back(version in 2..=4u32, wide: bool, paths in vec("[a-c/]{1,300}", 0..20)) {
            let id_len = if wide { 32 } else { 20 };
            prop_assert_eq!(paths_in(&encode(version, id_len, &paths, b"TREE"), id_len), Ok(paths));
        }

        #[test]
        fn a_cut_among_the_entries_is_an_error(version in 2..=4u32, paths in vec("[a-c/]{1,30}", 1..9), cut: usize) {
            let file = encode(version, 20, &paths, b"TREE");
            prop_assert_eq!(paths_in(&file[..cut % (file.len() - 10)], 20), Err(TRUNCATED));
        }

        #[test]
        fn damage_never_panics(
            version in 2..=4u32,
            paths in vec("[a-c/]{1,30}", 0..9),
            damage in vec(any::<(usize, u8)>(), 1..40),
        ) {
            let mut file = encode(version, 20, &paths, b"TREE");
            let len = file.len();
            for (at, byte) in damage {
                file[at % len] = byte;
            }
            prop_assert!(paths_in(&file, 20).map_or(true, |paths| paths.len() * 62 <= len));
        }
    }
}
