//! Objects: the contents of files and the nodes of directories, each stored once under its hash and counted by reference.

use std::io::{self, Write};

use rusqlite::params;
use treewake_engine::{Digest, Entry};

use super::{Lease, Store};
use crate::error::{Error, Result, unless_damaged};

/// An object's bytes are compressed in chunks of this size, so that a file of any size needs little memory.
pub(crate) const CHUNK_SIZE: usize = 256 << 10;
/// The low bits of a chunk's id that hold its index in its object.
const INDEX_BITS: u32 = 24;

/// The name of an object. Its kind is part of it, since a file may hold the very bytes that a directory's digest is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    File(Digest),
    Directory(Digest),
    /// A piece of a wide directory, under the hash of its own bytes.
    Piece(Digest),
}

impl Key {
    fn to_bytes(self) -> [u8; 33] {
        let (kind, hash) = match self {
            Self::File(hash) => (b'f', hash),
            Self::Directory(hash) => (b'd', hash),
            Self::Piece(hash) => (b'p', hash),
        };
        let mut bytes = [kind; 33];
        bytes[1..].copy_from_slice(hash.as_bytes());
        bytes
    }
}

/// An object's row.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub(crate) id: i64,
    /// The number of its chunks' group, or `None` if it is only named, and its bytes are not kept.
    pub(crate) data: Option<i64>,
    /// Whether its bytes are kept, and those of every object that it leads to.
    pub(crate) is_complete: bool,
}

/// Returns the first and the last chunk id of a group.
fn chunk_ids(data: i64) -> [i64; 2] {
    [data << INDEX_BITS, data << INDEX_BITS | ((1 << INDEX_BITS) - 1)]
}

impl Store {
    pub(super) fn generation(&self) -> Result<i64> {
        self.number("SELECT number FROM generation")
    }

    pub(crate) fn find(&self, key: Key) -> Result<Option<Object>> {
        let sql = "SELECT id, data, complete = (SELECT number FROM generation) FROM objects WHERE key = ?";
        self.query_row(sql, [key.to_bytes()], |row| {
            let data: Option<i64> = row.get(1)?;
            let is_complete = data.is_some() && (matches!(key, Key::File(_)) || row.get(2)?);
            Ok(Object { id: row.get(0)?, data, is_complete })
        })
    }

    pub(crate) fn is_complete(&self, key: Key) -> Result<bool> {
        Ok(self.find(key)?.is_some_and(|object| object.is_complete))
    }

    /// Adds a row without bytes, to which nothing refers yet.
    pub(crate) fn add_object(&self, key: Option<Key>, lease: Option<&Lease>) -> Result<Object> {
        let sql = "INSERT INTO objects (key, refs, complete, lease) VALUES (?, 0, 0, ?)";
        self.execute(sql, params![key.map(Key::to_bytes), lease.map(|lease| lease.id)])?;
        Ok(Object { id: self.db.last_insert_rowid(), data: None, is_complete: false })
    }

    /// Returns the highest id that an object has ever had.
    pub(crate) fn last_object_id(&self) -> Result<i64> {
        let counted = self.number("SELECT CAST(seq AS INTEGER) FROM sqlite_sequence WHERE name = 'objects'")?;
        // Like SQLite, this copes with a damaged counter.
        Ok(counted.max(self.number("SELECT max(id) FROM objects")?))
    }

    /// Adds a content's row under an `id` that was never used, which is also the number of its chunks. Returns false, and does
    /// nothing, if the content has a row already.
    pub(crate) fn add_new_content(&self, id: i64, hash: Digest, lease: Option<&Lease>) -> Result<bool> {
        let sql = "INSERT INTO objects (id, key, refs, data, complete, lease) VALUES (?1, ?2, 0, ?1, 0, ?3)
                   ON CONFLICT (key) DO NOTHING";
        Ok(self.execute(sql, params![id, Key::File(hash).to_bytes(), lease.map(|lease| lease.id)])? == 1)
    }

