//! Recognizing the filesystems that can change without an event, which must be polled.

use std::os::fd::BorrowedFd;
use std::path::Path;

use super::fanotify;

/// The `statfs` magic numbers of filesystems that other machines can write to.
const NETWORK: &[(u32, &str)] = &[
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x564c, "NCP"),
    (0x00c3_6400, "Ceph"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x2003_0528, "OrangeFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x1803_1977, "WekaFS"),
    (0xaad7_aaea, "PanFS"),
    (0xbeef_dead, "StorNext"),
    (0x0131_11a8, "IBRIX"),
    (0x6163_6673, "ACFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
];

/// The magic numbers of filesystems that a program or a virtual machine's host serves, or that may be clustered.
const SERVED: &[(u32, &str)] = &[
    (0x0102_1997, "9p"),
    (0x6573_5546, "FUSE or virtiofs"),
    (0xa501_fcf5, "VxFS"),
    (0x786f_4256, "VirtualBox"),
    (0xbacb_acbc, "VMware"),
    (0x7c7c_6673, "Parallels"),
    (0x6a65_6a63, "Docker Desktop"),
    (0x00c0_ffee, "hostfs"),
];

/// The magic numbers of filesystems whose contents the kernel or the firmware generates.
const GENERATED: &[(u32, &str)] = &[
    (0x9fa0, "proc"),
    (0x6265_6572, "sysfs"),
    (0x0027_e0eb, "cgroup"),
    (0x6367_7270, "cgroup"),
    (0x0765_5821, "resctrl"),
    (0x6462_6720, "debugfs"),
    (0x7472_6163, "tracefs"),
    (0x7363_6673, "securityfs"),
    (0xf97c_ff8c, "selinuxfs"),
    (0x4341_5d53, "smackfs"),
    (0x5a3c_69f0, "apparmorfs"),
    (0xde5e_81e4, "efivarfs"),
    (0xabba_1974, "xenfs"),
];

/// What placing a watch needs to know of an inode's filesystem.
#[derive(Clone, Copy)]
pub(super) struct Filesystem {
    /// Its kind, if it can change without an event.
    pub(super) remote: Option<&'static str>,
    /// The id by which fanotify names it, unless that could not be had.
    pub(super) id: Option<u64>,
}

impl Filesystem {
    pub(super) fn of(inode: BorrowedFd<'_>) -> Self {
        Self { remote: remote_filesystem(inode), id: fanotify::filesystem_id(inode).ok() }
    }
}

/// Returns the kind of an inode's filesystem, if that can change without an event.
pub(crate) fn remote_filesystem(inode: BorrowedFd<'_>) -> Option<&'static str> {
    kind_of(rustix::fs::fstatfs(inode).ok()?.f_type as u32)
}

/// Returns the kind of the filesystem that holds `dir`, if other machines can share it.
pub fn network_filesystem(dir: &Path) -> Option<&'static str> {
    kind_among(NETWORK, rustix::fs::statfs(dir).ok()?.f_type as u32)
}

fn kind_of(magic: u32) -> Option<&'static str> {
    [NETWORK, SERVED, GENERATED].into_iter().find_map(|kinds| kind_among(kinds, magic))
}

fn kind_among(kinds: &[(u32, &'static str)], magic: u32) -> Option<&'static str> {
    kinds.iter().find(|&&(known, _)| known == magic).map(|&(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_filesystems_are_polled_and_local_ones_are_not() {
        // This is `ORANGEFS_SUPER_MAGIC`, which the kernel's public header lacks.
        assert_eq!(kind_of(0x20030528), Some("OrangeFS"));
        let network = [
            libc::AFS_SUPER_MAGIC,
            libc::CODA_SUPER_MAGIC,
            libc::FUSE_SUPER_MAGIC,
            libc::NCP_SUPER_MAGIC,
            libc::NFS_SUPER_MAGIC,
            libc::OCFS2_SUPER_MAGIC,
            libc::SMB_SUPER_MAGIC,
        ];
        assert!(network.iter().all(|&magic| kind_of(magic as u32).is_some()));
        let local = [libc::EXT4_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC, libc::TMPFS_MAGIC, libc::OVERLAYFS_SUPER_MAGIC];
        assert!(local.iter().all(|&magic| kind_of(magic as u32).is_none()));
    }

    #[test]
    fn fuse_is_no_network_since_containers_and_encrypted_homes_use_it() {
        assert_eq!(kind_among(NETWORK, libc::NFS_SUPER_MAGIC as u32), Some("NFS"));
        assert_eq!(kind_among(NETWORK, libc::FUSE_SUPER_MAGIC as u32), None);
    }
}
