//! Ending a root's helper.

use super::Worktree;
use crate::api::error::{ErrorKind, Result};
use crate::client::connection::{connect_to_helper, stop_helper};
use crate::state::{Ending, Metadata, StateFolder};

const REASON: &str = "it was stopped on request";

impl Worktree {
    /// Ends this root's helper, even a frozen one, and returns when it is gone. State stays. Returns whether there was one.
    pub fn stop(&self) -> Result<bool> {
        let folder = self.folder()?;
        if !folder.exists() {
            return Ok(false);
        }
        let gate = folder.gate(|| {})?;
        let has_state = self.check_ownership(&folder)?.is_some();
        let helper = connect_to_helper(&folder, None)?;
        helper.iter().try_for_each(|helper| stop_helper(&folder, helper, REASON, &mut || gate.show_progress()))?;
        // A helper that was killed, now or earlier, said no goodbye. Still, from here on none runs on purpose.
        if has_state && folder.run().is_none_or(|run| matches!(run.ending, None | Some(Ending::Failed(_)))) {
            folder.write_ending(Ending::Stopped(REASON.into()))?;
        }
        Ok(helper.is_some())
    }

    /// Checks the claim that `stop` and `forget` need. Force also gets past an identity that cannot be read.
    pub(super) fn check_ownership(&self, folder: &StateFolder) -> Result<Option<Metadata>> {
        match folder.metadata() {
            Ok(Some(metadata)) => metadata.check(&self.identity, !self.is_forced).map(|()| Some(metadata)),
            Err(error)
                if self.is_forced && matches!(error.kind(), ErrorKind::StateDamaged | ErrorKind::StateTooNew) =>
            {
                Ok(None)
            }
            other => other,
        }
    }
}
