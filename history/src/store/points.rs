//! Points: adding, finding, listing and forgetting them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Params, Row, params};
use treewake_engine::Digest;

use super::lease::random_number;
use super::{Key, Store};
use crate::error::Result;

/// A listing reads this many points at a time, so that it holds no lock while its caller waits for a pager.
const PAGE: usize = 64;

/// One root under one baseline. Replacing a root's state begins a new timeline.
#[derive(Clone, Copy, Debug)]
pub struct Timeline<'a> {
    /// The root's absolute path.
    pub root: &'a [u8],
    /// The nonce of the root's state.
    pub nonce: &'a str,
}

/// The reason why a point was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PointKind {
    /// Someone asked for it.
    Checkpoint,
    /// An undo saved the source before it changed anything.
    Undo,
    /// The source had changed, and history is on.
    Auto,
}

impl PointKind {
    /// Returns the name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Checkpoint => "checkpoint",
            Self::Undo => "undo",
            Self::Auto => "auto",
        }
    }
}

impl FromSql for PointKind {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let name = value.as_str()?;
        [Self::Checkpoint, Self::Undo, Self::Auto]
            .into_iter()
            .find(|kind| kind.as_str() == name)
            .ok_or(FromSqlError::InvalidType)
    }
}

/// The reason why a path's content is not in a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum GapKind {
    /// The file is over the size limit.
    TooLarge,
    /// The file or directory could not be read.
    Unreadable,
    /// The file kept changing while it was read.
    Unstable,
}

impl GapKind {
    /// Returns the name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::Unreadable => "unreadable",
            Self::Unstable => "unstable",
        }
    }
}

impl FromSql for GapKind {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let name = value.as_str()?;
        [Self::TooLarge, Self::Unreadable, Self::Unstable]
            .into_iter()
            .find(|kind| kind.as_str() == name)
            .ok_or(FromSqlError::InvalidType)
    }
}

/// A path whose content is not in a point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The path, relative to the root. For a directory this covers all below it, and the root itself is `.`.
    pub path: Vec<u8>,
    /// The reason.
    pub kind: GapKind,
}

impl Gap {
    /// Returns true if `path` is this gap's, or lies below it.
    pub fn covers(&self, path: &[u8]) -> bool {
        self.path == b"." || path.strip_prefix(&self.path[..]).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }
}

/// What the caller says about a point that is to be made.
#[derive(Clone, Copy, Debug)]
pub struct NewPoint<'a> {
    /// The root that it is of.
    pub timeline: Timeline<'a>,
    /// The reason for it.
    pub kind: PointKind,
    /// The time, in nanoseconds since the Unix epoch.
    pub time: i64,
    /// A name, which is taken from any point of the timeline that has it.
    pub name: Option<&'a str>,
    /// A note for people.
    pub note: Option<&'a str>,
    /// The commit that git's `HEAD` is at.
    pub git_head: Option<&'a str>,
}

/// A stored state of one root's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    /// Its place in the order in which all of the store's points were made.
    pub seq: i64,
    /// The id that users see: twelve hex digits.
    pub id: String,
    /// The nonce of its timeline.
    pub nonce: String,
    /// The reason why it was made.
    pub kind: PointKind,
    /// The time at which it was made, in nanoseconds since the Unix epoch.
    pub time: i64,
    /// Its name.
    pub name: Option<String>,
    /// Its note.
    pub note: Option<String>,
    /// The digest of its source.
    pub digest: Digest,
    /// The ledger's token when it was made.
    pub token: String,
    /// Whether the ledger has the same digest at that token. It does not if a file changed while it was being stored.
    pub is_at_token: bool,
    /// The commit that git's `HEAD` was at.
    pub git_head: Option<String>,
}

impl Point {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get("seq")?,
            id: row.get("id")?,
            nonce: row.get("nonce")?,
            kind: row.get("kind")?,
            time: row.get("time")?,
            name: row.get("name")?,
            note: row.get("note")?,
            digest: Digest::from_bytes(row.get("digest")?),
            token: row.get("token")?,
            is_at_token: row.get("is_at_token")?,
            git_head: row.get("git_head")?,
        })
    }
}

/// What one timeline has in the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The number of its points.
    pub points: u64,
    /// The size of the whole store, which all roots share.
    pub bytes: u64,
    /// Whether its last point was refused for want of room.
    pub is_full: bool,
}

impl Store {
    /// Returns the newest points of the root `?1` that meet a condition, which may name their timeline's `nonce`.
    fn newest_points(&self, condition: &str, limit: usize, parameters: impl Params) -> Result<Vec<Point>> {
        let sql = format!(
            "SELECT points.*, nonce FROM timelines JOIN points ON timeline = timelines.id
             WHERE root = ?1 AND {condition} ORDER BY seq DESC LIMIT {limit}"
        );
        self.query_all(&sql, parameters, Point::read)
    }

    fn newest_point(
        &self,
        timeline: Timeline<'_>,
        condition: &str,
        value: impl rusqlite::ToSql,
    ) -> Result<Option<Point>> {
        let condition = format!("nonce = ?2 AND {condition}");
        Ok(self.newest_points(&condition, 1, params![timeline.root, timeline.nonce, value])?.pop())
    }

