//! Choosing which directories at the root's top a stream leaves out. FSEvents takes eight, and the rest are filtered
//! afterwards.

use std::collections::BTreeSet;

/// The most exclusion paths that FSEvents accepts.
const MAX_EXCLUSIONS: usize = 8;
/// The names that are likeliest to churn, and are therefore left out first.
const NOISY: [&[u8]; 5] = [b"target", b"node_modules", b".git", b"build", b".venv"];

/// The set of directories that a stream leaves out. A directory may be left out until the engine asks for it to be
/// watched.
///
/// Each method that changes the set returns whether the stream must be restarted, which loses the events that the old
/// one had not delivered.
#[derive(Debug, Default)]
pub struct Exclusions {
    /// The top-level directories that the engine has asked to watch, or that hold one.
    covered: BTreeSet<Vec<u8>>,
    names: Vec<Vec<u8>>,
}

impl Exclusions {
    /// Returns the names of the directories that are left out.
    pub fn names(&self) -> &[Vec<u8>] {
        &self.names
    }

    /// Records that the directory at `path`, relative to the root, may hold source.
    #[must_use]
    pub fn cover(&mut self, path: &[u8]) -> bool {
        let top = path.split(|&byte| byte == b'/').next().unwrap_or_default();
        !self.covered.contains(top) && self.covered.insert(top.into()) && self.forget(top)
    }

    /// Records that the directory of this name has gone. What replaces it may be a source file.
    #[must_use]
    pub fn forget(&mut self, name: &[u8]) -> bool {
        let Some(index) = self.names.iter().position(|known| known == name) else { return false };
        self.names.remove(index);
        true
    }

    /// Chooses the directories to leave out among `dirs`, which are those at the root's top now.
    #[must_use]
    pub fn plan(&mut self, mut dirs: Vec<Vec<u8>>) -> bool {
        dirs.sort_unstable();
        self.covered.retain(|name| dirs.binary_search(name).is_ok());
        dirs.retain(|name| !self.covered.contains(name));
        dirs.sort_by_key(|name| !NOISY.contains(&&name[..]));
        dirs.truncate(MAX_EXCLUSIONS);
        std::mem::replace(&mut self.names, dirs) != self.names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_eight_are_left_out_and_never_one_with_source() {
        let dirs = || "a b c d e f g h src target".split(' ').map(Vec::from).collect();
        let mut exclusions = Exclusions::default();
        assert!(!exclusions.cover(b"") && !exclusions.cover(b"src/deep"));
        assert!(exclusions.plan(dirs()) && !exclusions.plan(dirs()));
        assert_eq!(exclusions.names().join(&b' '), b"target a b c d e f g");
        assert!(exclusions.cover(b"target/tracked") && !exclusions.cover(b"target") && exclusions.forget(b"a"));
        assert!(exclusions.plan(dirs()));
        assert_eq!(exclusions.names().join(&b' '), b"a b c d e f g h");
    }
}
