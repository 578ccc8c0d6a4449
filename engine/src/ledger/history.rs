//! Answers, worked out from a store's files without writing to them.

use std::collections::BTreeMap;

use super::head::{Head, Token};
use super::journal::{Ending, SegmentReader, segments};
use super::record::{PathChange, Record};
use super::snapshot::{self, Snapshot};
use super::{
    BASELINE, CHECKPOINT, DAMAGED, PINNED, QUARANTINE, Restore, Result, SEAL, Store, StoreError, cursors, if_sound,
    names,
};
use crate::entry::Entry;
use crate::tree::CachedStat;

/// Each path that a stretch of the journal touched, with its entry before and after.
pub(super) type Overlay = BTreeMap<Vec<u8>, (Option<Entry>, Option<Entry>)>;

/// Where an answer starts.
#[derive(Clone, Copy, Debug)]
pub enum Since<'a> {
    /// The first manifest.
    Baseline,
    /// A token, or `None` for text that is not one.
    Token(Option<Token>),
    /// Where a cursor stands. A new one stands at the baseline.
    Cursor(&'a str),
}

/// A reader of one store. The writer may be at work meanwhile.
pub struct History<'a, S>(pub &'a S);

impl<S: Store> History<'_, S> {
    /// The token that an answer starts from. `None` means that it is not known.
    pub fn resolve(&self, since: Since<'_>) -> Result<Option<Token>> {
        match since {
            Since::Baseline => Ok(if_sound(snapshot::peek(self.0, BASELINE))?.map(|head| head.token)),
            Since::Token(token) => Ok(token),
            Since::Cursor(name) => match cursors::read(self.0, &cursors::file_name(name)) {
                Err(error) if error.is_missing() => self.resolve(Since::Baseline),
                read => if_sound(read),
            },
        }
    }

    /// The net changes from a token to `head`, in path order. `None` means that the token is not known.
    pub fn changes(&self, from: Token, head: &Head) -> Result<Option<Vec<PathChange>>> {
        if from == head.token {
            return Ok(Some(Vec::new()));
        }
        if let Some(overlay) = self.overlay(from, head)? {
            let differing = overlay.into_iter().filter(|(_, (old, new))| old != new);
            return Ok(Some(differing.map(|(path, (old, new))| PathChange { path, old, new }).collect()));
        }
        let Some(mut old) = self.snapshot_at(from)? else { return Ok(None) };
        let mut changes = Vec::new();
        let mut take_until = |limit: Option<&[u8]>, changes: &mut Vec<_>| {
            while let Some((path, entry, _)) = old.row().filter(|(path, ..)| limit.is_none_or(|limit| *path <= limit)) {
                let is_limit = Some(path) == limit;
                changes.extend((!is_limit).then(|| PathChange { path: path.into(), old: Some(entry), new: None }));
                old.advance()?;
                if is_limit {
                    return Ok(Some(entry));
                }
            }
            Ok(None)
        };
        self.manifest(head, |path, entry, _| {
            let old = take_until(Some(path), &mut changes)?;
            changes.extend((old != Some(entry)).then(|| PathChange { path: path.into(), old, new: Some(entry) }));
            Ok(())
        })?;
        take_until(None, &mut changes)?;
        Ok(Some(changes))
    }

    /// Visits the manifest as of `head`, in path order.
    pub fn manifest(
        &self,
        head: &Head,
        mut visit: impl FnMut(&[u8], Entry, Option<CachedStat>) -> Result<()>,
    ) -> Result<()> {
        let mut checkpoint = Snapshot::open(self.0, CHECKPOINT)?;
        let overlay = match checkpoint.head {
            Head { token, .. } if token == head.token => Overlay::new(),
            Head { end, .. } if end > head.end => return Err(StoreError::Overtaken),
            _ => self.overlay(checkpoint.head.position(), head)?.ok_or(StoreError::Overtaken)?,
        };
        let mut later = overlay.iter().peekable();
        loop {
            let row = checkpoint.row();
            match later.next_if(|(changed, _)| row.is_none_or(|(path, ..)| &changed[..] <= path)) {
                Some((path, (_, new))) => {
                    new.iter().try_for_each(|&new| visit(path, new, None))?;
                    if row.is_none_or(|(stored, ..)| stored != path) {
                        continue;
                    }
                }
                None => match row {
                    Some((path, entry, cached_stat)) => visit(path, entry, cached_stat)?,
                    None => return Ok(()),
                },
            }
            checkpoint.advance()?;
        }
    }

    /// Hands over the newest stored manifest, with the stats that vouch for it. After an error, what came means nothing.
    pub fn restore(&self, restore: Restore<'_>) -> Result<()> {
        self.manifest(&self.head()?, |path, entry, cached_stat| {
            restore(path, Some(entry), cached_stat);
            Ok(())
        })
    }

    /// The journal, standing at a token.
    pub(super) fn journal_at(&self, token: Token) -> Result<Option<SegmentReader<S::Reader>>> {
        let Some(start) = segments(self.0)?.into_iter().rfind(|&start| start <= token.offset) else { return Ok(None) };
        match SegmentReader::open(self.0, start) {
            Err(error) if error.is_missing() => Ok(None),
            opened => opened.and_then(|mut segment| Ok(segment.seek(token)?.then_some(segment))),
        }
    }

    /// `None` if the journal does not have `from` at or before `head`.
    pub(super) fn overlay(&self, from: Token, head: &Head) -> Result<Option<Overlay>> {
        let Some(mut segment) = self.journal_at(from)?.filter(|_| from.offset <= head.end) else { return Ok(None) };
        let mut overlay = Overlay::new();
        while segment.head.end < head.end {
            if let Some(record) = segment.next(true)? {
                for PathChange { path, old, new } in record.changes {
                    overlay.entry(path).or_insert((old, None)).1 = new;
                }
                continue;
            }
            let (position, is_whole) = (
                segment.head.position(),
                segment.ending == Some(Ending::Clean) && segment.head.end > segment.anchor.end,
            );
            segment = match is_whole.then(|| SegmentReader::open(self.0, position.offset)) {
                Some(Err(error)) if error.is_missing() && !segments(self.0)?.contains(&segment.anchor.end) => {
                    return Err(StoreError::Overtaken);
                }
                next => next
                    .map(if_sound)
                    .transpose()?
                    .flatten()
                    .filter(|next| next.anchor.position() == position)
                    .ok_or(StoreError::Damaged(segment.name))?,
            };
        }
        if segment.head.position() == head.position() {
            Ok(Some(overlay))
        } else {
            Err(StoreError::Damaged(segment.name))
        }
    }

    /// Whether the journal has a token, but only after `head`.
    pub fn is_later(&self, token: Token, head: &Head) -> bool {
        token.offset > head.end && self.journal_at(token).is_ok_and(|found| found.is_some())
    }

    pub(super) fn snapshot_at(&self, token: Token) -> Result<Option<Snapshot<S>>> {
        for name in [BASELINE, SEAL, &format!("{PINNED}{token}")] {
            if if_sound(snapshot::peek(self.0, name))?.is_some_and(|head| head.token == token)
                && let Some(snapshot) = if_sound(Snapshot::open(self.0, name))?
            {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }

    /// The head of what is stored.
    pub fn head(&self) -> Result<Head> {
        let mut segment = SegmentReader::open(self.0, segments(self.0)?.pop().unwrap_or_default())?;
        segment.finish().map(|_| segment.head)
    }

    /// Whether a baseline has been taken.
    pub fn exists(&self) -> Result<bool> {
        self.has(&[BASELINE, CHECKPOINT, SEAL])
    }

    /// Whether a cursor of this name has been acknowledged.
    pub fn has_cursor(&self, name: &str) -> Result<bool> {
        self.has(&[&cursors::file_name(name)])
    }

    /// Whether there is a seal, by its file or by `head`.
    pub fn is_sealed(&self, head: Option<&Head>) -> Result<bool> {
        Ok(self.has(&[SEAL])? || head.is_some_and(|head| head.sealed))
    }

    /// Whether anything changed after the seal, by its file or by `head`.
    pub fn is_quarantined(&self, head: Option<&Head>) -> Result<bool> {
        Ok(self.has(&[QUARANTINE])? || head.is_some_and(|head| head.quarantined))
    }

    /// Checks that the journal ends as `head` says or, if `thorough`, all that answers up to it are made from.
    pub fn check(&self, head: &Head, thorough: bool) -> Result<()> {
        if thorough {
            Snapshot::open(self.0, CHECKPOINT)?;
            return self.check_chain(head);
        }
        self.journal_at(head.position())?.map(drop).ok_or_else(|| StoreError::Damaged("journal".into()))
    }

    fn check_chain(&self, head: &Head) -> Result<()> {
        let oldest = SegmentReader::open(self.0, segments(self.0)?.first().copied().unwrap_or_default())?;
        self.overlay(oldest.anchor.position(), head)?.map(drop).ok_or(StoreError::Overtaken)
    }

    fn has(&self, wanted: &[&str]) -> Result<bool> {
        Ok(if_sound(names(self.0))?.unwrap_or_default().iter().any(|name| wanted.contains(&&name[..])))
    }

    /// The head at the seal.
    pub fn seal(&self) -> Result<Head> {
        Snapshot::open(self.0, SEAL).map(|snapshot| snapshot.head)
    }

    /// Visits every retained record, oldest first, until `visit` returns false.
    pub fn log(&self, mut visit: impl FnMut(Record) -> bool) -> Result<()> {
        let opened = segments(self.0)?.into_iter().map(|start| SegmentReader::open(self.0, start));
        for segment in opened.filter(|opened| !opened.as_ref().is_err_and(StoreError::is_missing)).collect::<Vec<_>>() {
            let mut segment = segment?;
            while let Some(record) = segment.next(true)? {
                if !visit(record) {
                    return Ok(());
                }
            }
            if segment.ending == Some(Ending::Damaged) {
                return Err(StoreError::Damaged(segment.name));
            }
        }
        Ok(())
    }

    /// Checks every file. Returns those that are damaged or missing, and then those that were kept aside earlier.
    pub fn audit(&self, head: &Head) -> Result<[Vec<String>; 2]> {
        let (mut damaged, names) = (Vec::new(), names(self.0)?);
        let mut check = |result: Result<()>, may_go: bool| match result {
            Err(error) if may_go && error.is_missing() => Ok(()),
            Err(StoreError::Io(name, error)) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(StoreError::Io(name, error))
            }
            Err(StoreError::Damaged(name) | StoreError::Io(name, _)) => {
                damaged.push(name);
                Ok(())
            }
            other => other,
        };
        for name in [BASELINE, CHECKPOINT].into_iter().chain(self.is_sealed(Some(head))?.then_some(SEAL)) {
            check(Snapshot::open(self.0, name).map(drop), false)?;
        }
        for name in names.iter().filter(|&name| name.starts_with(PINNED) && !name.contains('.')) {
            check(Snapshot::open(self.0, name).map(drop), true)?;
        }
        for file in cursors::files(self.0)? {
            check(cursors::read(self.0, &file).map(drop), true)?;
        }
        check(self.check_chain(head), false)?;
        Ok([damaged, names.into_iter().filter(|name| name.starts_with(DAMAGED)).collect()])
    }
}