    pub(crate) fn add_chunk(&self, data: i64, index: u32, bytes: &[u8]) -> Result<()> {
        let id = chunk_ids(data)[0] + i64::from(index);
        self.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?)", params![id, bytes]).map(drop)
    }

    /// Says which group of chunks holds an object's bytes, or that none does.
    pub(crate) fn set_data(&self, id: i64, data: Option<i64>) -> Result<()> {
        self.execute("UPDATE objects SET data = ? WHERE id = ?", params![data, id]).map(drop)
    }

    pub(crate) fn mark_complete(&self, id: i64) -> Result<()> {
        self.execute("UPDATE objects SET complete = (SELECT number FROM generation) WHERE id = ?", [id]).map(drop)
    }

    pub(crate) fn add_reference(&self, id: i64) -> Result<()> {
        self.execute("UPDATE objects SET refs = refs + 1, lease = NULL WHERE id = ?", [id]).map(drop)
    }

    pub(super) fn drop_reference(&self, key: Key) -> Result<()> {
        self.execute("UPDATE objects SET refs = refs - 1 WHERE key = ? AND refs > 0", [key.to_bytes()]).map(drop)
    }

    /// Deletes an object's row, and its chunks if `data` names them.
    pub(crate) fn delete_object(&self, id: i64, data: Option<i64>) -> Result<()> {
        if let Some(data) = data {
            self.delete_chunks(data)?;
        }
        self.execute("DELETE FROM objects WHERE id = ?", [id]).map(drop)
    }

    fn delete_chunks(&self, data: i64) -> Result<()> {
        self.execute("DELETE FROM chunks WHERE id BETWEEN ? AND ?", chunk_ids(data)).map(drop)
    }

    /// Returns the bytes of one chunk, or `None` if it is missing or damaged.
    pub(crate) fn read_chunk(&self, data: i64, index: u32) -> Result<Option<Vec<u8>>> {
        let mut decompressor = self.decompressor.borrow_mut();
        let decompressor = match &mut *decompressor {
            Some(decompressor) => decompressor,
            none => none.insert(zstd::bulk::Decompressor::new().map_err(Error::StoreIo)?),
        };
        let id = chunk_ids(data)[0] + i64::from(index);
        let read = self.query_row("SELECT bytes FROM chunks WHERE id = ?", [id], |row| {
            let frame = row.get_ref(0)?.as_blob()?;
            let len = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0);
            Ok(decompressor.decompress(frame, CHUNK_SIZE.min(len as usize)).ok())
        });
        unless_damaged(read.map(Option::flatten))
    }

    /// Writes a file's content to `out`, and returns true if it matched its hash. After false, what was written is
    /// worthless: the content is not kept, or is damaged. The inner error is the writer's.
    pub fn read_content(&self, entry: &Entry, out: &mut dyn Write) -> Result<io::Result<bool>> {
        let key = Key::File(entry.hash);
        let Some(data) = unless_damaged(self.find(key))?.and_then(|object| object.data) else { return Ok(Ok(false)) };
        let copied = self.copy_content(data, entry, out)?;
        if matches!(copied, Ok(false)) {
            // A reader may have no right to write. The damage is then found again by the next one.
            let _ = self.discard_if_damaged(key, data);
        }
        Ok(copied)
    }

    /// Returns true if a file's content is kept and undamaged. This reads all of it.
    pub fn has_content(&self, entry: &Entry) -> Result<bool> {
        Ok(self.read_content(entry, &mut io::sink())?.unwrap_or(false))
    }

    fn copy_content(&self, data: i64, entry: &Entry, out: &mut dyn Write) -> Result<io::Result<bool>> {
        let mut hasher = blake3::Hasher::new();
        for index in 0..entry.size.div_ceil(CHUNK_SIZE as u64).min(1 << INDEX_BITS) as u32 {
            let Some(chunk) = self.read_chunk(data, index)? else { return Ok(Ok(false)) };
            hasher.update(&chunk);
            if let Err(error) = out.write_all(&chunk) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(hasher.count() == entry.size && hasher.finalize() == *entry.hash.as_bytes()))
    }

    /// Forgets a damaged content, so that the next capture stores it again from any root that still has it.
    fn discard_if_damaged(&self, key: Key, data: i64) -> Result<()> {
        // The size that the reader was given may have been wrong, and not the content.
        let (mut hasher, mut index) = (blake3::Hasher::new(), 0);
        while let Some(chunk) = self.read_chunk(data, index)? {
            hasher.update(&chunk);
            index += 1;
        }
        if Key::File(Digest::from_bytes(hasher.finalize().into())) == key {
            return Ok(());
        }
        let discard = |deletes_chunks| {
            // The reader may only have raced with a collector. No number is used twice for a group of chunks.
            let Some(object) = self.find(key)?.filter(|object| object.data == Some(data)) else { return Ok(()) };
            if deletes_chunks {
                self.delete_chunks(data)?;
            }
            self.set_data(object.id, None)?;
            self.distrust_directories()
        };
        match self.write(|| discard(true)) {
            // Chunks whose pages are broken cannot even be deleted, so they are only abandoned.
            Err(Error::Damaged(_)) => self.write(|| discard(false)),
            discarded => discarded,
        }
    }

    /// Makes the next captures look into every directory again, instead of skipping those that were complete.
    pub(crate) fn distrust_directories(&self) -> Result<()> {
        self.execute("UPDATE generation SET number = number + 1", []).map(drop)
    }
}
