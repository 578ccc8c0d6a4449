//! Gathers compressed objects in memory, and writes each batch of them in one short transaction.

use std::collections::{HashMap, HashSet};

use treewake_engine::Digest;
use zstd::zstd_safe::CParameter;

use crate::error::{Error, Result};
use crate::store::{ContentFilter, Key, Lease, Object, Store};
use crate::tree::node::Node;

/// A batch is written once it holds a number of bytes between these. The larger one bounds memory and other writers' wait.
const MIN_BATCH_BYTES: u64 = 1 << 20;
const MAX_BATCH_BYTES: u64 = 24 << 20;
/// About what an object's rows take besides its chunks.
const ROW_BYTES: u64 = 128;
const COMPRESSION_LEVEL: i32 = 1;

enum Write {
    /// The next chunk of the content that is being read.
    Chunk(Vec<u8>),
    /// The chunks since the last of these are a whole content, which has this hash. With `None` they are worthless.
    EndContent(Option<Digest>),
    /// A directory's node, compressed, and the objects that it refers to.
    Node(Key, Vec<u8>, Vec<Key>),
}

/// What one transaction knows of its own rows, which saves looking them up.
#[derive(Default)]
struct Added {
    /// The highest id that an object has ever had, or `None` if SQLite may have given out another since.
    last_id: Option<i64>,
    /// The new contents that no node has referred to yet.
    contents: HashMap<Key, Object>,
}

