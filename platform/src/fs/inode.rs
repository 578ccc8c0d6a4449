//! Telling a directory from a later one at the same path.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::os::files::{LOOKUP_ONLY, keeps_birth};

/// The identity of a directory, which holds across reboots. The device is left out, because its number can change at
/// boot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DirectoryId {
    inode: u64,
    /// The birth time in nanoseconds since the Unix epoch, where the filesystem keeps that stable. The inode number
    /// alone is not enough, since it can be reused at once.
    birth: Option<u64>,
}

impl DirectoryId {
    /// Returns the identity of the directory that is at `path` now.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let birth = if keeps_birth(path)? { metadata.created().ok() } else { None };
        let birth = birth.and_then(|birth| birth.duration_since(UNIX_EPOCH).ok());
        Ok(Self { inode: metadata.ino(), birth: birth.map(|birth| birth.as_nanos() as u64) })
    }

    /// Returns whether the two may be the same directory. Birth times count only if both are known.
    pub fn matches(self, other: Self) -> bool {
        self.inode == other.inode && self.birth.zip(other.birth).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// An open directory. Its inode's number cannot be reused while it is held.
#[derive(Debug)]
pub struct HeldDirectory(File);

impl HeldDirectory {
    /// Opens the directory at `path`, following symbolic links.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, LOOKUP_ONLY | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// Returns whether `found` describes this directory.
    pub fn is(&self, found: &Metadata) -> bool {
        self.0.metadata().is_ok_and(|held| (held.dev(), held.ino()) == (found.dev(), found.ino()))
    }
}
