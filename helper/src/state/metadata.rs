//! The identity that a root's state is pinned to.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use treewake_engine::ledger::Store;
use treewake_platform::{DirectoryId, Folder, GitVariables};

use super::folder::StateFolder;
use super::run::Ending;
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::identity::Identity;
use crate::api::json::Bytes;
use crate::api::options::Tuning;
use crate::api::policy::StoredPolicy;
use crate::api::root::Root;
use crate::api::shell::CommandLine;
use crate::wire::StateId;

pub(super) const FILE: &str = "identity";
const STORE: &str = "store-";
const ARCHIVES: usize = 3;

/// Replacing this one file is what creates, takes over or replaces state.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub(super) root: Bytes,
    pub(super) directory: DirectoryId,
    pub(crate) policy: StoredPolicy,
    /// Where git's configuration was for whoever took the baseline. It bears on what is source as the policy does.
    pub(super) git: BTreeMap<String, Bytes>,
    pub(crate) identity: Identity,
    pub(crate) tuning: Tuning,
    /// The number of its store. Those with lower numbers are archives.
    pub(super) store: u64,
    /// Makes its history unlike any other.
    pub(super) nonce: String,
}

impl Metadata {
    pub(crate) fn root(&self) -> Root {
        Root::stored(self.root.as_os_str().as_bytes())
    }

    pub(super) fn own_git_variables() -> BTreeMap<String, Bytes> {
        GitVariables::default().0.into_iter().map(|(name, value)| (name, Bytes::of(value.as_bytes()))).collect()
    }

    pub(crate) fn git_variables(&self) -> GitVariables {
        let restored = |(name, value): (&String, &Bytes)| (name.clone(), value.as_os_str().into());
        GitVariables(self.git.iter().map(restored).collect())
    }

    pub(crate) fn state_id(&self) -> StateId {
        StateId { nonce: self.nonce.clone(), epoch: self.identity.current_epoch() }
    }

    /// Checks what a caller gave. Unless the claim is `required`, what it leaves out is not checked.
    pub(crate) fn check(&self, claim: &Identity, required: bool) -> Result<()> {
        let claim = if required { claim } else { &claim.or(&self.identity) };
        let differences: Vec<_> =
            claim.id_differences(&self.identity).into_iter().chain(claim.epoch_difference(&self.identity)).collect();
        if differences.is_empty() {
            Ok(())
        } else {
            Err(self.mismatch(&differences, "give the stored --id and --epoch"))
        }
    }

    pub(super) fn mismatch(&self, differences: &[String], remedy: &str) -> Error {
        let (root, differences) = (self.root(), differences.join(", "));
        Error::new(
            ErrorKind::IdentityMismatch,
            format!("the state of {} has another identity: {differences}; {remedy}", shown(root.path())),
        )
    }

    /// The command that starts its helper.
    pub(crate) fn start_command(&self) -> CommandLine {
        CommandLine::new("start", &self.root(), &self.identity)
    }

    /// The command that puts things right once its root has gone.
    pub(crate) fn succession(&self) -> CommandLine {
        match (self.root().directory(), self.identity.is_owned()) {
            (Err(_), _) => CommandLine::new("forget", &self.root(), &self.identity),
            (Ok(_), false) => self.start_command(),
            (Ok(_), true) => {
                let successor = self.identity.clone().epoch(self.identity.current_epoch().saturating_add(1));
                CommandLine::new("start", &self.root(), &successor)
            }
        }
    }
}

impl StateFolder {
    pub(crate) fn metadata(&self) -> Result<Option<Metadata>> {
        self.read_json(FILE)
    }

    pub(crate) fn required_metadata(&self) -> Result<Metadata> {
        self.metadata()?.ok_or_else(|| self.no_state())
    }

    pub(crate) fn no_state(&self) -> Error {
        let (root, start) = (shown(self.root.path()), CommandLine::new("start", &self.root, &Identity::new()));
        let has_state = |dir: &&Path| {
            Self::of(&self.home, &Root::stored(dir.as_os_str().as_bytes())).is_ok_and(|above| above.exists())
        };
        let above = self
            .root
            .path()
            .ancestors()
            .skip(1)
            .find(has_state)
            .map(|dir| format!("name {}, which has one, or ", shown(dir)));
        let remedy = format!("{}take one with `{start}`, or with `prepare`", above.unwrap_or_default());
        Error::new(ErrorKind::NoState, format!("{root} has no baseline yet; {remedy}"))
    }

    pub(super) fn write_metadata(&self, metadata: &Metadata) -> Result<()> {
        let store = self.store(metadata);
        store.create().map_err(|error| self.io_error("make a store in", "", &error))?;
        self.write_json(&self.files, FILE, metadata)
    }

    /// Leaves an identity with its store, which is about to become an archive.
    pub(super) fn label_archive(&self, metadata: &Metadata) -> Result<()> {
        let store = self.store(metadata);
        if store.path().is_dir() { self.write_json(&store, FILE, metadata) } else { Ok(()) }
    }

    pub(crate) fn store(&self, metadata: &Metadata) -> Folder {
        Folder::new(self.path().join(format!("{STORE}{}", metadata.store)))
    }

    /// In order.
    pub(super) fn store_numbers(&self) -> Vec<u64> {
        let names = self.files.list().unwrap_or_default();
        let mut numbers: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(STORE)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// An archive that cannot be deleted now is deleted with the next.
    pub(super) fn drop_old_archives(&self, metadata: &Metadata) {
        for store in self.store_numbers().into_iter().rev().filter(|&store| store != metadata.store).skip(ARCHIVES) {
            let _ = std::fs::remove_dir_all(self.store(&Metadata { store, ..metadata.clone() }).path());
        }
    }

    /// How the root differs from the pinned one, if it does. A root that cannot be looked at is an error.
    pub(crate) fn root_loss(&self, metadata: &Metadata) -> Result<Option<&'static str>> {
        // Where births are not kept, only the helper's word tells a new directory from one with the same inode number.
        let was_removed = || self.run().is_some_and(|run| matches!(run.ending, Some(Ending::RootRemoved)));
        match self.root.directory() {
            Ok(directory) => Ok((!directory.matches(metadata.directory) || was_removed()).then_some("replaced")),
            Err(error) if error.kind() == ErrorKind::BadRoot => Ok(Some("removed or moved")),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn check_root(&self, metadata: &Metadata) -> Result<()> {
        let Some(loss) = self.root_loss(metadata)? else { return Ok(()) };
        Err(metadata.mismatch(&[format!("root (it was {loss})")], &format!("run `{}`", metadata.succession())))
    }
}
