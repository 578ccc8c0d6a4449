//! Deleting a cursor, a root's state, or the state of all roots that are gone.

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::ledger::LedgerReader;
use treewake_platform::Lock;

use super::Worktree;
use super::changes::check_cursor;
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::identity::Identity;
use crate::api::json::bytes_field;
use crate::api::root::Root;
use crate::api::shell::CommandLine;
use crate::state::{Metadata, StateFolder, StateHome};
use crate::wire::CursorUpdate;

/// What became of one vanished root's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgetting {
    /// The path that the root had.
    pub root: Root,
    /// The reason that the state was kept, or `None` if it was deleted.
    pub kept: Option<String>,
}

impl Serialize for Forgetting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        bytes_field(&mut map, ["root", "root_hex"], self.root.bytes())?;
        map.serialize_entry("forgotten", &self.kept.is_none())?;
        map.serialize_entry("reason", &self.kept)?;
        map.end()
    }
}

impl Worktree {
    /// Deletes this root's state, archives and points included. It is refused while a helper lives. Returns whether there was any.
    pub fn forget(&self) -> Result<bool> {
        let folder = self.folder()?;
        // Points outlive a state folder that someone has deleted by hand.
        Ok(folder.with_gate(|gate| self.delete_state(&folder, gate))?.is_some() || folder.forget_points()? > 0)
    }

    fn delete_state(&self, folder: &StateFolder, gate: &Lock) -> Result<()> {
        let identity = self.check_ownership(folder)?.map(|metadata| metadata.identity).unwrap_or_default();
        if folder.has_helper()? {
            let root = shown(self.root.path());
            let stop = CommandLine::new("stop", &self.root, &identity);
            let message = format!("the helper of {root} lives; end it first with `{stop}`");
            return Err(Error::new(ErrorKind::HelperRunning, message));
        }
        folder.forget_points()?;
        folder.delete(gate)
    }

    /// Deletes a cursor. Returns whether there was one of that name.
    pub fn forget_cursor(&self, cursor: &str) -> Result<bool> {
        check_cursor(cursor)?;
        let mut existed = false;
        self.with_ledger(!self.is_forced, |client| {
            // A retry may find that the try before it has deleted the cursor.
            existed |= client.read(|reader| reader.has_cursor(cursor))?;
            client.update_cursor(&CursorUpdate::Forget(cursor.into()))
        })?;
        Ok(existed)
    }

    /// Deletes the state of a root that is gone, or returns why it is kept.
    fn forget_if_gone(&self, claim: &Identity, force: bool) -> Result<Option<&'static str>> {
        let folder = self.folder()?;
        let kept = folder.with_gate(|gate| {
            let metadata = folder.required_metadata()?;
            if self.root.directory().is_ok() {
                return Ok(Some("the root is back"));
            }
            if !force && metadata.identity.is_owned() && metadata.check(claim, true).is_err() {
                return Ok(Some("it is owned; its whole identity or --force deletes it"));
            }
            if !force && is_quarantined(&folder, &metadata)? {
                return Ok(Some("it is quarantined; --force deletes it"));
            }
            if !force && folder.has_named_points()? {
                return Ok(Some("it has named checkpoints; --force deletes it"));
            }
            self.clone().force(true).delete_state(&folder, gate)?;
            Ok(None)
        })?;
        Ok(kept.unwrap_or(Some("there is none")))
    }
}

fn is_quarantined(folder: &StateFolder, metadata: &Metadata) -> Result<bool> {
    let store = folder.store(metadata);
    let reader = LedgerReader(&store);
    reader.is_quarantined(reader.head().ok().as_ref()).map_err(|error| folder.store_error(&store, error))
}

impl StateHome {
    /// Deletes the state of each root that no longer exists and that `filter` does not contradict. Without `force`,
    /// state that is quarantined or has named checkpoints is kept, and so is owned state unless `filter` is its whole identity.
    pub fn forget_gone(&self, filter: &Identity, force: bool) -> Result<Vec<Forgetting>> {
        let mut outcomes = Vec::new();
        for worktree in self.worktrees(filter)?.into_iter().flatten() {
            if worktree.root.directory().is_err_and(|error| error.kind() == ErrorKind::BadRoot) {
                let kept = match worktree.forget_if_gone(filter, force) {
                    Ok(kept) => kept.map(String::from),
                    Err(error) => Some(error.to_string()),
                };
                outcomes.push(Forgetting { root: worktree.root, kept });
            }
        }
        Ok(outcomes)
    }
}
