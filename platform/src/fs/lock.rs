//! Locks on open files. The kernel drops one when its holder ends, however that happens.

use std::ffi::{c_int, c_short};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use crate::clock;

/// How often a waiter looks for a sign that the holder is getting on.
const LOOK_EVERY: Duration = Duration::from_millis(250);

const EXCLUSIVE: c_short = libc::F_WRLCK as _;
const SHARED: c_short = libc::F_RDLCK as _;
const FREE: c_short = libc::F_UNLCK as _;

/// A lock on one byte of a file, held until the drop.
#[derive(Debug)]
pub struct Lock {
    file: File,
    path: PathBuf,
}

fn request(file: &File, command: c_int, kind: c_short, byte: u32) -> io::Result<c_short> {
    // SAFETY: `flock` is plain integers, for which zeros are valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind, (byte >> 1) as _, 1);
    // SAFETY: the descriptor is borrowed for the call, and these commands read and write only the `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        Some(io::Error::last_os_error())
            .filter(|error| error.kind() != io::ErrorKind::Interrupted)
            .map_or(Ok(()), Err)?;
    }
    Ok(lock.l_type)
}

impl Lock {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        Ok(Self { file, path: path.into() })
    }

    /// Takes a file's lock, unless it is held.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let lock = Self::open(path)?;
        match request(&lock.file, libc::F_OFD_SETLK, EXCLUSIVE, 0) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(None),
            result => result.map(|_| Some(lock)),
        }
    }

    /// Waits for a file's lock for as long as its holder shows progress, which is passed on to `on_progress`. `None`
    /// means that `patience` went by without any.
    pub fn take(path: &Path, patience: Duration, mut on_progress: impl FnMut()) -> io::Result<Option<Self>> {
        if let Some(lock) = Self::try_take(path)? {
            return Ok(Some(lock));
        }
        // The kernel has no time-out for this wait. If we give up, the thread drops the lock as soon as it gets it.
        let (lock, (sender, taken)) = (Self::open(path)?, channel());
        let wait = move || sender.send(request(&lock.file, libc::F_OFD_SETLKW, EXCLUSIVE, 0).map(|_| lock));
        std::thread::Builder::new().name("treewake-lock".into()).spawn(wait)?;
        let sign = || path.metadata().and_then(|metadata| metadata.modified()).ok();
        let (mut last_sign, mut since) = (sign(), clock::elapsed());
        while clock::elapsed() - since < patience {
            match taken.recv_timeout(LOOK_EVERY) {
                Ok(lock) => return lock.map(Some),
                Err(RecvTimeoutError::Disconnected) => return Err(io::ErrorKind::Other.into()),
                Err(RecvTimeoutError::Timeout) if std::mem::replace(&mut last_sign, sign()) == last_sign => {}
                Err(RecvTimeoutError::Timeout) => {
                    since = clock::elapsed();
                    on_progress();
                }
            }
        }
        Ok(None)
    }

    /// Takes a share of the lock that `key` picks among a file's many.
    pub fn share(path: &Path, key: u32) -> io::Result<Self> {
        let lock = Self::open(path)?;
        request(&lock.file, libc::F_OFD_SETLK, SHARED, key).map(|_| lock)
    }

    /// Whether anyone holds a lock, without taking it or writing anything. A file's own lock has the key zero.
    pub fn is_held(path: &Path, key: u32) -> io::Result<bool> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            file => Ok(request(&file?, libc::F_OFD_GETLK, EXCLUSIVE, key)? != FREE),
        }
    }

    /// Shows those who wait that the holder is getting on.
    pub fn show_progress(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }

    /// Whether the locked file is still the one at its path. In doubt, it is.
    pub fn is_in_place(&self) -> bool {
        match (self.file.metadata(), self.path.metadata()) {
            (Ok(held), Ok(named)) => (held.dev(), held.ino()) == (named.dev(), named.ino()),
            (_, named) => !named.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        }
    }
}
