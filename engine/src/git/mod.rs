//! Reading a git repository: where it is, how it is configured, and what its index tracks.

mod config;
mod config_text;
mod discovery;
mod format;
mod head;
mod index;
mod index_file;
mod layout;
mod objects;
mod outer_inputs;
mod ownership;
mod precompose;
mod questions;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use self::config::Config;
pub use self::config::is_relevant_git_setting;
pub use self::config_text::{Setting as GitSetting, parse as parse_git_config};
pub(crate) use self::discovery::Surroundings;
pub use self::discovery::{Discovery, discover_worktree};
pub use self::head::head_commit;
pub(crate) use self::index::Index;
use self::index::IndexOptions;
pub use self::index_file::{IndexEntry, read_index};
pub(crate) use self::layout::Layout;
use self::objects::Object;
pub use self::outer_inputs::{OuterInputKind, outer_inputs};
pub(crate) use self::precompose::with_git_spelling;
pub(crate) use self::questions::{Asker, Questions, key_of};
use crate::error::Error;
use crate::inputs::Tracer;
use crate::path::{below, join};
use crate::platform::Platform;
use crate::time::Now;

/// One worktree of one repository, as last read.
pub(crate) struct Repo {
    pub(crate) layout: Layout,
    pub(crate) config: Arc<Config>,
    pub(crate) index: Arc<Index>,
    index_options: IndexOptions,
    /// The files of each sparse directory that has been entered, keyed by its path.
    trees: BTreeMap<Box<[u8]>, Arc<Index>>,
    /// The ignore files that were read from the object store, keyed by object id.
    blobs: BTreeMap<Box<[u8]>, Arc<Vec<u8>>>,
}

impl Repo {
    /// Reads a repository, reusing what has not changed since `previous`. Only the index entries on the way to and
    /// below the absolute path `dir` are kept.
    pub(crate) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        asker: &mut Asker<'_>,
        layout: Layout,
        dir: &[u8],
        previous: Option<&Self>,
    ) -> Result<Self, Error> {
        let previous = previous.filter(|previous| previous.layout == layout);
        let config = Config::load(tracer, asker, &layout, previous.map(|previous| &previous.config))?;
        let index_options = IndexOptions {
            id_len: config.id_len,
            prefix: with_git_spelling(config.composer, below(dir, layout.top.len()), <[u8]>::to_vec),
            is_precomposed: config.composer.is_some(),
        };
        let previous = previous.filter(|previous| previous.index_options == index_options);
        let index = Index::load(tracer, asker, &layout, &index_options, previous.map(|previous| &previous.index))?;
        let mut repo = Self { layout, config, index, index_options, trees: BTreeMap::new(), blobs: BTreeMap::new() };
        if let Some(previous) = previous {
            repo.trees = previous.trees.clone();
            repo.trees.retain(|dir, _| repo.index.sparse_dirs.get(dir) == previous.index.sparse_dirs.get(dir));
            let indexes = repo.trees.values().chain([&repo.index]);
            let wanted: BTreeSet<_> = indexes.flat_map(|index| index.absent_ignores.values()).collect();
            repo.blobs = previous.blobs.clone();
            repo.blobs.retain(|id, _| wanted.contains(id));
        }
        Ok(repo)
    }

    /// Returns an absolute path as the index spells it.
    pub(crate) fn index_path(&self, absolute: &[u8]) -> Vec<u8> {
        with_git_spelling(self.config.composer, below(absolute, self.layout.top.len()), <[u8]>::to_vec)
    }

    /// Returns the absolute path of each submodule.
    pub(crate) fn submodules(&self) -> impl Iterator<Item = Vec<u8>> {
        self.index.submodules.iter().map(|path| join(&self.layout.top, path))
    }

    /// Returns the files of the sparse directory that is the absolute path `dir` or holds it, if one does.
    pub(crate) fn sparse_files(
        &mut self,
        asker: &mut Asker<'_>,
        now: Now,
        dir: &[u8],
    ) -> Result<Option<Arc<Index>>, Error> {
        if self.index.sparse_dirs.is_empty() {
            return Ok(None);
        }
        let path = [&self.index_path(dir)[..], b"/"].concat();
        let Some((top, id)) = holder(&self.index.sparse_dirs, &path) else { return Ok(None) };
        if !self.trees.contains_key(top) {
            let subject = join(&self.layout.top, top);
            let command = self.layout.command(&subject, READ_OBJECTS)?;
            let files = asker.read_object(now, &subject, command, Object::Tree { id: id.clone(), dir: top.into() })?;
            self.trees.insert(top.into(), files);
        }
        Ok(self.trees.get(top).cloned())
    }

    /// Returns the text of the ignore file at the absolute path `file`, if a sparse checkout left it out. Git obeys
    /// such a file all the same.
    pub(crate) fn absent_ignore(
        &mut self,
        asker: &mut Asker<'_>,
        now: Now,
        file: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        if self.trees.is_empty() && self.index.absent_ignores.is_empty() {
            return Ok(None);
        }
        let path = self.index_path(file);
        let index = holder(&self.trees, &path).map_or(&self.index, |(_, files)| files);
        let Some(id) = index.absent_ignores.get(&path[..]) else { return Ok(None) };
        if !self.blobs.contains_key(id) {
            let command = self.layout.command(file, READ_OBJECTS)?;
            self.blobs.insert(id.clone(), asker.read_object(now, file, command, Object::Blob { id: id.clone() })?);
        }
        Ok(Some(self.blobs[id].to_vec()))
    }
}

const READ_OBJECTS: &[&[u8]] = &[b"cat-file", b"--batch"];

/// Returns the entry for the directory that holds `path`. No key holds another, and each ends in a slash.
fn holder<'a, T>(dirs: &'a BTreeMap<Box<[u8]>, T>, path: &[u8]) -> Option<(&'a [u8], &'a T)> {
    let (dir, value) = dirs.range::<[u8], _>((Bound::Unbounded, Bound::Included(path))).next_back()?;
    path.starts_with(dir).then_some((dir, value))
}
