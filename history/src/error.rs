//! The ways in which keeping or restoring contents can fail. The caller words them.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;
use treewake_engine::ledger::StoreError;

/// The result of any call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of this crate.
#[derive(Debug)]
pub enum Error {
    /// A system call on a file of the store failed.
    StoreIo(io::Error),
    /// The database's own structure is damaged, as the text says.
    Damaged(String),
    /// A later release wrote the store, in this format.
    TooNew(u32),
    /// Another process has held the store's write lock for too long.
    Busy,
    /// The point does not fit within the store's limit, even after thinning.
    Full,
    /// The caller's progress function asked to stop.
    Cancelled,
    /// The ledger could not be read.
    Ledger(StoreError),
    /// A system call on this path, in the root or in an export, failed.
    File(PathBuf, io::Error),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Ledger(error)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let io_error = |kind| Self::StoreIo(io::Error::new(kind, error.to_string()));
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy,
            Some(ErrorCode::DiskFull) => Self::StoreIo(rustix::io::Errno::NOSPC.into()),
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied | ErrorCode::CannotOpen) => {
                io_error(io::ErrorKind::PermissionDenied)
            }
            Some(ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory | ErrorCode::FileLockingProtocolFailed) => {
                io_error(io::ErrorKind::Other)
            }
            // Our statements are fixed, so a value of the wrong type or a broken constraint can only come from damage too.
            _ => Self::Damaged(error.to_string()),
        }
    }
}

/// Turns damage into `None`, for a read whose caller reports what it could not get as missing.
pub(crate) fn unless_damaged<T>(result: Result<Option<T>>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other,
    }
}
