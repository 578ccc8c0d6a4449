//! Linux's calls for opening, listing, reading and writing files.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};

pub(crate) use super::uring::Prefetcher;
pub use super::watch::network_filesystem;
pub(crate) use super::watch::remote_filesystem;

/// The flags for opening a directory only to pass through it, which needs no permission to read it.
pub(crate) const LOOKUP_ONLY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
/// The flag that keeps a read from updating the file's access time.
pub(crate) const NO_ATIME: OFlags = OFlags::NOATIME;

/// Opens a path that has no symbolic link anywhere on it, in one call. It fails in a sandbox or on an old kernel.
pub(crate) fn open_without_links(dir: BorrowedFd<'_>, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat2(dir, path, flags | OFlags::NOFOLLOW, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Makes a network filesystem ask its server, so that the next stat is not from its cache.
pub(crate) fn refresh_stat(dir: BorrowedFd<'_>, name: &CStr) {
    let _ =
        rustix::fs::statx(dir, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
}

/// Calls `visit` with the name and type of each entry of an open directory, `.` and `..` included.
pub(crate) fn for_each_entry(
    dir: BorrowedFd<'_>,
    mut visit: impl FnMut(&CStr, FileType) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(dir, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        visit(entry.file_name(), entry.file_type())?;
    }
    Ok(())
}

/// Reads the start of a file from the page cache. `EAGAIN` means that the read would wait for the disk, and any other
/// error that the filesystem cannot tell.
pub(crate) fn read_if_cached(file: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
    rustix::io::preadv2(file, &mut [IoSliceMut::new(buffer)], 0, ReadWriteFlags::NOWAIT)
}

/// Returns a counter that grows when this thread reads from a disk.
pub fn disk_reads() -> u64 {
    // SAFETY: `rusage` is plain integers, for which zeros are valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is writable and of the right type. After a failure it is still zeros.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage) };
    usage.ru_inblock as u64
}

/// Asks the kernel to start reading a file ahead. A failure is ignored, since it only makes the read slower.
pub fn begin_reading(file: BorrowedFd<'_>, size: u64) {
    let _ = rustix::fs::fadvise(file, 0, NonZeroU64::new(size), Advice::WillNeed);
}

/// Writes what fits without blocking. Returns `None` if the write would block, or if the kernel cannot promise that it
/// would not.
pub(crate) fn write_without_waiting(stream: BorrowedFd<'_>, bytes: &[u8]) -> Option<usize> {
    rustix::io::pwritev2(stream, &[IoSlice::new(bytes)], u64::MAX, ReadWriteFlags::NOWAIT).ok()
}

/// Returns whether some process has a file open for writing, as a refused read lease shows. Only the file's owner can ask.
pub(crate) fn has_writer(file: BorrowedFd<'_>) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let control = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if result < 0 { Err(io::Error::last_os_error().kind()) } else { Ok(()) }
    };
    // A writer that comes during the lease raises a signal. The usual one would end this process, and this one is ignored.
    match control(F_SETSIG, libc::SIGURG).and_then(|()| control(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(()) => {
            let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
            false
        }
        // A network filesystem refuses every lease that its server has not delegated.
        Err(kind) => kind == io::ErrorKind::WouldBlock && remote_filesystem(file).is_none(),
    }
}

/// Returns once what was written to `file` would survive a power cut.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// Returns whether the filesystem of `dir` keeps birth times stable. On overlayfs a directory gets a new one at the
/// first write in it.
pub(crate) fn keeps_birth(dir: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(dir)?.f_type as u32 != libc::OVERLAYFS_SUPER_MAGIC as u32)
}

/// Returns whether the filesystem of `dir` changes a directory's ctime together with every name that comes or goes. FAT and
/// network filesystems need not, and on overlayfs a lower layer can change beneath it.
pub(crate) fn has_exact_dir_times(dir: BorrowedFd<'_>) -> bool {
    const XFS_SUPER_MAGIC: u32 = 0x5846_5342;
    let exact =
        [libc::EXT4_SUPER_MAGIC as u32, XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC as u32, libc::TMPFS_MAGIC as u32];
    rustix::fs::fstatfs(dir).is_ok_and(|stat| exact.contains(&(stat.f_type as u32)))
}

/// Returns a physical path as the disk spells it. On Linux that is the path as given.
pub fn spelled_as_on_disk(path: PathBuf) -> PathBuf {
    path
}

/// Returns the longest path below a root. Every call is relative to the open root, so its own length does not count.
pub(crate) fn max_path(_root: &[u8]) -> usize {
    treewake_engine::limits::MAX_PATH
}
