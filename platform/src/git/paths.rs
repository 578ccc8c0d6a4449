//! Facts about git's files that a stat does not give the engine: their physical paths, owners and mounts.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;
use treewake_engine::platform::Fault;

use crate::fs::stat::fault;
use crate::system::System;

/// Returns one of the engine's absolute paths, in which the filesystem's top is empty, as a `Path`.
fn path_of(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if path.is_empty() { b"/" } else { path }))
}

/// An error without a number is a path with a NUL in it, which no file has.
fn fault_of(error: &io::Error) -> Fault {
    Errno::from_io_error(error).map_or(Fault::Absent, fault)
}

/// Resolves every link in an absolute path. The filesystem's top is the empty path.
pub(super) fn physical(path: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut resolved = fs::canonicalize(path_of(path)).map_err(|error| fault_of(&error))?.into_os_string().into_vec();
    resolved.pop_if(|byte| *byte == b'/');
    Ok(resolved)
}

/// Returns whether a file belongs to this user. As in git, root also owns the files of the user who ran `sudo`.
pub(super) fn is_owned_by_user(path: &[u8], sudo_uid: Option<u32>) -> Result<bool, Fault> {
    let owner = fs::symlink_metadata(path_of(path)).map_err(|error| fault_of(&error))?.uid();
    let user = rustix::process::geteuid();
    Ok(owner == user.as_raw() || (user.is_root() && Some(owner) == sudo_uid))
}

impl System {
    /// Returns whether something is mounted at an absolute path, as a sandbox does to hide or replace what is there.
    pub fn is_mount_point(path: &Path) -> bool {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
            if let Ok(stat) = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
                && stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)
            {
                return stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
            }
        }
        // Without the kernel's word, only a mount of another filesystem shows.
        let Some(parent) = path.parent() else { return true };
        matches!((path.symlink_metadata(), parent.metadata()), (Ok(inner), Ok(outer)) if inner.dev() != outer.dev())
    }
}
