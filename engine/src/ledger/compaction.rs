//! Drops old segments of the journal, after saving what cursors still need from them. This runs as a job.

use super::deltas::{DELTAS, Deltas, DeltasWriter, Header};
use super::head::Token;
use super::journal::{SegmentReader, open_at, segment_name, segments};
use super::merge::{TouchedPaths, compare_heads};
use super::reader::LedgerReader;
use super::{CURSOR_SNAPSHOT, Result, Store, StoreError, cursors, if_sound, names, preserve_damaged, remove};

/// Where a token's entries are read from.
#[derive(Clone, Copy)]
enum Origin {
    /// The old `deltas` file has the token, at this index.
    Deltas(usize),
    /// The journal has the token. This is the index of its offset among those that are looked up.
    Journal(usize),
}

/// Removes the segments that start before `kept`.
pub(super) fn drop_segments_before(store: &impl Store, kept: u64) -> Result<()> {
    let dropped: Vec<_> = segments(store)?.into_iter().filter(|&start| start < kept).collect();
    if dropped.is_empty() {
        return Ok(());
    }
    // If the journal is damaged, those cursors give a reset whether or not the segments stay.
    if_sound(save_stale_cursors(store, kept))?;
    for start in dropped {
        remove(store, &segment_name(start))?;
    }
    remove_unused_files(store)
}

/// Rewrites `deltas` for the cursors before `kept`, with that position as its base.
fn save_stale_cursors<S: Store>(store: &S, kept: u64) -> Result<()> {
    let mut old = open_usable_deltas(store)?;
    let old_base = old.as_ref().map(|old| old.header.base);
    let (mut tokens, mut in_journal) = (Vec::new(), Vec::from_iter(old_base));
    for token in cursors::tokens(store)? {
        if token.offset >= kept || LedgerReader(store).snapshot_at(token)?.is_some() {
            continue;
        }
        if old.as_ref().is_some_and(|old| old.header.index_of(token).is_some()) {
            tokens.push(token);
        } else if is_in_journal(store, token)? {
            tokens.push(token);
            in_journal.push(token);
        }
    }
    in_journal.sort_unstable_by_key(|token| token.offset);
    let Some(&from) = in_journal.first() else { return Ok(()) };
    if tokens.is_empty() {
        return Ok(());
    }
    let base = SegmentReader::open(store, kept)?.anchor.position();
    let offsets = in_journal.iter().map(|token| token.offset).collect();
    let Some(mut touched) = TouchedPaths::open_with_offsets(store, from, base, offsets)? else { return Ok(()) };

    let index_in_journal = |token| in_journal.iter().position(|&known| Some(known) == token).unwrap_or(0);
    let origin = |&token| match old.as_ref().and_then(|old| old.header.index_of(token)) {
        Some(index) => Origin::Deltas(index),
        None => Origin::Journal(index_in_journal(Some(token))),
    };
    let origins: Vec<_> = tokens.iter().map(origin).collect();
    let old_base_index = index_in_journal(old_base);
    let mut writer = DeltasWriter::create(store, &Header { base, tokens })?;
    let mut entries = Vec::new();
    while let Some(order) = compare_heads(old.as_ref().and_then(Deltas::path), touched.path()) {
        let row = if order.is_le() { old.as_ref() } else { None };
        let is_touched = order.is_ge();
        // A path that the journal does not touch still has the entry that it had at the old base.
        let untouched = row.and_then(Deltas::entry_at_base);
        let from_journal = |index| if is_touched { touched.entry_at(index) } else { untouched };
        entries.clear();
        entries.extend(origins.iter().map(|&origin| match (origin, row) {
            (Origin::Deltas(index), Some(row)) => row.entry_at(index),
            (Origin::Deltas(_), None) => from_journal(old_base_index),
            (Origin::Journal(index), _) => from_journal(index),
        }));
        entries.push(if is_touched { touched.last_entry() } else { untouched });
        writer.add(store, row.map_or(touched.path(), Deltas::path).unwrap_or_default(), &entries)?;
        if order.is_le()
            && let Some(old) = &mut old
        {
            old.advance()?;
        }
        if is_touched {
            touched.advance()?;
        }
    }
    writer.commit(store)
}

/// Opens the `deltas` file, unless it is missing or damaged, or the journal has lost its base.
fn open_usable_deltas<S: Store>(store: &S) -> Result<Option<Deltas<S>>> {
    match Deltas::open(store) {
        Ok(deltas) if is_in_journal(store, deltas.header.base)? => Ok(Some(deltas)),
        Ok(_) => Ok(None),
        Err(StoreError::Damaged(_)) => preserve_damaged(store, DELTAS).map(|()| None),
        Err(error) if error.is_missing() => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_in_journal(store: &impl Store, token: Token) -> Result<bool> {
    Ok(if_sound(open_at(store, token))?.flatten().is_some())
}

/// Removes the files that were kept for cursors which have since moved on or been deleted.
pub(super) fn remove_unused_files(store: &impl Store) -> Result<()> {
    let mut candidates = names(store)?;
    candidates.retain(|name| name == DELTAS || name.starts_with(CURSOR_SNAPSHOT));
    if candidates.is_empty() {
        return Ok(());
    }
    let tokens = cursors::tokens(store)?;
    for name in candidates {
        let is_used = if name == DELTAS {
            match if_sound(Header::peek(store))? {
                Some(header) if tokens.iter().any(|&token| header.index_of(token).is_some()) => true,
                // A damaged file stays, so that `verify` can report it.
                _ => if_sound(Deltas::open(store))?.is_none(),
            }
        } else {
            tokens.iter().any(|token| name == format!("{CURSOR_SNAPSHOT}{token}"))
        };
        if !is_used {
            remove(store, &name)?;
        }
    }
    Ok(())
}
