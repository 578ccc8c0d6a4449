//! Writes a stored state of the source into another directory.

use std::os::fd::{AsFd, OwnedFd};

use treewake_engine::{Digest, Entry};

use crate::disk::{Disk, check_name, split};
use crate::error::Result;
use crate::store::Store;
use crate::tree::{Comparison, Walk};

/// An export under way.
pub struct Export<'a> {
    store: &'a Store,
    destination: Disk,
    /// The directory of the last file that was written, since files come in path order.
    last_dir: Option<(Vec<u8>, OwnedFd)>,
    /// The number of files that have been written.
    pub files: u64,
    /// The number of bytes in those files.
    pub bytes: u64,
    /// The files and directories that could not be written, because they are not kept or are damaged.
    pub missing: Vec<Vec<u8>>,
}

impl<'a> Export<'a> {
    /// Begins an export into an empty directory.
    pub fn new(store: &'a Store, destination: Disk) -> Self {
        Self { store, destination, last_dir: None, files: 0, bytes: 0, missing: Vec::new() }
    }

    /// Writes the files of a stored tree for which `wants` returns true. That is also told how far the export has come.
    pub fn add_tree(&mut self, digest: Digest, mut wants: impl FnMut(&[u8], &Self) -> bool) -> Result<()> {
        let mut walk = Walk::new(self.store, digest);
        while let Some((path, entry)) = walk.next()? {
            if wants(&path, self) {
                self.add_file(&path, &entry)?;
            }
        }
        let unread = Comparison { changes: Vec::new(), unknown: walk.unknown };
        self.missing.extend(unread.unknown_paths().map(Vec::from));
        Ok(())
    }

    /// Writes one file.
    pub fn add_file(&mut self, path: &[u8], entry: &Entry) -> Result<()> {
        let (dir_path, name) = split(path);
        if path.split(|&byte| byte == b'/').try_for_each(check_name).is_err() {
            self.missing.push(path.into());
            return Ok(());
        }
        let dir = match self.last_dir.take() {
            Some((last_path, dir)) if last_path == dir_path => dir,
            _ => self.destination.create_dir(dir_path).map_err(|errno| self.destination.error(dir_path, errno))?,
        };
        let created = self.store.create_file(dir.as_fd(), name, entry, None)?;
        if created.map_err(|error| self.destination.error(path, error))? {
            self.files += 1;
            self.bytes += entry.size;
        } else {
            self.missing.push(path.into());
        }
        self.last_dir = Some((dir_path.into(), dir));
        Ok(())
    }
}
