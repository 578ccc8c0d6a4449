//! Working out a directory's scope, from its parent's and from what it holds.

use std::sync::Arc;

use super::ignore::{Ignores, Matching};
use super::scope::IGNORE_FILE;
use super::{Class, IndexLookup, Markers, Rules, Scope};
use crate::error::Error;
use crate::git::{Asker, Index, Layout, Repo, Surroundings};
use crate::inputs::{Tracer, WatchWhen, unless_denied};
use crate::path::{PathBuffer, join};
use crate::platform::{Fault, Place, Platform};
use crate::tree::DirId;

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
    /// Works out the scope of the directory at `path`. Only the root has no `parent`.
    ///
    /// After an error no verdict has changed. [`Error::GitPending`] means that the call is to be made again once
    /// [`Self::awaits_git`] no longer holds.
    pub(crate) fn enter(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        id: DirId,
        path: &mut PathBuffer,
        parent: Option<&Scope>,
        markers: Markers,
    ) -> Result<Entered, Error> {
        let mut questions = std::mem::take(&mut self.questions);
        let result = self.load(&mut Loader { tracer, asker: questions.begin(id), id }, path, parent, markers);
        questions.end(id, result.as_ref().err());
        self.questions = questions;
        result
    }

    /// Forgets what a directory loaded, and what it has asked git.
    pub(crate) fn leave(&mut self, id: DirId) {
        self.repos.remove(&id);
        self.questions.forget(id);
    }

    fn load(
        &mut self,
        loader: &mut Loader<'_, '_, impl Platform>,
        path: &mut PathBuffer,
        parent: Option<&Scope>,
        markers: Markers,
    ) -> Result<Entered, Error> {
        let mut scope = parent.cloned().unwrap_or_default();
        scope.builds_here = markers.build_manifest || parent.is_none();
        let mut repo = match parent {
            None => self.load_root(loader, path.root(), &mut scope)?,
            Some(parent) => self.load_child(loader, path, parent, markers, &mut scope)?,
        };
        let owner = scope.repo.as_ref().and_then(|repo| repo.owner);
        let mut in_force = owner.and_then(|owner| repo.as_mut().or_else(|| self.repos.get_mut(&owner)));
        if let Some(repo) = &mut in_force {
            scope.sparse_files = repo.sparse_files(&mut loader.asker, loader.tracer.now, path.absolute())?;
        }
        if !self.gitignore {
            scope.ignores = Ignores::default();
        } else if scope.class == Class::Source {
            path.push(IGNORE_FILE);
            let loaded = match self.assumed.get(path.relative()) {
                Some(Some(text)) => loader.ignore_text(&mut scope.ignores, path.absolute(), text.clone()),
                _ => loader.own_ignore_file(&mut scope.ignores, path, markers, in_force),
            };
            path.pop();
            loaded?;
        }
        // Nothing is tracked below a nested directory, but the gitlink of an empty submodule would seem to be.
        let closed = scope.class == Class::Nested && !self.is_forced_below(path);
        let prefix_len = repo.as_ref().map_or(0, |repo| path.absolute().len() - repo.layout.top.len());
        let new_index = repo.as_ref().map(|repo| Arc::clone(&repo.index));
        let old = match repo {
            Some(repo) => self.repos.insert(loader.id, repo),
            None => self.repos.remove(&loader.id),
        };
        let indexes = old.map(|old| old.index).zip(new_index).filter(|(old, new)| !Arc::ptr_eq(old, new));
        Ok(Entered { scope, closed, indexes, prefix_len })
    }

    /// Finds the enclosing repository, and follows its ignore files down to the root.
    fn load_root(
        &self,
        loader: &mut Loader<'_, '_, impl Platform>,
        root: &[u8],
        scope: &mut Scope,
    ) -> Result<Option<Repo>, Error> {
        let layout = match Surroundings::of(loader.tracer, root)? {
            Surroundings::None => return Ok(None),
            Surroundings::Worktree(layout) => layout,
            Surroundings::NoWorktree(layout) => {
                // The worktrees that are kept beside a bare repository are each a root of their own.
                let git_dirs = unusual_dirs(layout.git_dirs(loader.tracer.platform)?, root);
                scope.adopt_without_index(git_dirs, layout.top == root);
                return Ok(None);
            }
        };
        let mut repo = Repo::load(loader.tracer, &mut loader.asker, layout, root, self.repos.get(&DirId::ROOT))?;
        let sparse_files = repo.sparse_files(&mut loader.asker, loader.tracer.now, root)?;
        let git_dirs = loader.git_dirs(&repo, root)?;
        let mut ignores = loader.outer_ignores(&repo)?;
        let mut dir_len = repo.layout.top.len();
        let mut is_ignored = false;
        while dir_len < root.len() && !is_ignored {
            let file = join(&root[..dir_len], IGNORE_FILE);
            unless_denied(loader.tracer.look(&file, WatchWhen::Always))?;
            loader.ignore_file(&mut ignores, &file, Some(Place::OutsideLink(&file)), Some(&mut repo))?;
            dir_len = memchr::memchr(b'/', &root[dir_len + 1..]).map_or(root.len(), |slash| dir_len + 1 + slash);
            let line = ignores.deciding(&root[..dir_len], true, Matching::of(&repo));
            is_ignored = line.is_some_and(|(_, pattern)| !pattern.negated);
        }
        if is_ignored && !sparse_files.as_ref().unwrap_or(&repo.index).tracked.has_below(&repo.index_path(root)) {
            // Such a root is outside git. The repository stays loaded and watched, because that can change.
            scope.adopt_without_index(git_dirs, false);
        } else {
            scope.adopt(DirId::ROOT, &repo, git_dirs);
            scope.ignores = ignores;
            if is_ignored && self.gitignore {
                scope.class = Class::Ignored;
            }
        }
        Ok(Some(repo))
    }

    /// Applies rule 5, and descends into a submodule.
    fn load_child(
        &self,
        loader: &mut Loader<'_, '_, impl Platform>,
        path: &PathBuffer,
        parent: &Scope,
        markers: Markers,
        scope: &mut Scope,
    ) -> Result<Option<Repo>, Error> {
        scope.inherited = self.dir_class(parent, path);
        scope.class = scope.inherited;
        let is_decided = matches!(scope.class, Class::Control | Class::Forced | Class::Generated | Class::Nested);
        if is_decided || !parent.repo.as_ref().is_some_and(|repo| repo.excludes_nested) {
            return Ok(None);
        }
        let lookup = self.index_of(parent, path);
        let is_submodule = lookup.is_some_and(IndexLookup::is_submodule);
        let has_below = || lookup.is_some_and(IndexLookup::has_below);
        if !is_submodule && (!markers.git || lookup.is_some_and(IndexLookup::is_tracked) || has_below()) {
            return Ok(None);
        }
        match Layout::at(loader.tracer, path.absolute(), WatchWhen::Always)? {
            Some(layout) if is_submodule => {
                let layout = layout.with_trust_checked(loader.tracer)?;
                let previous = self.repos.get(&loader.id);
                let repo = Repo::load(loader.tracer, &mut loader.asker, layout, path.absolute(), previous)?;
                scope.adopt(loader.id, &repo, loader.git_dirs(&repo, path.absolute())?);
                scope.ignores = loader.outer_ignores(&repo)?;
                if scope.class == Class::Ignored {
                    scope.class = Class::Source;
                }
                return Ok(Some(repo));
            }
            Some(_) => scope.class = Class::Nested,
            // In a conflict a path can be a submodule on one side and a directory of files on the other.
            None if is_submodule && !has_below() => scope.class = Class::Nested,
            None => {}
        }
        Ok(None)
    }
}

