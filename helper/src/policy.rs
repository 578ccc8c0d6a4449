//! The user's say in what is source.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};

/// What is source. By default: what git tracks or would add, less well-known build, dependency and cache directories.
#[derive(Clone, Debug, Default)]
pub struct Policy(pub(crate) treewake_engine::Policy);

impl Policy {
    /// The default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Excludes what a glob matches, even if git tracks it. The syntax is gitignore's, from the root.
    pub fn exclude(mut self, glob: impl AsRef<OsStr>) -> Result<Self> {
        self.0.exclude(glob.as_ref().as_bytes()).map_err(Error::engine)?;
        Ok(self)
    }

    /// Makes what a glob matches source, even inside an excluded directory. The glob is anchored at the root, and may
    /// not begin with `**`.
    pub fn force_include(mut self, glob: impl AsRef<OsStr>) -> Result<Self> {
        self.0.force_include(glob.as_ref().as_bytes()).map_err(Error::engine)?;
        Ok(self)
    }

    /// Whether built-in names such as `target` and `node_modules` are excluded.
    #[must_use]
    pub fn builtin(mut self, on: bool) -> Self {
        self.0.builtin = on;
        self
    }

    /// Whether what git ignores is excluded.
    #[must_use]
    pub fn gitignore(mut self, on: bool) -> Self {
        self.0.gitignore = on;
        self
    }
}
