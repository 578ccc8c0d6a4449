//! The filter, which narrows an answer to the paths that globs match.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::api::error::{Error, Result};

/// Narrows an answer to some paths. It has no say in what is source, so digests and tokens stay the whole tree's.
///
/// The globs have gitignore's syntax, from the root, and one that begins with `!` leaves out what it matches. The last
/// glob that matches a path, or a directory above it, decides. A path that none matches passes only if every glob
/// begins with `!`. The default filter has no glob, and passes everything.
///
/// ```
/// use std::path::Path;
///
/// let filter = treewake::Filter::new(["*.rs", "!vendor/"])?;
/// assert!(filter.matches(Path::new("src/lib.rs")));
/// assert!(!filter.matches(Path::new("vendor/lib.rs")) && !filter.matches(Path::new("README.md")));
/// # Ok::<(), treewake::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Filter(treewake_engine::Filter);

impl Filter {
    /// Parses the globs. One that can never match is a usage error.
    pub fn new(globs: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Self> {
        let mut filter = treewake_engine::Filter::default();
        for glob in globs {
            filter.add(glob.as_ref().as_bytes()).map_err(Error::engine)?;
        }
        Ok(Self(filter))
    }

    /// Returns whether the file at `path` passes. The path is relative to the root, as those in answers are.
    pub fn matches(&self, path: &Path) -> bool {
        self.matches_bytes(path.as_os_str().as_bytes())
    }

    /// Returns whether there is no glob, so that every path passes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn matches_bytes(&self, path: &[u8]) -> bool {
        self.0.matches(path)
    }

    /// Returns the globs, in order.
    pub(crate) fn globs(&self) -> impl Iterator<Item = &OsStr> {
        self.0.globs().map(OsStr::from_bytes)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.globs().collect::<Vec<_>>()).finish()
    }
}
