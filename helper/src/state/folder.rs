//! One root's folder of state, and the small files in it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use treewake_engine::ledger::{StoreError, envelope};
use treewake_platform::{Folder, Lock};

use super::home::StateHome;
use super::{locks, metadata};
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::root::Root;
use crate::api::shell::quoted;

/// One root's folder of state. The folder need not exist. If it does, it was found safe from other users.
#[derive(Clone)]
pub(crate) struct StateFolder {
    pub(crate) home: StateHome,
    pub(crate) root: Root,
    pub(super) files: Folder,
}

impl StateFolder {
    /// Returns the folder that `home` has for `root`.
    pub(crate) fn of(home: &StateHome, root: &Root) -> Result<Self> {
        Self::at(home, root, home.folder_of(root))
    }

    /// Returns `files` as the folder of `root`, whatever its name is.
    pub(crate) fn at(home: &StateHome, root: &Root, files: Folder) -> Result<Self> {
        let folder = Self { home: home.clone(), root: root.clone(), files };
        folder.check_safety()?;
        Ok(folder)
    }

    /// Fails if the folder exists and others could tamper with it.
    pub(super) fn check_safety(&self) -> Result<()> {
        match self.files.hazard() {
            Ok(Some(hazard)) => {
                let path = quoted(self.path().as_os_str());
                let remedy = "make it this user's own directory with mode 700, or set TREEWAKE_STATE_DIR";
                Err(Error::new(ErrorKind::UnsafeState, format!("the state folder {path} {hazard}; {remedy}"))
                    .with_path(self.path()))
            }
            Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Err(self.io_error("read", "", &error))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.files.path()
    }

    /// Returns the path of the helper's socket.
    pub(crate) fn socket(&self) -> PathBuf {
        self.path().join("socket")
    }

    pub(crate) fn exists(&self) -> bool {
        self.path().is_dir()
    }

    /// Deletes the folder with all that is in it. Whoever waits for the gate then finds that it is no longer in place.
    pub(crate) fn delete(&self, _gate: &Lock) -> Result<()> {
        self.delete_contents().map_err(|error| self.io_error("delete", "", &error))?;
        // This fails if new state is being made here already.
        let _ = fs::remove_dir(self.path());
        Ok(())
    }

    fn delete_contents(&self) -> io::Result<()> {
        let mut entries = fs::read_dir(self.path())?.collect::<io::Result<Vec<_>>>()?;
        // The identity goes first, since the state ends with it. The gate goes last, since anyone may then use the folder.
        entries.sort_by_key(|entry| (entry.file_name() != metadata::FILE, entry.file_name() == locks::GATE));
        for entry in entries {
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Reads a JSON file whose envelope has its name as the kind. Returns `None` if the file is not there.
    pub(super) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |body: Vec<u8>| serde_json::from_slice(&body).map_err(|_| StoreError::Damaged(name.into()));
        match envelope::read(&self.files, name, name).and_then(parse) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_missing() || !self.exists() => Ok(None),
            Err(error) => Err(self.store_error(&self.files, error)),
        }
    }

    /// Replaces a JSON file in one durable step.
    pub(super) fn write_json(&self, into: &Folder, name: &str, value: &impl Serialize) -> Result<()> {
        envelope::write(into, name, name, |out| Ok(serde_json::to_writer(out, value)?))
            .map_err(|error| self.store_error(into, error))
    }

    /// Opens a file to be overwritten where it lies, which needs no free block if it has the length already.
    pub(super) fn open_in_place(&self, name: &str) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(self.path().join(name))
    }
}
