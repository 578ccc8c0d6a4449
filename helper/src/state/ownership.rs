//! Comparing a caller's identity with the stored one. Whatever is not plainly allowed is refused.

use super::folder::StateFolder;
use super::metadata::Metadata;
use crate::api::error::Result;
use crate::api::identity::Identity;
use crate::api::shell::CommandLine;
use crate::wire::StartRequest;

/// What a `prepare` or a `start` may do with stored state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdentityMatch {
    /// Nothing differs, so the state is reopened.
    Same,
    /// Only the epoch differs, and it is higher, so the state is kept and its helper is stopped.
    Takeover,
    /// The state is archived, and a new baseline is taken.
    Replacement,
}

impl StateFolder {
    /// Decides how a request meets the stored state. Nothing is replaced while `has_helper` is true.
    pub(crate) fn match_identity(
        &self,
        stored: &Metadata,
        request: &StartRequest,
        has_helper: bool,
    ) -> Result<IdentityMatch> {
        let claim = &request.identity;
        let mut differences = claim.id_differences(&stored.identity);
        if let Some(policy) = &request.policy
            && *policy != stored.policy
        {
            differences.push(format!("policy (stored {}, given {})", stored.policy.flags(), policy.flags()));
        }
        let root_loss = self.root_loss(stored)?;
        if let Some(loss) = root_loss {
            differences.push(format!("root (it was {loss})"));
        }
        let order = claim.current_epoch().cmp(&stored.identity.current_epoch());
        let may_replace = order.is_gt() || !stored.identity.is_owned();
        if differences.is_empty() && order.is_eq() {
            return Ok(IdentityMatch::Same);
        }
        if differences.is_empty() && order.is_gt() {
            return Ok(IdentityMatch::Takeover);
        }
        if may_replace && !has_helper {
            return Ok(IdentityMatch::Replacement);
        }

        differences.extend(claim.epoch_difference(&stored.identity));
        let remedy = if may_replace {
            format!("its helper lives; end that first with `{}`", self.command_for_caller("stop", stored, claim))
        } else if root_loss.is_some() {
            self.remedy_for_lost_root(stored, claim)?
        } else {
            "give the stored identity, or a higher --epoch to take over".into()
        };
        Err(stored.mismatch(&differences, &remedy))
    }

    /// Checks a caller's identity as [`Metadata::check`] does, but tells a new task on a reused path how to take it over.
    pub(crate) fn check_identity(&self, stored: &Metadata, claim: &Identity, required: bool) -> Result<()> {
        let Err(mismatch) = stored.check(claim, required) else { return Ok(()) };
        if claim.ids().is_empty() || claim.ids() == stored.identity.ids() || self.root.directory().is_err() {
            return Err(mismatch);
        }
        let Ok(Some(loss)) = self.root_loss(stored) else { return Err(mismatch) };
        let mut differences = claim.id_differences(&stored.identity);
        differences.push(format!("root (it was {loss})"));
        if required || claim.epoch.is_some() {
            differences.extend(claim.epoch_difference(&stored.identity));
        }
        Err(stored.mismatch(&differences, &self.remedy_for_lost_root(stored, claim)?))
    }

    /// Says how a caller goes on once the stored state's root is lost, without lending it another task's ids.
    fn remedy_for_lost_root(&self, stored: &Metadata, claim: &Identity) -> Result<String> {
        let command = if self.root.directory().is_err() {
            self.command_for_caller("forget", stored, claim)
        } else if stored.identity.is_owned() {
            let epoch = claim.current_epoch().max(stored.identity.current_epoch().saturating_add(1));
            CommandLine::new("start", &self.root, &claim.clone().epoch(epoch))
        } else {
            CommandLine::new("start", &self.root, claim)
        };
        if self.has_helper()? {
            return Ok(format!(
                "end its helper with `{}`, and then run `{command}`",
                self.command_for_caller("stop", stored, claim)
            ));
        }
        Ok(format!("run `{command}`"))
    }

    /// Returns a `stop` or a `forget` of the stored state. It has the stored ids only if they are the caller's own.
    fn command_for_caller(&self, command: &str, stored: &Metadata, claim: &Identity) -> CommandLine {
        if stored.identity.ids().is_empty() || claim.ids() == stored.identity.ids() {
            CommandLine::new(command, &self.root, &stored.identity)
        } else {
            CommandLine::new(command, &self.root, &Identity::new()).with("--force")
        }
    }
}
