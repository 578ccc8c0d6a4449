//! Replaces files atomically: each is written under a temporary name, synced, and then renamed into place.
//!
//! Writing only fills the page cache, so the helper's loop may do it. Syncing and renaming wait for the disk.

use std::io;

use super::{Result, Store, StoreError};

/// Ends the name of a file that is not yet in place. Recovery removes all such files.
pub(super) const TEMPORARY_SUFFIX: &str = ".tmp";

pub(super) fn temporary_name(name: &str) -> String {
    format!("{name}{TEMPORARY_SUFFIX}")
}

/// A file that is open under its temporary name.
pub(super) struct StagedFile<W> {
    /// The name that the file gets when it is committed.
    pub(super) name: String,
    pub(super) file: W,
}

impl<W> StagedFile<W> {
    pub(super) fn create(store: &impl Store<Writer = W>, name: &str) -> Result<Self> {
        let file = store.append(&temporary_name(name), 0).map_err(|error| discard(store, name, error))?;
        Ok(Self { name: name.into(), file })
    }

    /// Syncs the file and puts it in place, durably.
    pub(super) fn commit(mut self, store: &impl Store<Writer = W>) -> Result<()> {
        store.sync(&mut self.file).map_err(|error| discard(store, &self.name, error))?;
        self.install(store)
    }

    /// Puts a file that has been synced in place, durably.
    pub(super) fn install(&self, store: &impl Store) -> Result<()> {
        store.rename(&temporary_name(&self.name), &self.name).map_err(|error| discard(store, &self.name, error))
    }
}

/// Removes the temporary file for `name` after an error, and returns that error. On a full disk, the file would take the
/// very room that is needed.
pub(super) fn discard(store: &impl Store, name: &str, error: io::Error) -> StoreError {
    let _ = store.remove(&temporary_name(name));
    StoreError::Io(name.into(), error)
}
