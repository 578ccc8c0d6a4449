//! Telling a file that the rules have come to exclude from one that was deleted.

use super::Engine;
use super::dir_state::DirState;
use super::paths::Paths;
use crate::platform::Platform;
use crate::presence::Presence;
use crate::rules::Rules;
use crate::tree::{DirId, Tree};

impl<P: Platform> Engine<P> {
    /// Returns the positions, among this [`Step::Settled`]'s changes, of the removals whose files are excluded and
    /// still there. A path that the rules allow costs no system call and no allocation.
    ///
    /// [`Step::Settled`]: super::Step::Settled
    pub fn removals_on_disk(&mut self) -> Vec<usize> {
        let (mut positions, mut presence) = (Vec::new(), Presence::default());
        for (position, change) in self.tree.changes().enumerate().filter(|(_, change)| change.new.is_none()) {
            let is_on_disk = |path: &[u8]| {
                is_excluded(&self.tree, &self.rules, &mut self.paths, path)
                    && presence.has_file(&mut self.platform, path)
            };
            if change.path.with(is_on_disk) {
                positions.push(position);
            }
        }
        positions
    }
}

/// Judges a file's path as far down as the tree has its directories.
fn is_excluded(tree: &Tree<DirState>, rules: &Rules, paths: &mut Paths, path: &[u8]) -> bool {
    let (mut dir, mut rest) = (DirId::ROOT, path);
    while let Some(slash) = memchr::memchr(b'/', rest) {
        match tree.live_dir(dir, &rest[..slash]) {
            Some(child) if tree.state(child).is_open() => dir = child,
            Some(child) if tree.state(child).churn_category().is_some() => return true,
            _ => {
                let class = rules.dir_class(tree.state(dir).scope(), paths.child(tree, dir, &rest[..slash]));
                return class.category().is_some();
            }
        }
        rest = &rest[slash + 1..];
    }
    rules.file_exclusion(tree.state(dir).scope(), paths.child(tree, dir, rest)).is_some()
}
