//! Free space on a filesystem.

use std::path::Path;

/// Returns whether the filesystem that holds `path` has no block left for an ordinary user. If that cannot be told, it returns false.
pub fn is_disk_full(path: &Path) -> bool {
    // Some virtual filesystems report no blocks at all.
    rustix::fs::statvfs(path).is_ok_and(|space| space.f_blocks > 0 && space.f_bavail == 0)
}
