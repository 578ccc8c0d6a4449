//! How `prepare` and `start` meet stored state. Whatever is not plainly allowed fails closed.

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_engine::ledger::Store;
use treewake_platform::{Lock, clock};

use super::folder::StateFolder;
use super::metadata::{self, Metadata};
use super::run::Ending;
use crate::api::error::Result;
use crate::api::identity::Identity;
use crate::api::policy::{Policy, StoredPolicy};
use crate::api::shell::CommandLine;
use crate::client::connection::{connect_to_helper, stop_helper};
use crate::wire::StartRequest;

/// What became of the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Opening {
    /// There was none, and a baseline was taken.
    Created,
    /// It was reopened and reconciled, with its baseline, tokens, cursors and seal.
    Reopened,
    /// It was archived, and a new baseline was taken.
    Replaced,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdentityMatch {
    Same,
    /// Only the epoch differs, and it is higher.
    Takeover,
    Replacement,
}

pub(crate) fn match_identity(
    folder: &StateFolder,
    stored: &Metadata,
    request: &StartRequest,
    has_helper: bool,
) -> Result<IdentityMatch> {
    let (claim, policy) = (&request.identity, request.policy.as_ref().filter(|&policy| *policy != stored.policy));
    let mut differences = claim.id_differences(&stored.identity);
    differences
        .extend(policy.map(|policy| format!("policy (stored {}, given {})", stored.policy.flags(), policy.flags())));
    differences.extend(folder.root_loss(stored)?.map(|loss| format!("root (it was {loss})")));
    let order = claim.current_epoch().cmp(&stored.identity.current_epoch());
    let may_replace = order.is_gt() || !stored.identity.is_owned();
    match differences.is_empty() {
        true if order.is_eq() => return Ok(IdentityMatch::Same),
        true if order.is_gt() => return Ok(IdentityMatch::Takeover),
        false if may_replace && !has_helper => return Ok(IdentityMatch::Replacement),
        _ => {}
    }
    differences.extend(claim.epoch_difference(&stored.identity));
    let remedy = match may_replace {
        true => format!(
            "its helper lives; end that first with `{}`",
            CommandLine::new("stop", &folder.root, &stored.identity)
        ),
        false if folder.root_loss(stored)?.is_some() => {
            format!("end any helper with `treewake stop`, and then run `{}`", stored.succession())
        }
        false => "give the stored identity, or a higher --epoch to take over".into(),
    };
    Err(stored.mismatch(&differences, &remedy))
}

/// The right to open a root's store, under an identity that is now recorded.
pub(crate) struct Admission {
    pub(crate) metadata: Metadata,
    previous: Option<Metadata>,
}

impl Admission {
    /// `None` if a helper with that very identity lives. `on_progress` is told while an older one is ended.
    pub(crate) fn acquire(
        folder: &StateFolder,
        gate: &Lock,
        request: &StartRequest,
        on_progress: &mut dyn FnMut(),
    ) -> Result<Option<Self>> {
        let (previous, has_helper) = (folder.metadata()?, folder.has_helper()?);
        let identity_match =
            previous.as_ref().map(|stored| match_identity(folder, stored, request, has_helper)).transpose()?;
        let identity = Identity { epoch: Some(request.identity.current_epoch()), ..request.identity.clone() };
        let tuning = request.launch.tuning.over(previous.as_ref().map(|stored| stored.tuning).unwrap_or_default());
        let metadata = match (identity_match, &previous) {
            (Some(IdentityMatch::Same), _) if has_helper => return Ok(None),
            (Some(IdentityMatch::Same | IdentityMatch::Takeover), Some(stored)) => {
                Metadata { identity, tuning, ..stored.clone() }
            }
            _ => {
                let stored_policy = previous.as_ref().map(|stored| stored.policy.clone());
                let unique = format!("{} {} {:?}", clock::now().wall, std::process::id(), folder.path());
                Metadata {
                    root: request.root.clone(),
                    directory: folder.root.directory()?,
                    policy: request
                        .policy
                        .clone()
                        .or(stored_policy)
                        .unwrap_or_else(|| StoredPolicy::of(&Policy::new())),
                    git: Metadata::own_git_variables(),
                    identity,
                    tuning,
                    store: folder.store_numbers().last().map_or(1, |last| last.saturating_add(1)),
                    nonce: format!("{:.32}", Digest::of(unique.as_bytes())),
                }
            }
        };
        // A helper that cannot be reached is found out before anything changes. The new epoch is durable before it ends.
        let helper = has_helper.then(|| connect_to_helper(folder, None)).transpose()?.flatten();
        match &previous {
            Some(stored) if stored.state_id() == metadata.state_id() && stored.tuning == metadata.tuning => {}
            Some(stored) if stored.store != metadata.store => {
                folder.label_archive(stored).and_then(|()| folder.write_metadata(&metadata))?
            }
            _ => folder.write_metadata(&metadata)?,
        }
        if let Some(helper) = helper {
            stop_helper(
                folder,
                &helper,
                &format!("epoch {} took over", metadata.identity.current_epoch()),
                &mut || {
                    gate.show_progress();
                    on_progress();
                },
            )?;
        }
        // What the last helper said of the old root does not hold for the new one.
        if identity_match != Some(IdentityMatch::Same) {
            folder.write_ending(Ending::Stopped("no helper has been started".into()))?;
        }
        Ok(Some(Self { metadata, previous }))
    }

    /// Call when the first scan has ended.
    pub(crate) fn complete(&self, folder: &StateFolder, took_baseline: bool) -> Opening {
        folder.drop_old_archives(&self.metadata);
        // The store's number also tells of a replacement that was begun by a start which did not get this far.
        match (took_baseline, self.metadata.store) {
            (false, _) => Opening::Reopened,
            (true, 1) => Opening::Created,
            (true, _) => Opening::Replaced,
        }
    }

    /// Call under the gate when the first scan has failed. What was stored holds again, but for a higher epoch.
    pub(crate) fn undo(&self, folder: &StateFolder, _gate: &Lock) -> Result<()> {
        if folder.metadata()?.is_none_or(|current| current.state_id() != self.metadata.state_id()) {
            return Ok(());
        }
        match &self.previous {
            Some(stored) if stored.store == self.metadata.store => {
                return folder.write_metadata(&Metadata { tuning: stored.tuning, ..self.metadata.clone() });
            }
            Some(stored) => folder.write_metadata(stored)?,
            None => folder
                .files
                .remove(metadata::FILE)
                .map_err(|error| folder.io_error("remove", metadata::FILE, &error))?,
        }
        std::fs::remove_dir_all(folder.store(&self.metadata).path())
            .map_err(|error| folder.io_error("remove a store in", "", &error))
    }
}
