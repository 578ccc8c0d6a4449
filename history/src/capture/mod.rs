//! Makes a point: stores the directories and contents that the store lacks, and then the point that names them.
//!
//! A capture takes no lock while it reads files. An object that it found in the store may be collected before the capture
//! refers to it. That shows when the reference is made, and the capture then goes over what is incomplete again.

mod batch;
mod content;
mod tree;

use std::collections::BTreeMap;

use treewake_engine::ledger::{self, PathChange, StoreError};
use treewake_engine::{Digest, Entry};

use self::batch::Batch;
use self::content::Omission;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::present::Present;
use crate::store::{Gap, GapKind, Key, Limits, NewPoint, Point, Store};

/// A capture starts over at most this often after the collector has taken an object from under it.
const MAX_ATTEMPTS: usize = 20;
/// A point is added without thinning first if the store would still have this much room.
const HEADROOM: u64 = 256 << 10;

/// How far a capture has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The files that have been looked at.
    pub files: u64,
    /// The bytes that have been read.
    pub bytes: u64,
}

/// The caller's part in a capture.
pub trait Observer {
    /// Is called often, also during a wait for the store. Returning false cancels the capture.
    fn progress(&mut self, progress: Progress) -> bool;

    /// Returns true if a content that is not stored yet should be kept now.
    fn admit(&mut self, _path: &[u8], _entry: &Entry) -> bool {
        true
    }
}

/// A point that was made.
pub struct Captured {
    /// The point.
    pub point: Point,
    /// The paths whose contents it does not have, in path order.
    pub skipped: Vec<Gap>,
}

/// The making of one point.
pub struct Capture<'a> {
    store: &'a Store,
    disk: Disk,
    limits: Limits,
    observer: &'a mut dyn Observer,
    batch: Batch<'a>,
    progress: Progress,
    /// The files of the tree whose contents have not been stored.
    omissions: BTreeMap<Vec<u8>, Omission>,
    /// The points that thinning must leave, because the caller is about to use them.
    spared: Vec<i64>,
}

impl<'a> Capture<'a> {
    /// Prepares to capture the files of an open root.
    pub fn new(store: &'a Store, root: Disk, limits: Limits, observer: &'a mut dyn Observer) -> Self {
        let (progress, omissions, spared) = Default::default();
        Self { store, disk: root, limits, observer, batch: Batch::new(store), progress, omissions, spared }
    }

    /// Keeps a point from being dropped to make room for this one.
    pub fn spare(&mut self, point: &Point) {
        self.spared.push(point.seq);
    }

    /// Makes the point. A checkpoint or an undo point is durable when this returns, with all that it needs.
    pub fn run(mut self, present: &Present<'_, impl ledger::Store>, new: &NewPoint<'_>) -> Result<Captured> {
        let captured = self.try_run(present, new);
        // What is not cleaned up now is found by the next capture, so a failure to clean up changes no outcome.
        if captured.is_err() {
            drop(self.batch);
        }
        if matches!(captured, Err(Error::Full)) {
            let _ = self.store.write(|| self.store.set_full(new.timeline, true));
        }
        if !matches!(captured, Err(Error::Cancelled | Error::Busy)) && self.store.has_garbage().unwrap_or(false) {
            let _ = self.store.collect_garbage();
        }
        let _ = self.store.fit_cache(0);
        self.store.keep_reserve();
        captured
    }

    /// Stores a file's content again after it was found damaged. Returns false if the file no longer holds it.
    pub fn repair(mut self, path: &[u8], entry: &Entry) -> Result<bool> {
        if entry.size > self.limits.file || self.read_content(path, entry)?.is_some() {
            return Ok(false);
        }
        self.store.durably(|| self.store.write(|| self.batch.write())).map(|()| true)
    }

    fn try_run(&mut self, present: &Present<'_, impl ledger::Store>, new: &NewPoint<'_>) -> Result<Captured> {
        for attempt in 0..MAX_ATTEMPTS {
            self.batch.has_lost_objects = false;
            self.batch.omitted.clear();
            self.omissions.clear();
            self.keep_present(present, attempt == 0)?;
            let Some((digest, gaps)) = self.keep_later_changes(present)? else { continue };
            if attempt > 0 {
                // With a lease, what this attempt has stored cannot be lost again.
                self.flush()?;
            }
            let token = (present.head.token.to_string(), (digest == present.head.digest).then_some(present.head.files));
            if let Some(point) = self.add_point(new, digest, token, &gaps)? {
                return Ok(Captured { point, skipped: self.skipped(gaps) });
            }
        }
        Err(Error::Busy)
    }

    /// Stores the manifest's tree, as changes to the newest point if the ledger knows those and `may_use_base` is true.
    fn keep_present(&mut self, present: &Present<'_, impl ledger::Store>, may_use_base: bool) -> Result<()> {
        let digest = present.head.digest;
        if self.store.is_complete(Key::Directory(digest))? {
            return Ok(());
        }
        if may_use_base
            && let Some(base) = self.store.last_point_at_token(present.timeline)?
            && let Some(changes) = present.recorded_changes_since(&base)?
            && self.keep_changed(base.digest, &changes)?.is_ok_and(|stored| stored == digest)
        {
            return Ok(());
        }
        self.omissions.clear();
        if self.keep_manifest(present)? == digest { Ok(()) } else { Err(StoreError::Overtaken.into()) }
    }

