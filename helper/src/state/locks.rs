//! The locks in a root's folder. The kernel drops each when its holder ends, so they cannot go stale.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use treewake_engine::Digest;
use treewake_platform::Lock;
use treewake_platform::process::{Process, ProcessId};

use super::folder::StateFolder;
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::shell::quoted;

pub(super) const GATE: &str = "gate";
const LIFE: &str = "life";
/// A new helper locks this file from before it records anything until it has the life lock. It holds the helper's process id.
const STARTING: &str = "starting";
/// Each `changes --wait` on a cursor shares a lock in this file.
const WAITERS: &str = "waiters";
/// How long the gate's holder may show no sign of life before a waiter gives up.
const GATE_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// Runs `work` while another thread calls `beat` several times a second.
///
/// One sync can take longer than any time-out, and the thread that waits for it can tell nobody. The beats end if the
/// process is frozen, which is what the time-outs are for.
pub(crate) fn with_heartbeat<T>(beat: &(dyn Fn() + Sync), work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        let beat_until_done = move || {
            while done.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                beat();
            }
        };
        // Without a thread the work is still done, and only a very slow disk makes a waiter give up.
        let _ = std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, beat_until_done);
        work()
    })
}

/// Shows `status`, until the drop, that this process is a helper which does not hold the life lock yet.
pub(crate) struct StartingLock<'a> {
    folder: &'a StateFolder,
    _lock: Lock,
}

impl Drop for StartingLock<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.folder.path().join(STARTING));
    }
}

impl StateFolder {
    /// Runs `work` under the gate, and shows those who wait for the gate that this process lives. Returns `None` if the
    /// folder does not exist.
    pub(crate) fn with_gate<T>(&self, work: impl FnOnce(&Lock) -> Result<T>) -> Result<Option<T>> {
        match self.lock_gate(&|| {})? {
            Some(gate) => with_heartbeat(&|| gate.show_progress(), || work(&gate)).map(Some),
            None => Ok(None),
        }
    }

    /// Takes the gate, and first makes the folder if need be. `on_wait` is called while the disk or a live holder is
    /// waited for.
    pub(crate) fn create_and_lock_gate(&self, on_wait: &(dyn Fn() + Sync)) -> Result<Lock> {
        loop {
            if let Some(gate) = self.lock_gate(on_wait)? {
                return Ok(gate);
            }
            if self.home.path() == self.root.path() {
                let message = "the root is where state is kept; set TREEWAKE_STATE_DIR to another folder";
                return Err(Error::new(ErrorKind::Usage, message));
            }
            match with_heartbeat(on_wait, || self.files.create()) {
                Ok(()) => {}
                // Another process made the folder, and `forget` removed it before we could see what it was.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.home.path().is_dir() => {}
                Err(error) => return Err(self.io_error("make", "", &error)),
            }
        }
    }

    /// Takes the gate. Returns `None` if the folder does not exist.
    fn lock_gate(&self, on_wait: &dyn Fn()) -> Result<Option<Lock>> {
        let path = self.path().join(GATE);
        loop {
            self.check_safety()?;
            if !self.exists() {
                return Ok(None);
            }
            match Lock::take(&path, GATE_TIMEOUT, on_wait) {
                // The folder may have been made since it was checked.
                Ok(Some(gate)) if gate.is_in_place() => return self.check_safety().map(|()| Some(gate)),
                // In these two cases `forget` has removed the folder meanwhile.
                Ok(Some(_)) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {}
                Err(error) => return Err(self.io_error("lock", GATE, &error)),
                Ok(None) => {
                    let root = shown(self.root.path());
                    let remedy = format!("find it with `fuser {}`, and end it", quoted(path.as_os_str()));
                    let message =
                        format!("another treewake command holds the state of {root}, and shows no progress; {remedy}");
                    return Err(Error::new(ErrorKind::HelperStalled, message));
                }
            }
        }
    }

    /// Takes the gate without waiting. Returns `None` if it is held or cannot be had.
    pub(crate) fn try_lock_gate(&self) -> Option<Lock> {
        Lock::try_take(&self.path().join(GATE)).ok().flatten().filter(Lock::is_in_place)
    }

    /// Takes the life lock. No helper may be alive.
    pub(crate) fn lock_life(&self, _gate: &Lock) -> Result<Lock> {
        match Lock::try_take(&self.path().join(LIFE)) {
            Ok(Some(life)) => Ok(life),
            Ok(None) => Err(self.io_error("lock", LIFE, &io::ErrorKind::ResourceBusy.into())),
            Err(error) => Err(self.io_error("lock", LIFE, &error)),
        }
    }

    /// Returns whether a helper holds the life lock.
    pub(crate) fn has_helper(&self) -> Result<bool> {
        self.is_locked(LIFE, 0)
    }

    /// Marks this process as a helper that is starting. The mark must be dropped before the gate is.
    pub(crate) fn lock_starting(&self, _gate: &Lock) -> Result<StartingLock<'_>> {
        let path = self.path().join(STARTING);
        // A helper that was killed while it started has left its own id here.
        let _ = std::fs::remove_file(&path);
        // The id only adds a pid to `status`, so a failure to write it is no reason to stop.
        let id = serde_json::to_vec(&ProcessId::current()).unwrap_or_default();
        let _ = self.open_in_place(STARTING).and_then(|mut file| file.write_all(&id));
        let lock = Lock::share(&path, 0).map_err(|error| self.io_error("lock", STARTING, &error))?;
        Ok(StartingLock { folder: self, _lock: lock })
    }

    /// Returns whether a new helper is on its way to the life lock.
    pub(crate) fn is_starting(&self) -> Result<bool> {
        self.is_locked(STARTING, 0)
    }

    /// Returns the helper that is on its way to the life lock, if there is one and it can be seen from here.
    pub(crate) fn starting_process(&self) -> Option<Process> {
        Process::find(&serde_json::from_slice(&std::fs::read(self.path().join(STARTING)).ok()?).ok()?)
    }

    /// Shows `guard`, until the drop, that a cursor is waited on.
    pub(crate) fn register_waiter(&self, cursor: &str) -> Option<Lock> {
        Lock::share(&self.path().join(WAITERS), waiter_key(cursor)).ok()
    }

    /// Returns whether any process waits on a cursor.
    pub(crate) fn has_waiter(&self, cursor: &str) -> Result<bool> {
        self.is_locked(WAITERS, waiter_key(cursor))
    }

    fn is_locked(&self, name: &str, key: u32) -> Result<bool> {
        if !self.exists() {
            return Ok(false);
        }
        Lock::is_held(&self.path().join(name), key).map_err(|error| self.io_error("probe", name, &error))
    }
}

/// Returns which of the locks in [`WAITERS`] stands for a cursor.
fn waiter_key(cursor: &str) -> u32 {
    u32::from_le_bytes(Digest::of(cursor.as_bytes()).as_bytes().as_chunks().0[0])
}