    /// Finds a point by its id, in any timeline of the root.
    pub fn point_by_id(&self, root: &[u8], id: &str) -> Result<Option<Point>> {
        Ok(self.newest_points("points.id = ?2", 1, params![root, id])?.pop())
    }

    /// Finds a checkpoint by its name.
    pub fn point_by_name(&self, timeline: Timeline<'_>, name: &str) -> Result<Option<Point>> {
        self.newest_point(timeline, "name = ?3", name)
    }

    /// Finds the newest point that was made at a token.
    pub fn point_by_token(&self, timeline: Timeline<'_>, token: &str) -> Result<Option<Point>> {
        self.newest_point(timeline, "token = ?3", token)
    }

    /// Finds the newest point that was made at or before a time.
    pub fn point_by_time(&self, timeline: Timeline<'_>, time: i64) -> Result<Option<Point>> {
        self.newest_point(timeline, "time <= ?3", time)
    }

    /// Finds the newest checkpoint.
    pub fn last_checkpoint(&self, timeline: Timeline<'_>) -> Result<Option<Point>> {
        self.newest_point(timeline, "kind = ?3", PointKind::Checkpoint.as_str())
    }

    /// Finds the newest point of any kind.
    pub fn last_point(&self, timeline: Timeline<'_>) -> Result<Option<Point>> {
        self.point_by_time(timeline, i64::MAX)
    }

    /// Finds the newest point whose source is the ledger's at its token, so that the ledger's changes lead on from it.
    pub(crate) fn last_point_at_token(&self, timeline: Timeline<'_>) -> Result<Option<Point>> {
        self.newest_point(timeline, "is_at_token = ?3", true)
    }

    /// Visits a timeline's points, newest first, until `visit` breaks.
    pub fn for_each_point<E: From<crate::Error>>(
        &self,
        timeline: Timeline<'_>,
        with_automatic: bool,
        mut visit: impl FnMut(Point) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        let mut before = i64::MAX;
        loop {
            let parameters = params![timeline.root, timeline.nonce, before, with_automatic];
            let page = self.newest_points("nonce = ?2 AND seq < ?3 AND (?4 OR kind != 'auto')", PAGE, parameters)?;
            let Some(last) = page.last() else { return Ok(()) };
            before = last.seq;
            for point in page {
                if visit(point)?.is_break() {
                    return Ok(());
                }
            }
        }
    }

    /// Returns the nonces of a root's timelines, newest first.
    pub fn nonces(&self, root: &[u8]) -> Result<Vec<String>> {
        self.query_all("SELECT nonce FROM timelines WHERE root = ? ORDER BY id DESC", [root], |row| row.get(0))
    }

    /// Returns the paths of which a point may not show what was there.
    pub fn gaps(&self, point: &Point) -> Result<Vec<Gap>> {
        let read = |row: &Row<'_>| Ok(Gap { path: row.get(0)?, kind: row.get(1)? });
        self.query_all("SELECT path, kind FROM gaps WHERE point = ?", [point.seq], read)
    }

    /// Returns true if any timeline of a root has a named checkpoint.
    pub fn has_named_points(&self, root: &[u8]) -> Result<bool> {
        Ok(!self.newest_points("name IS NOT NULL", 1, [root])?.is_empty())
    }

