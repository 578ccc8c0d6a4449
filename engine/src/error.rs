//! The errors that stop the engine, or that make a part of its rules unreadable.

use std::fmt;

use crate::limits::{MAX_NODES, MAX_RULE_FILE};
use crate::path::Printable;
use crate::platform::Fault;

/// An error of the engine. Its message names the cause and the remedy, and is safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("bad glob '{glob}': {why}")]
    BadGlob { glob: String, why: &'static str },
    #[error("{root} was removed, moved or replaced; start again where the tree is now")]
    RootLost { root: ErrorPath },
    #[error("cannot read {path}: {fault}; {}", fault.remedy())]
    Unreadable {
        path: ErrorPath,
        #[source]
        fault: Fault,
    },
    #[error("git's index {path} is corrupt: {why}; move it aside and run `git reset` to rebuild it")]
    CorruptIndex { path: ErrorPath, why: &'static str },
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
    #[error("{path} kept changing while git read it; try again when it is left alone")]
    RulesUnstable { path: String },
    #[error("{path} is larger than {} MiB, the limit for a file of rules; shorten or remove it", MAX_RULE_FILE >> 20)]
    RuleFileTooLarge { path: ErrorPath },
    #[error("more than {MAX_NODES} source files and directories; exclude some, or watch a smaller root")]
    TooManyFiles,
    /// The platform has the reason, from which the engine's caller words a better message.
    #[error("a directory could not be watched, and polling is not allowed")]
    NoWatch,
}

impl Error {
    pub(crate) fn unreadable(path: &[u8], fault: Fault) -> Self {
        Self::Unreadable { path: path.into(), fault }
    }

    /// Returns the exact path that the error is about, if it is about one.
    pub fn path(&self) -> Option<&[u8]> {
        match self {
            Self::RootLost { root: path }
            | Self::Unreadable { path, .. }
            | Self::CorruptIndex { path, .. }
            | Self::RuleFileTooLarge { path } => Some(&path.0),
            _ => None,
        }
    }

    /// Returns the error for a root that was removed, moved or replaced.
    pub fn root_lost(root: &[u8]) -> Self {
        Self::RootLost { root: root.into() }
    }

    /// Returns the error for a git index that cannot be parsed.
    pub fn corrupt_index(path: &[u8], why: &'static str) -> Self {
        Self::CorruptIndex { path: path.into(), why }
    }

    /// Returns the error for an ignore file or a configuration file of more than [`MAX_RULE_FILE`] bytes.
    pub fn rule_file_too_large(path: &[u8]) -> Self {
        Self::RuleFileTooLarge { path: path.into() }
    }
}

/// A path in an error. It keeps the exact bytes, and is displayed in a form that is safe on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorPath(Vec<u8>);

impl<T: AsRef<[u8]> + ?Sized> From<&T> for ErrorPath {
    fn from(path: &T) -> Self {
        Self(path.as_ref().to_vec())
    }
}

impl fmt::Display for ErrorPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}
