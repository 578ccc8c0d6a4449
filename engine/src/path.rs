//! Building, splitting and printing paths, which are bytes.

use std::fmt::{self, Write as _};

use crate::limits::{MAX_NAME, MAX_PATH};

/// An absolute path at or below the root, in a buffer that never has to grow.
///
/// Rules from above the root need the absolute form and the platform the relative one, so one buffer holds both.
#[derive(Clone)]
pub(crate) struct PathBuffer {
    /// The root's path, and then `/NAME` for each component. The filesystem's top is the empty string.
    bytes: Vec<u8>,
    root_len: usize,
    /// The length of the longest relative path that the system takes.
    max_len: usize,
}

impl PathBuffer {
    pub(crate) fn new(root: &[u8]) -> Self {
        let root = root.strip_suffix(b"/").unwrap_or(root);
        let mut bytes = Vec::with_capacity(root.len() + MAX_PATH + MAX_NAME + 2);
        bytes.extend_from_slice(root);
        Self { bytes, root_len: root.len(), max_len: MAX_PATH }
    }

    /// Lowers the length above which a path is too long.
    pub(crate) fn with_max_len(self, max_len: usize) -> Self {
        Self { max_len: max_len.min(MAX_PATH), ..self }
    }

    pub(crate) fn absolute(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn root(&self) -> &[u8] {
        &self.bytes[..self.root_len]
    }

    /// Returns the path relative to the root, which is empty for the root itself.
    #[inline]
    pub(crate) fn relative(&self) -> &[u8] {
        below(&self.bytes, self.root_len)
    }

    pub(crate) fn name(&self) -> &[u8] {
        file_name(&self.bytes)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.bytes.len() == self.root_len
    }

    #[inline]
    pub(crate) fn is_too_long(&self) -> bool {
        self.relative().len() > self.max_len
    }

    #[inline]
    pub(crate) fn push(&mut self, name: &[u8]) {
        self.bytes.push(b'/');
        self.bytes.extend_from_slice(name);
    }

    /// Calls `call` with the relative path of `name` in this directory.
    #[inline]
    pub(crate) fn with_child<T>(&mut self, name: &[u8], call: impl FnOnce(&[u8]) -> T) -> T {
        let len = self.bytes.len();
        self.push(name);
        let result = call(self.relative());
        self.bytes.truncate(len);
        result
    }

    /// Removes the last name, unless the path is the root.
    pub(crate) fn pop(&mut self) {
        self.bytes.truncate(parent(&self.bytes).map_or(0, <[u8]>::len).max(self.root_len));
    }

    /// Makes room for a relative path of `len` bytes, which the caller fills in.
    #[inline]
    pub(crate) fn reset(&mut self, len: usize) -> &mut [u8] {
        self.bytes.truncate(self.root_len);
        if len > 0 {
            self.bytes.resize(self.root_len + 1 + len, b'/');
        }
        let start = self.bytes.len() - len;
        &mut self.bytes[start..]
    }
}

/// Returns the part of `path` below its ancestor of `ancestor_len` bytes.
#[inline]
pub(crate) fn below(path: &[u8], ancestor_len: usize) -> &[u8] {
    path.get(ancestor_len + 1..).unwrap_or_default()
}

pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    memchr::memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

/// Returns the directory that holds `path`. The filesystem's top is the empty string, and has no parent.
pub(crate) fn parent(path: &[u8]) -> Option<&[u8]> {
    memchr::memrchr(b'/', path).map(|slash| &path[..slash])
}

/// Returns `path` resolved against `dir`, unless it is absolute already.
pub(crate) fn join(dir: &[u8], path: &[u8]) -> Vec<u8> {
    if path.starts_with(b"/") { path.to_vec() } else { [dir, b"/", path].concat() }
}

/// Shows a path's bytes as text that is safe on a terminal: control characters, characters that reorder text, and bytes
/// that are not UTF-8 are escaped, and a backslash is doubled.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' | '\n' | '\r' | '\t' => write!(f, "{}", character.escape_default())?,
                    _ if character.is_ascii_control() => write!(f, "\\x{:02x}", u32::from(character))?,
                    '\u{80}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                        write!(f, "{}", character.escape_unicode())?;
                    }
                    _ => f.write_char(character)?,
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_both_forms_under_any_root() {
        for (root, absolute) in [("/w/repo", "/w/repo/a/b"), ("/", "/a/b")] {
            let mut path = PathBuffer::new(root.as_bytes());
            assert!(path.is_root() && path.relative().is_empty());
            path.reset(1).copy_from_slice(b"a");
            path.push(b"b");
            assert_eq!((path.absolute(), path.relative()), (absolute.as_bytes(), &b"a/b"[..]));
            for _ in 0..3 {
                path.pop();
            }
            assert!(path.is_root());
        }
    }

    #[test]
    fn printable_text_cannot_drive_a_terminal() {
        let shown = Printable(b"a\x1b[31m\n\\\xff\xc3\xa9\xc2\x9b\xe2\x80\xae").to_string();
        assert_eq!(shown, r"a\x1b[31m\n\\\xffé\u{9b}\u{202e}");
    }
}
