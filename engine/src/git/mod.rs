//! Reading a git repository: where it is, how it is configured, and what its index tracks.

mod config;
mod config_text;
mod format;
mod index;
mod index_file;
mod layout;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use self::config::Config;
pub(crate) use self::index::Index;
pub(crate) use self::layout::Layout;
pub use self::layout::worktree_top;
use crate::error::Error;
use crate::inputs::Tracer;
use crate::limits::MAX_RULE_FILE;
use crate::path::Printable;
use crate::platform::{Fault, GitFault, Platform};

/// One worktree of one repository, as last read.
pub(crate) struct Repo {
    pub(crate) layout: Layout,
    pub(crate) config: Arc<Config>,
    pub(crate) index: Arc<Index>,
    /// The sparse directories that were asked about, by path.
    trees: BTreeMap<Box<[u8]>, Arc<Index>>,
    /// Ignore files that were read from the object store, by object id.
    blobs: BTreeMap<Box<[u8]>, Box<[u8]>>,
}

impl Repo {
    /// Reads a repository, reusing what has not changed since `previous`. Only the index entries on the way to and below
    /// `prefix` are kept.
    pub(crate) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        layout: Layout,
        prefix: &[u8],
        previous: Option<&Self>,
    ) -> Result<Self, Error> {
        let previous = previous.filter(|previous| previous.layout == layout);
        let config = Config::load(tracer, &layout, previous.map(|previous| &previous.config))?;
        let reusable = previous.filter(|previous| previous.config.id_len == config.id_len);
        let index = Index::load(tracer, &layout, config.id_len, prefix, reusable.map(|previous| &previous.index))?;
        let (mut trees, mut blobs) = (BTreeMap::new(), BTreeMap::new());
        if let Some(previous) = previous {
            (trees, blobs) = (previous.trees.clone(), previous.blobs.clone());
            trees.retain(|dir, _| index.sparse_dirs.get(dir) == previous.index.sparse_dirs.get(dir));
            let wanted: BTreeSet<_> =
                trees.values().chain([&index]).flat_map(|part| part.absent_ignores.values()).collect();
            blobs.retain(|id, _| wanted.contains(id));
        }
        Ok(Self { layout, config, index, trees, blobs })
    }

    /// The files of the sparse directory that is `dir` or holds it, if one does.
    pub(crate) fn sparse_files(
        &mut self,
        platform: &mut impl Platform,
        dir: &[u8],
    ) -> Result<Option<Arc<Index>>, Error> {
        let has_any = !self.index.sparse_dirs.is_empty();
        let Some((top, id)) = has_any.then(|| holder(&self.index.sparse_dirs, &[dir, b"/"].concat())).flatten() else {
            return Ok(None);
        };
        if !self.trees.contains_key(top) {
            let files = Index::of_tree(platform, &self.layout, top, id).map_err(not_fetched(id))?;
            self.trees.insert(top.into(), Arc::new(files));
        }
        Ok(self.trees.get(top).cloned())
    }

    /// The text of an ignore file that a sparse checkout left out. Git obeys those all the same.
    pub(crate) fn absent_ignore(
        &mut self,
        platform: &mut impl Platform,
        path: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let index = holder(&self.trees, path).map_or(&self.index, |(_, files)| files);
        let Some(id) = index.absent_ignores.get(path) else { return Ok(None) };
        if !self.blobs.contains_key(id) {
            let mut text = Vec::new();
            let mut sink = |piece: &[u8]| {
                if text.len() as u64 <= MAX_RULE_FILE {
                    text.extend_from_slice(piece);
                }
            };
            ask(platform, &self.layout, path, &[b"cat-file", b"blob", id], &mut sink).map_err(not_fetched(id))?;
            if text.len() as u64 > MAX_RULE_FILE {
                return Err(Error::RuleFileTooLarge { path: Printable(path).to_string() });
            }
            self.blobs.insert(id.clone(), text.into());
        }
        Ok(Some(self.blobs[id].to_vec()))
    }
}

/// For a failure to read an object. A partial clone may lack it, and fetching is not an observer's business.
fn not_fetched(id: &[u8]) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::GitFailed { what, message } => Error::NotFetched { what, message, id: Printable(id).to_string() },
        other => other,
    }
}

/// The entry for the directory that holds `path`. No key holds another, and each ends in a slash.
fn holder<'a, T>(dirs: &'a BTreeMap<Box<[u8]>, T>, path: &[u8]) -> Option<(&'a [u8], &'a T)> {
    let (dir, value) = dirs.range::<[u8], _>((Bound::Unbounded, Bound::Included(path))).next_back()?;
    path.starts_with(dir).then_some((dir, value))
}

/// Runs git on a repository. `what` is the file that this is about, for errors.
fn ask(
    platform: &mut impl Platform,
    layout: &Layout,
    what: &[u8],
    command: &[&[u8]],
    sink: &mut dyn FnMut(&[u8]),
) -> Result<(), Error> {
    let top = [&layout.top[..], b"/"].concat();
    let place: [&[u8]; _] = [b"-C", &top, b"--git-dir", &layout.git_dir, b"--work-tree", &top];
    // A configured file monitor would be a program started on our behalf.
    let arguments = [&place[..], &[b"-c", b"core.fsmonitor=false"], command].concat();
    platform.git(&arguments, sink).map_err(|fault| match fault {
        GitFault::Missing => Error::GitMissing { what: Printable(what).to_string() },
        GitFault::NotStarted(code) => Error::unreadable(what, Fault::Transient(code)),
        GitFault::Failed(message) => Error::GitFailed { what: Printable(what).to_string(), message },
    })
}
