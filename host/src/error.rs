//! The error type of this library.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use serde::Serialize;
use treewake_engine::Printable;

/// The result of any call in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, such as a regex that does not parse.
    Usage,
    /// The call needs a facility that only Linux has.
    Unsupported,
    /// The command could not be run.
    StartFailed,
    /// The kernel forbids each counting method that was tried.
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
    /// Returns the `treewake` command's exit code: 2 for bad usage, 3 for a refusal that changed nothing, 4 for a
    /// failure.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Usage => 2,
            Self::Unsupported | Self::OwnerGone | Self::UnsafeDir | Self::UnsafeState | Self::StateTooNew => 3,
            _ => 4,
        }
    }
}

/// An error. Its text names the cause and the remedy, and is safe to print on a terminal.
///
/// If a system call failed, [`source`](std::error::Error::source) returns its [`io::Error`].
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    #[serde(rename = "code")]
    kind: ErrorKind,
    message: String,
    #[serde(skip)]
    path: Option<PathBuf>,
    #[serde(skip)]
    source: Option<Arc<io::Error>>,
}

// `io::Error` lacks these traits only because it can box any error. The source is never changed, so they hold here.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    /// Returns the category of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the system's error number, if a system call failed.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.source.as_ref()?.raw_os_error()
    }

    /// Returns the file, directory or program that this error is about, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), path: None, source: None }
    }

    pub(crate) fn with_path(self, path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    pub(crate) fn with_source(self, source: io::Error) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Returns the error for a failed operation on a file. `action` is followed by the path in the message.
    pub(crate) fn file(action: &str, path: &Path, cause: io::Error) -> Self {
        Self::io(format_args!("{action} {}", shown(path)), cause).with_path(path)
    }

    /// Returns the error for a failed system call. `doing` follows "cannot" in the message.
    pub(crate) fn io(doing: impl fmt::Display, cause: io::Error) -> Self {
        let (kind, remedy) = match cause.kind() {
            io::ErrorKind::Unsupported => (ErrorKind::Unsupported, "run this on Linux"),
            io::ErrorKind::NotFound => (ErrorKind::Io, "check the path"),
            io::ErrorKind::PermissionDenied => (ErrorKind::Io, "give this user access"),
            _ => (ErrorKind::Io, "check the disk, the sandbox and this process's limits (ulimit -a)"),
        };
        Self::new(kind, format!("cannot {doing}: {cause}; {remedy}")).with_source(cause)
    }

    /// Returns the error for a program that could not be run.
    pub(crate) fn unstartable(program: &OsStr, cause: io::Error) -> Self {
        let remedy = match cause.kind() {
            io::ErrorKind::NotFound => "check its name, PATH and any #! line; a shell's syntax needs `sh -c`",
            io::ErrorKind::PermissionDenied => "name a file that this user may execute (chmod +x)",
            _ => "check that it is a program for this machine, and this user's limits (ulimit -a)",
        };
        Self::new(ErrorKind::StartFailed, format!("cannot run '{}': {cause}; {remedy}", shown(program)))
            .with_path(program)
            .with_source(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Shows a path or a name in a message, with its control characters escaped.
pub(crate) fn shown(text: &(impl AsRef<OsStr> + ?Sized)) -> Printable<'_> {
    Printable(text.as_ref().as_bytes())
}
