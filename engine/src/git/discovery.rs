//! Searching upwards from a directory for its repository and that repository's worktree, as git does.
//!
//! The same search finds the root when none is given, and the repository around a root that is.

use super::config::ConfigFile;
use super::config_text::{is_true, last_value};
use super::format::Format;
use super::layout::{DotGit, Layout, physical};
use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen};
use crate::path::{join, parent};
use crate::platform::{Fault, Place, Platform};
use crate::time::Now;

/// Where a search ended.
enum Found {
    Nothing,
    /// The directory with this path has a `.git` file that leads nowhere.
    Dangling(Vec<u8>),
    /// There is a repository. Its layout's `top` is the directory at which it was found.
    Repository {
        layout: Layout,
        /// The top of its worktree, unless it has none.
        worktree: Option<Vec<u8>>,
    },
}

/// The worktree that a directory belongs to.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The absolute path of the worktree's top.
    pub top: Vec<u8>,
    /// The directory at which the repository was found, if its `core.worktree` leads elsewhere from there.
    pub repository_dir: Option<Vec<u8>>,
}

/// Finds the worktree that git would work on in the absolute path `dir`. The platform should not watch.
///
/// A linked worktree whose repository is gone is still found, so that its helper can be reached.
pub fn discover_worktree(platform: &mut impl Platform, dir: &[u8]) -> Result<Option<Discovery>, Error> {
    let spelled = |path: Vec<u8>| if path.is_empty() { b"/".to_vec() } else { path };
    let found = search(&mut Tracer::new(platform, Now::default()), dir.strip_suffix(b"/").unwrap_or(dir))?;
    Ok(match found {
        // Another user's stray file, such as one in `/tmp`, must not decide what the root is.
        Found::Dangling(top) if platform.is_owned_by_user(&join(&top, b".git")) == Ok(true) => {
            Some(Discovery { top: spelled(top), repository_dir: None })
        }
        Found::Repository { layout, worktree: Some(top) } if layout.is_trusted => {
            let repository_dir = (layout.top != top).then(|| spelled(layout.top));
            Some(Discovery { top: spelled(top), repository_dir })
        }
        Found::Repository { .. } | Found::Dangling(_) | Found::Nothing => None,
    })
}

/// How a root stands to the repository that is found from it.
pub(crate) enum Surroundings {
    /// No repository is found.
    None,
    /// The root is at or below the top of this worktree.
    Worktree(Layout),
    /// The repository is bare, or has its worktree elsewhere. The layout's `top` is where it was found.
    NoWorktree(Layout),
}

impl Surroundings {
    /// Searches from the absolute path `root`.
    pub(crate) fn of(tracer: &mut Tracer<'_, impl Platform>, root: &[u8]) -> Result<Self, Error> {
        if let Some(dir) = tracer.platform.git_environment().repository_dir.clone()
            && let Found::Repository { layout, worktree: Some(top) } = search_at(tracer, &dir)?
            && top == root
        {
            return Ok(Self::Worktree(Layout { top, ..layout }));
        }
        let holds_root = |top: &[u8]| root.strip_prefix(top).is_some_and(|rest| matches!(rest, [] | [b'/', ..]));
        Ok(match search(tracer, root)? {
            Found::Repository { layout, worktree: Some(top) } if holds_root(&top) => {
                let git_dir_spelling = git_dir_spelling(tracer.platform, &layout, root)?;
                Self::Worktree(Layout { top, git_dir_spelling, ..layout })
            }
            Found::Repository { layout, .. } => Self::NoWorktree(layout),
            Found::Nothing | Found::Dangling(_) => Self::None,
        })
    }
}

