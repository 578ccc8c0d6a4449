//! Deciding, as git does, whether a repository may be trusted: it is this user's own, or `safe.directory` lists it.
//!
//! A repository's configuration can make git run programs, so git is never run on one that fails this check.

use super::config::{ConfigFile, MAX_INCLUDES, SAFE_DIRECTORY, with_home};
use super::layout::{Layout, physical};
use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen};
use crate::path::join;
use crate::platform::{Fault, Platform};

impl Layout {
    /// Checks the ownership of a repository that was found at `self.top`, and notes the result.
    pub(crate) fn with_trust_checked(self, tracer: &mut Tracer<'_, impl Platform>) -> Result<Self, Error> {
        let is_trusted = self.is_owned(tracer.platform)? || is_listed_as_safe(tracer, &self.top)?;
        Ok(Self { is_trusted, ..self })
    }

    fn is_owned(&self, platform: &mut impl Platform) -> Result<bool, Error> {
        let marker = join(&self.top, b".git");
        let mut paths = vec![self.top.clone()];
        if self.git_dir != self.top {
            if self.git_dir != marker {
                paths.push(physical(platform, &self.git_dir)?.unwrap_or_else(|| self.git_dir.clone()));
            }
            paths.push(marker);
        }
        for path in paths {
            match platform.is_owned_by_user(&path) {
                Ok(true) => {}
                Err(fault @ Fault::Transient(_)) => return Err(Error::unreadable(&path, fault)),
                Ok(false) | Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// Returns whether `safe.directory` allows `dir`. Only the system's, the user's and the environment's settings count.
fn is_listed_as_safe(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8]) -> Result<bool, Error> {
    let environment = tracer.platform.git_environment().clone();
    let mut entries = Vec::new();
    let mut includes_left = MAX_INCLUDES;
    for file in ConfigFile::read_global(tracer, &environment)?.into_iter().chain([ConfigFile::of(&environment)]) {
        collect_entries(tracer, file, &mut includes_left, &mut entries)?;
    }
    // An empty entry takes back all those before it.
    for entry in entries.iter().rev().take_while(|entry| !entry.is_empty()) {
        if entry == b"*" {
            return Ok(true);
        }
        let entry = with_home(entry, &environment);
        if !entry.starts_with(b"/") {
            continue;
        }
        let is_match = match entry.strip_suffix(b"/*") {
            Some(above) => physical(tracer.platform, above)?.is_some_and(|above| dir.starts_with(&join(&above, b""))),
            None => physical(tracer.platform, &entry)?.is_some_and(|listed| listed == dir),
        };
        if is_match {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Appends a file's `safe.directory` entries in order, with those of its includes. Git has no repository yet when it
/// reads them, so no conditional include applies.
fn collect_entries(
    tracer: &mut Tracer<'_, impl Platform>,
    mut file: ConfigFile,
    includes_left: &mut usize,
    entries: &mut Vec<Vec<u8>>,
) -> Result<(), Error> {
    for (key, value) in std::mem::take(&mut file.settings) {
        let value = value.unwrap_or_default();
        if key == SAFE_DIRECTORY {
            entries.push(value);
        } else if key == b"include.path" && *includes_left > 0 {
            *includes_left -= 1;
            let path = file.included_path(&value, tracer.platform.git_environment());
            let included = ConfigFile::read(tracer, &path, WatchWhen::Always)?;
            collect_entries(tracer, included, includes_left, entries)?;
        }
    }
    Ok(())
}
