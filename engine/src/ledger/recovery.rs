//! Opens a store after a clean end, a crash, a power cut or damage. A damaged file is renamed, and never deleted.

use std::io;

use super::head::{Head, Token};
use super::journal::{Ending, SegmentReader, SegmentWriter, segment_name, segments};
use super::snapshot::{Snapshot, SnapshotWriter};
use super::staging::TEMPORARY_SUFFIX;
use super::{
    BASELINE, CHECKPOINT, DAMAGED, Restore, Result, SEAL, Store, StoreError, if_sound, names, preserve_copy,
    preserve_damaged,
};
use crate::entry::Digest;

/// Prepares a store that has no manifest for a new baseline. Any files in it are preserved as damaged ones.
pub(super) fn clear(store: &impl Store) -> Result<()> {
    for name in names(store)? {
        // An attempt at a baseline that was interrupted leaves only these, and they hold no record.
        let is_leftover = name == segment_name(0) || name.ends_with(TEMPORARY_SUFFIX);
        if !is_leftover && !name.starts_with(DAMAGED) {
            preserve_damaged(store, &name)?;
        }
    }
    Ok(())
}

/// Passes the newest manifest that the checksums and the hash chain confirm to `restore`, and opens the journal after it.
pub(super) fn recover<S: Store>(store: &S, time: i64, restore: Restore<'_>) -> Result<SegmentWriter<S::Writer>> {
    // Everything is read before anything is written, so that a later format is refused with nothing changed.
    let sound = [CHECKPOINT, SEAL, BASELINE]
        .into_iter()
        .find_map(|name| if_sound(Snapshot::open(store, name)).map(|base| base.map(|base| (name, base))).transpose());
    let (base_name, mut base) = sound.ok_or_else(|| StoreError::Damaged(CHECKPOINT.into()))??;
    let starts = segments(store)?;
    let opened = starts.iter().map(|&start| if_sound(SegmentReader::open(store, start)));
    let mut journal = opened.collect::<Result<Vec<_>>>()?;
    while let Some((path, entry, cached_stat)) = base.row() {
        restore(path, Some(entry), cached_stat);
        base.advance()?;
    }
    let first = starts.iter().rposition(|&start| start <= base.head.end).unwrap_or(0);
    let last = replay(&mut journal[first..], base.head.position(), restore)?.map(|count| first + count - 1);
    // Earlier segments are kept for as long as each ends where the next begins.
    let mut oldest = first;
    while let Some([Some(before), Some(after)]) =
        oldest.checked_sub(1).and_then(|before| journal.get_mut(before..=oldest))
    {
        if before.finish()? != Ending::Clean || before.head.position() != after.anchor.position() {
            break;
        }
        oldest -= 1;
    }

    for name in names(store)? {
        if name.ends_with(TEMPORARY_SUFFIX) {
            store.remove(&name).map_err(StoreError::on(&name))?;
        } else if name == CHECKPOINT && base_name != CHECKPOINT {
            preserve_damaged(store, CHECKPOINT)?;
        }
    }
    let Some((last, Some(segment))) = last.map(|last| (last, &journal[last])) else {
        let head = fresh_anchor(&base.head, &starts, &mut journal, time)?;
        copy_snapshot(store, base_name, &head)?;
        for &start in &starts {
            preserve_damaged(store, &segment_name(start))?;
        }
        let (journal, staged) = SegmentWriter::stage(store, head)?;
        return staged.commit(store).map(|()| journal);
    };
    if base_name != CHECKPOINT {
        copy_snapshot(store, base_name, &base.head)?;
    }
    for &start in starts[..oldest].iter().chain(&starts[last + 1..]) {
        preserve_damaged(store, &segment_name(start))?;
    }
    if segment.ending == Some(Ending::Damaged) {
        preserve_copy(store, &segment.name)?;
    }
    SegmentWriter::resume(store, starts[last], segment.head)
}

/// Passes the changes after `from`, which should be in the first segment, to `restore`. Returns how many segments continue
/// each other without a gap, or `None` if `from` was not found.
fn replay<R: io::Read + io::Seek>(
    journal: &mut [Option<SegmentReader<R>>],
    from: Token,
    restore: Restore<'_>,
) -> Result<Option<usize>> {
    let (mut position, mut count) = (from, 0);
    for segment in journal.iter_mut().map_while(Option::as_mut) {
        while count == 0 && segment.head.end < from.offset && segment.next()?.is_some() {}
        if segment.head.position() != position {
            break;
        }
        while let Some(record) = segment.next()? {
            segment.for_each_change(record.changes, |path, _, new| restore(path, new, None))?;
        }
        (position, count) = (segment.head.position(), count + 1);
        if segment.ending != Some(Ending::Clean) {
            break;
        }
    }
    Ok((count > 0).then_some(count))
}

/// Returns the anchor of a new journal that starts from the manifest of `base`. Its offset lies past every token of the lost
/// journal, so that cursors can still move forward.
fn fresh_anchor<R: io::Read + io::Seek>(
    base: &Head,
    starts: &[u64],
    journal: &mut [Option<SegmentReader<R>>],
    time: i64,
) -> Result<Head> {
    let (mut newest, mut end) = (*base, base.end.max(starts.last().copied().unwrap_or_default()));
    for segment in journal.iter_mut().flatten() {
        segment.finish()?;
        end = end.max(segment.limit);
        newest = if segment.head.end > newest.end { segment.head } else { newest };
    }
    let (end, chain) = (end.saturating_add(1), Digest::of(&[&base.chain.as_bytes()[..], &time.to_le_bytes()].concat()));
    Ok(Head { end, chain, token: Token::at(end, &chain), digest: base.digest, files: base.files, ..newest })
}

/// Writes the manifest of the snapshot `from` as the checkpoint, with a new head.
fn copy_snapshot<S: Store>(store: &S, from: &str, head: &Head) -> Result<()> {
    let mut source = Snapshot::open(store, from)?;
    let mut copy = SnapshotWriter::create(store, CHECKPOINT, head)?;
    while let Some((path, entry, cached_stat)) = source.row() {
        copy.add(store, path, entry, cached_stat)?;
        source.advance()?;
    }
    copy.finish(store)?.commit(store)
}
