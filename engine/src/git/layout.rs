//! Deciding, as git does, whether a `.git` is a repository, and where that keeps its files.

use super::questions::git_failed;
use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen};
use crate::path::{Printable, join};
use crate::platform::{Fault, GitCommand, Kind, Place, Platform, Stat};

/// `HEAD`, `commondir` and a `.git` file each hold one line. A larger file under such a name is not git's.
const MAX_POINTER_FILE: u64 = 16 << 10;

/// Where one worktree and its repository are. Every path is absolute.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The worktree's top.
    pub(crate) top: Vec<u8>,
    /// The directory that holds this worktree's `HEAD` and index.
    pub(crate) git_dir: Vec<u8>,
    /// The directory that holds what linked worktrees share.
    pub(crate) common_dir: Vec<u8>,
    /// The git directory as the caller reached it, if that was through a symbolic link. An `includeIf "gitdir:…"`
    /// matches this spelling as well as the physical one.
    pub(super) git_dir_spelling: Option<Vec<u8>>,
    /// Whether the repository's ownership has been checked and allows git to be run on it.
    pub(super) is_trusted: bool,
}

/// What a directory has under the name `.git`.
pub(super) enum DotGit {
    /// There is no `.git`, or it is neither a file nor a repository.
    Nothing,
    /// There is a `.git` file that leads to no repository.
    Dangling,
    Repository(Layout),
}

impl Layout {
    /// Returns the repository that the `.git` in `dir` is or points to, with `dir` as its top.
    pub(crate) fn at(
        tracer: &mut Tracer<'_, impl Platform>,
        dir: &[u8],
        when: WatchWhen,
    ) -> Result<Option<Self>, Error> {
        Ok(match Self::probe(tracer, dir, when)? {
            DotGit::Repository(layout) => Some(layout),
            DotGit::Nothing | DotGit::Dangling => None,
        })
    }

