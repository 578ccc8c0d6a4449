//! Leases, which keep the garbage collector from the objects of a capture that is still under way.
//!
//! A lease is a locked file. The kernel drops the lock when its holder ends, and what that left behind is then garbage.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::PathBuf;

use super::Store;
use crate::error::{Error, Result};

const PREFIX: &str = "lease-";

/// A lease that this process holds.
pub(crate) struct Lease {
    pub(crate) id: i64,
    path: PathBuf,
    _file: File,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns a number that no other call in any process is likely to return.
pub(super) fn random_number() -> u64 {
    RandomState::new().hash_one(std::time::SystemTime::now())
}

impl Store {
    fn lease_path(&self, id: i64) -> PathBuf {
        self.dir.join(format!("{PREFIX}{id}"))
    }

    /// Takes a new lease. Call this in a transaction, so that no collector sees the file before it is locked.
    pub(crate) fn take_lease(&self) -> Result<Lease> {
        let id = (random_number() >> 1) as i64;
        let path = self.lease_path(id);
        let file = File::create_new(&path).map_err(Error::StoreIo)?;
        file.lock().map_err(Error::StoreIo)?;
        let lease = Lease { id, path, _file: file };
        self.execute("INSERT INTO leases VALUES (?, 0)", [id])?;
        Ok(lease)
    }

    /// Notes how many bytes a capture has stored so far. Others leave those out when they decide whether to thin.
    pub(crate) fn set_leased_bytes(&self, lease: &Lease, bytes: u64) -> Result<()> {
        self.execute("UPDATE leases SET bytes = ? WHERE id = ?", [bytes as i64, lease.id]).map(drop)
    }

    /// Ends a lease. Its objects that nothing refers to become garbage.
    pub(crate) fn end_lease(&self, id: i64) -> Result<()> {
        self.execute("UPDATE objects SET lease = NULL WHERE refs = 0 AND lease = ?", [id])?;
        self.execute("DELETE FROM leases WHERE id = ?", [id]).map(drop)
    }

    /// Returns true if a lease's holder is alive. In any doubt, it is.
    pub(super) fn is_lease_held(&self, id: i64) -> bool {
        match File::open(self.lease_path(id)) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Ends the leases whose holders have gone, and removes their files. Call this in a transaction.
    pub(super) fn end_abandoned_leases(&self) -> Result<()> {
        let mut ids = self.query_all("SELECT id FROM leases", [], |row| row.get(0))?;
        // A holder that was killed before its first commit has a file and no row.
        for entry in fs::read_dir(&self.dir).map_err(Error::StoreIo)?.flatten() {
            ids.extend(entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<i64>().ok()));
        }
        for id in ids.into_iter().filter(|&id| !self.is_lease_held(id)) {
            self.end_lease(id)?;
            let _ = fs::remove_file(self.lease_path(id));
        }
        Ok(())
    }
}
