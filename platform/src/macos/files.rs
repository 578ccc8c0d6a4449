//! macOS's calls for opening, listing, reading and writing files.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

/// The flags for opening a directory only to pass through it. Such a descriptor does not keep its volume from being
/// unmounted.
pub(crate) const LOOKUP_ONLY: OFlags = OFlags::DIRECTORY.union(OFlags::from_bits_retain(libc::O_EVTONLY as u32));
/// macOS has no flag that preserves the access time. APFS only updates one that is older than the last change.
pub(crate) const NO_ATIME: OFlags = OFlags::empty();

/// Opens a path that has no symbolic link anywhere on it, in one call. The flag for that may not be combined with
/// `O_NOFOLLOW`.
pub(crate) fn open_without_links(dir: BorrowedFd<'_>, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(dir, path, flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32), Mode::empty())
}

/// Does nothing. No call makes a network filesystem ask its server, so its own cache time applies.
pub(crate) fn refresh_stat(_: BorrowedFd<'_>, _: &CStr) {}

/// Calls `visit` with the name and type of each entry of an open directory, `.` and `..` included.
pub(crate) fn for_each_entry(
    dir: BorrowedFd<'_>,
    mut visit: impl FnMut(&CStr, FileType) -> Result<(), Errno>,
) -> Result<(), Errno> {
    Dir::read_from(dir)?.try_for_each(|entry| entry.and_then(|entry| visit(entry.file_name(), entry.file_type())))
}

/// Always fails, since macOS cannot tell whether a read would wait for the disk.
pub(crate) fn read_if_cached(_: BorrowedFd<'_>, _: &mut [u8]) -> Result<usize, Errno> {
    Err(Errno::NOTSUP)
}

/// Returns a counter that grows when this process reads from a disk.
pub fn disk_reads() -> u64 {
    super::inspect::usage(std::process::id()).map_or(0, |usage| usage.ri_diskio_bytesread)
}

/// Asks the kernel to start reading a file ahead. A failure is ignored, since it only makes the read slower.
pub fn begin_reading(file: BorrowedFd<'_>, size: u64) {
    let _ = rustix::fs::fcntl_rdadvise(file, 0, size);
}

/// Always returns false, since no filesystem of macOS has been shown to keep a directory's ctime exact.
pub(crate) fn has_exact_dir_times(_: BorrowedFd<'_>) -> bool {
    false
}

/// Always returns `None`, since macOS cannot make a single write non-blocking.
pub(crate) fn write_without_waiting(_: BorrowedFd<'_>, _: &[u8]) -> Option<usize> {
    None
}

/// Always returns false, since macOS has no leases that would tell.
pub(crate) fn has_writer(_: BorrowedFd<'_>) -> bool {
    false
}

/// Returns once what was written to `file` would survive a power cut. A plain `fsync` leaves it in the drive's cache,
/// but is all that some filesystems have.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fcntl_fullfsync(file) {
        Err(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) => Ok(rustix::fs::fsync(file)?),
        result => Ok(result?),
    }
}

/// Always returns false: setting an older mtime moves the birth time too, as unpacking an archive does. APFS does not
/// reuse inode numbers, so they are enough.
pub(crate) fn keeps_birth(_: &Path) -> io::Result<bool> {
    Ok(false)
}

/// Returns the kind of an inode's filesystem, if that can change without this kernel reporting it.
pub(crate) fn remote_filesystem(inode: BorrowedFd<'_>) -> Option<&'static str> {
    let volume = rustix::fs::fstatfs(inode).ok()?;
    let is_fuse = memchr::memmem::find(&volume.f_fstypename.map(|sign| sign as u8), b"fuse").is_some();
    if is_fuse { Some("FUSE") } else { (volume.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("network") }
}

/// Returns the kind of the filesystem that holds `dir`, if other machines can share it.
pub fn network_filesystem(dir: &Path) -> Option<&'static str> {
    remote_filesystem(File::open(dir).ok()?.as_fd()).filter(|&kind| kind == "network")
}

/// Returns a physical path in the disk's own case and Unicode form, as far as it exists.
pub fn spelled_as_on_disk(path: PathBuf) -> PathBuf {
    let spelt = |dir: &Path| {
        let found =
            rustix::fs::open(dir, LOOKUP_ONLY | OFlags::CLOEXEC, Mode::empty()).and_then(rustix::fs::getpath).ok()?;
        Some(Path::new(OsStr::from_bytes(found.as_bytes())).iter().chain(path.strip_prefix(dir).ok()?).collect())
    };
    path.ancestors().find_map(spelt).unwrap_or(path)
}

/// Returns the longest path below `root`. FSEvents reports absolute paths, and those must fit into `PATH_MAX` with the
/// root, a slash and a NUL.
pub(crate) fn max_path(root: &[u8]) -> usize {
    (libc::PATH_MAX as usize).saturating_sub(root.strip_suffix(b"/").unwrap_or(root).len() + 2)
}

/// macOS cannot read many files in one call, so no value of this type exists.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_path_fits_with_its_root_and_a_nul() {
        assert_eq!([&b"/"[..], b"/work", &[b'x'; 2000]].map(max_path), [1022, 1017, 0]);
    }
}