    /// Stores what the files hold now that have changed since the barrier, or would not hold still for it. Returns the
    /// resulting digest and the paths about which it may be wrong, or `None` if the capture has to start over.
    fn keep_later_changes(&mut self, present: &Present<'_, impl ledger::Store>) -> Result<Option<(Digest, Vec<Gap>)>> {
        let (unstable, mut gaps): (Vec<_>, Vec<_>) =
            present.problems.iter().cloned().partition(|gap| gap.kind == GapKind::Unstable);
        let changed = self.omissions.iter().filter(|(_, omission)| **omission == Omission::Changed);
        let mut paths: Vec<_> = changed.map(|(path, _)| path.clone()).collect();
        paths.extend(unstable.into_iter().map(|gap| gap.path));
        paths.sort_unstable();
        paths.dedup();
        let mut changes = Vec::new();
        for path in paths {
            let is_deferred = self.omissions.get(&path) == Some(&Omission::Deferred);
            match if is_deferred { Err(Omission::Deferred) } else { self.keep_current(&path)? } {
                Ok(new) => {
                    // It was there at the barrier. It may only have been moved, or be about to be written anew.
                    if new.is_none() {
                        gaps.push(Gap { path: path.clone(), kind: GapKind::Unstable });
                    }
                    changes.push(PathChange { path, old: None, new });
                }
                Err(Omission::Gap(kind)) => gaps.push(Gap { path, kind }),
                Err(Omission::Changed | Omission::Deferred) => gaps.push(Gap { path, kind: GapKind::Unstable }),
            }
        }
        if changes.is_empty() {
            return Ok(Some((present.head.digest, gaps)));
        }
        self.flush()?;
        for change in &changes {
            self.omissions.remove(&change.path);
        }
        Ok(self.keep_changed(present.head.digest, &changes)?.ok().map(|digest| (digest, gaps)))
    }

    fn skipped(&mut self, gaps: Vec<Gap>) -> Vec<Gap> {
        let mut skipped = BTreeMap::new();
        for (path, omission) in std::mem::take(&mut self.omissions) {
            skipped.insert(path, if let Omission::Gap(kind) = omission { kind } else { GapKind::Unstable });
        }
        skipped.extend(gaps.into_iter().map(|gap| (gap.path, gap.kind)));
        skipped.into_iter().map(|(path, kind)| Gap { path, kind }).collect()
    }

    /// Writes the last batch and the point in one transaction. Returns `None` if the capture has to start over.
    fn add_point(
        &mut self,
        new: &NewPoint<'_>,
        digest: Digest,
        token: (String, Option<u64>),
        gaps: &[Gap],
    ) -> Result<Option<Point>> {
        let (store, limit) = (self.store, self.limits.store);
        let own_bytes = self.batch.written_bytes + self.batch.queued_bytes;
        let is_tight = store.counted_bytes()? + own_bytes + HEADROOM > limit;
        if is_tight {
            // From here on this capture's objects count against the limit, so that thinning makes room for them.
            self.flush()?;
            if let Some(lease) = &self.batch.lease {
                store.write(|| store.set_leased_bytes(lease, 0))?;
            }
            store.thin(limit, &self.spared)?;
        }
        store.check_room(self.batch.queued_bytes)?;
        let Self { batch, observer, progress, spared, .. } = self;
        let mut keep_waiting = || if observer.progress(*progress) { Ok(()) } else { Err(Error::Cancelled) };
        let add = || {
            batch.write()?;
            // A tree may only lack what this capture has left out. Another may have stored it again, and with less.
            let key = Key::Directory(digest);
            let top =
                store.find(key)?.filter(|top| top.is_complete || top.data.is_some() && batch.omitted.contains(&key));
            let Some(top) = top.filter(|_| !batch.has_lost_objects) else { return Ok(None) };
            store.add_reference(top.id)?;
            let point = store.insert_point(new, digest, token, gaps)?;
            store.expire_automatic_points(new.time, spared)?;
            if let Some(lease) = &batch.lease {
                store.end_lease(lease.id)?;
            }
            if is_tight && !store.fits_after_adding(new, limit, spared)? {
                return Err(Error::Full);
            }
            Ok(Some(point))
        };
        // An automatic point that a power cut takes was promised to nobody, and the store stays consistent without it.
        if new.kind == crate::PointKind::Auto {
            store.write_while(&mut keep_waiting, add)
        } else {
            store.durably(|| store.write_while(&mut keep_waiting, add))
        }
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    /// Writes what is queued, without the point.
    fn flush(&mut self) -> Result<()> {
        if self.batch.written_bytes + self.batch.queued_bytes > self.limits.store {
            return Err(Error::Full);
        }
        self.store.check_room(self.batch.queued_bytes)?;
        let Self { store, batch, observer, progress, .. } = self;
        let mut keep_waiting = || if observer.progress(*progress) { Ok(()) } else { Err(Error::Cancelled) };
        store.write_while(&mut keep_waiting, || batch.write_leased())
    }

    fn report_progress(&mut self) -> Result<()> {
        if self.observer.progress(self.progress) { Ok(()) } else { Err(Error::Cancelled) }
    }
}
