//! The policy: the four choices that a user makes about what is source.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use crate::api::error::{Error, Result};
use crate::api::json::Bytes;
use crate::api::shell::quoted;

/// Decides what is source. By default that is what git tracks or would add, apart from well-known build, dependency and
/// cache directories.
#[derive(Clone, Debug, Default)]
pub struct Policy(pub(crate) treewake_engine::Policy);

impl Policy {
    /// Returns the default policy.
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

    /// Sets whether built-in names such as `target` and `node_modules` are excluded.
    #[must_use]
    pub fn builtin(mut self, on: bool) -> Self {
        self.0.builtin = on;
        self
    }

    /// Sets whether what git ignores is excluded.
    #[must_use]
    pub fn gitignore(mut self, on: bool) -> Self {
        self.0.gitignore = on;
        self
    }
}

/// A policy as it is stored and compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredPolicy {
    exclude: Vec<Bytes>,
    force_include: Vec<Bytes>,
    builtin: bool,
    gitignore: bool,
}

impl StoredPolicy {
    pub(crate) fn of(Policy(policy): &Policy) -> Self {
        Self {
            exclude: policy.excludes().map(Bytes::of).collect(),
            force_include: policy.force_includes().map(Bytes::of).collect(),
            builtin: policy.builtin,
            gitignore: policy.gitignore,
        }
    }

    /// Parses the stored globs back into a policy.
    pub(crate) fn policy(&self) -> Result<Policy> {
        let policy = Policy::new().builtin(self.builtin).gitignore(self.gitignore);
        let policy = self.exclude.iter().map(Bytes::as_os_str).try_fold(policy, Policy::exclude)?;
        self.force_include.iter().map(Bytes::as_os_str).try_fold(policy, Policy::force_include)
    }

    /// Returns the command-line flags that give this policy, for use in messages.
    pub(crate) fn flags(&self) -> String {
        let mut flags = Vec::new();
        for glob in &self.exclude {
            flags.push(format!("--exclude {}", quoted(glob.as_os_str())));
        }
        for glob in &self.force_include {
            flags.push(format!("--force-include {}", quoted(glob.as_os_str())));
        }
        if !self.builtin {
            flags.push("--no-builtin".into());
        }
        if !self.gitignore {
            flags.push("--no-gitignore".into());
        }
        if flags.is_empty() { "the default".into() } else { flags.join(" ") }
    }
}
