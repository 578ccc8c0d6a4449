//! The library's one error.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::{fmt, io};

use serde::Serialize;
use treewake_engine::Printable;

/// The result of any call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, such as a regex that does not parse.
    Usage,
    /// It needs a facility that only Linux has.
    Unsupported,
    /// The command could not be run.
    StartFailed,
    /// The kernel forbids the ways of counting.
    MethodUnavailable,
    /// The owner had ended before the command was started.
    OwnerGone,
    /// A directory was missing or world-writable before the command was started.
    UnsafeDir,
    /// The owner ended, and so the command was ended.
    OwnerEnded,
    /// A directory was removed, replaced or made world-writable, and so the command was ended.
    DirLost,
    /// The kernel has no more watches for this user.
    WatchBudget,
    /// Others could tamper with the state folder.
    UnsafeState,
    /// A later release wrote the state.
    StateTooNew,
    /// A signal came before there was anything to report.
    Interrupted,
    /// A system call failed.
    Io,
}

impl ErrorKind {
    /// The command's exit code: 2 for bad usage, 3 for a refusal that changed nothing, 4 for a failure.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Usage => 2,
            Self::Unsupported | Self::OwnerGone | Self::UnsafeDir | Self::UnsafeState | Self::StateTooNew => 3,
            _ => 4,
        }
    }
}

/// An error. Its text names the cause and the remedy, and is safe to print on a terminal.
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    #[serde(rename = "code")]
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn io(doing: impl fmt::Display, cause: &io::Error) -> Self {
        let (kind, remedy) = match cause.kind() {
            io::ErrorKind::Unsupported => (ErrorKind::Unsupported, "run this on Linux"),
            io::ErrorKind::NotFound => (ErrorKind::Io, "check the path"),
            io::ErrorKind::PermissionDenied => (ErrorKind::Io, "give this user access"),
            _ => (ErrorKind::Io, "check the disk, the sandbox and this process's limits (ulimit -a)"),
        };
        Self::new(kind, format!("cannot {doing}: {cause}; {remedy}"))
    }

    pub(crate) fn unstartable(program: &OsStr, cause: &io::Error) -> Self {
        let remedy = match cause.kind() {
            io::ErrorKind::NotFound => "check its name, PATH and any #! line; a shell's syntax needs `sh -c`",
            io::ErrorKind::PermissionDenied => "name a file that this user may execute (chmod +x)",
            _ => "check that it is a program for this machine, and this user's limits (ulimit -a)",
        };
        Self::new(ErrorKind::StartFailed, format!("cannot run '{}': {cause}; {remedy}", shown(program)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// A path or a name as a message shows it.
pub(crate) fn shown(text: &(impl AsRef<OsStr> + ?Sized)) -> Printable<'_> {
    Printable(text.as_ref().as_bytes())
}
