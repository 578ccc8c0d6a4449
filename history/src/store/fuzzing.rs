//! The means by which the fuzzer fills, damages and reads a store. They exist only in its builds.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, params};
use treewake_engine::{Digest, Entry};

use super::{CHUNK_SIZE, Gap, Key, NewPoint, Point, Store, Timeline};
use crate::diff::{Body, TextDiff};
use crate::error::{Error, Result};
use crate::tree::node::{Child, Node, digest_of, for_each_node, is_source_name};
use crate::tree::{Comparison, ManifestComparer};

const TABLES: [(&str, &[&str]); 7] = [
    ("objects", &["key", "refs", "data", "complete", "lease"]),
    ("chunks", &["bytes"]),
    ("timelines", &["root", "nonce", "is_full", "undo_dirs"]),
    ("points", &["id", "timeline", "kind", "time", "name", "note", "digest", "token", "is_at_token", "git_head"]),
    ("gaps", &["point", "path", "kind"]),
    ("generation", &["number"]),
    ("file_counts", &["files"]),
];

impl Body {
    /// Compares two texts.
    pub fn fuzz_texts(old: &[u8], new: &[u8]) -> Self {
        Self::Text(TextDiff::new(old.into(), new.into()))
    }
}

impl Store {
    /// Returns a store whose database is in memory, and whose receipts are in `dir`.
    pub fn fuzz_new(dir: &Path) -> Result<Self> {
        let db = Connection::open_in_memory()?;
        db.set_prepared_statement_cache_capacity(128);
        db.execute_batch(include_str!("schema.sql"))?;
        let (decompressor, has_written, lock_timeout, cache_bytes) = Default::default();
        Ok(Self { db, dir: dir.into(), decompressor, has_written, lock_timeout, cache_bytes })
    }

    /// Empties the store, which is much quicker than making a new one.
    pub fn fuzz_clear(&self) -> Result<()> {
        for table in TABLES.map(|(table, _)| table).into_iter().chain(["sqlite_sequence"]) {
            self.execute(&format!("DELETE FROM {table}"), [])?;
        }
        self.execute("INSERT INTO generation VALUES (1)", []).map(drop)
    }

    /// Returns true if a stored directory can have this name.
    pub fn fuzz_is_name(name: &[u8]) -> bool {
        is_source_name(name)
    }

    /// Stores an object unless it is there, with a reference to each of its children.
    fn put(&self, key: Key, bytes: &[u8], children: &[Key]) -> Result<()> {
        if self.find(key)?.is_some() {
            return Ok(());
        }
        let id = self.add_object(Some(key), None)?.id;
        self.add_chunk(id, 0, &zstd::bulk::compress(bytes, 1).map_err(Error::StoreIo)?)?;
        self.set_data(id, Some(id))?;
        self.mark_complete(id)?;
        children.iter().try_for_each(|&child| self.refer_to(child))
    }

    fn refer_to(&self, key: Key) -> Result<()> {
        self.find(key)?.map_or(Ok(()), |object| self.add_reference(object.id))
    }

    /// Stores a content that fits in one chunk.
    pub fn fuzz_put_content(&self, bytes: &[u8]) -> Result<()> {
        self.put(Key::File(Digest::of(bytes)), bytes, &[])
    }

    /// Stores the directories of files that are in path order, and returns the top one's digest.
    pub fn fuzz_put_tree(&self, files: &[(&[u8], Entry)]) -> Result<Digest> {
        let first_len = |path: &[u8]| memchr::memchr(b'/', path).map_or(path.len(), |slash| slash + 1);
        let mut items = Vec::new();
        for group in files.chunk_by(|a, b| a.0[..first_len(a.0)] == b.0[..first_len(b.0)]) {
            let name = &group[0].0[..first_len(group[0].0)];
            let child = if name.ends_with(b"/") {
                let below: Vec<_> = group.iter().map(|&(path, entry)| (&path[name.len()..], entry)).collect();
                Child::Directory(self.fuzz_put_tree(&below)?)
            } else {
                Child::File(group[0].1)
            };
            items.push((name.to_vec(), child));
        }
        let digest = digest_of(&items);
        for_each_node(digest, &items, |key, node| self.put(key, &node.encode(), &node.children())).map(|()| digest)
    }

