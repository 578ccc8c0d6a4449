//! Telling a directory from a later one at the same path.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::os::files::{PASSAGE, keeps_birth};

/// Which directory is at a path, across reboots. The device is left out, because its number can change at boot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DirectoryId {
    inode: u64,
    /// In nanoseconds since the Unix epoch, where the filesystem keeps that stable. Inode numbers are reused at once.
    birth: Option<u64>,
}

impl DirectoryId {
    /// The directory at a path now.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata =
            Some(path.symlink_metadata()?).filter(|found| found.is_dir()).ok_or(io::ErrorKind::NotADirectory)?;
        let is_stable = keeps_birth(path)?;
        let birth =
            metadata.created().ok().filter(|_| is_stable).and_then(|birth| birth.duration_since(UNIX_EPOCH).ok());
        Ok(Self { inode: metadata.ino(), birth: birth.map(|birth| birth.as_nanos() as u64) })
    }

    /// Whether nothing tells the two apart.
    pub fn matches(self, other: Self) -> bool {
        self.inode == other.inode && self.birth.zip(other.birth).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// An open directory, whose inode's number cannot be reused meanwhile.
#[derive(Debug)]
pub struct HeldDirectory(File);

impl HeldDirectory {
    /// Opens it, through any links.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, PASSAGE | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// Whether a stat is of this one.
    pub fn is(&self, found: &Metadata) -> bool {
        self.0.metadata().is_ok_and(|held| (held.dev(), held.ino()) == (found.dev(), found.ino()))
    }
}
