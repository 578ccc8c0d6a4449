//! Filesystems that events cannot vouch for.

use std::os::fd::BorrowedFd;

/// Other machines write to the first of these, and the kernel itself to the last, with no event here.
const REMOTE: &[(u32, &str)] = &[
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
    (0x1983_0326, "BeeGFS"),
    (0xaad7_aaea, "PanFS"),
    (0xbeef_dead, "StorNext"),
    (0x6163_6673, "ACFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x786f_4256, "VirtualBox"),
    (0xbacb_acbc, "VMware"),
    (0x7c7c_6673, "Parallels"),
    (0x6a65_6a63, "Docker Desktop"),
    (0x00c0_ffee, "hostfs"),
    (0x9fa0, "proc"),
    (0x6265_6572, "sysfs"),
    (0x0027_e0eb, "cgroup"),
    (0x6367_7270, "cgroup"),
    (0x6462_6720, "debugfs"),
    (0x7472_6163, "tracefs"),
];

/// The kind of an inode's filesystem, if it is one of those.
pub(crate) fn remote_filesystem(inode: BorrowedFd<'_>) -> Option<&'static str> {
    let magic = rustix::fs::fstatfs(inode).ok()?.f_type as u32;
    REMOTE.iter().find_map(|&(known, kind)| (known == magic).then_some(kind))
}
