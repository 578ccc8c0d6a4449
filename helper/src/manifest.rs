//! Listing the source once.

use std::convert::Infallible;
use std::fmt;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::{Digest, Entry};
use treewake_platform::SystemOptions;

use crate::error::Result;
use crate::figures::Progress;
use crate::json::{Sequence, entry_fields, path_field};
use crate::policy::Policy;
use crate::records::{Problem, path_of};
use crate::root::Root;
use crate::session::{self, Session};

/// How a manifest is taken.
#[derive(Default)]
pub struct ManifestOptions<'a> {
    policy: Option<Policy>,
    on_progress: Option<Box<dyn FnMut(Progress) + 'a>>,
}

impl<'a> ManifestOptions<'a> {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is source.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Is called ten times a second while files are read.
    #[must_use]
    pub fn on_progress(self, callback: impl FnMut(Progress) + 'a) -> Self {
        Self { on_progress: Some(Box::new(callback)), ..self }
    }
}

impl fmt::Debug for ManifestOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManifestOptions").field("policy", &self.policy).finish_non_exhaustive()
    }
}

/// Lists and hashes the source under `root`, on every core. It places no watch and writes nothing.
pub fn manifest(root: &Root, options: ManifestOptions<'_>) -> Result<Manifest> {
    let settings = session::settings(options.policy.unwrap_or_default());
    let mut session = Session::open(root, &SystemOptions::default(), settings)?;
    session.scan(options.on_progress.unwrap_or_else(|| Box::new(|_| {})))?;
    Ok(Manifest::of(&session))
}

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
    pub(crate) fn of(session: &Session) -> Self {
        let tree = session.engine.tree();
        let (mut paths, mut entries) = (Vec::new(), Vec::with_capacity(tree.entries()));
        let Ok(()) = tree.walk(|path, entry, _| {
            paths.extend_from_slice(path);
            entries.push((paths.len(), entry));
            Ok::<_, Infallible>(())
        });
        Self { digest: tree.digest(), paths, entries, problems: session.problems() }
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
