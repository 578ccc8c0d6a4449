//! The open root, through which every thread reaches the tree. No symbolic link inside it is followed.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use treewake_engine::platform::{Fault, Kind, Stat};

use crate::fs::stat::{convert, fault, transient, with_c_path};
use crate::os::files::{
    LOOKUP_ONLY, NO_ATIME, has_exact_dir_times, open_without_links, refresh_stat, remote_filesystem,
};

/// The flags for opening a file to read it. If something else has just taken the file's place, the call must neither
/// block nor adopt a terminal.
pub(crate) const READING: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// The flags for opening a directory to list it.
pub(crate) const LISTING: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

/// The amount of work that has been done since the root was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The number of files that sweeps have checked or read.
    pub files: u64,
    /// The number of directories that have been listed.
    pub dirs: u64,
    /// The number of bytes that have been hashed.
    pub bytes: u64,
}

/// The open root directory, and the counters of the work done under it.
pub(crate) struct Root {
    fd: OwnedFd,
    path: Box<[u8]>,
    /// The root's device and inode numbers.
    identity: (u64, u64),
    /// Whether the kernel can open a whole path without following links. If not, it is opened name by name.
    opens_in_one_call: bool,
    /// Whether opens ask to leave the access time alone. Only a file's owner may ask that, so it ends at the first
    /// refusal.
    uses_no_atime: AtomicBool,
    /// Whether some of the tree is on a filesystem that caches what its server said, so that each stat must ask anew.
    is_remote: AtomicBool,
    /// Whether the root's own filesystem is known to change a directory's ctime with every name that comes or goes.
    has_exact_dir_times: bool,
    /// The device and inode of each file that this process writes its output to.
    own_outputs: Vec<(u64, u64)>,
    counters: Counters,
}

/// The shared form of [`Progress`]. Every worker writes to it, so it has a cache line apart from what they all read.
#[derive(Default)]
#[repr(align(64))]
struct Counters {
    files: AtomicU64,
    dirs: AtomicU64,
    bytes: AtomicU64,
}

impl Root {
    /// Opens the directory at the absolute path `path`. The files in `own_outputs` are then reported as
    /// [`Kind::Other`].
    pub(crate) fn open(path: &[u8], own_outputs: Vec<(u64, u64)>) -> Result<Self, Errno> {
        let fd = with_c_path(path, c"/", |path| rustix::fs::open(path, LOOKUP_ONLY | OFlags::CLOEXEC, Mode::empty()))?;
        let stat = convert(&rustix::fs::fstat(&fd)?);
        let probe = open_without_links(fd.as_fd(), c".", LOOKUP_ONLY | OFlags::CLOEXEC);
        Ok(Self {
            is_remote: AtomicBool::new(remote_filesystem(fd.as_fd()).is_some()),
            has_exact_dir_times: has_exact_dir_times(fd.as_fd()),
            fd,
            path: path.into(),
            identity: (stat.device, stat.inode),
            opens_in_one_call: probe.is_ok(),
            uses_no_atime: AtomicBool::new(true),
            own_outputs,
            counters: Counters::default(),
        })
    }

    pub(crate) fn path(&self) -> &[u8] {
        &self.path
    }

    #[cfg(target_os = "macos")]
    pub(crate) fn device(&self) -> u64 {
        self.identity.0
    }

    /// Returns whether the root's path still leads to the open directory. If that cannot be told, it is taken to.
    pub(crate) fn is_intact(&self) -> bool {
        match with_c_path(&self.path, c"/", |path| self.stat_at(CWD, path)) {
            // The open descriptor keeps the inode's number from being reused.
            Ok(stat) => (stat.device, stat.inode) == self.identity,
            Err(errno) => fault(errno) != Fault::Absent,
        }
    }

    /// Records that a remote filesystem is mounted somewhere in the tree.
    #[cfg(target_os = "linux")]
    pub(crate) fn note_remote(&self) {
        self.is_remote.store(true, Ordering::Relaxed);
    }

    /// Returns whether the open directory has been deleted.
    pub(crate) fn was_removed(&self) -> bool {
        rustix::fs::fstat(&self.fd).is_ok_and(|raw| raw.st_nlink == 0)
    }

    /// Opens a path inside the root. A symbolic link anywhere on it is an error.
    pub(crate) fn open_inside(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
        if self.opens_in_one_call {
            let open = |path: &CStr, flags| open_without_links(self.fd.as_fd(), path, flags | OFlags::CLOEXEC);
            return with_c_path(path, c".", |path| self.sparing_atime(flags, |flags| open(path, flags)));
        }
        let (dirs, name) = split(path);
        let mut passed: Option<OwnedFd> = None;
        for dir in dirs.split(|&byte| byte == b'/').filter(|dir| !dir.is_empty()) {
            let from = passed.as_ref().unwrap_or(&self.fd).as_fd();
            passed = Some(with_c_path(dir, c".", |dir| self.open_at(from, dir, LOOKUP_ONLY))?);
        }
        with_c_path(name, c".", |name| self.open_at(passed.as_ref().unwrap_or(&self.fd).as_fd(), name, flags))
    }

