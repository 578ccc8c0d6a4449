//! The rules in force in one directory, and the names in a directory that they come from.

use std::sync::Arc;

use super::ignore::{Ignores, Matching};
use super::{BUILD_MANIFESTS, Class};
use crate::entry::Digest;
use crate::error::Error;
use crate::git::{Index, Repo};
use crate::path::PathBuffer;
use crate::platform::{Fault, Files, Kind, Place};
use crate::tree::DirId;

pub(crate) const IGNORE_FILE: &[u8] = b".gitignore";

/// Returns whether a file of this name bears on what is source: it is `.gitignore`, or makes a `target` beside it a
/// build directory.
pub fn is_rules_file(name: &[u8]) -> bool {
    name == IGNORE_FILE || BUILD_MANIFESTS.contains(&name)
}

/// Says what is at a path inside the root, if anything is.
pub(super) fn kind_at(files: &mut impl Files, path: &[u8]) -> Result<Option<Kind>, Fault> {
    match files.stat(Place::Inside(path)) {
        Ok(stat) => Ok(Some(stat.kind)),
        Err(Fault::Absent | Fault::TooLong) => Ok(None),
        Err(fault) => Err(fault),
    }
}

/// Which of the names that rules come from are in a directory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Markers {
    pub(crate) git: bool,
    pub(super) ignore_file: bool,
    pub(super) build_manifest: bool,
}

impl Markers {
    /// Takes note of a file in the directory.
    #[inline]
    pub(crate) fn note_file(&mut self, name: &[u8]) {
        self.git |= name == b".git";
        self.ignore_file |= name == IGNORE_FILE;
        self.build_manifest |= BUILD_MANIFESTS.contains(&name);
    }

    /// Takes note of a subdirectory.
    pub(crate) fn note_dir(&mut self, name: &[u8]) {
        self.git |= name == b".git";
    }

    /// Finds the markers with stats, without listing the directory.
    pub(crate) fn probe(files: &mut impl Files, dir: &mut PathBuffer) -> Result<Self, Error> {
        Self::probe_with(dir, |path| kind_at(files, path))
    }

    /// Finds the markers by asking `kind_at` what is at the path of each.
    pub(super) fn probe_with(
        dir: &mut PathBuffer,
        mut kind_at: impl FnMut(&[u8]) -> Result<Option<Kind>, Fault>,
    ) -> Result<Self, Error> {
        let mut markers = Self::default();
        for name in [b".git", IGNORE_FILE].into_iter().chain(BUILD_MANIFESTS) {
            dir.push(name);
            let kind = kind_at(dir.relative());
            dir.pop();
            match kind.map_err(|fault| Error::unreadable(dir.absolute(), fault))? {
                Some(Kind::File(_)) => markers.note_file(name),
                Some(Kind::Directory) => markers.note_dir(name),
                Some(Kind::Other) | None => {}
            }
        }
        Ok(markers)
    }

    /// Returns whether an event on this name can change its directory's scope.
    pub(crate) fn is_input(name: &[u8], came_or_went: bool) -> bool {
        name == b".git" || name == IGNORE_FILE || (came_or_went && BUILD_MANIFESTS.contains(&name))
    }
}

/// Names a loaded repository, with the parts of it that bear on every verdict. The index is not among them, because
/// its changes are followed path by path.
#[derive(Default, PartialEq)]
pub(super) struct RepoRef {
    /// The directory that loaded the repository, unless the root is outside its worktree and so has no index.
    pub(super) owner: Option<DirId>,
    /// The length of the absolute path of the worktree's top.
    pub(super) top_len: usize,
    pub(super) matching: Matching,
    /// Whether nested repositories are excluded (rule 5).
    pub(super) excludes_nested: bool,
    /// The absolute paths of the git directories under the root whose names do not give them away.
    pub(super) git_dirs: Vec<Vec<u8>>,
    sweep_digest: Option<Digest>,
}

/// The rules in force for one directory's children.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// The class that the parent's rules give this directory.
    pub(crate) inherited: Class,
    /// The directory's class once its own `.git` has been taken into account.
    pub(crate) class: Class,
    /// Whether a `target` in this directory is a build directory.
    pub(crate) builds_here: bool,
    pub(super) repo: Option<Arc<RepoRef>>,
    /// In a directory that a sparse index has in place of its files, this stands in for the index.
    pub(super) sparse_files: Option<Arc<Index>>,
    pub(super) ignores: Ignores,
}

impl Scope {
    /// Returns whether the two scopes give the same verdicts at every depth, `target` directories aside.
    pub(crate) fn hands_down_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|scope| scope.sparse_files.as_ref().map(Arc::as_ptr));
        self.class == other.class && self.repo == other.repo && ours == theirs && self.ignores == other.ignores
    }

    /// Takes on a newly worked out scope. Equal ignore files are kept, since the scopes below share them.
    pub(crate) fn update(&mut self, new: Self) {
        let ignores = if self.ignores == new.ignores { std::mem::take(&mut self.ignores) } else { new.ignores };
        *self = Self { ignores, ..new };
    }

    /// Returns whether `core.ignoreCase` is set in the repository in force.
    pub(crate) fn ignore_case(&self) -> bool {
        self.matching().ignore_case
    }

    /// Returns whether the absolute path `dir` is the top of the worktree whose index is in force.
    pub(crate) fn is_worktree_top(&self, dir: &[u8]) -> bool {
        self.repo.as_ref().is_some_and(|repo| repo.owner.is_some() && repo.top_len == dir.len())
    }

    pub(super) fn matching(&self) -> Matching {
        self.repo.as_ref().map(|repo| repo.matching).unwrap_or_default()
    }

    /// Returns whether the absolute path `path` is a git directory of a repository in force.
    pub(super) fn is_git_dir(&self, path: &[u8]) -> bool {
        self.repo.as_ref().is_some_and(|repo| repo.git_dirs.iter().any(|git_dir| git_dir == path))
    }

    /// Puts the repository that `owner` loaded in force. The git directories of outer ones stay excluded.
    pub(super) fn adopt(&mut self, owner: DirId, repo: &Repo, mut git_dirs: Vec<Vec<u8>>) {
        if let Some(outer) = &self.repo {
            git_dirs.extend_from_slice(&outer.git_dirs);
        }
        self.repo = Some(Arc::new(RepoRef {
            owner: Some(owner),
            top_len: repo.layout.top.len(),
            matching: Matching::of(repo),
            excludes_nested: true,
            git_dirs,
            sweep_digest: repo.index.sweep_digest,
        }));
        self.sparse_files = None;
    }

    /// Notes a repository whose index and ignore files do not apply under the root.
    pub(super) fn adopt_without_index(&mut self, git_dirs: Vec<Vec<u8>>, excludes_nested: bool) {
        self.repo = Some(Arc::new(RepoRef { git_dirs, excludes_nested, ..RepoRef::default() }));
    }
}