    /// Adds a point of a stored tree.
    pub fn fuzz_put_point(&self, new: &NewPoint<'_>, digest: Digest, gaps: &[Gap]) -> Result<Point> {
        self.refer_to(Key::Directory(digest))?;
        self.insert_point(new, digest, ("token".into(), Some(0)), gaps)
    }

    /// Deletes a point and collects all garbage. Returns the number of objects that are left.
    pub fn fuzz_drop_point(&self, point: &Point) -> Result<i64> {
        self.drop_point(point.seq)?;
        while self.collect_one()? {}
        self.number("SELECT count(*) FROM objects")
    }

    /// Returns the directories of an unfinished undo, after it has stored `new` ones if there are any.
    pub fn fuzz_undo_dirs(&self, timeline: Timeline<'_>, new: Option<&BTreeSet<Vec<u8>>>) -> Result<BTreeSet<Vec<u8>>> {
        new.map_or(Ok(()), |dirs| self.set_undo_dirs(timeline, dirs))?;
        self.undo_dirs(timeline)
    }

    /// Walks a stored tree, and compares it with files that are in path order.
    pub fn fuzz_compare_with(&self, digest: Digest, files: &[(&[u8], Entry)]) -> Result<Comparison> {
        let mut comparer = ManifestComparer::new(self, digest)?;
        files.iter().try_for_each(|&(path, entry)| comparer.add(path, entry))?;
        comparer.finish()
    }

    /// Edits one chunk, counted from the newest. With `is_inside` the edit is made before the compression, so that zstd
    /// does not notice it.
    pub fn fuzz_edit_chunk(&self, index: u8, is_inside: bool, edit: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let sql = "SELECT id, bytes FROM chunks ORDER BY id DESC LIMIT 1 OFFSET ? % (SELECT count(*) FROM chunks)";
        let row = self.query_row(sql, [index], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?)))?;
        let Some((id, mut frame)) = row else { return Ok(()) };
        if is_inside {
            let mut bytes = zstd::bulk::decompress(&frame, CHUNK_SIZE).unwrap_or_default();
            edit(&mut bytes);
            assert!(Node::decode(&bytes).is_none_or(|node| node.encode() == bytes));
            frame = zstd::bulk::compress(&bytes, 1).map_err(Error::StoreIo)?;
        } else {
            edit(&mut frame);
        }
        self.execute("UPDATE chunks SET bytes = ? WHERE id = ?", params![frame, id]).map(drop)
    }

    /// Returns an inner node that names some of the stored pieces. In a piece's place, it can make a cycle.
    pub fn fuzz_inner_node(&self, picks: &[u8]) -> Result<Vec<u8>> {
        let sql = "SELECT substr(key, 2) FROM objects WHERE substr(key, 1, 1) = x'70' ORDER BY id";
        let pieces = self.query_all(sql, [], |row| row.get(0).map(Digest::from_bytes))?;
        let picked = picks.iter().filter_map(|&pick| pieces.get(usize::from(pick).checked_rem(pieces.len())?));
        Ok(Node::Inner(picked.copied().collect()).encode())
    }

    /// Overwrites a column in the rows that `rows` has a bit for. The value's first byte chooses its type.
    pub fn fuzz_set_column(&self, column: u8, rows: u8, value: &[u8]) -> Result<()> {
        let columns: Vec<_> =
            TABLES.iter().flat_map(|(table, names)| names.iter().map(move |name| (*table, name))).collect();
        let (table, column) = columns[usize::from(column) % columns.len()];
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
        let value = match value.split_first().map(|(kind, bytes)| (kind % 4, bytes)) {
            None => Value::Null,
            Some((0, bytes)) => Value::Integer(number(bytes)),
            Some((1, bytes)) => Value::Real(f64::from_bits(number(bytes) as u64)),
            Some((2, bytes)) => Value::Text(String::from_utf8_lossy(bytes).into()),
            Some((_, bytes)) => Value::Blob(bytes.into()),
        };
        let row = if table == "gaps" { "point" } else { "rowid" };
        let sql = format!("UPDATE OR IGNORE {table} SET {column} = ? WHERE ? >> ({row} % 7) & 1");
        self.execute(&sql, params![value, rows]).map(drop)
    }
}
