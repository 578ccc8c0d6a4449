//! The one writer of a store.

use super::head::{Head, Token};
use super::history::History;
use super::journal::{SegmentWriter, segment_name, segments};
use super::record::{RecordKind, write_change};
use super::recovery::recover;
use super::snapshot::Snapshot;
use super::{
    BASELINE, CHECKPOINT, DAMAGED, MAX_CURSORS, PINNED, QUARANTINE, Restore, Result, SEAL, Store, StoreError, cursors,
    envelope, if_sound, names, preserve_copy, preserve_damaged, snapshot,
};
use crate::limits::{JOURNAL_SEGMENT, MAX_PATH};
use crate::tree::Tree;

/// About what a file takes in a snapshot. A segment is at least as large as the checkpoint that ends it.
const SNAPSHOT_BYTES_PER_FILE: u64 = 64;

/// The writer of a store. Every `tree` that it is given must be settled, and be the manifest of its head once the tree's
/// changes are recorded. After an error of the system's it must be dropped, and the store opened again.
pub struct Ledger<S: Store> {
    store: S,
    journal: SegmentWriter<S::Writer>,
    sealed: bool,
    quarantined: bool,
    /// The least size at which a segment is closed.
    pub segment_bytes: u64,
}

impl<S: Store> Ledger<S> {
    /// Takes the baseline. `nonce` must be unlike that of any other store.
    pub fn create(store: S, tree: &Tree<impl Sized>, nonce: &[u8]) -> Result<Self> {
        // Whatever is there has lost both of its manifests, or never got one.
        for name in names(&store)?.iter().filter(|name| !name.starts_with(DAMAGED)) {
            if *name != segment_name(0) && !name.ends_with(envelope::UNFINISHED) {
                preserve_damaged(&store, name)?;
            }
        }
        let journal = SegmentWriter::create(&store, Head::first(nonce, tree.digest(), tree.entries() as u64))?;
        let ledger = Self { store, journal, sealed: false, quarantined: false, segment_bytes: JOURNAL_SEGMENT };
        ledger.write_snapshot(BASELINE, tree)?;
        ledger.write_snapshot(CHECKPOINT, tree).map(|()| ledger)
    }

    /// Opens a store that has a baseline, mends it, and hands its manifest to `restore`.
    pub fn open(store: S, time: i64, restore: Restore<'_>) -> Result<Self> {
        let journal = recover(&store, time, restore)?;
        let (sealed, quarantined) =
            (History(&store).is_sealed(Some(&journal.head))?, History(&store).is_quarantined(Some(&journal.head))?);
        let mut ledger = Self { store, journal, sealed, quarantined, segment_bytes: JOURNAL_SEGMENT };
        if ledger.head().running {
            ledger.note(&RecordKind::Ended("it did not say goodbye".into()), time)?;
        }
        Ok(ledger)
    }

    /// The sum of all that is recorded.
    pub fn head(&self) -> Head {
        self.journal.head
    }

    /// Whether there is a seal.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// Whether anything changed after the seal.
    pub fn is_quarantined(&self) -> bool {
        self.quarantined
    }

    /// Records that a helper started or ended.
    pub fn note(&mut self, kind: &RecordKind, time: i64) -> Result<()> {
        self.journal.append(kind, time, |_| Ok(()))
    }

    /// Records the tree's changes, if it has any. Returns whether the store was compacted too.
    pub fn record(&mut self, tree: &Tree<impl Sized>, time: i64) -> Result<bool> {
        if tree.changes().len() == 0 {
            return Ok(false);
        }
        // The record could be lost to a power cut, and the change undone before anyone looks again.
        if self.sealed && !self.quarantined {
            envelope::write(&self.store, QUARANTINE, QUARANTINE, |out| write!(out, "{time}"))?;
            self.quarantined = true;
        }
        let batch = RecordKind::Changes { late: self.sealed, digest: tree.digest(), files: tree.entries() as u64 };
        self.journal.append(&batch, time, |out| {
            let mut path = [0; MAX_PATH];
            tree.changes()
                .try_for_each(|change| write_change(out, change.path.write(&mut path), change.old, change.new))
        })?;
        let is_full =
            self.head().end - self.journal.start >= self.segment_bytes.max(self.head().files * SNAPSHOT_BYTES_PER_FILE);
        if is_full { self.compact(tree).map(|()| true) } else { Ok(false) }
    }

    /// Begins to make the journal durable, without waiting.
    pub fn sync_later(&mut self) {
        self.journal.sync_later(&self.store);
    }

    /// Stores the manifest with the stats that vouch for it, so that the next open reads few files.
    pub fn checkpoint(&mut self, tree: &Tree<impl Sized>) -> Result<()> {
        self.journal.sync(&self.store)?;
        if let Err(StoreError::Damaged(_)) = Snapshot::open(&self.store, CHECKPOINT) {
            preserve_copy(&self.store, CHECKPOINT)?;
        }
        self.write_snapshot(CHECKPOINT, tree)
    }

