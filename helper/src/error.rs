//! The library's one error.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::Printable;

/// The result of any call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, such as a glob that can never match.
    Usage,
    /// The root is missing, or is not a directory.
    BadRoot,
    /// The root was removed, moved or replaced while it was watched.
    RootLost,
    /// The root, or a file that its rules come from, cannot be read.
    Unreadable,
    /// Git's index is damaged.
    CorruptIndex,
    /// The repository cannot be read without git, which is not installed.
    GitMissing,
    /// Git refused to read the repository.
    GitFailed,
    /// A stated limit was passed.
    LimitExceeded,
    /// The kernel has no more watches for this user.
    WatchBudget,
    /// The kernel or the filesystem does not offer the backend.
    BackendUnavailable,
    /// A system call failed.
    Io,
}

impl ErrorKind {
    /// The `code` of the JSON form.
    pub const fn code(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::BadRoot => "bad_root",
            Self::RootLost => "root_lost",
            Self::Unreadable => "unreadable",
            Self::CorruptIndex => "corrupt_index",
            Self::GitMissing => "git_missing",
            Self::GitFailed => "git_failed",
            Self::LimitExceeded => "limit_exceeded",
            Self::WatchBudget => "watch_budget",
            Self::BackendUnavailable => "backend_unavailable",
            Self::Io => "io",
        }
    }

    /// The command's exit code: 2 for bad usage, 3 for a refusal that changed nothing, 4 for a failure.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Usage => 2,
            _ => 4,
        }
    }
}

/// An error. Its text names the cause and the remedy, and is safe to print on a terminal.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error with this text.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn io(doing: impl fmt::Display, cause: &std::io::Error) -> Self {
        Self::new(
            ErrorKind::Io,
            format!("cannot {doing}: {cause}; check the disk and this process's limits (ulimit -a)"),
        )
    }

    pub(crate) fn engine(error: treewake_engine::Error) -> Self {
        use treewake_engine::Error as Engine;
        let kind = match error {
            Engine::BadGlob { .. } => ErrorKind::Usage,
            Engine::RootLost { .. } => ErrorKind::RootLost,
            Engine::Unreadable { .. } => ErrorKind::Unreadable,
            Engine::CorruptIndex { .. } => ErrorKind::CorruptIndex,
            Engine::GitMissing { .. } => ErrorKind::GitMissing,
            Engine::GitFailed { .. } => ErrorKind::GitFailed,
            Engine::RuleFileTooLarge { .. } | Engine::TooManyFiles => ErrorKind::LimitExceeded,
            Engine::WatchBudget(message) => return Self::new(ErrorKind::WatchBudget, message),
            Engine::BackendUnavailable(message) => return Self::new(ErrorKind::BackendUnavailable, message),
        };
        Self::new(kind, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", self.kind.code())?;
        map.serialize_entry("message", &self.message)?;
        map.end()
    }
}

/// A path as a message shows it.
pub(crate) fn shown(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_bytes())
}
