//! Getting from a path to an inode, and back to a name that the kernel's calls take.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::Mask;
use crate::fs::stat::with_c_path;

pub(super) fn open_outside(path: &[u8], is_link: bool) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | if is_link { OFlags::NOFOLLOW } else { OFlags::empty() };
    with_c_path(path, c"/", |path| rustix::fs::open(path, flags, Mode::empty()))
}

/// Calls something that takes only a name. The one in `/proc` leads to the very inode, however long its path.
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

/// Whether this user has all the permissions that a watch needs.
pub(super) fn may_read(inode: BorrowedFd<'_>, mask: Mask, path: &[&[u8]]) -> bool {
    let access = if mask.is_for_tree() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
    by_name(inode, path, |name| rustix::fs::accessat(CWD, name, access, AtFlags::EACCESS)).is_ok()
}