/// Reads the files and asks the questions that one directory's scope depends on.
struct Loader<'a, 'p, P> {
    tracer: &'a mut Tracer<'p, P>,
    asker: Asker<'a>,
    id: DirId,
}

impl<P: Platform> Loader<'_, '_, P> {
    /// Returns the git directories below `dir` that rule 1 would miss by name: a repository's own, and its submodules'.
    /// A submodule's may be anywhere, so it has to be known before the submodule is entered.
    fn git_dirs(&mut self, repo: &Repo, dir: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let mut git_dirs = repo.layout.git_dirs(self.tracer.platform)?;
        for submodule in repo.submodules() {
            let found = unless_denied(Layout::unusual_git_dirs(self.tracer, &submodule).map(Some))?;
            git_dirs.extend(found.unwrap_or_default());
        }
        Ok(unusual_dirs(git_dirs, dir))
    }

    /// Reads the user's excludes file and the repository's `info/exclude`, which takes precedence over it.
    fn outer_ignores(&mut self, repo: &Repo) -> Result<Ignores, Error> {
        let info = join(&repo.layout.common_dir, b"info");
        // A watch on the file reports nothing when its folder is moved, so the folder is watched too.
        unless_denied(self.tracer.look(&info, WatchWhen::WhilePresent))?;
        let mut ignores = Ignores::default();
        for file in repo.config.excludes_file.iter().chain(&repo.config.fallback_excludes_file) {
            if self.outer_ignore_file(&mut ignores, file, repo)? {
                break;
            }
        }
        self.outer_ignore_file(&mut ignores, &join(&info, b"exclude"), repo)?;
        Ok(ignores)
    }

