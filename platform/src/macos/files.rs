//! macOS's ways of opening, listing, reading and writing.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

/// A directory that is only passed through. Opened so, it does not keep its volume from being unmounted.
pub(crate) const PASSAGE: OFlags = OFlags::DIRECTORY.union(OFlags::from_bits_retain(libc::O_EVTONLY as u32));
/// There is no such flag. APFS only moves an access time that is older than the last change.
pub(crate) const SPARE_ATIME: OFlags = OFlags::empty();

/// Opens a path with no link anywhere on it, in one call. The flag may not be given together with `O_NOFOLLOW`.
pub(crate) fn open_without_links(dir: BorrowedFd<'_>, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(dir, path, flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32), Mode::empty())
}

/// No call makes a network filesystem ask its server, so its own cache time applies.
pub(crate) fn refresh_stat(_: BorrowedFd<'_>, _: &CStr) {}

pub(crate) fn for_each_entry(
    dir: BorrowedFd<'_>,
    mut visit: impl FnMut(&CStr, FileType) -> Result<(), Errno>,
) -> Result<(), Errno> {
    Dir::read_from(dir)?.try_for_each(|entry| entry.and_then(|entry| visit(entry.file_name(), entry.file_type())))
}

/// There is no telling whether a read would wait.
pub(crate) fn read_if_cached(_: BorrowedFd<'_>, _: &mut [u8]) -> Result<usize, Errno> {
    Err(Errno::NOTSUP)
}

/// It grows when this process reads from a disk.
pub(crate) fn disk_reads() -> u64 {
    super::inspect::usage(std::process::id()).map_or(0, |usage| usage.ri_diskio_bytesread)
}

/// It is only advice: without it the read is slower, not wrong.
pub(crate) fn begin_reading(file: BorrowedFd<'_>, size: u64) {
    let _ = rustix::fs::fcntl_rdadvise(file, 0, size);
}

/// The kernel cannot promise that for one call alone.
pub(crate) fn write_without_waiting(_: BorrowedFd<'_>, _: &[u8]) -> Option<usize> {
    None
}

/// Returns when what was written would survive a power cut. A plain `fsync` leaves it in the drive's cache, but is all
/// that some filesystems have.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fcntl_fullfsync(file) {
        Err(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) => Ok(rustix::fs::fsync(file)?),
        result => Ok(result?),
    }
}

/// Setting an older mtime moves the birth time too, as unpacking an archive does. APFS does not reuse inode numbers.
pub(crate) fn keeps_birth(_: &Path) -> io::Result<bool> {
    Ok(false)
}

/// The kind of an inode's filesystem, if others can write to it without this kernel hearing of that.
pub(crate) fn remote_filesystem(inode: BorrowedFd<'_>) -> Option<&'static str> {
    let volume = rustix::fs::fstatfs(inode).ok()?;
    let is_fuse = memchr::memmem::find(&volume.f_fstypename.map(|sign| sign as u8), b"fuse").is_some();
    if is_fuse { Some("FUSE") } else { (volume.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("network") }
}

/// A physical path in the disk's own case and Unicode form, as far as it exists.
pub fn as_spelt(path: PathBuf) -> PathBuf {
    let spelt = |dir: &Path| {
        let found =
            rustix::fs::open(dir, PASSAGE | OFlags::CLOEXEC, Mode::empty()).and_then(rustix::fs::getpath).ok()?;
        Some(Path::new(OsStr::from_bytes(found.as_bytes())).iter().chain(path.strip_prefix(dir).ok()?).collect())
    };
    path.ancestors().find_map(spelt).unwrap_or(path)
}

/// Returns the longest path below `root`. FSEvents reports absolute paths, and those must fit into `PATH_MAX` with the
/// root, a slash and a NUL.
pub(crate) fn max_path(root: &[u8]) -> usize {
    (libc::PATH_MAX as usize).saturating_sub(root.strip_suffix(b"/").unwrap_or(root).len() + 2)
}

/// There is no way to read many files in one call, so there is never one of these.
pub(crate) enum Prefetcher {}

impl Prefetcher {
    pub(crate) fn new(_: usize, _: usize) -> Option<Self> {
        None
    }

    pub(crate) fn arena(&mut self) -> &mut [u8] {
        match *self {}
    }

    pub(crate) fn read_all<'a>(
        self,
        _: impl Iterator<Item = (BorrowedFd<'a>, Range<usize>)>,
        _: &mut [usize],
    ) -> Option<Self> {
        match self {}
    }
}
