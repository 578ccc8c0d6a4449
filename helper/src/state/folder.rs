//! Where state lives, and its locks.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use treewake_engine::Digest;
use treewake_engine::ledger::{MAX_CURSORS, StoreError, envelope};
use treewake_platform::{Folder, Lock};

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::identity::Identity;
use crate::api::root::{Root, physical};
use crate::api::shell::{CommandLine, quoted};

const GATE: &str = "gate";
const LIFE: &str = "life";
/// Each `changes --wait` on a cursor shares a lock here.
const WAITERS: &str = "waiters";
/// How long the gate's holder may show no progress.
const GATE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a reader that a compaction overtook starts again.
const MAX_READ_RETRIES: u32 = 10;

/// The folder that holds one folder of state for each root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateHome(PathBuf);

impl StateHome {
    /// `$TREEWAKE_STATE_DIR`, else `$XDG_STATE_HOME/treewake`, else `~/.local/state/treewake`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let xdg = || Some(variable("XDG_STATE_HOME").filter(|path| path.is_absolute())?.join("treewake"));
        let home = || Some(std::env::home_dir()?.join(".local/state/treewake"));
        let none = || Error::new(ErrorKind::Usage, "this user has no home to keep state in; set TREEWAKE_STATE_DIR");
        Self::new(variable("TREEWAKE_STATE_DIR").or_else(xdg).or_else(home).ok_or_else(none)?)
    }

    /// Any folder. It is made when it is first needed.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        physical(path.as_ref(), |_| true).map(Self)
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Every folder in it that is named as a root's is.
    pub(crate) fn folders(&self) -> Result<Vec<Folder>> {
        let is_ours = |name: &[u8]| {
            name.last_chunk::<33>()
                .is_some_and(|[dash, hex @ ..]| *dash == b'-' && hex.iter().all(u8::is_ascii_hexdigit))
        };
        let listed = std::fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        match listed {
            Ok(entries) => Ok(entries
                .iter()
                .filter(|entry| is_ours(entry.file_name().as_bytes()))
                .map(|entry| Folder::new(entry.path()))
                .collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::io(format_args!("list {}", shown(&self.0)), &error)),
        }
    }
}

/// One root's folder of state. It need not exist, and if it does, it is safe.
#[derive(Clone)]
pub(crate) struct StateFolder {
    pub(crate) home: StateHome,
    pub(crate) root: Root,
    pub(super) files: Folder,
}

impl StateFolder {
    pub(crate) fn of(home: &StateHome, root: &Root) -> Result<Self> {
        let readable =
            root.path().file_name().unwrap_or_default().as_bytes().iter().filter(|byte| byte.is_ascii_alphanumeric());
        let readable: String = readable.take(24).copied().map(char::from).collect();
        let name = format!("{}-{:.32}", if readable.is_empty() { "root" } else { &readable }, Digest::of(root.bytes()));
        Self::at(home, root, Folder::new(home.0.join(name)))
    }

    pub(crate) fn at(home: &StateHome, root: &Root, files: Folder) -> Result<Self> {
        let folder = Self { home: home.clone(), root: root.clone(), files };
        folder.check_safety().map(|()| folder)
    }

