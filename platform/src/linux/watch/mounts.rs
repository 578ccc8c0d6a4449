//! Noticing mounts that come and go, through the kernel's mount table.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};
use treewake_engine::Digest;

use super::watcher::Watcher;
use crate::fs::root::split;
use crate::ipc::wait::{PollFor, PollRequest, await_one};

/// The mounts above and below one root. No watch reports a mount over its directory, and fanotify does not report an
/// unmount.
pub(super) struct Mounts {
    table: File,
    /// The root's path with a slash at its end, escaped as the table's paths are.
    root: Vec<u8>,
    /// A digest of the relevant mounts at the last refresh, unless the table could not be read.
    seen: Option<Digest>,
    /// The mount points below the root, relative to it.
    points: Vec<Vec<u8>>,
}

impl Mounts {
    /// Opens the table for the absolute path `root`. Returns `None` where there is no `/proc`.
    pub(super) fn open(root: &[u8]) -> Option<Self> {
        let escaped =
            |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
        let root = root.strip_suffix(b"/").unwrap_or(root).iter().chain(b"/").flat_map(escaped).collect();
        let mut mounts = Self { table: File::open("/proc/self/mountinfo").ok()?, root, seen: None, points: Vec::new() };
        mounts.refresh();
        Some(mounts)
    }

    /// Returns a request that is ready after any mount or unmount in this namespace. Polling it consumes that notice.
    pub(super) fn descriptor(&self) -> PollRequest<'_> {
        (self.table.as_fd(), PollFor::Notice)
    }

    /// Consumes the notice of a change to the table, and returns whether there was one.
    pub(super) fn take_notice(&self) -> bool {
        await_one(self.descriptor(), Some(Duration::ZERO)).unwrap_or(true)
    }

    /// Returns the mount points directly in `dir`, as of the last refresh.
    pub(super) fn points_in(&self, dir: &[u8]) -> Vec<Vec<u8>> {
        self.points.iter().filter(|point| split(point).0 == dir).cloned().collect()
    }

    /// Reads the table again, and returns whether the mounts above or below the root have changed.
    pub(super) fn refresh(&mut self) -> bool {
        let mut text = Vec::new();
        let is_read = self.table.rewind().and_then(|()| self.table.read_to_end(&mut text)).is_ok();
        let concerns_root = |fields: &Vec<&[u8]>| {
            let point = fields.get(4).map(|point| [point.strip_suffix(b"/").unwrap_or(point), b"/"].concat());
            point.is_some_and(|point| point.starts_with(&self.root) || self.root.starts_with(&point))
        };
        // The first five fields say which mount it is. The rest are options.
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').take(5).collect());
        let lines: Vec<_> = lines.filter(concerns_root).collect();
        let seen = is_read.then(|| Digest::of(&lines.concat().join(&b' ')));
        self.points =
            lines.iter().filter_map(|fields| fields.get(4)?.strip_prefix(&self.root[..])).map(unescaped).collect();
        std::mem::replace(&mut self.seen, seen) != seen || !is_read
    }
}

/// Decodes a path in the table, where a backslash and three octal digits stand for a backslash or a byte that would end
/// a field.
fn unescaped(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(<[u8]>::split_first_chunk::<3>) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    path
}

/// Where an open inode lies among the mounts.
#[derive(Clone, Copy)]
pub(super) struct Location {
    /// Its device's number, unless that could not be had.
    pub(super) device: Option<u64>,
    pub(super) is_mount_top: bool,
}

impl Location {
    pub(super) fn of(dir: BorrowedFd<'_>) -> Self {
        let stat = rustix::fs::statx(dir, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()).ok();
        let is_mount_top = match stat.filter(|stat| stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)) {
            Some(stat) => stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            // Before Linux 5.8 only another filesystem shows, and a bind mount does not.
            None => {
                let device = |name| rustix::fs::statat(dir, name, AtFlags::empty()).map(|stat| stat.st_dev);
                device(c".") != device(c"..")
            }
        };
        Self { device: stat.map(|stat| rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor)), is_mount_top }
    }
}

/// The watched paths that were the tops of mounts. A mount's id and device number are reused at once, so the table can
/// look the same after one mount has replaced another.
#[derive(Default)]
pub(super) struct MountTops(BTreeSet<Vec<u8>>);

impl MountTops {
    /// Records a newly watched inode if it is the top of a mount. `path` is its absolute path, in pieces.
    pub(super) fn note(&mut self, location: Location, path: &[&[u8]]) {
        if location.is_mount_top {
            self.0.insert(path.concat());
        }
    }

    /// Forgets the tops whose paths no longer lead to a watched inode, and returns whether there were any.
    pub(super) fn any_replaced(&mut self, watcher: &Watcher) -> bool {
        self.0.extract_if(.., |path| watcher.watch_at(path).is_none()).count() > 0
    }
}
