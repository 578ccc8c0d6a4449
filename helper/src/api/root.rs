//! Naming a root, so that every spelling of it gives the same path.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::io::ErrorKind as IoKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use treewake_engine::{Discovery, Explainer, Policy, discover_worktree};
use treewake_platform::{DirectoryId, GitVariables, System, SystemOptions};

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::json::Bytes;

/// The most symbolic links that are followed in one path, which is as many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The physical path of a directory whose source is wanted. It need not exist any more.
///
/// Two roots are equal if their physical paths are, however each was named.
#[derive(Clone)]
pub struct Root {
    path: PathBuf,
    /// The path by which the caller named the root, if that leads through a symbolic link. Git matches the conditions
    /// of includes against it.
    spelling: Option<PathBuf>,
    /// The directory whose repository names this root in `core.worktree`. A search from the root may not find that.
    repository_dir: Option<PathBuf>,
}

impl Root {
    /// Resolves a path. A missing one is resolved through its nearest existing ancestor.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        if given.as_os_str().is_empty() {
            return Err(Error::new(ErrorKind::Usage, "the root is an empty string; name a directory, or leave it out"));
        }
        let path = treewake_platform::spelled_as_on_disk(physical(given, |_| true)?);
        Ok(Self::at(path).spelled(as_the_shell_spells(given)))
    }

    /// Returns the top of the git worktree that holds the current directory, or else the current directory.
    pub fn enclosing() -> Result<Self> {
        Self::enclosing_at(".")
    }

    /// Returns the top of the git worktree that holds `dir`, or else `dir` itself.
    ///
    /// The worktree is found as git finds it. `GIT_CEILING_DIRECTORIES`, `core.worktree` and `core.bare` count, and
    /// another user's repository is found only if `safe.directory` lists it. The search ends at any `.git` file, and
    /// one that points nowhere still marks the top.
    pub fn enclosing_at(dir: impl AsRef<Path>) -> Result<Self> {
        let here = Self::new(dir)?;
        let found = discover_worktree(&mut here.open(&SystemOptions::default())?, here.bytes());
        let Some(Discovery { top, repository_dir }) = found.map_err(Error::engine)? else { return Ok(here) };
        let top = PathBuf::from(OsString::from_vec(top));
        let depth = here.path.strip_prefix(&top).map_or(0, |below| below.components().count());
        let spelling = here.spelling.as_deref().and_then(|spelling| spelling.ancestors().nth(depth));
        let root = Self::at(top).spelled(spelling.map(Path::to_owned));
        Ok(Self { repository_dir: repository_dir.map(|dir| OsString::from_vec(dir).into()), ..root })
    }

    fn at(path: PathBuf) -> Self {
        Self { path, spelling: None, repository_dir: None }
    }

    /// Keeps `spelling` if it is another way to this root.
    fn spelled(mut self, spelling: Option<PathBuf>) -> Self {
        let leads_here = |spelling: &PathBuf| physical(spelling, |_| true).is_ok_and(|path| path == self.path);
        self.spelling = spelling.filter(|spelling| *spelling != self.path && leads_here(spelling));
        self
    }

    /// Returns the top of the worktree that has this root as a submodule, if one does.
    pub fn superproject(&self) -> Result<Option<Self>> {
        let Some(parent) = self.path.parent() else { return Ok(None) };
        if self.path.join(".git").symlink_metadata().is_err() {
            return Ok(None);
        }
        let outer = Self::enclosing_at(parent)?;
        let Ok(path) = self.path.strip_prefix(outer.path()) else { return Ok(None) };
        let components: Vec<_> = path.iter().map(OsStrExt::as_bytes).collect();
        let system = outer.open(&SystemOptions::default())?;
        let mut explainer = Explainer::new(system, outer.bytes(), Policy::default(), None);
        Ok(explainer.is_submodule(&components).map_err(Error::engine)?.then_some(outer))
    }

    /// Returns the variables under which git is run for a caller that named the root in this way.
    pub(crate) fn git_variables(&self) -> BTreeMap<String, Bytes> {
        let mut variables = GitVariables::default();
        variables.note_route(self.spelling.as_deref(), self.repository_dir.as_deref());
        variables.values().iter().map(|(name, value)| (name.clone(), Bytes::of(value.as_bytes()))).collect()
    }

    /// Returns the absolute path, with no symbolic link in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes a path from stored state as it is, whatever is at that path now.
    pub(crate) fn stored(path: &[u8]) -> Self {
        Self::at(OsString::from_vec(path.to_vec()).into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.path.as_os_str().as_bytes()
    }

    /// Opens the root for the engine.
    pub(crate) fn open(&self, options: &SystemOptions) -> Result<System> {
        let mut options = options.clone();
        options.git.note_route(self.spelling.as_deref(), self.repository_dir.as_deref());
        System::open(self.bytes(), &options).map_err(|error| self.failed(&error))
    }

    /// Identifies the directory that is at the root's path now.
    pub(crate) fn directory(&self) -> Result<DirectoryId> {
        DirectoryId::of(&self.path).map_err(|error| self.failed(&error))
    }

    /// Puts a failure to open the root into words.
    fn failed(&self, error: &std::io::Error) -> Error {
        let root = shown(&self.path);
        let bad = |why| Error::new(ErrorKind::BadRoot, format!("{root} {why}; name an existing directory as the root"));
        let described = match error.kind() {
            IoKind::NotFound => bad("does not exist"),
            IoKind::NotADirectory => bad("is not a directory"),
            IoKind::InvalidFilename => bad("is too long a path"),
            IoKind::PermissionDenied => Error::new(
                ErrorKind::Unreadable,
                format!("cannot read {root}: permission denied; give this user read access"),
            ),
            _ => Error::io(format_args!("open {root}"), error),
        };
        described.with_path(&self.path).with_source(error)
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Root").field(&self.path).finish()
    }
}

impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for Root {}

impl PartialOrd for Root {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Root {
    fn cmp(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }
}

impl Hash for Root {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

/// Returns the path that a shell would have in `$PWD` after `cd` to `path`, with its symbolic links left in.
fn as_the_shell_spells(path: &Path) -> Option<PathBuf> {
    let start = if path.is_absolute() { PathBuf::new() } else { std::env::var_os("PWD")?.into() };
    physical(&start.join(path), |_| false).ok()
}

pub(crate) fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().map_err(|error| {
        Error::new(ErrorKind::BadRoot, format!("cannot find the current directory: {error}; give an absolute path"))
            .with_source(&error)
    })
}

/// Makes a path absolute, and resolves each link in it for which `follows` holds.
pub(crate) fn physical(path: &Path, follows: impl Fn(&Path) -> bool) -> Result<PathBuf> {
    let mut resolved = if path.is_absolute() { PathBuf::new() } else { current_dir()? };
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut components = rest.components();
        match components.next() {
            None => return Ok(resolved),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = resolved.pop(),
            Some(component) => resolved.push(component),
        }
        rest = components.as_path().to_owned();
        if follows(&resolved)
            && let Ok(target) = resolved.read_link()
        {
            links += 1;
            if links > MAX_LINKS {
                let message = format!("{} leads into a loop of symbolic links; name the directory itself", shown(path));
                return Err(Error::new(ErrorKind::BadRoot, message).with_path(path));
            }
            resolved.pop();
            rest = target.join(rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_spelling_gives_one_root() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("real/sub")).unwrap();
        for (link, target) in [("alias", "real/sub"), ("dangling", "alias/gone"), ("loop", "loop")] {
            symlink(target, top.join(link)).unwrap();
        }
        let resolved = |path: &str| Root::new(top.join(path)).map(|root| root.path).map_err(|error| error.kind());
        for spelling in ["real", "real/", "./real/sub/..", "alias/..", "alias/missing/../.."] {
            assert_eq!(resolved(spelling), Ok(top.join("real")), "{spelling}");
        }
        assert_eq!(resolved("dangling/deeper"), Ok(top.join("real/sub/gone/deeper")));
        assert_eq!(resolved("loop"), Err(ErrorKind::BadRoot));
        assert_eq!(Root::new("").unwrap_err().kind(), ErrorKind::Usage);
    }
}
