//! The least work that lets a store find contents by their hashes again.

use std::time::Instant;

use anyhow::Result;
use rusqlite::Connection;

/// Returns the seconds that SQLite takes to insert this many hashes in an index, in memory and in one transaction.
pub(in crate::scenarios) fn time_indexing(count: usize) -> Result<f64> {
    let hashes: Vec<[u8; 32]> = (0..count).map(|index| blake3::hash(&index.to_le_bytes()).into()).collect();
    let db = Connection::open_in_memory()?;
    db.execute_batch("CREATE TABLE objects (id INTEGER PRIMARY KEY, key BLOB UNIQUE); BEGIN")?;
    let (mut insert, began) = (db.prepare("INSERT INTO objects (key) VALUES (?)")?, Instant::now());
    hashes.iter().try_for_each(|hash| insert.execute([hash]).map(drop))?;
    Ok(began.elapsed().as_secs_f64())
}
