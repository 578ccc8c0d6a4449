//! The identity that a root's state is pinned to.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use treewake_engine::ledger::Store;
use treewake_platform::{DirectoryId, Folder, GitVariables};

use super::folder::StateFolder;
use super::run::Ending;
use crate::error::{Error, ErrorKind, Result, shown};
use crate::identity::Identity;
use crate::json::Bytes;
use crate::options::Tuning;
use crate::policy::StoredPolicy;
use crate::root::Root;
use crate::shell::CommandLine;
use crate::wire::Badge;

pub(super) const FILE: &str = "identity";
const STORE: &str = "store-";
const ARCHIVES: usize = 3;

/// Replacing this one file is what creates, takes over or replaces state.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pin {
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

impl Pin {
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

    pub(crate) fn badge(&self) -> Badge {
        Badge { nonce: self.nonce.clone(), epoch: self.identity.current_epoch() }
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
    pub(crate) fn pin(&self) -> Result<Option<Pin>> {
        self.read_json(FILE)
    }

    pub(crate) fn required_pin(&self) -> Result<Pin> {
        self.pin()?.ok_or_else(|| self.no_state())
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

    pub(super) fn write_pin(&self, pin: &Pin) -> Result<()> {
        let store = self.store(pin);
        store.create().map_err(|error| self.failed("make a store in", "", &error))?;
        self.write_json(&self.files, FILE, pin)
    }

    /// Leaves an identity with its store, which is about to become an archive.
    pub(super) fn label_archive(&self, pin: &Pin) -> Result<()> {
        let store = self.store(pin);
        if store.path().is_dir() { self.write_json(&store, FILE, pin) } else { Ok(()) }
    }

    pub(crate) fn store(&self, pin: &Pin) -> Folder {
        Folder::new(self.path().join(format!("{STORE}{}", pin.store)))
    }

    /// In order.
    pub(super) fn store_numbers(&self) -> Vec<u64> {
        let names = self.files.list().unwrap_or_default();
        let mut numbers: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(STORE)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// An archive that cannot be deleted now is deleted with the next.
    pub(super) fn drop_old_archives(&self, pin: &Pin) {
        for store in self.store_numbers().into_iter().rev().filter(|&store| store != pin.store).skip(ARCHIVES) {
            let _ = std::fs::remove_dir_all(self.store(&Pin { store, ..pin.clone() }).path());
        }
    }

    /// How the root differs from the pinned one, if it does. A root that cannot be looked at is an error.
    pub(crate) fn root_loss(&self, pin: &Pin) -> Result<Option<&'static str>> {
        // Where births are not kept, only the helper's word tells a new directory from one with the same inode number.
        let was_removed = || self.run().is_some_and(|run| matches!(run.ending, Some(Ending::RootRemoved)));
        match self.root.directory() {
            Ok(directory) => Ok((!directory.matches(pin.directory) || was_removed()).then_some("replaced")),
            Err(error) if error.kind() == ErrorKind::BadRoot => Ok(Some("removed or moved")),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn check_root(&self, pin: &Pin) -> Result<()> {
        let Some(loss) = self.root_loss(pin)? else { return Ok(()) };
        Err(pin.mismatch(&[format!("root (it was {loss})")], &format!("run `{}`", pin.succession())))
    }
}
