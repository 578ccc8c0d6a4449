//! Hashing one file. Nothing here allocates.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};

use rustix::io::Errno;
use treewake_engine::Digest;
use treewake_engine::hasher::{self, Content};
use treewake_engine::job::Prior;
use treewake_engine::limits::LARGE_FILE;
use treewake_engine::platform::{Fault, Kind, Reading, Stat};

use crate::fs::root::{Progress, READING, Root, split};
use crate::fs::stat::{fault, transient, with_c_path};
use crate::os::files::LOOKUP_ONLY;

/// An open regular file.
pub(super) struct OpenFile {
    pub(super) fd: OwnedFd,
    pub(super) stat: Stat,
}

impl OpenFile {
    /// Checks what an open gave. For a file that is not to be read, the `Err` is the answer.
    fn new(root: &Root, opened: Result<OwnedFd, Errno>, limit: u64) -> Result<Self, Reading> {
        let fd = opened.map_err(|errno| match errno {
            // A link or a socket has taken its place.
            Errno::LOOP | Errno::NXIO => Reading::Unstable,
            _ => Reading::Failed(fault(errno)),
        })?;
        let stat = root.stat_open(fd.as_fd()).map_err(Reading::Failed)?;
        match stat.kind {
            Kind::File(_) if stat.size > limit => Err(Reading::Large(stat)),
            Kind::File(_) => Ok(Self { fd, stat }),
            Kind::Directory | Kind::Other => Err(Reading::Failed(Fault::Absent)),
        }
    }

    /// Opens a name, unless a stat or a link's text gives the answer, which is then the `Err`.
    pub(super) fn at(
        root: &Root,
        dir: BorrowedFd<'_>,
        name: &CStr,
        prior: Prior,
        limit: u64,
        buffer: &mut [u8],
    ) -> Result<Self, Reading> {
        let open = || Self::new(root, root.open_at(dir, name, READING), limit);
        let known = match prior {
            Prior::Known(known) => known,
            Prior::Listed => match open() {
                Err(Reading::Unstable) => None,
                result => return result,
            },
        };
        let stat = root.stat_at(dir, name).map_err(|errno| Reading::Failed(fault(errno)))?;
        match stat.kind {
            Kind::Directory | Kind::Other => Err(Reading::Failed(Fault::Absent)),
            _ if known == Some(stat.fingerprint) => Err(Reading::Unchanged),
            _ if stat.is_symlink() => Err(hash_link(dir, name, stat, buffer)),
            _ => open(),
        }
    }

    /// Hashes the file, as [`hasher::hash`] describes.
    pub(super) fn hash(
        &self,
        root: &Root,
        buffer: &mut [u8],
        prefetched: usize,
        proceed: impl FnMut(u64) -> bool,
    ) -> Reading {
        hasher::hash(&mut Source(root, self.fd.as_fd()), self.stat, buffer, prefetched, proceed)
    }
}

/// Closes a descriptor. A drop would go through libc, which in a process with threads adds two atomic operations to each call.
pub(super) fn close(fd: OwnedFd) {
    // SAFETY: the descriptor was owned, so it is open, and nothing uses its number afterwards.
    unsafe { rustix::io::close(fd.into_raw_fd()) }
}

/// An open file, as the hasher reads it.
struct Source<'a>(&'a Root, BorrowedFd<'a>);

impl Content for Source<'_> {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Fault> {
        rustix::io::retry_on_intr(|| rustix::io::pread(self.1, &mut *buffer, offset)).map_err(transient)
    }

    fn stat(&mut self) -> Result<Stat, Fault> {
        self.0.stat_open(self.1)
    }
}

/// Hashes a symbolic link's text.
fn hash_link(dir: BorrowedFd<'_>, name: &CStr, stat: Stat, buffer: &mut [u8]) -> Reading {
    match rustix::fs::readlinkat_raw(dir, name, &mut *buffer) {
        Ok(len) => Reading::Hashed(Stat { size: len as u64, ..stat }, Digest::of(&buffer[..len])),
        // Something other than a link has taken its place.
        Err(Errno::INVAL) => Reading::Unstable,
        Err(errno) => Reading::Failed(fault(errno)),
    }
}

/// Hashes a path that `seen` was just taken of, unless it is large. A regular file takes four system calls.
pub(crate) fn hash_small(root: &Root, path: &[u8], seen: &Stat, buffer: &mut [u8]) -> Reading {
    if seen.size > LARGE_FILE {
        return Reading::Large(*seen);
    }
    if seen.is_symlink() {
        return hash_any(root, path, buffer, LARGE_FILE, || true);
    }
    match OpenFile::new(root, root.open_inside(path, READING), LARGE_FILE) {
        Ok(file) => file.hash(root, buffer, 0, |bytes| count(root, bytes)),
        // The open met a link. If that is on the way to the file, the file is absent, which a second look tells.
        Err(Reading::Unstable) => hash_any(root, path, buffer, LARGE_FILE, || true),
        Err(answer) => answer,
    }
}

/// Hashes whatever is at a path, unless it is larger than `limit`. It gives up once `wanted` returns false.
pub(crate) fn hash_any(root: &Root, path: &[u8], buffer: &mut [u8], limit: u64, wanted: impl Fn() -> bool) -> Reading {
    let (dir, name) = split(path);
    let opened = root.open_inside(dir, LOOKUP_ONLY).and_then(|dir| {
        with_c_path(name, c".", |name| Ok(OpenFile::at(root, dir.as_fd(), name, Prior::Known(None), limit, buffer)))
    });
    match opened {
        Ok(Ok(file)) => file.hash(root, buffer, 0, |bytes| count(root, bytes) && wanted()),
        Ok(Err(answer)) => answer,
        Err(errno) => Reading::Failed(fault(errno)),
    }
}

/// Adds hashed bytes to the root's progress, and lets the hash go on.
fn count(root: &Root, bytes: u64) -> bool {
    root.advance(Progress { bytes, ..Progress::default() });
    true
}
