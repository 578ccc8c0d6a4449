//! The file of stamps by which a restart need not list the directories that have not changed.
//!
//! A stamp that is damaged matches no directory, so the file is neither synced nor checked, and no failure is an error.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use treewake_engine::limits::MAX_NODES;
use treewake_platform::open_regular_file;

use super::folder::StateFolder;

const FILE: &str = "listings";
const TITLE: &[u8] = b"treewake listings 1\n";
/// The file is written again only for this many new stamps. Fewer listings cost less than the write.
const MIN_NEW_STAMPS: usize = 64;

impl StateFolder {
    pub(super) fn listing_stamps(&self) -> Vec<u64> {
        let mut bytes = Vec::new();
        if let Ok(Some(file)) = open_regular_file(&self.path().join(FILE)) {
            let _ = file.take((MAX_NODES * size_of::<u64>()) as u64).read_to_end(&mut bytes);
        }
        let stamps = bytes.strip_prefix(TITLE).unwrap_or_default();
        stamps.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    /// Replaces the stamps, if enough of these are `new`.
    pub(super) fn write_listing_stamps(&self, stamps: &[u64], new: usize) {
        if new >= MIN_NEW_STAMPS {
            let (path, mut bytes) = (self.path().join(FILE), TITLE.to_vec());
            bytes.extend(stamps.iter().flat_map(|stamp| stamp.to_le_bytes()));
            // Some filesystems write a file out at once if it is truncated or renamed over another.
            let _ = fs::remove_file(&path);
            let created = File::options().write(true).create_new(true).mode(0o600).open(path);
            let _ = created.and_then(|mut file| file.write_all(&bytes));
        }
    }
}
