//! Opening a path as an inode, and naming that inode for the kernel's calls that take only a path.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::Mask;
use crate::fs::stat::with_c_path;

/// Opens an absolute path with `O_PATH`. With `no_follow`, a symbolic link at its end is itself opened.
pub(super) fn open_outside(path: &[u8], no_follow: bool) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | if no_follow { OFlags::NOFOLLOW } else { OFlags::empty() };
    with_c_path(path, c"/", |path| rustix::fs::open(path, flags, Mode::empty()))
}

/// Calls `call` with a name for an open inode. The name in `/proc` leads to exactly that inode, however long its path
/// is. Where there is no `/proc`, the pieces of `path` are joined instead.
pub(super) fn by_name<T>(
    inode: BorrowedFd<'_>,
    path: &[&[u8]],
    call: impl Fn(&CStr) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let mut name = ArrayVec::<u8, 32>::new();
    write!(name, "/proc/self/fd/{}", inode.as_raw_fd()).map_err(|_| Errno::NAMETOOLONG)?;
    match with_c_path(&name, c"", &call) {
        Err(Errno::NOENT) => with_c_path(&path.concat(), c"/", call),
        result => result,
    }
}

/// Returns whether this user has all the permissions that a watch with `mask` needs.
pub(super) fn may_read(inode: BorrowedFd<'_>, mask: Mask, path: &[&[u8]]) -> bool {
    let access = if mask.is_for_tree() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
    by_name(inode, path, |name| rustix::fs::accessat(CWD, name, access, AtFlags::EACCESS)).is_ok()
}
