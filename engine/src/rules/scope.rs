//! Working out the rules in force in a directory, from its parent's and from what it holds.

use std::sync::Arc;

use super::ignore::Ignores;
use super::{BUILD_MANIFESTS, Class, Rules};
use crate::entry::Digest;
use crate::error::Error;
use crate::git::{Index, Layout, Repo};
use crate::inputs::{Tracer, WatchWhen, unless_denied};
use crate::path::{PathBuffer, below, join};
use crate::platform::{Fault, Files, Kind, Place, Platform};
use crate::tree::DirId;

const IGNORE_FILE: &[u8] = b".gitignore";

/// Which of the names that rules come from are in a directory.
#[derive(Clone, Copy)]
pub(crate) struct Markers {
    pub(crate) git: bool,
    ignore_file: bool,
    build_manifest: bool,
}

impl Markers {
    /// Finds the markers in a listing, given tests for the name of a file and of a directory.
    pub(crate) fn among(has_file: impl Fn(&[u8]) -> bool, has_dir: impl Fn(&[u8]) -> bool) -> Self {
        Self {
            git: has_file(b".git") || has_dir(b".git"),
            ignore_file: has_file(IGNORE_FILE),
            build_manifest: BUILD_MANIFESTS.into_iter().any(has_file),
        }
    }

    /// Finds the markers with stats, without listing the directory.
    pub(crate) fn probe(files: &mut impl Files, dir: &mut PathBuffer) -> Result<Self, Error> {
        let mut found = Vec::new();
        for name in [b".git", IGNORE_FILE].into_iter().chain(BUILD_MANIFESTS) {
            dir.push(name);
            let stat = files.stat(Place::Inside(dir.relative()));
            dir.pop();
            match stat {
                Ok(stat) => found.push((name, stat.kind)),
                Err(Fault::Absent | Fault::TooLong) => {}
                Err(fault) => return Err(Error::unreadable(dir.absolute(), fault)),
            }
        }
        let kind_of = |wanted: &[u8]| found.iter().find(|(name, _)| *name == wanted).map(|(_, kind)| *kind);
        let has_file = |name: &[u8]| matches!(kind_of(name), Some(Kind::File(_)));
        Ok(Self::among(has_file, |name| kind_of(name) == Some(Kind::Directory)))
    }

    /// Returns whether an event on this name can change its directory's scope.
    pub(crate) fn is_input(name: &[u8], came_or_went: bool) -> bool {
        name == b".git" || name == IGNORE_FILE || (came_or_went && BUILD_MANIFESTS.contains(&name))
    }
}

/// Names a loaded repository, with the parts of it that bear on every verdict. The index is not among them, because
/// its changes are followed path by path.
#[derive(PartialEq)]
pub(super) struct RepoRef {
    pub(super) owner: DirId,
    pub(super) top_len: usize,
    ignore_case: bool,
    absent_ignores: Digest,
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
        self.repo.as_ref().is_some_and(|repo| repo.ignore_case)
    }

    /// Puts the repository that `owner` loaded in force.
    fn adopt(&mut self, owner: DirId, repo: &Repo) {
        let (top_len, ignore_case) = (repo.layout.top.len(), repo.config.ignore_case);
        let absent_ignores = repo.index.absent_ignores_digest();
        self.repo = Some(Arc::new(RepoRef { owner, top_len, ignore_case, absent_ignores }));
        self.sparse_files = None;
    }
}

/// The outcome of entering a directory.
pub(crate) struct Entered {
    pub(crate) scope: Scope,
    /// Whether nothing below the directory can be source.
    pub(crate) closed: bool,
    /// The old and the new index of the repository that this directory loads, if it was read again.
    pub(crate) indexes: Option<(Arc<Index>, Arc<Index>)>,
    /// The number of bytes at the start of that index's paths that lead to this directory.
    pub(crate) prefix_len: usize,
}

