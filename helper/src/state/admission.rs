//! Recording the identity that `prepare` or `start` opens a store under, and taking that back if the first scan fails.

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_engine::ledger::Store;
use treewake_platform::{Lock, clock};

use super::folder::StateFolder;
use super::locks::with_heartbeat;
use super::metadata::{self, Metadata};
use super::ownership::IdentityMatch;
use super::run::{Ending, Run};
use crate::api::error::Result;
use crate::api::identity::Identity;
use crate::api::policy::{Policy, StoredPolicy};
use crate::client::connection::{Helper, connect_to_helper};
use crate::wire::StartRequest;

/// What became of the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Opening {
    /// There was no state, and a baseline was taken.
    Created,
    /// The state was reopened and reconciled, with its baseline, tokens, cursors and seal.
    Reopened,
    /// The state was archived, and a new baseline was taken.
    Replaced,
}

/// The right to open a root's store under an identity.
pub(crate) struct Admission {
    pub(crate) metadata: Metadata,
    previous: Option<Metadata>,
    previous_run: Option<Run>,
    /// The setting of history that was asked for, if it is not the stored one.
    history: Option<bool>,
    /// The helper of a lower epoch, until it has been stopped.
    predecessor: Option<Helper>,
}

impl Admission {
    /// Decides whether a request is admitted, and changes nothing. Returns `None` if a helper with that very identity lives.
    pub(crate) fn check(folder: &StateFolder, _gate: &Lock, request: &StartRequest) -> Result<Option<Self>> {
        let previous = folder.metadata()?;
        let has_helper = folder.has_helper()?;
        let identity = Identity { epoch: Some(request.identity.current_epoch()), ..request.identity.clone() };
        let metadata = match &previous {
            Some(stored) => match folder.match_identity(stored, request, has_helper)? {
                IdentityMatch::Same if has_helper => return Ok(None),
                IdentityMatch::Same | IdentityMatch::Takeover => {
                    Metadata { identity, tuning: request.launch.tuning.over(stored.tuning), ..stored.clone() }
                }
                IdentityMatch::Replacement => new_metadata(folder, request, identity, Some(stored))?,
            },
            None => new_metadata(folder, request, identity, None)?,
        };
        // A helper that cannot be reached is found out here, before anything changes.
        let predecessor = connect_to_helper(folder, None)?;
        let was_history_on = folder.is_history_on()?;
        let history = request.history.filter(|&is_on| is_on != was_history_on);
        Ok(Some(Self { metadata, previous, previous_run: folder.run(), history, predecessor }))
    }

    /// Records the identity and the setting of history durably.
    pub(crate) fn record(&mut self, folder: &StateFolder, _gate: &Lock) -> Result<()> {
        self.record_identity(folder)?;
        self.history.map_or(Ok(()), |is_on| folder.store_history_switch(is_on).map(drop))
    }

    /// Records the identity, and only then stops any helper of a lower epoch.
    fn record_identity(&mut self, folder: &StateFolder) -> Result<()> {
        let metadata = &self.metadata;
        let not_started = || folder.write_ending(Ending::Stopped("no helper has been started".into()));
        match &self.previous {
            Some(stored) if stored.state_id() == metadata.state_id() => {
                if stored.tuning != metadata.tuning {
                    folder.write_metadata(metadata)?;
                }
                return Ok(());
            }
            Some(stored) if stored.store != metadata.store => folder.label_archive(stored)?,
            Some(_) => {}
            // Made first, the run record's name becomes durable with the identity's.
            None => not_started()?,
        }
        folder.write_metadata(metadata)?;
        if let Some(helper) = self.predecessor.take() {
            helper.stop(folder, &format!("epoch {} took over", metadata.identity.current_epoch()))?;
        }
        // What the last helper said of the old root does not hold for the new one.
        not_started()
    }

    /// Returns what became of the state, once the first scan has ended.
    pub(crate) fn opening(&self, took_baseline: bool) -> Opening {
        // The store's number also tells of a replacement that was begun by a start which did not get this far.
        if !took_baseline {
            Opening::Reopened
        } else if self.metadata.store == 1 {
            Opening::Created
        } else {
            Opening::Replaced
        }
    }

    /// Restores what was stored, after the first scan has failed. A higher epoch that took over stays.
    pub(crate) fn undo(&self, folder: &StateFolder, _gate: &Lock) -> Result<()> {
        if folder.metadata()?.is_none_or(|current| current.state_id() != self.metadata.state_id()) {
            return Ok(());
        }
        if let Some(is_on) = self.history {
            // On a full disk this may fail, and the identity matters more.
            let _ = folder.store_history_switch(!is_on);
        }
        match &self.previous {
            Some(stored) if stored.store == self.metadata.store => {
                if stored.tuning != self.metadata.tuning {
                    folder.write_metadata(&Metadata { tuning: stored.tuning, ..self.metadata.clone() })?;
                }
                return Ok(());
            }
            Some(stored) => {
                folder.write_metadata(stored)?;
                if let Some(run) = &self.previous_run {
                    folder.write_run(run)?;
                }
            }
            None => folder
                .files
                .remove(metadata::FILE)
                .map_err(|error| folder.io_error("remove", metadata::FILE, &error))?,
        }
        std::fs::remove_dir_all(folder.store(&self.metadata).path())
            .map_err(|error| folder.io_error("remove a store in", "", &error))
    }
}

/// Returns the metadata of a new store. The policy and options of the `replaced` one hold where the request gives none.
fn new_metadata(
    folder: &StateFolder,
    request: &StartRequest,
    identity: Identity,
    replaced: Option<&Metadata>,
) -> Result<Metadata> {
    let policy = match (&request.policy, replaced) {
        (Some(policy), _) | (None, Some(Metadata { policy, .. })) => policy.clone(),
        (None, None) => StoredPolicy::of(&Policy::new()),
    };
    let unique = format!("{} {} {:?}", clock::now().wall, std::process::id(), folder.path());
    Ok(Metadata {
        root: request.root.clone(),
        directory: folder.root.directory()?,
        policy,
        git: request.git.clone().unwrap_or_else(Metadata::own_git_variables),
        identity,
        tuning: request.launch.tuning.over(replaced.map(|stored| stored.tuning).unwrap_or_default()),
        store: folder.store_numbers().last().map_or(1, |last| last.saturating_add(1)),
        nonce: format!("{:.32}", Digest::of(unique.as_bytes())),
    })
}

impl StateFolder {
    /// Returns whether any store has been archived.
    pub(crate) fn has_archives(&self) -> bool {
        self.store_numbers().len() > 1
    }

    /// Deletes all but the newest archives. Call it after a successful first scan, and never from a helper's loop. If
    /// the gate is held, the archives are left to the next `prepare` or `start`.
    pub(crate) fn prune_archives(&self) {
        if self.has_archives()
            && let Some(gate) = self.try_lock_gate()
        {
            with_heartbeat(&|| gate.show_progress(), || self.prune_archives_under(&gate));
        }
    }

    /// Does what [`Self::prune_archives`] does, for a caller that holds the gate.
    pub(crate) fn prune_archives_under(&self, _gate: &Lock) {
        if let Ok(Some(metadata)) = self.metadata() {
            self.drop_old_archives(&metadata);
        }
    }
}