/// Searches `start` and then its ancestors. Another user's repository is found only at `start` itself, which the caller
/// named, and git is then never run on it.
fn search(tracer: &mut Tracer<'_, impl Platform>, start: &[u8]) -> Result<Found, Error> {
    match search_at(tracer, start)? {
        Found::Nothing => {}
        found => return Ok(found),
    }
    let device = device_of(tracer, start)?;
    let mut inner = start;
    while let Some(dir) = parent(inner) {
        let environment = tracer.platform.git_environment();
        if inner.ends_with(b"/.git") || environment.ceilings.iter().any(|ceiling| ceiling == dir) {
            break;
        }
        if !environment.crosses_filesystems && device_of(tracer, dir)? != device {
            break;
        }
        match search_at(tracer, dir) {
            Ok(Found::Nothing) | Err(Error::Unreadable { fault: Fault::Denied, .. }) => inner = dir,
            Ok(Found::Repository { layout, .. }) if !layout.is_trusted => break,
            found => return found,
        }
    }
    Ok(Found::Nothing)
}

/// Looks for a `.git` in `dir`, and then at whether `dir` is itself a git directory.
fn search_at(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8]) -> Result<Found, Error> {
    let layout = match Layout::probe(tracer, dir, WatchWhen::WhilePresent)? {
        DotGit::Repository(layout) => layout,
        DotGit::Dangling => return Ok(Found::Dangling(dir.to_vec())),
        DotGit::Nothing => {
            // Few directories have a `HEAD`, so one without is not worth a watch.
            let head = join(dir, b"HEAD");
            let layout = match tracer.platform.stat(Place::OutsideLink(&head)) {
                Ok(_) => Layout::of_git_dir(tracer, dir, dir.to_vec())?,
                Err(fault @ Fault::Transient(_)) => return Err(Error::unreadable(&head, fault)),
                Err(_) => None,
            };
            let Some(layout) = layout else { return Ok(Found::Nothing) };
            layout
        }
    };
    let layout = layout.with_trust_checked(tracer)?;
    Ok(Found::Repository { worktree: worktree_of(tracer, &layout)?, layout })
}

/// Returns the top of a repository's worktree, by `core.bare` and `core.worktree`. Git takes these from the
/// repository's own files alone, and follows no include for them.
fn worktree_of(tracer: &mut Tracer<'_, impl Platform>, layout: &Layout) -> Result<Option<Vec<u8>>, Error> {
    let mut read = |path: &[u8]| match ConfigFile::read_all(tracer, path, WatchWhen::Always) {
        // Loading the configuration reports this. It must not keep `stop` from finding its root.
        Err(Error::RuleFileTooLarge { .. }) => Ok(Vec::new()),
        read => read.map(|file| file.settings),
    };
    let mut settings = read(&join(&layout.common_dir, b"config"))?;
    match Format::of(&settings, layout).worktree_config {
        Some(path) => settings.extend(read(&path)?),
        // The shared file speaks only of the main worktree.
        None if layout.git_dir != layout.common_dir => settings.clear(),
        None => {}
    }
    if last_value(&settings, b"core.bare").is_some_and(is_true) {
        return Ok(None);
    }
    match last_value(&settings, b"core.worktree").flatten() {
        Some(named) => {
            let named = join(&layout.git_dir, named);
            Ok(Some(physical(tracer.platform, &named)?.unwrap_or(named)))
        }
        None if layout.git_dir == layout.top => Ok(None),
        None => Ok(Some(layout.top.clone())),
    }
}

/// Returns the git directory as the caller's spelling of the root reaches it. Git keeps such a spelling only for a
/// `.git` that is a directory, and resolves the path in a `.git` file.
fn git_dir_spelling(platform: &mut impl Platform, layout: &Layout, root: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let Some(spelling) = platform.git_environment().root_spelling.clone() else { return Ok(None) };
    let Some(top) = root.get(layout.top.len()..).and_then(|rest| spelling.strip_suffix(rest)) else { return Ok(None) };
    if layout.git_dir != join(&layout.top, b".git") || physical(platform, top)?.as_ref() != Some(&layout.top) {
        return Ok(None);
    }
    Ok(Some(join(top, b".git")))
}

fn device_of(tracer: &mut Tracer<'_, impl Platform>, dir: &[u8]) -> Result<u64, Error> {
    tracer.platform.stat(Place::Outside(dir)).map(|stat| stat.device).map_err(|fault| Error::unreadable(dir, fault))
}