    /// Examines the `.git` in `dir`.
    pub(super) fn probe(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8], when: WatchWhen) -> Result<DotGit, Error> {
        let marker = join(dir, b".git");
        match tracer.look(&marker, when)? {
            None | Some(Stat { kind: Kind::Other, .. }) => Ok(DotGit::Nothing),
            Some(Stat { kind: Kind::Directory, .. }) => {
                Ok(Self::of_git_dir(tracer, dir, marker)?.map_or(DotGit::Nothing, DotGit::Repository))
            }
            found => {
                let Some(git_dir) = pointer_target(tracer, dir, found)? else { return Ok(DotGit::Dangling) };
                tracer.look(&git_dir, WatchWhen::Always)?;
                Ok(Self::of_git_dir(tracer, dir, git_dir)?.map_or(DotGit::Dangling, DotGit::Repository))
            }
        }
    }

    /// Returns the layout of the repository at `git_dir`, if that has all that git requires of one.
    pub(super) fn of_git_dir(
        tracer: &mut Tracer<'_, impl Platform>,
        top: &[u8],
        git_dir: Vec<u8>,
    ) -> Result<Option<Self>, Error> {
        let head = join(&git_dir, b"HEAD");
        let found = tracer.look(&head, WatchWhen::Always)?;
        let is_link = tracer.platform.stat(Place::OutsideLink(&head)).is_ok_and(|stat| stat.is_symlink());
        if !is_link && !is_head(&line_of(tracer, &head, found)?) {
            return Ok(None);
        }
        let pointer = join(&git_dir, b"commondir");
        let found = tracer.look(&pointer, WatchWhen::WhilePresent)?;
        let shared = line_of(tracer, &pointer, found)?;
        let common_dir = if shared.is_empty() { git_dir.clone() } else { join(&git_dir, &shared) };
        for required in [&b"objects"[..], b"refs"] {
            if tracer.look(&join(&common_dir, required), WatchWhen::WhileMissing)?.is_none() {
                // `git worktree add` writes the pointer last, so its arrival may be what completes the repository.
                tracer.look(&pointer, WatchWhen::WhileMissing)?;
                return Ok(None);
            }
        }
        Ok(Some(Self { top: top.to_vec(), git_dir, common_dir, git_dir_spelling: None, is_trusted: false }))
    }

    /// Returns the physical paths of the git directory and the common directory.
    pub(crate) fn git_dirs(&self, platform: &mut impl Platform) -> Result<Vec<Vec<u8>>, Error> {
        let mut dirs = Vec::from_iter(physical(platform, &self.git_dir)?);
        if self.common_dir != self.git_dir {
            dirs.extend(physical(platform, &self.common_dir)?);
        }
        Ok(dirs)
    }

    /// Returns the physical git directories of the submodule at `dir`, unless they are below some `.git` as usual.
    pub(crate) fn unusual_git_dirs(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let marker = join(dir, b".git");
        let is_usual = match tracer.look(&marker, WatchWhen::WhilePresent)? {
            None => true,
            Some(Stat { kind: Kind::Directory, .. }) => {
                !tracer.platform.stat(Place::OutsideLink(&marker)).is_ok_and(|stat| stat.is_symlink())
            }
            found => pointer_target(tracer, dir, found)?
                .is_none_or(|target| target.split(|&byte| byte == b'/').any(|name| name == b".git")),
        };
        if !is_usual && let Some(layout) = Self::at(tracer, dir, WatchWhen::WhilePresent)? {
            return layout.git_dirs(tracer.platform);
        }
        Ok(Vec::new())
    }

    /// Returns the command that runs git with `arguments` on this repository, to learn about `subject`.
    ///
    /// Naming the git directory turns off git's own check of its ownership, so this fails unless ours has passed.
    pub(super) fn command(&self, subject: &[u8], arguments: &[&[u8]]) -> Result<GitCommand, Error> {
        if !self.is_trusted {
            let top = Printable(&self.top);
            let message = format!("the repository belongs to another user, and safe.directory does not list {top}");
            return Err(git_failed(subject, &message));
        }
        let top = [&self.top[..], b"/"].concat();
        let git_dir = self.git_dir_spelling.as_ref().unwrap_or(&self.git_dir);
        let place: [&[u8]; _] = [b"-C", &top, b"--git-dir", git_dir, b"--work-tree", &top];
        // A configured file monitor would be a program started on our behalf.
        let arguments = [&place[..], &[b"-c", b"core.fsmonitor=false"], arguments].concat();
        Ok(GitCommand { arguments: arguments.into_iter().map(<[u8]>::to_vec).collect(), takes_input: false })
    }
}

/// Resolves the links in an absolute path. Returns `None` if the path leads nowhere that this user can reach.
pub(super) fn physical(platform: &mut impl Platform, path: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    match platform.physical_path(path) {
        Ok(resolved) => Ok(Some(resolved)),
        Err(fault @ Fault::Transient(_)) => Err(Error::unreadable(path, fault)),
        Err(_) => Ok(None),
    }
}

/// Returns the path that the `.git` file in `dir` points to. `found` is that file's stat.
fn pointer_target(
    tracer: &mut Tracer<'_, impl Platform>,
    dir: &[u8],
    found: Option<Stat>,
) -> Result<Option<Vec<u8>>, Error> {
    let line = line_of(tracer, &join(dir, b".git"), found)?;
    Ok(line.strip_prefix(b"gitdir: ").map(|target| join(dir, target)))
}

/// Reads the one line of a small file whose stat is `found`. Anything but such a file gives an empty line.
fn line_of(tracer: &mut Tracer<'_, impl Platform>, path: &[u8], found: Option<Stat>) -> Result<Vec<u8>, Error> {
    if found.is_none_or(|stat| stat.size > MAX_POINTER_FILE) {
        return Ok(Vec::new());
    }
    let mut line = tracer.read_untraced(Place::Outside(path), path)?.unwrap_or_default();
    while line.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
    Ok(line)
}

/// Returns whether `line` names a branch or a commit, as the line in `HEAD` must.
fn is_head(line: &[u8]) -> bool {
    match line.strip_prefix(b"ref:") {
        Some(target) => target.trim_ascii_start().starts_with(b"refs/"),
        None => line.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)),
    }
}
