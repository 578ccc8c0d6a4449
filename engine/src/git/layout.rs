//! Deciding, as git does, whether a `.git` is a repository, and where that keeps its files.

use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen, unless_denied};
use crate::path::{join, parent};
use crate::platform::{Kind, Place, Platform, Stat};
use crate::time::Now;

/// `HEAD`, `commondir` and a `.git` file hold one line. Something larger under such a name is not git's.
const MAX_POINTER_FILE: u64 = 16 << 10;

/// Absolute paths.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The worktree's top.
    pub(crate) top: Vec<u8>,
    /// Holds this worktree's `HEAD` and index.
    pub(crate) git_dir: Vec<u8>,
    /// Holds what linked worktrees share.
    pub(crate) common_dir: Vec<u8>,
}

impl Layout {
    /// The repository whose top is `dir`, if there is one.
    pub(crate) fn at(
        tracer: &mut Tracer<'_, impl Platform>,
        dir: &[u8],
        when: WatchWhen,
    ) -> Result<Option<Self>, Error> {
        let marker = join(dir, b".git");
        let git_dir = match tracer.look(&marker, when)? {
            None => return Ok(None),
            Some(Stat { kind: Kind::Directory, .. }) => marker,
            found => {
                let pointer = line_of(tracer, &marker, found)?;
                let Some(target) = pointer.strip_prefix(b"gitdir: ") else { return Ok(None) };
                let git_dir = join(dir, target);
                tracer.look(&git_dir, WatchWhen::Always)?;
                git_dir
            }
        };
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
                // `git worktree add` writes the pointer last.
                tracer.look(&pointer, WatchWhen::WhileMissing)?;
                return Ok(None);
            }
        }
        Ok(Some(Self { top: dir.to_vec(), git_dir, common_dir }))
    }

    /// The worktree that holds the root, if one does. Like git's, the search stays on the root's filesystem.
    pub(crate) fn around(tracer: &mut Tracer<'_, impl Platform>, root: &[u8]) -> Result<Option<Self>, Error> {
        if let Some(layout) = Self::at(tracer, root, WatchWhen::WhilePresent)? {
            return Ok(Some(layout));
        }
        let (own_device, mut inner) = (device_of(tracer, root)?, root);
        while let Some(dir) = parent(inner) {
            if inner.ends_with(b"/.git") || device_of(tracer, dir)? != own_device {
                break;
            }
            if let Some(layout) = unless_denied(Self::at(tracer, dir, WatchWhen::WhilePresent))? {
                return Ok(Some(layout));
            }
            inner = dir;
        }
        Ok(None)
    }
}

/// The top of the worktree that holds the absolute path `dir`, if one does. The platform should not watch.
pub fn worktree_top(platform: &mut impl Platform, dir: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let layout = Layout::around(&mut Tracer::new(platform, Now::default()), dir.strip_suffix(b"/").unwrap_or(dir))?;
    Ok(layout.map(|layout| if layout.top.is_empty() { b"/".to_vec() } else { layout.top }))
}

fn device_of(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8]) -> Result<u64, Error> {
    tracer.platform.stat(Place::Outside(dir)).map(|stat| stat.device).map_err(|fault| Error::unreadable(dir, fault))
}

/// The one line of a small file that was just looked at. Anything else gives an empty line.
fn line_of(tracer: &mut Tracer<'_, impl Platform>, path: &[u8], found: Option<Stat>) -> Result<Vec<u8>, Error> {
    if found.is_none_or(|stat| stat.size > MAX_POINTER_FILE) {
        return Ok(Vec::new());
    }
    let mut line = tracer.read_untraced(Place::Outside(path), path)?.unwrap_or_default();
    while line.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
    Ok(line)
}

fn is_head(line: &[u8]) -> bool {
    match line.strip_prefix(b"ref:") {
        Some(target) => target.trim_ascii_start().starts_with(b"refs/"),
        None => line.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)),
    }
}
