//! The list of all source.

use std::convert::Infallible;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::{Digest, Entry};

use crate::api::json::{Sequence, entry_fields, path_field};
use crate::api::records::{Problem, path_of};
use crate::watch::session::Session;

/// Every source file, and one digest for them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    digest: Digest,
    /// End to end, so that a large tree is two allocations.
    paths: Vec<u8>,
    /// Each with where its path ends.
    entries: Vec<(usize, Entry)>,
    problems: Vec<Problem>,
}

/// One source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File<'a> {
    /// Relative to the root.
    pub path: &'a Path,
    /// What it holds.
    pub entry: Entry,
}

impl Manifest {
    pub(crate) fn new(digest: Digest, problems: Vec<Problem>) -> Self {
        Self { digest, paths: Vec::new(), entries: Vec::new(), problems }
    }

    /// Paths must come in order.
    pub(crate) fn add(&mut self, path: &[u8], entry: Entry) {
        self.paths.extend_from_slice(path);
        self.entries.push((self.paths.len(), entry));
    }

    pub(crate) fn of(session: &Session) -> Self {
        let tree = session.engine.tree();
        let mut manifest = Self::new(tree.digest(), session.problems());
        let Ok(()) = tree.walk(|path, entry, _| {
            manifest.add(path, entry);
            Ok::<_, Infallible>(())
        });
        manifest
    }

    /// The root's digest. Two trees have the same one exactly when they have the same source.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The files, sorted by their paths' bytes.
    pub fn files(&self) -> impl ExactSizeIterator<Item = File<'_>> {
        self.entries.iter().enumerate().map(|(index, &(end, entry))| {
            let start = index.checked_sub(1).map_or(0, |before| self.entries[before].0);
            File { path: path_of(&self.paths[start..end]), entry }
        })
    }

    /// What could not be vouched for. With none, the manifest is exact.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl Serialize for File<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        path_field(&mut map, self.path)?;
        entry_fields(&mut map, &self.entry)?;
        map.end()
    }
}

impl Serialize for Manifest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("digest", &self.digest)?;
        map.serialize_entry("files", &Sequence(|| self.files()))?;
        map.serialize_entry("problems", &self.problems)?;
        map.end()
    }
}
