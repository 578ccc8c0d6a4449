//! Listing every root that has state.

use super::Worktree;
use super::probe::probe_all;
use super::status::{Health, Status};
use crate::api::error::Result;
use crate::api::identity::Identity;
use crate::api::root::Root;
use crate::state::{StateFolder, StateHome};

impl StateHome {
    /// Returns the status of every root with state that `filter` does not contradict, sorted by path, within two seconds
    /// in all. State that cannot be read comes first, as its error.
    ///
    /// No root is left out: if this process has too few descriptors to ask every helper in time, the call fails.
    pub fn list(&self, filter: &Identity) -> Result<Vec<Result<Status>>> {
        let mut statuses = Vec::new();
        let mut worktrees = Vec::new();
        for worktree in self.worktrees(filter)? {
            match worktree {
                Ok(worktree) => worktrees.push(worktree),
                Err(error) => statuses.push(Err(error)),
            }
        }
        statuses.extend(probe_all(&worktrees)?);
        // A root is absent here only if it was forgotten meanwhile.
        statuses.retain(|status| !status.as_ref().is_ok_and(|status| status.health == Health::Absent));
        Ok(statuses)
    }

    /// Returns every root with state that `filter` does not contradict, sorted by path, after the error of each folder
    /// that cannot be read.
    pub(super) fn worktrees(&self, filter: &Identity) -> Result<Vec<Result<Worktree>>> {
        // Until its identity is read, a folder's root is not known.
        let unknown_root = Root::stored(b"ROOT");
        let mut worktrees = Vec::new();
        for files in self.folders()? {
            match StateFolder::at(self, &unknown_root, files).and_then(|folder| folder.metadata()) {
                Ok(Some(metadata)) if filter.selects(&metadata.identity) => {
                    worktrees.push(Ok(Worktree::new(metadata.root()).state_home(self.clone())));
                }
                Ok(_) => {}
                Err(error) => worktrees.push(Err(error)),
            }
        }
        fn path(worktree: &Result<Worktree>) -> Option<&[u8]> {
            Some(worktree.as_ref().ok()?.root.bytes())
        }
        worktrees.sort_by(|left, right| path(left).cmp(&path(right)));
        Ok(worktrees)
    }
}
