//! Keeps a full disk from becoming a trap. Deleting is writing too, so it needs some room before it makes any.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use super::{DATABASE, LOCK_ATTEMPT, PAGE_SIZE, Store};
use crate::error::{Error, Result};

/// A file that only holds room, which forgetting takes when the disk is full.
const RESERVE: &str = "reserve";
/// The reserve is an eighth of the store, within these bounds. Deleting from a larger store touches more pages.
const MIN_RESERVE: u64 = 512 << 10;
const MAX_RESERVE: u64 = 4 << 20;
/// Emptying a log that is left behind makes the database grow by no more than this, so the reserve suffices for that.
pub(super) const MAX_IDLE_GROWTH: u64 = MIN_RESERVE / 2;
/// A disk with less free room than this is nearly full. It is four times a capture's largest batch.
const LOW_ROOM: u64 = 96 << 20;
/// What a step of deleting, or a point's own rows, may add to the log.
const STEP_BYTES: u64 = 256 << 10;

impl Store {
    /// Returns the free bytes on the store's disk, if that is nearly full. Some filesystems do not count their blocks.
    fn low_room(&self) -> Option<u64> {
        let disk = statvfs(&self.dir).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize)).filter(|&room| room < LOW_ROOM)
    }

    /// Returns the bytes by which the database will grow when the log is moved into it.
    pub(super) fn pending_growth(&self) -> Result<u64> {
        let len = self.dir.join(DATABASE).metadata().map_err(Error::StoreIo)?.len();
        Ok((self.number("PRAGMA page_count")? as u64 * PAGE_SIZE).saturating_sub(len))
    }

    /// Returns the room on a nearly full disk, once the log has given back what it can.
    fn regain_room(&self, timeout: Duration) -> Option<u64> {
        self.low_room()?;
        let _ = self.empty_log(timeout);
        self.low_room()
    }

    /// Refuses to add bytes unless they fit on the disk twice: in the log, and then in the database. A log that could not be
    /// emptied would stand in the way of every later write.
    pub(crate) fn check_room(&self, bytes: u64) -> Result<()> {
        match self.regain_room(Duration::ZERO) {
            Some(room) if room < 2 * bytes + self.pending_growth()? + STEP_BYTES => {
                Err(Error::StoreIo(Errno::NOSPC.into()))
            }
            _ => Ok(()),
        }
    }

    /// Returns how many steps of deleting the next transaction has room for.
    pub(super) fn steps_that_fit(&self) -> u64 {
        self.regain_room(LOCK_ATTEMPT).map_or(u64::MAX, |room| (room / STEP_BYTES).max(1))
    }

    /// Sets the reserve aside, as far as the disk allows. The store works without one.
    pub(crate) fn keep_reserve(&self) {
        let wanted = (self.used_bytes().unwrap_or(0) / 8).next_power_of_two().clamp(MIN_RESERVE, MAX_RESERVE);
        let path = self.dir.join(RESERVE);
        if !path.metadata().is_ok_and(|reserve| reserve.len() >= wanted)
            && self.low_room().is_none_or(|room| room > wanted + STEP_BYTES)
            && let Ok(file) = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
        {
            let _ = fallocate(file, FallocateFlags::empty(), 0, wanted);
        }
    }

    /// Gives the reserve back to the disk, until [`Self::keep_reserve`] sets aside what the store then needs.
    pub(super) fn release_reserve(&self) {
        let _ = fs::remove_file(self.dir.join(RESERVE));
    }
}