    /// Opens one name in `dir`, unless it is a symbolic link.
    pub(crate) fn open_at(&self, dir: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.sparing_atime(flags, |flags| rustix::fs::openat(dir, name, flags, Mode::empty()))
    }

    /// Calls `open` with the flag that preserves the access time, and again without it if that is refused.
    fn sparing_atime(&self, flags: OFlags, open: impl Fn(OFlags) -> Result<OwnedFd, Errno>) -> Result<OwnedFd, Errno> {
        if !flags.contains(LOOKUP_ONLY.difference(OFlags::DIRECTORY)) && self.uses_no_atime.load(Ordering::Relaxed) {
            match open(flags | NO_ATIME) {
                Err(Errno::PERM) => self.uses_no_atime.store(false, Ordering::Relaxed),
                result => return result,
            }
        }
        open(flags)
    }

    /// Stats a path inside the root. Links on the way are followed, so only an open proves what the result says.
    pub(crate) fn stat_inside(&self, path: &[u8]) -> Result<Stat, Errno> {
        with_c_path(path, c".", |path| self.stat_at(self.fd.as_fd(), path))
    }

    /// Stats `name` in `dir`, without following a symbolic link at its end.
    pub(crate) fn stat_at(&self, dir: BorrowedFd<'_>, name: &CStr) -> Result<Stat, Errno> {
        if self.is_remote.load(Ordering::Relaxed) {
            refresh_stat(dir, name);
        }
        rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map(|raw| self.interpret(&raw))
    }

    /// Stats an open file.
    pub(crate) fn stat_open(&self, file: BorrowedFd<'_>) -> Result<Stat, Fault> {
        rustix::fs::fstat(file).map(|raw| self.interpret(&raw)).map_err(transient)
    }

    /// Stats an open directory, if its filesystem surely changes the stat with every name that comes or goes.
    pub(crate) fn stat_if_vouching(&self, dir: BorrowedFd<'_>) -> Option<Stat> {
        let stat = self.has_exact_dir_times.then(|| self.stat_open(dir).ok()).flatten();
        stat.filter(|stat| stat.device == self.identity.0)
    }

    /// Converts a stat, and hides this process's own output files by making them [`Kind::Other`].
    fn interpret(&self, raw: &rustix::fs::Stat) -> Stat {
        let stat = convert(raw);
        if self.own_outputs.contains(&(stat.device, stat.inode)) { Stat { kind: Kind::Other, ..stat } } else { stat }
    }

    /// Adds to the counters of work done.
    pub(crate) fn advance(&self, by: Progress) {
        self.counters.files.fetch_add(by.files, Ordering::Relaxed);
        self.counters.dirs.fetch_add(by.dirs, Ordering::Relaxed);
        self.counters.bytes.fetch_add(by.bytes, Ordering::Relaxed);
    }

    pub(crate) fn progress(&self) -> Progress {
        let Counters { files, dirs, bytes } = &self.counters;
        let [files, dirs, bytes] = [files, dirs, bytes].map(|count| count.load(Ordering::Relaxed));
        Progress { files, dirs, bytes }
    }
}

/// Splits a relative path into its directory and its name.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((b"", path), |slash| (&path[..slash], &path[slash + 1..]))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn no_link_is_followed_in_one_call_or_name_by_name() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("a/b")).unwrap();
        std::fs::write(top.path().join("a/b/f"), "x").unwrap();
        std::os::unix::fs::symlink("b", top.path().join("a/link")).unwrap();
        std::os::unix::fs::symlink("f", top.path().join("a/b/g")).unwrap();
        let mut root = Root::open(top.path().as_os_str().as_bytes(), Vec::new()).unwrap();
        for opens_in_one_call in [root.opens_in_one_call, false] {
            root.opens_in_one_call = opens_in_one_call;
            assert!(root.open_inside(b"a/b/f", READING).is_ok() && root.open_inside(b"", LOOKUP_ONLY).is_ok());
            for (path, flags) in [("a/link/f", READING), ("a/b/g", READING), ("a/link", LOOKUP_ONLY)] {
                assert_eq!(
                    root.open_inside(path.as_bytes(), flags).map_err(fault).err(),
                    Some(Fault::Absent),
                    "{path}"
                );
            }
        }
    }
}
