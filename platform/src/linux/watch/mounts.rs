//! Filesystems that events cannot vouch for, and mounts that come and go.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use treewake_engine::Digest;

use crate::wait::{Want, Wish, await_one};

/// Others can write to these without this kernel hearing of it.
const REMOTE: [(u32, &str); 15] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x0102_1997, "9p"),
    (0x6573_5546, "FUSE or virtiofs"),
    (0x00c3_6400, "Ceph"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x786f_4256, "VirtualBox"),
];

/// The kind of an inode's filesystem, if it is one of those.
pub(crate) fn remote_filesystem(inode: BorrowedFd<'_>) -> Option<&'static str> {
    let magic = rustix::fs::fstatfs(inode).ok()?.f_type as u32;
    REMOTE.into_iter().find_map(|(known, kind)| (known == magic).then_some(kind))
}

/// The mounts above and below one root. No watch says when one is made over a directory, and fanotify's not when one goes.
pub(super) struct Mounts {
    table: File,
    /// With a slash at its end, and escaped as the table is.
    root: Vec<u8>,
    seen: Option<Digest>,
}

impl Mounts {
    pub(super) fn open(root: &[u8]) -> Option<Self> {
        let escaped =
            |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
        let root = root.strip_suffix(b"/").unwrap_or(root).iter().chain(b"/").flat_map(escaped).collect();
        let mut mounts = Self { table: File::open("/proc/self/mountinfo").ok()?, root, seen: None };
        mounts.look();
        Some(mounts)
    }

    /// Ready after any mount in this namespace. Polling it is what clears that.
    pub(super) fn descriptor(&self) -> Wish<'_> {
        (self.table.as_fd(), Want::Notice)
    }

    pub(super) fn has_news(&self) -> bool {
        await_one(self.descriptor(), Some(Duration::ZERO)).unwrap_or(true)
    }

    /// Returns whether those that concern the root differ from the last look.
    pub(super) fn look(&mut self) -> bool {
        let mut text = Vec::new();
        let is_read = self.table.rewind().and_then(|()| self.table.read_to_end(&mut text)).is_ok();
        let concerns_root = |fields: &Vec<&[u8]>| {
            let point = fields.get(4).map(|point| [point.strip_suffix(b"/").unwrap_or(point), b"/"].concat());
            point.is_some_and(|point| point.starts_with(&self.root) || self.root.starts_with(&point))
        };
        // The first five fields say which mount it is. The rest are options.
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').take(5).collect());
        let seen = is_read.then(|| Digest::of(&lines.filter(concerns_root).flatten().collect::<Vec<_>>().join(&b' ')));
        std::mem::replace(&mut self.seen, seen) != seen || !is_read
    }
}
