//! The wording of errors about a root's stored files.

use std::io;

use treewake_engine::ledger::{MAX_CURSORS, StoreError, envelope};
use treewake_platform::Folder;

use super::folder::StateFolder;
use crate::api::error::{Error, ErrorKind, shown};
use crate::api::identity::Identity;
use crate::api::shell::CommandLine;

/// How often a reader starts again after a compaction has overtaken it.
const MAX_READ_RETRIES: u32 = 10;

impl StateFolder {
    /// Returns the error for a failure to `verb` the file `name`, or the folder itself if `name` is empty.
    pub(crate) fn io_error(&self, verb: &str, name: &str, error: &io::Error) -> Error {
        let path = self.path().join(name);
        Error::io(format_args!("{verb} {}", shown(&path)), error).with_path(&path)
    }

    /// Returns an error about the files in `within` as the user sees it, with its remedy.
    pub(crate) fn store_error(&self, within: &Folder, error: StoreError) -> Error {
        let path = |name: &str| shown(&within.path().join(name)).to_string();
        let forced = |command| CommandLine::new(command, &self.root, &Identity::new()).with("--force");
        let damaged = |what: String| {
            let remedy = format!(
                "keep a copy if you want one, and begin anew with `{}` and `{}`",
                forced("stop"),
                forced("forget")
            );
            Error::new(ErrorKind::StateDamaged, format!("{what}; {remedy}"))
        };
        match error {
            StoreError::Io(name, cause) if cause.kind() == io::ErrorKind::NotFound => {
                damaged(format!("{} is missing", path(&name))).with_source(&cause).with_path(within.path().join(name))
            }
            StoreError::Io(name, cause) => {
                Error::io(format_args!("use {}", path(&name)), &cause).with_path(within.path().join(name))
            }
            StoreError::Damaged(name) => {
                damaged(format!("{} is damaged", path(&name))).with_path(within.path().join(name))
            }
            StoreError::Overtaken => {
                damaged(format!("the journal in {} does not fit its checkpoint", path(""))).retryable(MAX_READ_RETRIES)
            }
            StoreError::TooNew(name, format) => {
                let file = path(&name);
                let ours = envelope::FORMAT;
                let message =
                    format!("{file} has format {format}, and this release reads up to {ours}; upgrade treewake");
                Error::new(ErrorKind::StateTooNew, message).with_path(within.path().join(name))
            }
            StoreError::TokenExpired => Error::new(
                ErrorKind::TokenExpired,
                "that token is not of this root's retained history; ask for the changes again, and acknowledge the token that comes with them",
            ),
            StoreError::TooManyCursors => Error::new(
                ErrorKind::TooManyCursors,
                format!(
                    "this root has {MAX_CURSORS} cursors, which is the limit; delete one with `treewake forget --cursor NAME`"
                ),
            ),
        }
    }
}
