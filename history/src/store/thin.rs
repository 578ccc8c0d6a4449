//! Keeps the store within its limit, by dropping the points that matter least.

use rusqlite::params;

use super::Store;
use super::points::{NewPoint, PointKind};
use crate::error::Result;

const SECOND: i64 = 1_000_000_000;
/// Automatic points are dropped at this age, however much room there is.
const MAX_AUTOMATIC_AGE: i64 = 7 * 24 * 3600 * SECOND;
/// Automatic points are thinned to one for each of these periods in turn, so that those which stay are spread over time.
const PERIODS: [i64; 4] = [60 * SECOND, 600 * SECOND, 3600 * SECOND, 24 * 3600 * SECOND];
/// The candidates that are looked up at once.
const CANDIDATES: i64 = 512;

/// Automatic points that are not the last of their root in their period.
const CROWDED: &str = "SELECT seq FROM points WHERE kind = 'auto' AND seq > ?1 AND seq NOT IN
    (SELECT max(seq) FROM points WHERE kind = 'auto' GROUP BY timeline, time / ?3) ORDER BY seq LIMIT ?2";
const AUTOMATIC: &str = "SELECT seq FROM points WHERE kind = 'auto' AND seq > ?1 ORDER BY seq LIMIT ?2";
/// Checkpoints and undo points that have no name, and are not the newest of their kind for their root.
const UNPROTECTED: &str = "SELECT seq FROM points WHERE kind != 'auto' AND name IS NULL AND seq > ?1 AND seq NOT IN
    (SELECT max(seq) FROM points GROUP BY timeline, kind) ORDER BY seq LIMIT ?2";

impl Store {
    /// Returns the bytes that count against the limit. What other captures have stored so far counts once they finish, so
    /// that one which turns out too large costs nobody a point.
    pub(crate) fn counted_bytes(&self) -> Result<u64> {
        Ok(self.used_bytes()?.saturating_sub(self.number("SELECT sum(bytes) FROM leases")? as u64))
    }

    /// Drops the automatic points that are too old. Call this in a transaction.
    pub(crate) fn expire_automatic_points(&self, now: i64, spared: &[i64]) -> Result<()> {
        let sql = "SELECT seq FROM points INDEXED BY automatic_points WHERE kind = 'auto' AND time < ? LIMIT ?";
        for seq in self.query_all(sql, [now.saturating_sub(MAX_AUTOMATIC_AGE), CANDIDATES], |row| row.get(0))? {
            if !spared.contains(&seq) {
                self.drop_point(seq)?;
            }
        }
        Ok(())
    }

    /// Drops points other than `spared` until the store is within `limit`, or none is left that may go.
    pub(crate) fn thin(&self, limit: u64, spared: &[i64]) -> Result<()> {
        self.write_in_steps(|| self.collect_one())?;
        if self.counted_bytes()? <= limit {
            return Ok(());
        }
        // Automatic points make some extra room, so that a store at its limit does not thin for every new point.
        let roomy = limit - limit / 10;
        for period in PERIODS {
            let candidates = |after| self.query_all(CROWDED, params![after, CANDIDATES, period], |row| row.get(0));
            self.drop_until(roomy, spared, candidates)?;
        }
        for sql in [AUTOMATIC, UNPROTECTED] {
            self.drop_until(limit, spared, |after| self.query_all(sql, [after, CANDIDATES], |row| row.get(0)))?;
        }
        Ok(())
    }

    /// Drops candidates, oldest first, until the store takes at most `target` bytes. `candidates` returns some of those
    /// after a given one.
    fn drop_until(&self, target: u64, spared: &[i64], candidates: impl Fn(i64) -> Result<Vec<i64>>) -> Result<()> {
        let (mut pending, mut last) = (Vec::new().into_iter(), 0);
        self.write_in_steps(|| {
            if self.collect_one()? {
                return Ok(true);
            }
            if self.counted_bytes()? <= target {
                return Ok(false);
            }
            if pending.len() == 0 {
                pending = candidates(last)?.into_iter();
            }
            let Some(seq) = pending.next() else { return Ok(false) };
            last = seq;
            if !spared.contains(&seq) {
                self.drop_point(seq)?;
            }
            Ok(true)
        })
    }

    /// Drops the root's older points that only the point just added has left without protection, and returns true if the
    /// store is then within `limit`. Call this in the transaction that added the point.
    pub(crate) fn fits_after_adding(&self, point: &NewPoint<'_>, limit: u64, spared: &[i64]) -> Result<bool> {
        if point.kind != PointKind::Auto {
            for seq in self.query_all(UNPROTECTED, [0, CANDIDATES], |row| row.get(0))? {
                if self.counted_bytes()? > limit && !spared.contains(&seq) {
                    self.drop_point(seq)?;
                    while self.collect_one()? {}
                }
            }
        }
        Ok(self.counted_bytes()? <= limit)
    }
}
