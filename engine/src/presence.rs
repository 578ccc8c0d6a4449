//! Finding out whether files are on the disk, without following a link on the way.

use crate::platform::{Files, Kind, Place};

/// Looks for files under the root. Given paths in order, it stats each directory once, and nothing below a missing one.
#[derive(Default)]
pub struct Presence {
    /// The directory that was looked at last, with a slash at its end. All those above it are directories.
    dir: Vec<u8>,
    /// Whether that turned out not to be a directory.
    is_missing: bool,
}

impl Presence {
    /// Returns whether a regular file or a symbolic link is at `path` from the root. What cannot be examined is not.
    pub fn has_file(&mut self, files: &mut impl Files, path: &[u8]) -> bool {
        let shared = self.dir.iter().zip(path).take_while(|(ours, theirs)| ours == theirs).count();
        if self.is_missing && shared == self.dir.len() {
            return false;
        }
        let mut kind_at = |path| files.stat(Place::Inside(path)).ok().map(|stat| stat.kind);
        for slash in memchr::memchr_iter(b'/', path).filter(|&slash| slash >= shared) {
            path[..=slash].clone_into(&mut self.dir);
            self.is_missing = kind_at(&path[..slash]) != Some(Kind::Directory);
            if self.is_missing {
                return false;
            }
        }
        matches!(kind_at(path), Some(Kind::File(_)))
    }
}
