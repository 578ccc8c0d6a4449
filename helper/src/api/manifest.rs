//! The list of all source.

use std::convert::Infallible;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::{Digest, Entry};

use crate::api::filter::Filter;
use crate::api::json::{Sequence, entry_fields, path_field};
use crate::api::output::Output;
use crate::api::records::{Problem, path_of};
use crate::watch::session::Session;

/// Every source file, or those that pass a [`Filter`], and one digest for the whole source.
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
        manifest.entries.reserve_exact(tree.entries());
        let Ok(()) = tree.walk(|path, entry, _| {
            manifest.add(path, entry);
            Ok::<_, Infallible>(())
        });
        manifest
    }

    /// Leaves out the files under `root` that are among `outputs`, and makes the digest fit the rest.
    pub(crate) fn without(self, root: &Path, outputs: &[Output]) -> Self {
        let is_output = |path: &Path| outputs.iter().any(|output| output.is_in(root, path));
        let mut rest = Self::new(self.digest, self.problems.clone());
        rest.problems.retain(|problem| !is_output(&problem.path));
        if !self.files().any(|file| is_output(file.path)) {
            return Self { problems: rest.problems, ..self };
        }
        for File { path, entry } in self.files().filter(|file| !is_output(file.path)) {
            rest.add(path.as_os_str().as_bytes(), entry);
        }
        Self { digest: digest_of(rest.files()), ..rest }
    }

    /// Keeps the files that pass `filter`, with the digest and the problems of them all.
    pub(crate) fn narrowed(self, filter: &Filter) -> Self {
        if filter.is_empty() {
            return self;
        }
        let mut kept = Self::new(self.digest, self.problems.clone());
        for File { path, entry } in self.files().filter(|file| filter.matches(file.path)) {
            kept.add(path.as_os_str().as_bytes(), entry);
        }
        kept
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

/// Computes the root's digest from files in path order, which is also the order of each directory's listing.
pub(crate) fn digest_of<'a>(files: impl Iterator<Item = File<'a>>) -> Digest {
    /// Ends the innermost open directory, and adds its line to its parent's listing.
    fn close(names: &mut Vec<&[u8]>, listings: &mut Vec<Vec<u8>>) {
        if let (Some(name), Some(listing), Some(parent)) = (names.pop(), listings.pop(), listings.last_mut()) {
            add_line(parent, "40000", name, Digest::of(&listing));
        }
    }
    fn add_line(listing: &mut Vec<u8>, mode: &str, name: &[u8], hash: Digest) {
        listing.extend([mode.as_bytes(), b" ", name, b"\0", hash.as_bytes()].concat());
    }

    // These are the directories on the way to the current file. The root has a listing and no name.
    let mut names = Vec::new();
    let mut listings = vec![Vec::new()];
    for File { path, entry } in files {
        let components: Vec<_> = path.iter().map(OsStrExt::as_bytes).collect();
        let Some((name, dirs)) = components.split_last() else { continue };
        while !dirs.starts_with(&names) {
            close(&mut names, &mut listings);
        }
        names.extend_from_slice(&dirs[names.len()..]);
        listings.resize(names.len() + 1, Vec::new());
        add_line(&mut listings[names.len()], entry.mode.as_str(), name, entry.hash);
    }
    while !names.is_empty() {
        close(&mut names, &mut listings);
    }
    Digest::of(&listings[0])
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