impl Rules {
    /// Works out the scope of the directory at `path`. Only the root has no `parent`. After an error nothing has changed.
    pub(crate) fn enter(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        id: DirId,
        path: &mut PathBuffer,
        parent: Option<&Scope>,
        markers: Markers,
    ) -> Result<Entered, Error> {
        let mut scope = parent.cloned().unwrap_or_default();
        scope.builds_here = markers.build_manifest || parent.is_none();
        let mut repo = match parent {
            None => self.enter_root(tracer, path, &mut scope)?,
            Some(parent) => self.enter_child(tracer, id, path, parent, markers, &mut scope)?,
        };
        let mut holder = scope.repo.as_ref().and_then(|held| repo.as_mut().or_else(|| self.repos.get_mut(&held.owner)));
        if let Some(holder) = &mut holder {
            scope.sparse_files =
                holder.sparse_files(tracer.platform, below(path.absolute(), holder.layout.top.len()))?;
        }
        if !self.gitignore {
            scope.ignores = Ignores::default();
        } else if scope.class == Class::Source {
            let base_len = path.absolute().len();
            path.push(IGNORE_FILE);
            let place = markers.ignore_file.then(|| Place::Inside(path.relative()));
            let text = watch_if_linked(tracer, place, path.absolute())
                .and_then(|()| ignore_text(tracer, place, path.absolute(), holder));
            if let Ok(Some(text)) = &text {
                scope.ignores.push(path.absolute(), base_len, text);
            }
            path.pop();
            text?;
        }
        // Nothing is tracked below a nested directory, but the gitlink of an empty submodule would seem to be.
        let closed = scope.class == Class::Nested && !self.is_forced_below(path);
        let prefix_len = repo.as_ref().map_or(0, |repo| path.absolute().len() - repo.layout.top.len());
        let new_index = repo.as_ref().map(|repo| Arc::clone(&repo.index));
        let old = match repo {
            Some(repo) => self.repos.insert(id, repo),
            None => self.repos.remove(&id),
        };
        let indexes = old.map(|old| old.index).zip(new_index).filter(|(old, new)| !Arc::ptr_eq(old, new));
        Ok(Entered { scope, closed, indexes, prefix_len })
    }

    /// Forgets what a directory loaded.
    pub(crate) fn leave(&mut self, id: DirId) {
        self.repos.remove(&id);
    }

    /// Finds the enclosing repository, and follows its ignore files down to the root.
    fn enter_root(
        &self,
        tracer: &mut Tracer<'_, impl Platform>,
        root: &PathBuffer,
        scope: &mut Scope,
    ) -> Result<Option<Repo>, Error> {
        let root = root.root();
        let Some(layout) = Layout::around(tracer, root)? else { return Ok(None) };
        let prefix = below(root, layout.top.len());
        let mut repo = Repo::load(tracer, layout, prefix, self.repos.get(&DirId::ROOT))?;
        let index = repo.sparse_files(tracer.platform, prefix)?.unwrap_or_else(|| Arc::clone(&repo.index));
        let mut ignores = outer_ignores(tracer, &repo)?;
        let (mut dir_len, mut ignored) = (repo.layout.top.len(), false);
        while dir_len < root.len() && !ignored {
            let file = join(&root[..dir_len], IGNORE_FILE);
            unless_denied(tracer.look(&file, WatchWhen::Always))?;
            if let Some(text) = ignore_text(tracer, Some(Place::OutsideLink(&file)), &file, Some(&mut repo))? {
                ignores.push(&file, dir_len, &text);
            }
            dir_len = memchr::memchr(b'/', &root[dir_len + 1..]).map_or(root.len(), |slash| dir_len + 1 + slash);
            let line = ignores.deciding(&root[..dir_len], true, repo.config.ignore_case);
            ignored = line.is_some_and(|(_, pattern)| !pattern.negated);
        }
        // A root that git ignores and that holds nothing tracked is outside git. The repository stays loaded and
        // watched, because that can change.
        if !ignored || index.tracked.has_below(prefix) {
            scope.adopt(DirId::ROOT, &repo);
            scope.ignores = ignores;
            if ignored && self.gitignore {
                scope.class = Class::Ignored;
            }
        }
        Ok(Some(repo))
    }

