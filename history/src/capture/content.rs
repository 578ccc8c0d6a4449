//! Reads files into a capture. A content is stored only under the hash of the bytes that were really read.

use std::collections::HashSet;
use std::io::Read;

use treewake_engine::Entry;

use super::Capture;
use crate::error::{Error, Result};
use crate::store::{CHUNK_SIZE, GapKind, Key};
use crate::tree::node::{Child, Item};

/// A file that has changed since the barrier is read up to this often, until two reads in a row agree.
const MAX_READS: usize = 8;
/// The most files that the disk is asked for at once.
const READ_AHEAD: usize = 64;

/// The reason why a content was not stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Omission {
    Gap(GapKind),
    /// The file no longer holds it.
    Changed,
    /// The caller chose to leave it for a later point.
    Deferred,
}

impl Capture<'_> {
    /// Stores the contents of the files among a directory's `items`, or notes why not.
    pub(super) fn keep_files(&mut self, prefix: &[u8], items: &[Item]) -> Result<()> {
        for items in items.chunks(READ_AHEAD) {
            let store = self.store;
            let missing = store.read(|| self.missing_files(prefix, items))?;
            if missing.len() > 1 {
                let wanted = missing.iter().filter(|(_, entry)| entry.size <= self.limits.file);
                self.disk.read_ahead(wanted.map(|(path, _)| &path[..]));
            }
            // Several of the files may be equal.
            let mut tried = HashSet::new();
            for (path, entry) in missing {
                if tried.insert(entry.hash) || !self.batch.has_content(entry.hash)? {
                    self.keep_file(&path, entry)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the path and the entry of each file among `items` whose content is neither stored nor queued.
    fn missing_files<'i>(&mut self, prefix: &[u8], items: &'i [Item]) -> Result<Vec<(Vec<u8>, &'i Entry)>> {
        self.batch.stored.refresh(self.store)?;
        let mut missing = Vec::new();
        for (name, child) in items {
            if let Child::File(entry) = child
                && !self.batch.has_content(entry.hash)?
            {
                missing.push(([prefix, name].concat(), entry));
            }
        }
        Ok(missing)
    }

    /// Stores a content that the store lacks, or notes why not.
    fn keep_file(&mut self, path: &[u8], entry: &Entry) -> Result<()> {
        let omission = if entry.size > self.limits.file {
            Some(Omission::Gap(GapKind::TooLarge))
        } else if !self.observer.admit(path, entry) {
            Some(Omission::Deferred)
        } else {
            self.read_content(path, entry)?
        };
        if let Some(omission) = omission {
            self.batch.omitted.insert(Key::File(entry.hash));
            self.omissions.insert(path.into(), omission);
        }
        Ok(())
    }

    /// Stores the start of a file, if that has the entry's size and hash. So a log that has only grown is still kept.
    pub(super) fn read_content(&mut self, path: &[u8], entry: &Entry) -> Result<Option<Omission>> {
        let mut content = match self.disk.open_file(path) {
            Ok(Some(file)) => file.content.take(entry.size),
            Ok(None) => return Ok(Some(Omission::Changed)),
            Err(error) => return self.unreadable(path, error).map(Some),
        };
        let (mut hasher, mut chunk) = (blake3::Hasher::new(), Vec::with_capacity(CHUNK_SIZE.min(entry.size as usize)));
        let omission = loop {
            if hasher.count() == entry.size {
                break (hasher.finalize() != *entry.hash.as_bytes()).then_some(Omission::Changed);
            }
            chunk.clear();
            let wanted = (entry.size - hasher.count()).min(CHUNK_SIZE as u64);
            match content.by_ref().take(wanted).read_to_end(&mut chunk) {
                Ok(count) if count as u64 == wanted => {}
                Ok(_) => break Some(Omission::Changed),
                Err(error) => break Some(self.unreadable(path, error)?),
            }
            hasher.update(&chunk);
            self.flush_if_full()?;
            self.batch.add_chunk(&chunk)?;
            self.progress.bytes += wanted;
            self.report_progress()?;
        };
        self.batch.end_content(omission.is_none().then_some(entry.hash));
        self.flush_if_full()?;
        Ok(omission)
    }

    /// An error that is about this process, and not about the file, would leave out every other file too.
    fn unreadable(&self, path: &[u8], error: std::io::Error) -> Result<Omission, Error> {
        use rustix::io::Errno;
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Err(self.disk.error(path, error)),
            _ => Ok(Omission::Gap(GapKind::Unreadable)),
        }
    }

    /// Stores whatever a file holds now. Returns its entry, or `None` if it has gone. The inner error says why not.
    pub(super) fn keep_current(&mut self, path: &[u8]) -> Result<Result<Option<Entry>, Omission>> {
        for _ in 0..MAX_READS {
            self.report_progress()?;
            let entry = match self.disk.reopen_file(path) {
                Ok(None) => return Ok(Ok(None)),
                Ok(Some(file)) if file.size > self.limits.file => return Ok(Err(Omission::Gap(GapKind::TooLarge))),
                Ok(Some(mut file)) => file.read_entry(),
                Err(error) => Err(error),
            };
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => return self.unreadable(path, error).map(Err),
            };
            match self.read_content(path, &entry)? {
                None => return Ok(Ok(Some(entry))),
                Some(Omission::Changed) => {}
                Some(omission) => return Ok(Err(omission)),
            }
        }
        Ok(Err(Omission::Gap(GapKind::Unstable)))
    }
}
