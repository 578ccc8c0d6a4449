//! What the rules and git say about a root that has state, under that state's policy and git variables.

use treewake_engine::{Category, Explainer, head_commit};
use treewake_platform::{System, SystemOptions};

use crate::api::error::{Error, Result};
use crate::state::{Metadata, StateFolder};
use crate::watch::session;

/// Returns the category that would exclude a file at each of `paths`, if the files of rules in `overrides` had the
/// contents given there, or were absent. The files need not exist, and whatever stands in their way is disregarded.
pub(crate) fn exclusions(
    folder: &StateFolder,
    metadata: &Metadata,
    overrides: &[(Vec<u8>, Option<Vec<u8>>)],
    paths: &[&[u8]],
) -> Result<Vec<Option<Category>>> {
    let settings = session::settings(metadata.policy.policy()?, Some(&folder.home));
    let mut explainer =
        Explainer::new(open(folder, metadata)?, folder.root.bytes(), settings.policy, settings.state_dir)
            .assuming(overrides.iter().cloned());
    paths.iter().map(|path| explainer.file_exclusion(path).map_err(Error::engine)).collect()
}

/// Returns the commit at the root's `HEAD` in hex, unless the root is outside git or its branch has no commit.
pub(crate) fn git_head(folder: &StateFolder, metadata: &Metadata) -> Option<String> {
    head_commit(&mut open(folder, metadata).ok()?, folder.root.bytes())
}

fn open(folder: &StateFolder, metadata: &Metadata) -> Result<System> {
    folder.root.open(&SystemOptions { git: metadata.git_variables(), ..SystemOptions::default() })
}
