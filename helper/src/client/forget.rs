//! Deleting state.

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::ledger::History;

use super::Worktree;
use super::changes::check_cursor;
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::identity::Identity;
use crate::api::json::bytes_field;
use crate::api::root::Root;
use crate::api::shell::CommandLine;
use crate::state::{StateFolder, StateHome};
use crate::wire::CursorUpdate;

/// What became of one vanished root's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgetting {
    /// Where the root was.
    pub root: Root,
    /// Why its state was kept, if it was.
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
    /// Deletes this root's state, archives included. It is refused while a helper lives. Returns whether there was any.
    pub fn forget(&self) -> Result<bool> {
        self.forget_unless(|_| Ok(None)).map(|kept| kept.is_none())
    }

    /// Returns why the state was kept. `objection` is asked under the gate.
    fn forget_unless(
        &self,
        objection: impl Fn(&StateFolder) -> Result<Option<&'static str>>,
    ) -> Result<Option<&'static str>> {
        let folder = self.folder()?;
        if !folder.exists() {
            return Ok(Some("there is none"));
        }
        let gate = folder.gate(|| {})?;
        if let Some(objection) = objection(&folder)? {
            return Ok(Some(objection));
        }
        let identity = self.check_ownership(&folder)?.map(|metadata| metadata.identity).unwrap_or_default();
        if folder.has_helper()? {
            let (root, stop) = (shown(self.root.path()), CommandLine::new("stop", &self.root, &identity));
            return Err(Error::new(
                ErrorKind::HelperRunning,
                format!("the helper of {root} lives; end it first with `{stop}`"),
            ));
        }
        folder.delete(&gate).map(|()| None)
    }

    /// Deletes a cursor. Returns whether there was one of that name.
    pub fn forget_cursor(&self, cursor: &str) -> Result<bool> {
        check_cursor(cursor)?;
        let mut existed = false;
        self.with_ledger(!self.is_forced, |client| {
            existed |= client.history(|history| history.has_cursor(cursor))?;
            client.update_cursor(&CursorUpdate::Forget(cursor.into())).map(|()| existed)
        })
    }
}

impl StateHome {
    /// Deletes the state of each root that no longer exists and that `filter` does not contradict. Without `force`, what is
    /// owned or quarantined is kept.
    pub fn forget_gone(&self, filter: &Identity, force: bool) -> Result<Vec<Forgetting>> {
        let objection = |folder: &StateFolder| {
            let metadata = folder.required_metadata()?;
            let store = folder.store(&metadata);
            let is_quarantined = History(&store)
                .is_quarantined(History(&store).head().ok().as_ref())
                .map_err(|error| folder.store_error(&store, error))?;
            let objections = [
                (folder.root.directory().is_ok(), "the root is back"),
                (!force && metadata.identity.is_owned(), "it is owned; --force deletes it"),
                (!force && is_quarantined, "it is quarantined; --force deletes it"),
            ];
            Ok(objections.into_iter().find_map(|(applies, objection)| applies.then_some(objection)))
        };
        let is_gone =
            |worktree: &Worktree| worktree.root.directory().is_err_and(|error| error.kind() == ErrorKind::BadRoot);
        let forget = |worktree: Worktree| {
            let kept = worktree.clone().force(true).forget_unless(objection);
            Forgetting {
                root: worktree.root,
                kept: kept.map_or_else(|error| Some(error.to_string()), |kept| kept.map(String::from)),
            }
        };
        Ok(self.worktrees(filter)?.into_iter().flatten().filter(is_gone).map(forget).collect())
    }
}