/// The objects of one capture on their way into the store.
pub(super) struct Batch<'a> {
    store: &'a Store,
    compressor: Option<zstd::bulk::Compressor<'static>>,
    writes: Vec<Write>,
    /// The contents in `writes`.
    queued: HashSet<Digest>,
    /// This says whether a content is stored, mostly without a lookup.
    pub(super) stored: ContentFilter,
    /// The bytes in `writes`.
    pub(super) queued_bytes: u64,
    /// The bytes in earlier batches.
    pub(super) written_bytes: u64,
    /// The objects in this batch and in earlier ones.
    objects: u64,
    /// This is taken before the first transaction that does not also add the point.
    pub(super) lease: Option<Lease>,
    /// The row that holds the chunks of a content that began in an earlier batch, and how many it has.
    partial: Option<(i64, u32)>,
    /// The contents that are knowingly left out, and the nodes that lead to them.
    pub(super) omitted: HashSet<Key>,
    /// Whether an object that was in the store when it was looked for has been collected or distrusted since.
    pub(super) has_lost_objects: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        Self {
            store,
            compressor: None,
            writes: Vec::new(),
            queued: HashSet::new(),
            stored: ContentFilter::default(),
            queued_bytes: 0,
            written_bytes: 0,
            objects: 0,
            lease: None,
            partial: None,
            omitted: HashSet::new(),
            has_lost_objects: false,
        }
    }

    /// Batches grow with the number of objects. Keys are random, so each batch writes most pages of their index again, and
    /// batches of one size would take quadratic time.
    pub(super) fn is_full(&self) -> bool {
        self.queued_bytes >= (self.objects * ROW_BYTES / 4).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES)
    }

    /// Returns true if a content is stored or queued.
    pub(super) fn has_content(&mut self, hash: Digest) -> Result<bool> {
        Ok(self.queued.contains(&hash) || self.stored.is_stored(self.store, hash)?)
    }

    fn compress(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            none => {
                let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL).map_err(Error::StoreIo)?;
                // The collector follows a node without being able to check it against its directory's digest.
                compressor.set_parameter(CParameter::ChecksumFlag(true)).map_err(Error::StoreIo)?;
                none.insert(compressor)
            }
        };
        let mut frame = compressor.compress(bytes).map_err(Error::StoreIo)?;
        frame.shrink_to_fit();
        self.queued_bytes += frame.len() as u64;
        Ok(frame)
    }

    pub(super) fn add_chunk(&mut self, bytes: &[u8]) -> Result<()> {
        let frame = self.compress(bytes)?;
        self.writes.push(Write::Chunk(frame));
        Ok(())
    }

    /// Ends the content whose chunks were just added. With `None` they are thrown away.
    pub(super) fn end_content(&mut self, hash: Option<Digest>) {
        self.queued.extend(hash);
        self.add_row(Write::EndContent(hash));
    }

    pub(super) fn add_node(&mut self, key: Key, node: &Node) -> Result<()> {
        let (frame, children) = (self.compress(&node.encode())?, node.children());
        self.add_row(Write::Node(key, frame, children));
        Ok(())
    }

    fn add_row(&mut self, write: Write) {
        self.objects += 1;
        self.queued_bytes += ROW_BYTES;
        self.writes.push(write);
    }

    /// Writes what is queued, under the lease. Call this in a transaction.
    pub(super) fn write_leased(&mut self) -> Result<()> {
        if self.lease.is_none() {
            self.lease = Some(self.store.take_lease()?);
        }
        self.store.fit_cache(self.objects)?;
        self.write()?;
        self.lease.as_ref().map_or(Ok(()), |lease| self.store.set_leased_bytes(lease, self.written_bytes))
    }

    /// Writes what is queued. Call this in a transaction.
    pub(super) fn write(&mut self) -> Result<()> {
        let (mut chunks, mut added) = (Vec::new(), Added::default());
        for write in std::mem::take(&mut self.writes) {
            match write {
                Write::Chunk(frame) => chunks.push(frame),
                Write::EndContent(hash) => {
                    if !self.try_write_new_content(hash, &chunks, &mut added)? {
                        self.write_content(hash.map(Key::File), &chunks)?;
                        added.last_id = None;
                    }
                    chunks.clear();
                }
                Write::Node(key, frame, children) => self.write_node(key, &frame, &children, &mut added)?,
            }
        }
        if !chunks.is_empty() {
            self.extend_partial(&chunks)?;
        }
        self.queued.drain().for_each(|hash| self.stored.add(hash));
        self.written_bytes += std::mem::take(&mut self.queued_bytes);
        Ok(())
    }

    /// Stores chunks of a content whose hash has not been confirmed yet, under a row that has no key.
    fn extend_partial(&mut self, chunks: &[Vec<u8>]) -> Result<()> {
        let (id, mut count) = match self.partial {
            Some(partial) => partial,
            None => {
                let id = self.store.add_object(None, self.lease.as_ref())?.id;
                self.store.set_data(id, Some(id))?;
                (id, 0)
            }
        };
        for frame in chunks {
            self.store.add_chunk(id, count, frame)?;
            count += 1;
        }
        self.partial = Some((id, count));
        Ok(())
    }

    /// Stores a content with one search of the index, and returns true, if it has no row yet and all its chunks are at hand.
    fn try_write_new_content(&self, hash: Option<Digest>, chunks: &[Vec<u8>], added: &mut Added) -> Result<bool> {
        let (Some(hash), None) = (hash, self.partial) else { return Ok(false) };
        let id = added.last_id.map_or_else(|| self.store.last_object_id(), Ok)?.saturating_add(1);
        if !self.store.add_new_content(id, hash, self.lease.as_ref())? {
            return Ok(false);
        }
        added.last_id = Some(id);
        added.contents.insert(Key::File(hash), Object { id, data: Some(id), is_complete: true });
        (0..).zip(chunks).try_for_each(|(index, frame)| self.store.add_chunk(id, index, frame)).map(|()| true)
    }

    fn write_content(&mut self, key: Option<Key>, chunks: &[Vec<u8>]) -> Result<()> {
        let store = self.store;
        let existing = key.map(|key| store.find(key)).transpose()?.flatten();
        if existing.is_some_and(|object| object.data.is_none()) {
            // Damaged chunks may still lie under the row's own number, so this takes a new one.
            self.extend_partial(&[])?;
        }
        let partial = self.partial.take();
        if key.is_none() || existing.is_some_and(|object| object.data.is_some()) {
            return partial.map_or(Ok(()), |(id, _)| store.delete_object(id, Some(id)));
        }
        let object = existing.map_or_else(|| store.add_object(key, self.lease.as_ref()), Ok)?;
        let (data, first_index) = partial.unwrap_or((object.id, 0));
        for (index, frame) in (first_index..).zip(chunks) {
            store.add_chunk(data, index, frame)?;
        }
        store.set_data(object.id, Some(data))?;
        // The chunks now belong to the row that has the key.
        partial.map_or(Ok(()), |(id, _)| store.delete_object(id, None))
    }

    fn write_node(&mut self, key: Key, frame: &[u8], children: &[Key], added: &mut Added) -> Result<()> {
        let store = self.store;
        added.last_id = None;
        let object = store.find(key)?.map_or_else(|| store.add_object(Some(key), self.lease.as_ref()), Ok)?;
        if object.is_complete {
            return Ok(());
        }
        let mut is_complete = true;
        for &child_key in children {
            let child =
                added.contents.remove(&child_key).map_or_else(|| store.find(child_key), |child| Ok(Some(child)))?;
            // A child that is not kept still gets a row, which counts its references until a later capture fills it.
            let child = child.map_or_else(|| store.add_object(Some(child_key), None), Ok)?;
            self.has_lost_objects |= !child.is_complete && !self.omitted.contains(&child_key);
            is_complete &= child.is_complete;
            if object.data.is_none() {
                store.add_reference(child.id)?;
            }
        }
        // The bytes of a node that was stored before are written again, which repairs them if they are damaged.
        store.add_chunk(object.id, 0, frame)?;
        store.set_data(object.id, Some(object.id))?;
        if is_complete {
            return store.mark_complete(object.id);
        }
        self.omitted.insert(key);
        Ok(())
    }
}
