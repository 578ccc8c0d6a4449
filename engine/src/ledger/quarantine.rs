//! What changes after a seal mean: a quarantine, unless they turn out to be the removal of the whole root.

use std::io::Write;

use super::staging::StagedFile;
use super::{Result, Store, StoreError, envelope, if_sound};

/// The file whose presence shows that something changed after the seal. Its name is also its kind.
pub(super) const QUARANTINE: &str = "quarantine";
/// The file whose presence shows that those changes were a teardown, so that they do not count.
pub(super) const TEARDOWN: &str = "teardown";
/// Follows the time in the quarantine's file for as long as the late changes may be a teardown.
const REMOVALS_SUFFIX: &str = " removals";
/// The root must go within this many nanoseconds of a teardown's first change.
const MAX_TEARDOWN_TIME: i64 = 60_000_000_000;

/// What the files that a batch adds are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Additions {
    /// They may have been written since the last batch.
    Written,
    /// They were there before, and only became source because a rule that excluded them went. Removing a worktree does
    /// that when it gets to an ignore file before the files that this ignores.
    Uncovered,
}

/// Whether anything has changed after the seal. Each time is that of the first late change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quarantine {
    None,
    /// Every late change so far could be part of removing the root.
    RemovalsSince(i64),
    /// Something was written after the seal.
    Since(i64),
}

impl Quarantine {
    /// Reads the state of a store that is known to have a late change.
    pub(super) fn read(store: &impl Store) -> Result<Self> {
        let body = if_sound(envelope::read(store, QUARANTINE, QUARANTINE))?.unwrap_or_default();
        let time = str::from_utf8(&body).ok().and_then(|text| text.strip_suffix(REMOVALS_SUFFIX)?.parse().ok());
        Ok(time.map_or(Self::Since(0), Self::RemovalsSince))
    }

    /// Returns the state after a late batch.
    pub(super) fn after_batch(self, time: i64, is_removal: bool) -> Self {
        match self {
            Self::None if is_removal => Self::RemovalsSince(time),
            Self::None => Self::Since(time),
            Self::RemovalsSince(first) if !is_removal => Self::Since(first),
            unchanged => unchanged,
        }
    }

    pub(super) fn stage<S: Store>(self, store: &S) -> Result<StagedFile<S::Writer>> {
        envelope::stage(store, QUARANTINE, QUARANTINE, |out| match self {
            Self::RemovalsSince(time) => write!(out, "{time}{REMOVALS_SUFFIX}"),
            Self::Since(time) => write!(out, "{time}"),
            Self::None => Ok(()),
        })
    }

    /// Lifts the quarantine if the root's going at `time` makes the late changes a teardown.
    pub(super) fn lift_if_teardown(self, store: &impl Store, time: i64) -> Result<()> {
        let Self::RemovalsSince(first) = self else { return Ok(()) };
        if !(0..=MAX_TEARDOWN_TIME).contains(&time.saturating_sub(first)) {
            return Ok(());
        }
        // The file is not synced. If a power cut loses it, the quarantine stays, which is the safe side.
        let written =
            store.append(TEARDOWN, 0).and_then(|mut file| file.write_all(envelope::title(TEARDOWN).as_bytes()));
        written.map_err(StoreError::on(TEARDOWN))
    }
}
