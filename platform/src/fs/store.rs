//! The ledger's store, as a folder.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treewake_engine::ledger::Store;

use crate::os::files::sync;

/// A folder of files that only this user can read.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    /// A sync that is under way holds a second reference.
    syncing: Arc<()>,
}

impl Folder {
    /// Names a folder, which need not exist.
    pub fn new(path: PathBuf) -> Self {
        Self { path, syncing: Arc::default() }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it, and its ancestors, durably.
    pub fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        // A parent that may be entered but not read cannot be synced, and was not made here.
        self.path.parent().and_then(|parent| File::open(parent).ok()).map_or(Ok(()), |parent| sync(&parent))
    }

    /// Why others could tamper with it, if they could.
    pub fn hazard(&self) -> io::Result<Option<&'static str>> {
        let metadata = self.path.symlink_metadata()?;
        let hazards = [
            (metadata.is_symlink(), "is a symbolic link"),
            (!metadata.is_dir(), "is not a directory"),
            (metadata.uid() != rustix::process::geteuid().as_raw(), "belongs to another user"),
            (metadata.mode() & 0o022 != 0, "can be written by others"),
        ];
        Ok(hazards.into_iter().find_map(|(applies, hazard)| applies.then_some(hazard)))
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

    fn sync(&self, file: &mut File) -> io::Result<()> {
        sync(file)
    }

    /// A sync can take seconds on a disk that builds keep busy. If none can start, the kernel's own write-back stands in.
    fn sync_later(&self, file: &mut File) {
        if let (1, Ok(file)) = (Arc::strong_count(&self.syncing), file.try_clone()) {
            let syncing = Arc::clone(&self.syncing);
            let builder = std::thread::Builder::new().name("treewake-sync".into()).stack_size(64 << 10);
            let _ = builder.spawn(move || drop((sync(&file), syncing)));
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        sync(&File::open(&self.path)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }
}
