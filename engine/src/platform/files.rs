//! Looking at single paths, and what that can give.

use std::num::NonZeroU64;
use std::{fmt, io};

use crate::entry::{Digest, Mode};
use crate::limits::MAX_PATH;

/// Why an operation on a path failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing of the wanted kind is there. This is the only fault that can record a removal.
    Absent,
    /// Permissions forbid it.
    Denied,
    /// The path is longer than the system takes.
    TooLong,
    /// Anything else, with the system's error number. It is tried again.
    Transient(i32),
}

impl Fault {
    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::Absent => "check the path",
            Self::Denied => "give this user read access",
            Self::TooLong => "shorten the path",
            Self::Transient(_) => "check the disk and this process's limits (ulimit -a), then try again",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("it does not exist"),
            Self::Denied => f.write_str("permission denied"),
            Self::TooLong => f.write_str("the path is too long"),
            Self::Transient(code) => io::Error::from_raw_os_error(*code).fmt(f),
        }
    }
}

impl std::error::Error for Fault {}

impl From<&io::Error> for Fault {
    /// For an error in the middle of a read, which never means that the file is absent.
    fn from(error: &io::Error) -> Self {
        Self::Transient(error.raw_os_error().unwrap_or_default())
    }
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Something that can be source.
    File(Mode),
    /// A directory.
    Directory,
    /// A FIFO, socket or device, or the file that this process writes its own output to. It is never read.
    Other,
}

/// The parts of a stat that change when a file does, in one word. Stored state holds these, so the mixing is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub NonZeroU64);

impl Fingerprint {
    /// Timestamps are in nanoseconds. The device is left out, because its number can change at boot.
    pub fn of(inode: u64, mode: u32, size: u64, modified_at: i64, changed_at: i64) -> Self {
        // Each step is a bijection, so a difference in a single field always shows.
        let mix = |state: u64, field: u64| {
            let state = (state ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (state ^ state >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
        };
        let mixed = [inode, mode.into(), size, modified_at as u64, changed_at as u64].into_iter().fold(1, mix);
        Self(NonZeroU64::new(mixed).unwrap_or(NonZeroU64::MAX))
    }
}

/// The result of a stat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// What it is.
    pub kind: Kind,
    /// Its length in bytes.
    pub size: u64,
    /// Differs after any change, but for the racy window.
    pub fingerprint: Fingerprint,
    /// The ctime, in nanoseconds since the Unix epoch.
    pub changed_at: i64,
    /// The filesystem's number.
    pub device: u64,
    /// The inode's number.
    pub inode: u64,
    /// Whether it has several hard links.
    pub linked: bool,
}

impl Stat {
    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.kind == Kind::File(Mode::Symlink)
    }
}

/// The result of an attempt to hash a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It held still. The stat is from before the read, with the size that was read.
    Hashed(Stat, Digest),
    /// Its fingerprint is the known one, so it was not opened.
    Unchanged,
    /// It is above the size limit of this attempt.
    Large(Stat),
    /// It changed meanwhile, or the attempt was cancelled.
    Unstable,
    /// It could not be read.
    Failed(Fault),
}

/// Where a path is, and how links on the way are treated.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// Inside the root. A link at the end is not followed.
    Inside(&'a [u8]),
    /// Anywhere. Links are followed.
    Outside(&'a [u8]),
    /// Anywhere. A link at the end is not followed.
    OutsideLink(&'a [u8]),
}

/// Reading single paths, on the engine's own thread. `stat` and `hash` must not allocate.
pub trait Files {
    /// An open regular file.
    type Reader: io::Read + Send + 'static;

    /// Says what is at a path.
    fn stat(&mut self, place: Place<'_>) -> Result<Stat, Fault>;

    /// Opens a regular file that holds rules. Any other kind is [`Fault::Absent`].
    fn open(&mut self, place: Place<'_>) -> Result<(Stat, Self::Reader), Fault>;

    /// Hashes the file inside the root that `seen` was just taken of, unless it is large.
    fn hash(&mut self, path: &[u8], seen: &Stat) -> Reading;

    /// Returns the length in bytes of the longest path below the root that the system can both open and report events
    /// for. It is at most [`MAX_PATH`]. A longer path is a `too_long` problem.
    fn max_path(&self) -> usize {
        MAX_PATH
    }

    /// Whether the root's path still leads to the directory that was opened. In doubt, it does.
    fn root_is_intact(&mut self) -> bool;
}