    /// Applies rule 5, and descends into a submodule.
    fn enter_child(
        &self,
        tracer: &mut Tracer<'_, impl Platform>,
        id: DirId,
        path: &PathBuffer,
        parent: &Scope,
        markers: Markers,
        scope: &mut Scope,
    ) -> Result<Option<Repo>, Error> {
        scope.inherited = self.dir_class(parent, path);
        scope.class = scope.inherited;
        let decided = matches!(scope.class, Class::Control | Class::Forced | Class::Generated | Class::Nested);
        let Some((outer, tracked_path)) = self.index_of(parent, path).filter(|_| !decided) else { return Ok(None) };
        let tracked = &outer.tracked;
        let is_submodule = tracked.is_submodule(tracked_path);
        if !is_submodule && (!markers.git || tracked.contains(tracked_path) || tracked.has_below(tracked_path)) {
            return Ok(None);
        }
        match Layout::at(tracer, path.absolute(), WatchWhen::Always)? {
            Some(layout) if is_submodule => {
                let repo = Repo::load(tracer, layout, b"", self.repos.get(&id))?;
                scope.adopt(id, &repo);
                scope.ignores = outer_ignores(tracer, &repo)?;
                if scope.class == Class::Ignored {
                    scope.class = Class::Source;
                }
                return Ok(Some(repo));
            }
            Some(_) => scope.class = Class::Nested,
            // In a conflict a path can be a submodule on one side and a directory of files on the other.
            None if is_submodule && !tracked.has_below(tracked_path) => scope.class = Class::Nested,
            None => {}
        }
        Ok(None)
    }
}

/// Reads the user's excludes file and the repository's `info/exclude`, which takes precedence over it.
fn outer_ignores(tracer: &mut Tracer<'_, impl Platform>, repo: &Repo) -> Result<Ignores, Error> {
    let info = join(&repo.layout.common_dir, b"info");
    // A watch on the file reports nothing when its folder is moved, so the folder is watched too.
    unless_denied(tracer.look(&info, WatchWhen::WhilePresent))?;
    let mut ignores = Ignores::default();
    let mut read = |file: &[u8]| {
        let text = unless_denied(tracer.read(file, WatchWhen::Always))?;
        if let Some(text) = &text {
            ignores.push(file, repo.layout.top.len(), text);
        }
        // A file that exists and cannot be read, such as the null device, is not missing.
        Ok(text.is_some() || tracer.platform.stat(Place::Outside(file)) != Err(Fault::Absent))
    };
    for file in repo.config.excludes_file.iter().chain(&repo.config.fallback_excludes_file) {
        if read(file)? {
            break;
        }
    }
    read(&join(&info, b"exclude"))?;
    Ok(ignores)
}

/// Watches an ignore file itself if it has several hard links. A write through another link gives no event in this
/// directory, and the engine follows the links only of source, which an ignore file need not be.
fn watch_if_linked(
    tracer: &mut Tracer<'_, impl Platform>,
    place: Option<Place<'_>>,
    absolute: &[u8],
) -> Result<(), Error> {
    if place.is_some_and(|place| tracer.platform.stat(place).is_ok_and(|stat| stat.linked && !stat.is_symlink())) {
        unless_denied(tracer.look(absolute, WatchWhen::WhilePresent))?;
    }
    Ok(())
}

/// Returns the text of a `.gitignore`. It comes from the disk if a regular file is there, and otherwise from the index
/// of a sparse checkout.
fn ignore_text(
    tracer: &mut Tracer<'_, impl Platform>,
    place: Option<Place<'_>>,
    absolute: &[u8],
    repo: Option<&mut Repo>,
) -> Result<Option<Vec<u8>>, Error> {
    let on_disk = place.map_or(Ok(None), |place| unless_denied(tracer.read_untraced(place, absolute)))?;
    match (on_disk, repo) {
        (None, Some(repo)) => repo.absent_ignore(tracer.platform, below(absolute, repo.layout.top.len())),
        (on_disk, _) => Ok(on_disk),
    }
}
