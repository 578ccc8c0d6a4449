//! The number of files in each point's source. It only saves counting them, so a point or a whole store may lack it.

use rusqlite::params;

use super::{Point, Store};
use crate::error::Result;

impl Store {
    fn keeps_file_counts(&self) -> Result<bool> {
        Ok(self.number("SELECT count(*) FROM sqlite_schema WHERE name = 'file_counts'")? != 0)
    }

    /// Returns the number of files in a point's source, if that is stored and can be read.
    pub fn file_count(&self, point: &Point) -> Option<u64> {
        let sql = "SELECT files FROM file_counts WHERE point = ?";
        u64::try_from(self.query_row(sql, [point.seq], |row| row.get::<_, i64>(0)).ok()??).ok()
    }

    /// Stores the number of a new point's files. Call this in a transaction.
    pub(super) fn add_file_count(&self, seq: i64, files: u64) -> Result<()> {
        if self.keeps_file_counts()? {
            self.execute("INSERT OR REPLACE INTO file_counts VALUES (?, ?)", params![seq, files.cast_signed()])?;
        }
        Ok(())
    }

    /// Deletes the number of a point's files. Call this in a transaction.
    pub(super) fn drop_file_count(&self, seq: i64) -> Result<()> {
        if self.keeps_file_counts()? {
            self.execute("DELETE FROM file_counts WHERE point = ?", [seq])?;
        }
        Ok(())
    }
}
