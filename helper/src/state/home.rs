//! The folder that holds the state of all roots.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use treewake_engine::Digest;
use treewake_platform::Folder;

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::root::{Root, physical};

/// How many letters and digits of a root's own name start the name of its folder.
const MAX_LABEL_LEN: usize = 24;

/// The folder that holds one folder of state for each root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateHome(PathBuf);

impl StateHome {
    /// Returns the default home: `$TREEWAKE_STATE_DIR`, else `$XDG_STATE_HOME/treewake`, else `~/.local/state/treewake`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(path) = variable("TREEWAKE_STATE_DIR") {
            return Self::new(path);
        }
        if let Some(path) = variable("XDG_STATE_HOME")
            && path.is_absolute()
        {
            return Self::new(path.join("treewake"));
        }
        match std::env::home_dir() {
            Some(home) => Self::new(home.join(".local/state/treewake")),
            None => Err(Error::new(ErrorKind::Usage, "this user has no home to keep state in; set TREEWAKE_STATE_DIR")),
        }
    }

    /// Returns the home at `path`. The folder is made when it is first needed.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        physical(path.as_ref(), |_| true).map(Self)
    }

    /// Returns this home's absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns a root's folder, which is named by a label for people and 32 hex digits of its path's hash.
    pub(super) fn folder_of(&self, root: &Root) -> Folder {
        let name = root.path().file_name().unwrap_or_default().as_bytes();
        let letters = name.iter().copied().filter(u8::is_ascii_alphanumeric);
        let label: String = letters.take(MAX_LABEL_LEN).map(char::from).collect();
        let label = if label.is_empty() { "root" } else { &label };
        Folder::new(self.0.join(format!("{label}-{:.32}", Digest::of(root.bytes()))))
    }

    /// Returns every folder in this home whose name has the form that [`Self::folder_of`] gives.
    pub(crate) fn folders(&self) -> Result<Vec<Folder>> {
        let entries = match std::fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(Error::io(format_args!("list {}", shown(&self.0)), &error).with_path(&self.0)),
        };
        let mut folders = Vec::new();
        for entry in entries {
            if let Some([b'-', hex @ ..]) = entry.file_name().as_bytes().last_chunk::<33>()
                && hex.iter().all(u8::is_ascii_hexdigit)
            {
                folders.push(Folder::new(entry.path()));
            }
        }
        Ok(folders)
    }
}
