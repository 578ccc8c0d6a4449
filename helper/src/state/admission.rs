//! How `prepare` and `start` meet stored state. Whatever is not plainly allowed fails closed.

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_engine::ledger::Store;
use treewake_platform::{Lock, clock};

use super::folder::StateFolder;
use super::pin::{self, Pin};
use super::run::Ending;
use crate::contact::{end_helper, reach_helper};
use crate::error::Result;
use crate::identity::Identity;
use crate::policy::{Policy, StoredPolicy};
use crate::shell::CommandLine;
use crate::wire::Orders;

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
pub(crate) enum Meeting {
    Same,
    /// Only the epoch differs, and it is higher.
    Takeover,
    Replacement,
}

pub(crate) fn meet(folder: &StateFolder, stored: &Pin, orders: &Orders, has_helper: bool) -> Result<Meeting> {
    let (claim, policy) = (&orders.identity, orders.policy.as_ref().filter(|&policy| *policy != stored.policy));
    let mut differences = claim.id_differences(&stored.identity);
    differences
        .extend(policy.map(|policy| format!("policy (stored {}, given {})", stored.policy.flags(), policy.flags())));
    differences.extend(folder.root_loss(stored)?.map(|loss| format!("root (it was {loss})")));
    let order = claim.current_epoch().cmp(&stored.identity.current_epoch());
    let may_replace = order.is_gt() || !stored.identity.is_owned();
    match differences.is_empty() {
        true if order.is_eq() => return Ok(Meeting::Same),
        true if order.is_gt() => return Ok(Meeting::Takeover),
        false if may_replace && !has_helper => return Ok(Meeting::Replacement),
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
    pub(crate) pin: Pin,
    previous: Option<Pin>,
}

impl Admission {
    /// `None` if a helper with that very identity lives. `on_progress` is told while an older one is ended.
    pub(crate) fn seek(
        folder: &StateFolder,
        gate: &Lock,
        orders: &Orders,
        on_progress: &mut dyn FnMut(),
    ) -> Result<Option<Self>> {
        let (previous, has_helper) = (folder.pin()?, folder.has_helper()?);
        let meeting = previous.as_ref().map(|stored| meet(folder, stored, orders, has_helper)).transpose()?;
        let identity = Identity { epoch: Some(orders.identity.current_epoch()), ..orders.identity.clone() };
        let tuning = orders.launch.tuning.over(previous.as_ref().map(|stored| stored.tuning).unwrap_or_default());
        let pin = match (meeting, &previous) {
            (Some(Meeting::Same), _) if has_helper => return Ok(None),
            (Some(Meeting::Same | Meeting::Takeover), Some(stored)) => Pin { identity, tuning, ..stored.clone() },
            _ => {
                let stored_policy = previous.as_ref().map(|stored| stored.policy.clone());
                let unique = format!("{} {} {:?}", clock::now().wall, std::process::id(), folder.path());
                Pin {
                    root: orders.root.clone(),
                    directory: folder.root.directory()?,
                    policy: orders.policy.clone().or(stored_policy).unwrap_or_else(|| StoredPolicy::of(&Policy::new())),
                    git: Pin::own_git_variables(),
                    identity,
                    tuning,
                    store: folder.store_numbers().last().map_or(1, |last| last.saturating_add(1)),
                    nonce: format!("{:.32}", Digest::of(unique.as_bytes())),
                }
            }
        };
        // A helper that cannot be reached is found out before anything changes. The new epoch is durable before it ends.
        let helper = has_helper.then(|| reach_helper(folder, None)).transpose()?.flatten();
        match &previous {
            Some(stored) if stored.badge() == pin.badge() && stored.tuning == pin.tuning => {}
            Some(stored) if stored.store != pin.store => {
                folder.label_archive(stored).and_then(|()| folder.write_pin(&pin))?
            }
            _ => folder.write_pin(&pin)?,
        }
        if let Some(helper) = helper {
            end_helper(folder, &helper, &format!("epoch {} took over", pin.identity.current_epoch()), &mut || {
                gate.show_progress();
                on_progress();
            })?;
        }
        // What the last helper said of the old root does not hold for the new one.
        if meeting != Some(Meeting::Same) {
            folder.write_ending(Ending::Stopped("no helper has been started".into()))?;
        }
        Ok(Some(Self { pin, previous }))
    }

    /// Call when the first scan has ended.
    pub(crate) fn complete(&self, folder: &StateFolder, took_baseline: bool) -> Opening {
        folder.drop_old_archives(&self.pin);
        // The store's number also tells of a replacement that was begun by a start which did not get this far.
        match (took_baseline, self.pin.store) {
            (false, _) => Opening::Reopened,
            (true, 1) => Opening::Created,
            (true, _) => Opening::Replaced,
        }
    }

    /// Call under the gate when the first scan has failed. What was stored holds again, but for a higher epoch.
    pub(crate) fn undo(&self, folder: &StateFolder, _gate: &Lock) -> Result<()> {
        if folder.pin()?.is_none_or(|current| current.badge() != self.pin.badge()) {
            return Ok(());
        }
        match &self.previous {
            Some(stored) if stored.store == self.pin.store => {
                return folder.write_pin(&Pin { tuning: stored.tuning, ..self.pin.clone() });
            }
            Some(stored) => folder.write_pin(stored)?,
            None => folder.files.remove(pin::FILE).map_err(|error| folder.failed("remove", pin::FILE, &error))?,
        }
        std::fs::remove_dir_all(folder.store(&self.pin).path())
            .map_err(|error| folder.failed("remove a store in", "", &error))
    }
}