    fn write_snapshot(&self, name: &str, tree: &Tree<impl Sized>) -> Result<()> {
        snapshot::write(&self.store, name, &self.head(), |rows| {
            tree.walk(|path, entry, cached_stat| rows.add(path, entry, cached_stat))
        })
    }

    /// Seals the manifest, unless there is a seal.
    pub fn seal(&mut self, tree: &Tree<impl Sized>, time: i64) -> Result<()> {
        if !self.sealed {
            // Recovery then never starts from before the seal, where it would take old changes for late ones.
            self.checkpoint(tree)?;
            self.write_snapshot(SEAL, tree)?;
            self.sealed = true;
            self.note(&RecordKind::Sealed, time)?;
            self.journal.sync(&self.store)?;
        }
        Ok(())
    }

    /// Moves a cursor forward, durably. A token behind it changes nothing.
    pub fn acknowledge(&mut self, cursor: &str, through: Option<Token>) -> Result<()> {
        let (file, files) = (cursors::file_name(cursor), cursors::files(&self.store)?);
        let through = self.if_known(through)?.ok_or(StoreError::TokenExpired)?;
        if files.contains(&file) {
            let stood = if_sound(cursors::read(&self.store, &file))?;
            if self.if_known(stood)?.is_some_and(|stood| stood.offset >= through.offset) {
                return Ok(());
            }
            if stood.is_none() {
                preserve_copy(&self.store, &file)?;
            }
        } else if files.len() >= MAX_CURSORS {
            return Err(StoreError::TooManyCursors);
        }
        self.journal.sync(&self.store)?;
        cursors::write(&self.store, &file, through)?;
        self.drop_unused_snapshots()
    }

    /// Deletes a cursor, if there is one.
    pub fn forget_cursor(&mut self, cursor: &str) -> Result<()> {
        let file = cursors::file_name(cursor);
        // Renaming is durable, and recovery removes what has such a name.
        let unfinished = format!("{file}{}", envelope::UNFINISHED);
        let removed = self.store.rename(&file, &unfinished).and_then(|()| self.store.remove(&unfinished));
        if_sound(removed.map_err(StoreError::on(&file)))?;
        self.drop_unused_snapshots()
    }

    fn if_known(&self, token: Option<Token>) -> Result<Option<Token>> {
        let (Some(token), history) = (token, History(&self.store)) else { return Ok(None) };
        Ok((history.journal_at(token)?.is_some() || history.snapshot_at(token)?.is_some()).then_some(token))
    }

    fn cursor_tokens(&self) -> Result<Vec<Token>> {
        cursors::files(&self.store)?
            .iter()
            .filter_map(|file| if_sound(cursors::read(&self.store, file)).transpose())
            .collect()
    }

    /// Starts a new segment, and drops all before the one that this closes. A cursor in those gets a snapshot.
    fn compact(&mut self, tree: &Tree<impl Sized>) -> Result<()> {
        let (kept, head) = (self.journal.start, self.head());
        self.journal.sync(&self.store)?;
        self.journal = SegmentWriter::create(&self.store, head)?;
        self.checkpoint(tree)?;
        let history = History(&self.store);
        for token in self.cursor_tokens()?.into_iter().filter(|token| token.offset < kept) {
            let is_in_journal = if_sound(history.journal_at(token))?.flatten().is_some();
            if is_in_journal && history.snapshot_at(token)?.is_none() {
                self.pin(tree, token)?;
            }
        }
        for name in segments(&self.store)?.into_iter().filter(|&start| start < kept).map(segment_name) {
            self.store.remove(&name).map_err(StoreError::on(&name))?;
        }
        Ok(())
    }

    /// Stores the manifest as it was at a token: the tree, with all that came since undone.
    fn pin(&self, tree: &Tree<impl Sized>, token: Token) -> Result<()> {
        let Some(overlay) = if_sound(History(&self.store).overlay(token, &self.head()))?.flatten() else {
            return Ok(());
        };
        snapshot::write(&self.store, &format!("{PINNED}{token}"), &Head { token, ..self.head() }, |rows| {
            let mut earlier = overlay.iter().filter_map(|(path, (old, _))| Some((path, (*old)?))).peekable();
            tree.walk(|path, entry, _| {
                while let Some((path, entry)) = earlier.next_if(|(changed, _)| &changed[..] < path) {
                    rows.add(path, entry, None)?;
                }
                if overlay.contains_key(path) { Ok(()) } else { rows.add(path, entry, None) }
            })?;
            earlier.try_for_each(|(path, entry)| rows.add(path, entry, None))
        })
    }

    fn drop_unused_snapshots(&self) -> Result<()> {
        let mut unused: Vec<_> = names(&self.store)?.into_iter().filter(|name| name.starts_with(PINNED)).collect();
        if !unused.is_empty() {
            let used: Vec<_> = self.cursor_tokens()?.iter().map(|token| format!("{PINNED}{token}")).collect();
            unused.retain(|name| !used.contains(name));
        }
        unused.iter().try_for_each(|name| self.store.remove(name).map_err(StoreError::on(name)))
    }
}
