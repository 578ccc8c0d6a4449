//! What stops the engine, or a part of its rules. Each message names the cause and the remedy.

use crate::limits::{MAX_NODES, MAX_RULE_FILE};
use crate::path::Printable;
use crate::platform::Fault;

/// An error of the engine. Paths in it are ready to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("bad glob '{glob}': {why}")]
    BadGlob { glob: String, why: &'static str },
    #[error("{root} was removed, moved or replaced; start again where the tree is now")]
    RootLost { root: String },
    #[error("cannot read {path}: {fault}; {}", fault.remedy())]
    Unreadable { path: String, fault: Fault },
    #[error("git's index {path} is corrupt: {why}; move it aside and run `git reset` to rebuild it")]
    CorruptIndex { path: String, why: &'static str },
    #[error("git is needed to read {what}, and is not on PATH; install git")]
    GitMissing { what: String },
    /// Git has been started and has not answered yet. The caller tries again once it has; users never see this.
    #[error("git has not answered yet; try again")]
    GitPending,
    #[error("git could not read {what}: {message}; put that right so that `git status` works there")]
    GitFailed { what: String, message: String },
    #[error(
        "git could not read {what}, which a sparse checkout left out: {message}; in a partial clone, `git cat-file -t {id}` fetches it"
    )]
    NotFetched { what: String, message: String, id: String },
    #[error("{path} is larger than {} MiB, the limit for a file of rules; shorten or remove it", MAX_RULE_FILE >> 20)]
    RuleFileTooLarge { path: String },
    #[error("more than {MAX_NODES} source files and directories; exclude some, or watch a smaller root")]
    TooManyFiles,
    #[error("{0}")]
    WatchBudget(String),
    #[error("{0}")]
    BackendUnavailable(String),
}

impl Error {
    pub(crate) fn unreadable(path: &[u8], fault: Fault) -> Self {
        Self::Unreadable { path: Printable(path).to_string(), fault }
    }
}
