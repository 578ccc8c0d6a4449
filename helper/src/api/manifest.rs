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
    /// All paths, end to end, so that a large tree takes only two allocations.
    paths: Vec<u8>,
    /// Each file's entry, with the offset in `paths` at which its path ends.
    entries: Vec<(usize, Entry)>,
    problems: Vec<Problem>,
}

/// One source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File<'a> {
    /// The file's path, relative to the root.
    pub path: &'a Path,
    /// The file's mode, size and hash.
    pub entry: Entry,
}

impl Manifest {
    pub(crate) fn new(digest: Digest, problems: Vec<Problem>) -> Self {
        Self { digest, paths: Vec::new(), entries: Vec::new(), problems }
    }

    /// Appends a file. Files must be added in path order.
    pub(crate) fn add(&mut self, path: &[u8], entry: Entry) {
        self.paths.extend_from_slice(path);
        self.entries.push((self.paths.len(), entry));
    }

    /// Copies the manifest out of a session whose scan has ended.
    pub(crate) fn of(session: &Session) -> Self {
        let tree = session.engine.tree();
        let mut manifest = Self::new(tree.digest(), session.problems());
        let Ok(()) = tree.walk(|path, entry, _| {
            manifest.add(path, entry);
            Ok::<_, Infallible>(())
        });
        manifest
    }

    /// Returns the root's digest. Two trees have the same one exactly when they have the same source.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Returns the files, sorted by their paths' bytes.
    pub fn files(&self) -> impl ExactSizeIterator<Item = File<'_>> {
        self.entries.iter().enumerate().map(|(index, &(end, entry))| {
            let start = index.checked_sub(1).map_or(0, |before| self.entries[before].0);
            File { path: path_of(&self.paths[start..end]), entry }
        })
    }

    /// Returns the paths whose entries may be out of date. If there are none, the manifest is exact.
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