    /// Returns what a timeline has in the store.
    pub fn usage(&self, timeline: Timeline<'_>) -> Result<Usage> {
        let sql = "SELECT (SELECT count(*) FROM points WHERE timeline = timelines.id), is_full FROM timelines
                   WHERE root = ? AND nonce = ?";
        let row = self
            .query_row(sql, params![timeline.root, timeline.nonce], |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)))?;
        let (points, is_full) = row.unwrap_or_default();
        Ok(Usage { points: points as u64, bytes: self.used_bytes()?, is_full })
    }

    /// Returns a timeline's id, and adds its row if need be. Call this in a transaction.
    fn timeline_id(&self, Timeline { root, nonce }: Timeline<'_>) -> Result<i64> {
        let sql = "SELECT id FROM timelines WHERE root = ? AND nonce = ?";
        if let Some(id) = self.query_row(sql, params![root, nonce], |row| row.get(0))? {
            return Ok(id);
        }
        self.execute("INSERT INTO timelines (root, nonce) VALUES (?, ?)", params![root, nonce])?;
        Ok(self.db.last_insert_rowid())
    }

    /// Notes whether a timeline's last point was refused for want of room. Call this in a transaction.
    pub(crate) fn set_full(&self, timeline: Timeline<'_>, is_full: bool) -> Result<()> {
        let sql = "UPDATE timelines SET is_full = ?1 WHERE id = ?2 AND is_full != ?1";
        self.execute(sql, params![is_full, self.timeline_id(timeline)?]).map(drop)
    }

    /// Adds a point whose top directory is stored and has been given its reference. Call this in a transaction.
    ///
    /// `files_at_token` is the number of the ledger's files at `token`, or `None` if the ledger has another digest there.
    pub(crate) fn insert_point(
        &self,
        new: &NewPoint<'_>,
        digest: Digest,
        (token, files_at_token): (String, Option<u64>),
        gaps: &[Gap],
    ) -> Result<Point> {
        let (timeline, is_at_token) = (self.timeline_id(new.timeline)?, files_at_token.is_some());
        self.execute("UPDATE points SET name = NULL WHERE timeline = ? AND name = ?", params![timeline, new.name])?;
        let id = loop {
            let id = format!("{:012x}", random_number() >> 16);
            if self.query_row("SELECT 1 FROM points WHERE id = ?", [&id], |_| Ok(()))?.is_none() {
                break id;
            }
        };
        let NewPoint { kind, time, name, note, git_head, .. } = *new;
        self.execute(
            "INSERT INTO points VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![id, timeline, kind.as_str(), time, name, note, digest.as_bytes(), token, is_at_token, git_head],
        )?;
        let seq = self.db.last_insert_rowid();
        if let Some(files) = files_at_token {
            self.add_file_count(seq, files)?;
        }
        for gap in gaps {
            self.execute("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?)", params![seq, gap.path, gap.kind.as_str()])?;
        }
        // Every use of a point reads its gaps, so none is made while their table is damaged.
        self.query_row("SELECT 1 FROM gaps WHERE point = ?", [seq], |_| Ok(()))?;
        self.set_full(new.timeline, false)?;
        let [name, note, git_head] = [name, note, git_head].map(|text| text.map(String::from));
        Ok(Point {
            seq,
            id,
            nonce: new.timeline.nonce.into(),
            kind,
            time,
            name,
            note,
            digest,
            token,
            is_at_token,
            git_head,
        })
    }

    /// Deletes a point, if it is still there, and leaves its objects to the collector. Call this in a transaction.
    pub(super) fn drop_point(&self, seq: i64) -> Result<()> {
        if let Some(digest) = self.query_row("SELECT digest FROM points WHERE seq = ?", [seq], |row| row.get(0))? {
            self.revoke_receipt(seq)?;
            self.execute("DELETE FROM points WHERE seq = ?", [seq])?;
            self.execute("DELETE FROM gaps WHERE point = ?", [seq])?;
            self.drop_file_count(seq)?;
            self.drop_reference(Key::Directory(Digest::from_bytes(digest)))?;
        }
        Ok(())
    }

    /// Deletes a point, and returns when the contents that no other point needs are gone from the disk.
    pub fn forget_point(&self, point: &Point) -> Result<()> {
        self.release_reserve();
        self.write_in_steps(|| self.drop_point(point.seq).map(|()| false))?;
        self.finish_forgetting()
    }

    /// Deletes the points of a root's timelines, except those with the nonces in `kept`, and returns how many there were.
    /// The contents that no other point needs are gone from the disk when this returns.
    pub fn forget_timelines(&self, root: &[u8], kept: &[String]) -> Result<u64> {
        let (mut doomed, mut count) = (self.nonces(root)?, 0);
        doomed.retain(|nonce| !kept.contains(nonce));
        for nonce in &doomed {
            self.release_reserve();
            self.write_in_steps(|| {
                if let Some(point) = self.last_point(Timeline { root, nonce })? {
                    count += 1;
                    return self.drop_point(point.seq).map(|()| true);
                }
                self.execute("DELETE FROM timelines WHERE root = ? AND nonce = ?", params![root, nonce])?;
                Ok(false)
            })?;
        }
        // An earlier call may have been killed before it had collected its garbage.
        if !doomed.is_empty() || self.has_garbage()? {
            self.finish_forgetting()?;
        }
        Ok(count)
    }

    fn finish_forgetting(&self) -> Result<()> {
        // There may be room now. If there is not, each root's next point says so again.
        self.write(|| self.execute("UPDATE timelines SET is_full = 0 WHERE is_full", []))?;
        self.erase_garbage()?;
        self.keep_reserve();
        Ok(())
    }

    /// Returns the directories that an undo of this timeline was working in when it was interrupted.
    pub(crate) fn undo_dirs(&self, Timeline { root, nonce }: Timeline<'_>) -> Result<BTreeSet<Vec<u8>>> {
        let sql = "SELECT undo_dirs FROM timelines WHERE root = ? AND nonce = ?";
        let stored = self.query_row(sql, params![root, nonce], |row| row.get::<_, Option<Vec<u8>>>(0))?;
        let stored = stored.flatten().unwrap_or_default();
        Ok(stored.split_inclusive(|&byte| byte == 0).filter_map(|dir| dir.strip_suffix(b"\0")).map(Vec::from).collect())
    }

    pub(crate) fn set_undo_dirs(&self, timeline: Timeline<'_>, dirs: &BTreeSet<Vec<u8>>) -> Result<()> {
        let joined: Vec<u8> = dirs.iter().flat_map(|dir| dir.iter().copied().chain([0])).collect();
        let sql = "UPDATE timelines SET undo_dirs = nullif(?, x'') WHERE id = ?";
        self.write(|| self.execute(sql, params![joined, self.timeline_id(timeline)?]).map(drop))
    }
}