    fn check_safety(&self) -> Result<()> {
        match self.files.hazard() {
            Ok(Some(hazard)) => {
                let path = quoted(self.path().as_os_str());
                let remedy = "make it this user's own directory with mode 700, or set TREEWAKE_STATE_DIR";
                Err(Error::new(ErrorKind::UnsafeState, format!("the state folder {path} {hazard}; {remedy}")))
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

    pub(crate) fn socket(&self) -> PathBuf {
        self.path().join("socket")
    }

    pub(crate) fn exists(&self) -> bool {
        self.path().is_dir()
    }

    pub(crate) fn io_error(&self, verb: &str, name: &str, error: &io::Error) -> Error {
        Error::io(format_args!("{verb} {}", shown(&self.path().join(name))), error)
    }

    /// Takes the gate, making the folder if need be. `on_progress` is told when the holder before us gets further.
    pub(crate) fn gate(&self, mut on_progress: impl FnMut()) -> Result<Lock> {
        loop {
            if !self.exists() {
                if self.home.path() == self.root.path() {
                    return Err(Error::new(
                        ErrorKind::Usage,
                        "the root is where state is kept; set TREEWAKE_STATE_DIR to another folder",
                    ));
                }
                self.files.create().map_err(|error| self.io_error("make", "", &error))?;
            }
            self.check_safety()?;
            match Lock::take(&self.path().join(GATE), GATE_TIMEOUT, &mut on_progress) {
                Ok(Some(gate)) if gate.is_in_place() => return Ok(gate),
                // `forget` has removed the folder meanwhile.
                Ok(Some(_)) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound && !self.exists() => {}
                Err(error) => return Err(self.io_error("lock", GATE, &error)),
                Ok(None) => {
                    let (root, gate) = (shown(self.root.path()), self.path().join(GATE));
                    let remedy = format!("find it with `fuser {}`, and end it", quoted(gate.as_os_str()));
                    let message =
                        format!("another treewake command holds the state of {root}, and shows no progress; {remedy}");
                    return Err(Error::new(ErrorKind::HelperStalled, message));
                }
            }
        }
    }

    /// `None` if the gate is held or cannot be had.
    pub(crate) fn try_gate(&self) -> Option<Lock> {
        Lock::try_take(&self.path().join(GATE)).ok().flatten().filter(Lock::is_in_place)
    }

    /// Under the gate, with no helper alive.
    pub(crate) fn take_life(&self) -> Result<Lock> {
        let taken =
            Lock::try_take(&self.path().join(LIFE)).and_then(|life| life.ok_or(io::ErrorKind::ResourceBusy.into()));
        taken.map_err(|error| self.io_error("lock", LIFE, &error))
    }

    pub(crate) fn has_helper(&self) -> Result<bool> {
        Ok(self.exists()
            && Lock::is_held(&self.path().join(LIFE), 0).map_err(|error| self.io_error("probe", LIFE, &error))?)
    }

    /// Shows, until the drop, that a cursor is waited on.
    pub(crate) fn register_waiter(&self, cursor: &str) -> Option<Lock> {
        Lock::share(&self.path().join(WAITERS), waiter_key(cursor)).ok()
    }

    pub(crate) fn has_waiter(&self, cursor: &str) -> Result<bool> {
        Lock::is_held(&self.path().join(WAITERS), waiter_key(cursor))
            .map_err(|error| self.io_error("probe", WAITERS, &error))
    }

    /// Deletes it all, under the gate. Whoever waits for the gate finds that it is no longer in place.
    pub(crate) fn delete(&self, _gate: &Lock) -> Result<()> {
        let delete = || {
            let mut entries = std::fs::read_dir(self.path())?.collect::<io::Result<Vec<_>>>()?;
            // The state is gone with its identity, and the folder is anyone's once the gate is.
            entries.sort_by_key(|entry| (entry.file_name() != super::metadata::FILE, entry.file_name() == GATE));
            for entry in entries {
                if entry.file_type()?.is_dir() {
                    std::fs::remove_dir_all(entry.path())
                } else {
                    std::fs::remove_file(entry.path())
                }?;
            }
            Ok(())
        };
        delete().map_err(|error| self.io_error("delete", "", &error))?;
        // It fails if a new state is being made there already.
        let _ = std::fs::remove_dir(self.path());
        Ok(())
    }

    /// `None` if the file is not there. Its kind is its name.
    pub(super) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |body: Vec<u8>| serde_json::from_slice(&body).map_err(|_| StoreError::Damaged(name.into()));
        match envelope::read(&self.files, name, name).and_then(parse) {
            Err(error) if error.is_missing() || !self.exists() => Ok(None),
            read => read.map(Some).map_err(|error| self.store_error(&self.files, error)),
        }
    }

    pub(super) fn write_json(&self, into: &Folder, name: &str, value: &impl Serialize) -> Result<()> {
        envelope::write(into, name, name, |out| Ok(serde_json::to_writer(out, value)?))
            .map_err(|error| self.store_error(into, error))
    }

    /// Puts an error about the files in `within` into words.
    pub(crate) fn store_error(&self, within: &Folder, error: StoreError) -> Error {
        let path = |name: &str| shown(&within.path().join(name)).to_string();
        let forced = |command| CommandLine::new(command, &self.root, &Identity::new()).with("--force");
        let damaged = |what: String| {
            let remedy = format!(
                "keep a copy if you want one, and begin anew with `{}` and `{}`",
                forced("stop"),
                forced("forget")
            );
            Error::new(ErrorKind::StateDamaged, format!("{what}; {remedy}"))
        };
        match error {
            StoreError::Io(name, cause) if cause.kind() == io::ErrorKind::NotFound => {
                damaged(format!("{} is missing", path(&name)))
            }
            StoreError::Io(name, cause) => Error::io(format_args!("use {}", path(&name)), &cause),
            StoreError::Damaged(name) => damaged(format!("{} is damaged", path(&name))),
            StoreError::Overtaken => {
                damaged(format!("the journal in {} does not fit its checkpoint", path(""))).passing(MAX_READ_RETRIES)
            }
            StoreError::TooNew(name, format) => {
                let (name, ours) = (path(&name), envelope::FORMAT);
                Error::new(
                    ErrorKind::StateTooNew,
                    format!("{name} has format {format}, and this release reads up to {ours}; upgrade treewake"),
                )
            }
            StoreError::TokenExpired => Error::new(
                ErrorKind::TokenExpired,
                "that token is not of this root's retained history; ask for the changes again, and acknowledge the token that comes with them",
            ),
            StoreError::TooManyCursors => Error::new(
                ErrorKind::TooManyCursors,
                format!(
                    "this root has {MAX_CURSORS} cursors, which is the limit; delete one with `treewake forget --cursor NAME`"
                ),
            ),
        }
    }
}

fn waiter_key(cursor: &str) -> u32 {
    u32::from_le_bytes(Digest::of(cursor.as_bytes()).as_bytes().as_chunks().0[0])
}
