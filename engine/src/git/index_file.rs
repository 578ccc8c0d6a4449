//! A streaming reader of git's index file, versions 2 to 4.

use std::io::{self, BufRead, Read};

use crate::platform::Fault;

/// Git has no limit on a path. This one is far above any that a filesystem takes.
pub(super) const MAX_INDEX_PATH: usize = 1 << 20;
/// The length of the stat data that opens an entry: times, device, inode, mode, owner and size.
const STAT_LEN: usize = 40;
/// The flag which says that a second word of flags follows.
const EXTENDED: u16 = 0x4000;
/// The flag, in the second word, of a file that a sparse checkout left out.
const SKIP_WORKTREE: u16 = 0x4000;

/// One entry of an index, borrowed from the parser's buffers.
pub(super) struct IndexEntry<'a> {
    pub(super) path: &'a [u8],
    pub(super) mode: u32,
    pub(super) id: &'a [u8],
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
    let (mut fixed, mut path) = ([0; STAT_LEN + 32], Vec::new());
    let fixed = &mut fixed[..STAT_LEN + id_len];
    for _ in 0..u32::from_be_bytes(array(&mut reader)?) {
        let start = reader.limit();
        reader.read_exact(fixed)?;
        let is_extended = u16::from_be_bytes(array(&mut reader)?) & EXTENDED != 0;
        let skip_worktree = is_extended && u16::from_be_bytes(array(&mut reader)?) & SKIP_WORKTREE != 0;
        let dropped = if version == 4 { number(&mut reader)? } else { path.len() };
        path.truncate(path.len().checked_sub(dropped).ok_or(IndexFault::Corrupt("a path is garbled"))?);
        let room = MAX_INDEX_PATH.saturating_sub(path.len()) as u64;
        if reader.by_ref().take(room).read_until(0, &mut path)? == 0 || path.pop() != Some(0) {
            return Err(TRUNCATED);
        }
        if version < 4 {
            let padding = (start - reader.limit()).wrapping_neg() % 8;
            reader.read_exact(&mut [0; 8][..padding as usize])?;
        }
        let mode = u32::from_be_bytes([fixed[24], fixed[25], fixed[26], fixed[27]]);
        visit(IndexEntry { path: &path, mode, id: &fixed[STAT_LEN..], skip_worktree });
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

/// Reads a number in git's offset encoding: seven bits a byte, most significant first, with one added before each
/// shift.
fn number(reader: &mut impl Read) -> Result<usize, IndexFault> {
    let mut number = 0;
    while number < MAX_INDEX_PATH {
        let [byte] = array(reader)?;
        number |= usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Ok(number);
        }
        number = (number + 1) << 7;
    }
    Err(IndexFault::Corrupt("a path is garbled"))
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
        let mut paths = Vec::new();
        parse(file, file.len() as u64, id_len, |entry| paths.push(String::from_utf8_lossy(entry.path).into_owned()))?;
        Ok(paths)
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
