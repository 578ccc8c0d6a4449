//! The source as of a barrier, read from the root's ledger.

use treewake_engine::Entry;
use treewake_engine::ledger::{self, Head, LedgerReader, PathChange, StoreError, Token};

use crate::error::Result;
use crate::store::{Gap, Point, Store, Timeline};
use crate::tree::{Comparison, ManifestComparer};

/// The source as of one head of a root's ledger.
pub struct Present<'a, S> {
    /// The root, and the nonce of the ledger.
    pub timeline: Timeline<'a>,
    /// The ledger's files.
    pub ledger: &'a S,
    /// The head that a barrier gave.
    pub head: Head,
    /// The paths whose entries in the manifest may be out of date.
    pub problems: Vec<Gap>,
}

impl<S: ledger::Store> Present<'_, S> {
    /// Visits the manifest in path order.
    pub(crate) fn for_each_file(&self, mut visit: impl FnMut(&[u8], Entry) -> Result<()>) -> Result<()> {
        let mut failure = None;
        let read = LedgerReader(self.ledger).manifest(&self.head, |path, entry, _| {
            visit(path, entry).map_err(|error| {
                // Any error of the ledger's ends the walk. The real one is returned below.
                failure = Some(error);
                StoreError::Overtaken
            })
        });
        failure.map_or_else(|| Ok(read?), Err)
    }

    /// Returns the changes since a token, or `None` if the ledger does not know it.
    pub fn changes_since_token(&self, token: &str) -> Result<Option<Vec<PathChange>>> {
        let Some(token) = Token::parse(token) else { return Ok(None) };
        Ok(LedgerReader(self.ledger).changes(token, &self.head)?)
    }

    /// Returns the changes since a point, if the ledger's journal leads on from it.
    pub(crate) fn recorded_changes_since(&self, point: &Point) -> Result<Option<Vec<PathChange>>> {
        if point.digest == self.head.digest {
            return Ok(Some(Vec::new()));
        }
        if point.is_at_token { self.changes_since_token(&point.token) } else { Ok(None) }
    }

    /// Returns the changes since a point of any timeline, by the cheapest way that there is.
    pub fn changes_since(&self, store: &Store, point: &Point) -> Result<Comparison> {
        if let Some(changes) = self.recorded_changes_since(point)? {
            return Ok(Comparison::of(changes));
        }
        if let Some(newest) = store.last_point_at_token(self.timeline)?
            && let Some(changes) = self.recorded_changes_since(&newest)?
        {
            let earlier = store.compare(Some(point.digest), Some(newest.digest))?;
            if earlier.unknown.is_empty() {
                return Ok(earlier.then(Comparison::of(changes)));
            }
        }
        let mut comparer = ManifestComparer::new(store, point.digest)?;
        self.for_each_file(|path, entry| comparer.add(path, entry))?;
        comparer.finish()
    }

    /// Returns every file as an addition.
    pub fn all_files(&self) -> Result<Comparison> {
        let mut changes = Vec::new();
        self.for_each_file(|path, entry| {
            changes.push(PathChange { path: path.into(), old: None, new: Some(entry) });
            Ok(())
        })?;
        Ok(Comparison::of(changes))
    }
}
