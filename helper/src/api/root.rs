//! Naming a root, so that every spelling of it gives the same path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind as IoKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use treewake_engine::{Explainer, Policy};
use treewake_platform::{DirectoryId, GitVariables, System, SystemOptions};

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::json::Bytes;

/// The most symbolic links that are followed in one path, which is as many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The physical path of a directory whose source is wanted. It need not exist any more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Root(PathBuf);

impl Root {
    /// Resolves a path. A missing one is resolved through its nearest existing ancestor.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        match path.as_ref() {
            path if path.as_os_str().is_empty() => {
                Err(Error::new(ErrorKind::Usage, "the root is an empty string; name a directory, or leave it out"))
            }
            path => physical(path, |_| true).map(treewake_platform::as_spelt).map(Self),
        }
    }

    /// Returns the top of the git worktree that holds the current directory, or else the current directory.
    pub fn enclosing() -> Result<Self> {
        Self::enclosing_at(current_dir()?)
    }

    /// Returns the top of the git worktree that holds `dir`, or else `dir` itself.
    pub fn enclosing_at(dir: impl AsRef<Path>) -> Result<Self> {
        let here = Self::new(dir)?;
        let top = treewake_engine::worktree_top(&mut here.open(&SystemOptions::default())?, here.bytes());
        Ok(top.map_err(Error::engine)?.map_or(here, |top| Self(OsString::from_vec(top).into())))
    }

    /// Returns the top of the worktree that has this root as a submodule, if one does.
    pub fn superproject(&self) -> Result<Option<Self>> {
        let Some(parent) = self.0.parent() else { return Ok(None) };
        if self.0.join(".git").symlink_metadata().is_err() {
            return Ok(None);
        }
        let outer = Self::enclosing_at(parent)?;
        let Ok(path) = self.0.strip_prefix(outer.path()) else { return Ok(None) };
        let components: Vec<_> = path.iter().map(OsStrExt::as_bytes).collect();
        let system = outer.open(&SystemOptions::default())?;
        let mut explainer = Explainer::new(system, outer.bytes(), Policy::default(), None);
        Ok(explainer.is_submodule(&components).map_err(Error::engine)?.then_some(outer))
    }

    /// Returns the variables under which git is run for a caller that named the root in this way.
    #[allow(dead_code)]
    pub(crate) fn git_variables(&self) -> BTreeMap<String, Bytes> {
        GitVariables::default().0.into_iter().map(|(name, value)| (name, Bytes::of(value.as_bytes()))).collect()
    }

    /// Returns the absolute path, with no symbolic link in it.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Takes a path from stored state as it is, whatever is at that path now.
    pub(crate) fn stored(path: &[u8]) -> Self {
        Self(OsString::from_vec(path.to_vec()).into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }

    /// Opens the root for the engine.
    pub(crate) fn open(&self, options: &SystemOptions) -> Result<System> {
        System::open(self.bytes(), options).map_err(|error| self.failed(&error))
    }

    /// Identifies the directory that is at the root's path now.
    pub(crate) fn directory(&self) -> Result<DirectoryId> {
        DirectoryId::of(&self.0).map_err(|error| self.failed(&error))
    }

    /// Puts a failure to open the root into words.
    fn failed(&self, error: &std::io::Error) -> Error {
        let root = shown(&self.0);
        let bad = |why| Error::new(ErrorKind::BadRoot, format!("{root} {why}; name an existing directory as the root"));
        match error.kind() {
            IoKind::NotFound => bad("does not exist"),
            IoKind::NotADirectory => bad("is not a directory"),
            IoKind::InvalidFilename => bad("is too long a path"),
            IoKind::PermissionDenied => Error::new(
                ErrorKind::Unreadable,
                format!("cannot read {root}: permission denied; give this user read access"),
            ),
            _ => Error::io(format_args!("open {root}"), error),
        }
    }
}

pub(crate) fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().map_err(|error| {
        Error::new(ErrorKind::BadRoot, format!("cannot find the current directory: {error}; give an absolute path"))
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
                return Err(Error::new(ErrorKind::BadRoot, message));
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
        let resolved = |path: &str| Root::new(top.join(path)).map(|root| root.0).map_err(|error| error.kind());
        for spelling in ["real", "real/", "./real/sub/..", "alias/..", "alias/missing/../.."] {
            assert_eq!(resolved(spelling), Ok(top.join("real")), "{spelling}");
        }
        assert_eq!(resolved("dangling/deeper"), Ok(top.join("real/sub/gone/deeper")));
        assert_eq!(resolved("loop"), Err(ErrorKind::BadRoot));
        assert_eq!(Root::new("").unwrap_err().kind(), ErrorKind::Usage);
    }
}
