//! The library's one error.

use std::fmt;
use std::io::ErrorKind as IoKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use treewake_engine::Printable;

/// The result of any call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// It needs a facility that only Linux has.
    Unsupported,
    /// A system call failed.
    Io,
    /// The root has no state.
    NoState,
    /// The state is pinned to another identity, or its root was removed or replaced.
    IdentityMismatch,
    /// The live helper has other options than those given.
    OptionsMismatch,
    /// Others could tamper with the state folder.
    UnsafeState,
    /// A file of the state is not as it was written.
    StateDamaged,
    /// A later release wrote the state.
    StateTooNew,
    /// The live helper is of a release with another protocol.
    ProtocolMismatch,
    /// The call is refused while a helper lives.
    HelperRunning,
    /// The helper, or a command that stands in for it, shows no progress.
    HelperStalled,
    /// A helper lives, but this process's sandbox keeps it from being reached.
    Unreachable,
    /// A new helper showed no progress in one phase of its start-up, and was ended.
    ConfirmationTimeout,
    /// A new helper could not be run, or ended during its start-up.
    StartFailed,
    /// The caller's time ran out. The helper goes on starting.
    Timeout,
    /// The process that was to own the helper has ended.
    OwnerGone,
    /// The token would give a reset.
    TokenExpired,
    /// The root has as many cursors as it can.
    TooManyCursors,
    /// The source was sealed with another digest.
    AlreadySealed,
    /// The kernel lost events that nothing can make good.
    Overflow,
    /// A log of receipts has a writer already.
    ReceiptsBusy,
    /// A log of receipts has a broken chain.
    ReceiptsDamaged,
}

impl ErrorKind {
    /// The command's exit code: 1 for a time-out, 2 for bad usage, 3 for a refusal that changed nothing, 4 for a failure.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Timeout => 1,
            Self::Usage => 2,
            Self::NoState
            | Self::Unsupported
            | Self::IdentityMismatch
            | Self::OptionsMismatch
            | Self::UnsafeState
            | Self::StateTooNew
            | Self::ProtocolMismatch
            | Self::HelperRunning
            | Self::OwnerGone
            | Self::TokenExpired
            | Self::TooManyCursors
            | Self::ReceiptsBusy
            | Self::ReceiptsDamaged
            | Self::AlreadySealed => 3,
            _ => 4,
        }
    }
}

/// The phases of a helper's start-up, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// Its program is being loaded.
    Spawn,
    /// It waits for other commands to be done with the state.
    Lock,
    /// It checks the stored identity, and ends a helper of a lower epoch.
    Identity,
    /// It reads the stored manifest and sweeps the tree.
    Scan,
    /// It is to give its first answer.
    Beacon,
}

impl Phase {
    /// The name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Spawn => "spawn",
            Self::Lock => "lock",
            Self::Identity => "identity",
            Self::Scan => "scan",
            Self::Beacon => "beacon",
        }
    }
}

/// An error. Its text names the cause and the remedy, and is safe to print on a terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    #[serde(rename = "code")]
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    phase: Option<Phase>,
    /// How often the operation may be begun again before this is the answer.
    #[serde(skip)]
    pub(crate) retries: u32,
}

impl Error {
    /// An error with this text.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), phase: None, retries: 0 }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The phase in which a start-up ended.
    pub fn phase(&self) -> Option<Phase> {
        self.phase
    }

    pub(crate) fn during(self, phase: Phase) -> Self {
        Self { phase: Some(phase), ..self }
    }

    pub(crate) fn passing(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    pub(crate) fn io(doing: impl fmt::Display, cause: &std::io::Error) -> Self {
        let remedy = match cause.kind() {
            IoKind::StorageFull | IoKind::QuotaExceeded => "make room on that disk",
            IoKind::ReadOnlyFilesystem | IoKind::PermissionDenied => {
                "make it writable for this user, or set TREEWAKE_STATE_DIR to a folder that is"
            }
            IoKind::NotFound | IoKind::NotADirectory => {
                "set TREEWAKE_STATE_DIR to a folder that this user can write to"
            }
            _ => "check the disk and this process's limits (ulimit -a)",
        };
        Self::new(ErrorKind::Io, format!("cannot {doing}: {cause}; {remedy}"))
    }

    pub(crate) fn engine(error: treewake_engine::Error) -> Self {
        use treewake_engine::Error as Engine;
        let kind = match error {
            Engine::BadGlob { .. } => ErrorKind::Usage,
            Engine::RootLost { .. } => ErrorKind::RootLost,
            Engine::Unreadable { .. } => ErrorKind::Unreadable,
            Engine::CorruptIndex { .. } => ErrorKind::CorruptIndex,
            Engine::GitMissing { .. } => ErrorKind::GitMissing,
            Engine::GitPending | Engine::GitFailed { .. } | Engine::NotFetched { .. } => ErrorKind::GitFailed,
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

/// A path as a message shows it.
pub(crate) fn shown(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_bytes())
}
