//! Lists a root's points, and forgets them.

use std::ops::ControlFlow;
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use treewake_engine::Digest;
use treewake_history::{PointKind, Store, Timeline};

use super::resolve::Revision;
use crate::Filter;
use crate::api::error::Result;
use crate::api::json::{serialize_time, time_of};
use crate::client::Worktree;
use crate::state::StateFolder;

/// A question for [`Worktree::history`].
#[derive(Clone, Debug, Default)]
pub struct HistoryQuery {
    all: bool,
    archived: bool,
    filter: Filter,
}

impl HistoryQuery {
    /// Asks for the checkpoints and the undo points of the root's present state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists automatic points too.
    #[must_use]
    pub fn all(self, all: bool) -> Self {
        Self { all, ..self }
    }

    /// Lists the points of state that was replaced too. Only their ids name them.
    #[must_use]
    pub fn archived(self, archived: bool) -> Self {
        Self { archived, ..self }
    }

    /// Lists only the points at which a matching path changed.
    #[must_use]
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }
}

/// A state of the source whose contents are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// The point's id.
    pub point: String,
    /// The point's name, if it is a checkpoint that has one.
    pub name: Option<String>,
    /// The point's note.
    pub note: Option<String>,
    /// The reason why the point was made.
    #[serde(serialize_with = "serialize_kind")]
    pub kind: PointKind,
    /// The time at which the point was made.
    #[serde(serialize_with = "serialize_time")]
    pub time: SystemTime,
    /// The digest of the point's source.
    pub digest: Digest,
    /// Whether the point belongs to state that was replaced.
    #[serde(rename = "archived")]
    pub is_archived: bool,
    /// The matching files that changed since the point before it, or `None` if damage hides that. Automatic points count
    /// as the one before only where they are listed. At the oldest point, every file was added.
    pub changed: Option<ChangeCounts>,
}

#[allow(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn serialize_kind<S: Serializer>(kind: &PointKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.as_str())
}

/// The numbers of files that changed in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChangeCounts {
    /// The number of files that were added.
    pub added: u64,
    /// The number of files whose content or mode changed.
    pub modified: u64,
    /// The number of files that were removed.
    pub removed: u64,
}

impl Worktree {
    /// Visits the root's points, newest first, until `visit` breaks. This needs neither a helper nor the root.
    pub fn history(&self, query: &HistoryQuery, mut visit: impl FnMut(Point) -> ControlFlow<()>) -> Result<()> {
        let folder = self.folder()?;
        let points = self.points(&folder)?;
        let current = points.metadata.as_ref().map(|metadata| folder.timeline(metadata).nonce);
        let nonces =
            points.worded(points.store.as_ref().map_or(Ok(Vec::new()), |store| store.nonces(self.root.bytes())))?;
        if current.is_none() && (nonces.is_empty() || !query.archived) {
            return Err(points.unknown(""));
        }
        let Some(store) = &points.store else { return Ok(()) };
        for nonce in &nonces {
            let is_archived = current != Some(nonce);
            let timeline = Timeline { root: self.root.bytes(), nonce };
            if (query.archived || !is_archived)
                && points.worded(list_timeline(store, timeline, query, is_archived, &mut visit))?.is_break()
            {
                break;
            }
        }
        Ok(())
    }

    /// Drops one point, also under a live helper, and returns its id. The contents that no other point needs are gone from
    /// the disk when this returns.
    pub fn forget_point(&self, point: &str) -> Result<String> {
        let folder = self.folder()?;
        self.check_ownership(&folder)?;
        let points = self.clone().identity(crate::Identity::new()).points(&folder)?;
        match (points.resolve(point)?, &points.store) {
            (Revision::Stored(point), Some(store)) => points.worded(store.forget_point(&point)).map(|()| point.id),
            _ => Err(points.unknown(point)),
        }
    }

    /// Drops all of the root's points, as [`Self::forget_point`] does, and returns how many there were. History stays on.
    pub fn forget_history(&self) -> Result<u64> {
        let folder = self.folder()?;
        self.check_ownership(&folder)?;
        folder.forget_points()
    }
}

impl StateFolder {
    /// Drops the points of the root's state and of its archives, and returns how many there were.
    pub(in crate::client) fn forget_points(&self) -> Result<u64> {
        let Some(store) = self.open_history()? else { return Ok(0) };
        store.forget_timelines(self.root.bytes(), &[]).map_err(|error| self.history_error(error))
    }

    /// Returns whether the root's state or one of its archives has a named checkpoint.
    pub(in crate::client) fn has_named_points(&self) -> Result<bool> {
        let Some(store) = self.open_history()? else { return Ok(false) };
        store.has_named_points(self.root.bytes()).map_err(|error| self.history_error(error))
    }
}

/// Visits one timeline's points. Each is held back until the one before it is known, to which it is compared.
fn list_timeline(
    store: &Store,
    timeline: Timeline<'_>,
    query: &HistoryQuery,
    is_archived: bool,
    visit: &mut impl FnMut(Point) -> ControlFlow<()>,
) -> treewake_history::Result<ControlFlow<()>> {
    let mut show = |point: treewake_history::Point, before: Option<Digest>| {
        // Counting the oldest point's files would read every directory.
        let all_files = if before.is_none() && query.filter.is_empty() { store.file_count(&point) } else { None };
        let changed = match all_files {
            Some(added) => Some(ChangeCounts { added, ..ChangeCounts::default() }),
            None => count_changes(store, before, point.digest, &query.filter)?,
        };
        if !query.filter.is_empty() && changed == Some(ChangeCounts::default()) {
            return Ok(ControlFlow::Continue(()));
        }
        let treewake_history::Point { id, name, note, kind, time, digest, .. } = point;
        Ok(visit(Point { point: id, name, note, kind, time: time_of(time), digest, is_archived, changed }))
    };
    let (mut held, mut flow) = (None, ControlFlow::Continue(()));
    store.for_each_point(timeline, query.all, |point| -> treewake_history::Result<_> {
        let digest = point.digest;
        if let Some(newer) = held.replace(point) {
            flow = show(newer, Some(digest))?;
        }
        Ok(flow)
    })?;
    match held {
        Some(oldest) if flow.is_continue() => show(oldest, None),
        _ => Ok(flow),
    }
}

fn count_changes(
    store: &Store,
    old: Option<Digest>,
    new: Digest,
    filter: &Filter,
) -> treewake_history::Result<Option<ChangeCounts>> {
    let mut counts = ChangeCounts::default();
    let unknown = store.for_each_change(old, Some(new), |change| {
        if filter.matches_bytes(&change.path) {
            match (change.old, change.new) {
                (None, _) => counts.added += 1,
                (_, None) => counts.removed += 1,
                _ => counts.modified += 1,
            }
        }
    })?;
    Ok(unknown.is_empty().then_some(counts))
}
