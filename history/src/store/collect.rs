//! Garbage collection. An object to which nothing refers is deleted, and that may leave its children without references.
//!
//! The work follows the amount of garbage and not the size of the store, and goes on in short transactions.

use std::time::{Duration, Instant};

use super::{Store, Wait};
use crate::error::{Error, Result};
use crate::tree::node::Node;

/// A collector gives up the write lock after about this long.
const TRANSACTION_TIME: Duration = Duration::from_millis(25);
/// Between its transactions a collector pauses for longer than a waiting writer sleeps, so that one gets its turn.
const PAUSE: Duration = Duration::from_millis(10);
/// Emptying the log keeps writers out while it waits for readers, so one attempt lasts no longer than this.
const READER_WAIT: Duration = Duration::from_secs(1);
/// The free pages that one step returns to the filesystem.
const PAGES_PER_STEP: u32 = 16;
/// A capture leaves this many free pages in the file, for the next ones to use.
const MAX_FREE_PAGES: i64 = 256;

impl Store {
    /// Deletes one unreferenced object. Returns false if there is none. Call this in a transaction.
    pub(super) fn collect_one(&self) -> Result<bool> {
        let sql = "SELECT id, data, key IS NOT NULL AND substr(key, 1, 1) != x'66' FROM objects INDEXED BY unreferenced
                   WHERE refs = 0 AND lease IS NULL LIMIT 1";
        let garbage = self.query_row(sql, [], |row| Ok((row.get(0)?, row.get::<_, Option<i64>>(1)?, row.get(2)?)))?;
        let Some((id, data, is_node)) = garbage else { return Ok(false) };
        // The children of a damaged node cannot be known. They stay until the store has no point at all.
        if let (Some(data), true) = (data, is_node)
            && let Some(node) = self.read_chunk(data, 0)?.as_deref().and_then(Node::decode)
        {
            for child in node.children() {
                self.drop_reference(child)?;
            }
        }
        self.delete_object(id, data).map(|()| true)
    }

    /// Deletes what damage has left behind, if the store has no point and no lease. Returns false if there is nothing.
    ///
    /// All of it goes in one step, because a capture trusts any directory that it finds to have kept its children.
    fn collect_orphans(&self) -> Result<bool> {
        if self.number("SELECT EXISTS (SELECT 1 FROM points) OR EXISTS (SELECT 1 FROM leases)")? != 0 {
            return Ok(false);
        }
        let mut has_deleted = false;
        for table in ["objects", "chunks"] {
            if self.number(&format!("SELECT EXISTS (SELECT 1 FROM {table})"))? != 0 {
                has_deleted |= self.execute(&format!("DELETE FROM {table}"), [])? > 0;
            }
        }
        Ok(has_deleted)
    }

    /// Calls `step` until it returns false, in as many short transactions as that takes.
    pub(super) fn write_in_steps(&self, mut step: impl FnMut() -> Result<bool>) -> Result<()> {
        loop {
            let steps = self.steps_that_fit();
            let is_unfinished = self.write(|| {
                self.end_abandoned_leases()?;
                let began = Instant::now();
                for _ in 0..steps {
                    if !step()? {
                        return Ok(false);
                    }
                    if began.elapsed() > TRANSACTION_TIME {
                        break;
                    }
                }
                Ok(true)
            })?;
            if !is_unfinished {
                return Ok(());
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Shortens the file by some of its free pages. Returns false if it has none. Call this in a transaction.
    fn shrink_some(&self) -> Result<bool> {
        if self.number("PRAGMA freelist_count")? == 0 {
            return Ok(false);
        }
        // The statement frees one page for each row that is read from it.
        self.query_all(&format!("PRAGMA incremental_vacuum({PAGES_PER_STEP})"), [], |_| Ok(()))?;
        Ok(true)
    }

    /// Returns true if there may be garbage. This takes no lock.
    pub(crate) fn has_garbage(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM objects INDEXED BY unreferenced WHERE refs = 0 AND lease IS NULL)";
        let mut has_garbage = self.number(sql)? != 0 || self.number("PRAGMA freelist_count")? > MAX_FREE_PAGES;
        for lease in self.query_all("SELECT id FROM leases", [], |row| row.get(0))? {
            has_garbage |= !self.is_lease_held(lease);
        }
        Ok(has_garbage)
    }

    /// Deletes all garbage, and returns its room to the filesystem.
    pub(crate) fn collect_garbage(&self) -> Result<()> {
        self.write_in_steps(|| Ok(self.collect_one()? || self.shrink_some()?))
    }

    /// Like [`Self::collect_garbage`], but also returns only when no copy of the garbage is left in the write-ahead log.
    pub(super) fn erase_garbage(&self) -> Result<()> {
        self.write_in_steps(|| Ok(self.collect_one()? || self.collect_orphans()? || self.shrink_some()?))?;
        // This fails at once, without a wait, while another process is emptying the log.
        let mut wait = Wait::new(self);
        while !self.empty_log(READER_WAIT)? {
            if !wait.pause() {
                return Err(Error::Busy);
            }
        }
        Ok(())
    }
}