    /// Puts an ignore file that applies to the whole worktree in force, and returns whether it exists.
    fn outer_ignore_file(&mut self, ignores: &mut Ignores, file: &[u8], repo: &Repo) -> Result<bool, Error> {
        match unless_denied(self.tracer.read(file, WatchWhen::Always))? {
            Some(text) => ignores.load(self.tracer, &mut self.asker, file, repo.layout.top.len(), text).map(|()| true),
            // A file that exists and cannot be read, such as the null device, is not missing.
            None => Ok(self.tracer.platform.stat(Place::Outside(file)) != Err(Fault::Absent)),
        }
    }

    /// Puts the `.gitignore` of the directory that is being entered in force. `file` is its path.
    fn own_ignore_file(
        &mut self,
        ignores: &mut Ignores,
        file: &PathBuffer,
        markers: Markers,
        repo: Option<&mut Repo>,
    ) -> Result<(), Error> {
        if !markers.ignore_file {
            return self.ignore_file(ignores, file.absolute(), None, repo);
        }
        let place = Place::Inside(file.relative());
        // A write through another hard link gives no event in this directory, and the engine follows the links only of
        // source, which an ignore file need not be.
        if self.tracer.platform.stat(place).is_ok_and(|stat| stat.linked && !stat.is_symlink()) {
            unless_denied(self.tracer.look(file.absolute(), WatchWhen::WhilePresent))?;
        }
        self.ignore_file(ignores, file.absolute(), Some(place), repo)
    }

    /// Puts the `.gitignore` with the absolute path `file` in force. Its text comes from `place` if a regular file is
    /// there, and otherwise from the index of a sparse checkout.
    fn ignore_file(
        &mut self,
        ignores: &mut Ignores,
        file: &[u8],
        place: Option<Place<'_>>,
        repo: Option<&mut Repo>,
    ) -> Result<(), Error> {
        let mut text = None;
        if let Some(place) = place {
            text = unless_denied(self.tracer.read_untraced(place, file))?;
        }
        if let (None, Some(repo)) = (&text, repo) {
            text = repo.absent_ignore(&mut self.asker, self.tracer.now, file)?;
        }
        text.map_or(Ok(()), |text| self.ignore_text(ignores, file, text))
    }

    /// Puts `text` in force as the `.gitignore` with the absolute path `file`.
    fn ignore_text(&mut self, ignores: &mut Ignores, file: &[u8], text: Vec<u8>) -> Result<(), Error> {
        ignores.load(self.tracer, &mut self.asker, file, file.len() - IGNORE_FILE.len() - 1, text)
    }
}

/// Keeps those of `git_dirs` that are below `dir` and not within a `.git`, which rule 1 excludes by its name.
fn unusual_dirs(mut git_dirs: Vec<Vec<u8>>, dir: &[u8]) -> Vec<Vec<u8>> {
    git_dirs.retain(|git_dir| match git_dir.strip_prefix(dir) {
        Some(rest @ [b'/', ..]) => rest.split(|&byte| byte == b'/').all(|name| name != b".git"),
        _ => false,
    });
    git_dirs
}
