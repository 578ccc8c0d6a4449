//! Implements the ledger's store as a folder of the real filesystem.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;

use treewake_engine::ledger::Store;

use crate::os::files::sync;

const SYNC_STACK_SIZE: usize = 64 << 10;

/// A folder of files that only this user can read.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// Names a folder, which need not exist.
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Returns the folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the folder and its ancestors, and returns when that is durable.
    pub fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        // A parent that may be entered but not read cannot be synced, and was not made here.
        self.path.parent().and_then(|parent| File::open(parent).ok()).map_or(Ok(()), |parent| sync(&parent))
    }

    /// Returns the reason why other users could tamper with the folder, if they could.
    pub fn hazard(&self) -> io::Result<Option<&'static str>> {
        let metadata = self.path.symlink_metadata()?;
        Ok(if metadata.is_symlink() {
            Some("is a symbolic link")
        } else if !metadata.is_dir() {
            Some("is not a directory")
        } else if metadata.uid() != rustix::process::geteuid().as_raw() {
            Some("belongs to another user")
        } else if metadata.mode() & 0o022 != 0 {
            Some("can be written by others")
        } else {
            None
        })
    }
}

impl Store for Folder {
    type Reader = File;
    type Writer = File;

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .filter_map(|entry| entry.map(|entry| entry.file_name().into_string().ok()).transpose())
            .collect()
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::open(self.path.join(name))
    }

    fn append(&self, name: &str, len: u64) -> io::Result<File> {
        let mut file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(self.path.join(name))?;
        if file.seek(SeekFrom::End(0))? != len {
            file.set_len(len)?;
            file.seek(SeekFrom::End(0))?;
        }
        Ok(file)
    }

    fn duplicate(&self, file: &File) -> io::Result<File> {
        file.try_clone()
    }

    fn sync(&self, file: &mut File) -> io::Result<()> {
        sync(file)
    }

    /// A filesystem commits syncs that wait at the same time together, so each file gets a thread.
    fn sync_all(&self, files: &mut [&mut File]) -> Vec<io::Result<()>> {
        let Some((first, others)) = files.split_first() else { return Vec::new() };
        thread::scope(|scope| {
            let spawn =
                |file| thread::Builder::new().stack_size(SYNC_STACK_SIZE).spawn_scoped(scope, move || sync(file));
            let threads: Vec<_> = others.iter().map(|file| (&**file, spawn(&**file))).collect();
            let mut results = vec![sync(first)];
            for (file, thread) in threads {
                // On a host that is out of tasks, the files are synced one after another.
                results.push(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| sync(file)));
            }
            results
        })
    }

    fn rename_all(&self, renames: &[(&str, &str)]) -> io::Result<()> {
        for (from, to) in renames {
            fs::rename(self.path.join(from), self.path.join(to))?;
        }
        sync(&File::open(&self.path)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }
}
