//! Spelling out the paths of the tree's nodes without allocating.

use crate::path::PathBuffer;
use crate::tree::{DirId, FileId, Tree};

/// The one buffer in which the engine spells paths.
///
/// A path can only be had by naming its node, and it borrows the buffer, so no function can depend on a path that
/// another one left there.
pub(super) struct Paths(PathBuffer);

impl Paths {
    pub(super) fn new(root: &[u8], max_len: usize) -> Self {
        Self(PathBuffer::new(root).with_max_len(max_len))
    }

    /// Returns the root's absolute path.
    pub(super) fn root(&self) -> &[u8] {
        self.0.root()
    }

    /// Spells the path of a directory.
    pub(super) fn dir<S>(&mut self, tree: &Tree<S>, dir: DirId) -> &mut PathBuffer {
        tree.write_dir_path(dir, &mut self.0);
        &mut self.0
    }

    /// Spells the path of a name in a directory. The name need not be in the tree.
    pub(super) fn child<S>(&mut self, tree: &Tree<S>, dir: DirId, name: &[u8]) -> &PathBuffer {
        let path = self.dir(tree, dir);
        path.push(name);
        path
    }

    /// Like [`Self::child`], but quicker, for a directory whose relative path is at hand.
    pub(super) fn child_of_path(&mut self, dir: &[u8], name: &[u8]) -> &PathBuffer {
        self.0.reset(0);
        if !dir.is_empty() {
            self.0.push(dir);
        }
        self.0.push(name);
        &self.0
    }

    /// Spells the path of a file.
    pub(super) fn file<S>(&mut self, tree: &Tree<S>, file: FileId) -> &PathBuffer {
        self.child(tree, tree.file(file).parent(), tree.file_name(file))
    }
}
