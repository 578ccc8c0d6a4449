//! The globs that narrow an answer. They have no say in what is source.

use super::pattern::{Pattern, Subject};
use super::policy::checked;
use crate::error::Error;
use crate::path::file_name;

/// Globs in gitignore's syntax, of which the last that matches a path, or a directory above it, decides.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    patterns: Vec<Pattern>,
    /// Whether some glob has no `!`, in which case a path that no glob matches is left out.
    selects: bool,
}

impl Filter {
    /// Adds a glob, which takes precedence over those before it.
    pub fn add(&mut self, glob: &[u8]) -> Result<(), Error> {
        let pattern = checked(glob, false)?;
        self.selects |= !pattern.negated;
        self.patterns.push(pattern);
        Ok(())
    }

    /// Returns the globs, in order.
    pub fn globs(&self) -> impl Iterator<Item = &[u8]> {
        self.patterns.iter().map(|pattern| &*pattern.text)
    }

    /// Returns whether there is no glob, so that every path matches.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Returns whether the file at `path`, relative to the root, passes. This does not allocate.
    pub fn matches(&self, path: &[u8]) -> bool {
        let subject = |path, is_dir| Subject { path, name: file_name(path), is_dir, ignore_case: false };
        let covers = |pattern: &&Pattern| {
            pattern.matches(subject(path, false))
                || memchr::memchr_iter(b'/', path).any(|slash| pattern.matches(subject(&path[..slash], true)))
        };
        self.patterns.iter().rev().find(covers).map_or(!self.selects, |pattern| !pattern.negated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_glob_that_covers_a_path_decides() {
        const PATHS: [&str; 5] = ["a.rs", "deep", "src/a.md", "src/a.rs", "src/deep/b.rs"];
        let cases: [(&[&str], &[&str]); _] = [
            (&[], &PATHS),
            (&["*.rs"], &["a.rs", "src/a.rs", "src/deep/b.rs"]),
            (&["/a.rs"], &["a.rs"]),
            (&["src/*.rs"], &["src/a.rs"]),
            (&["deep"], &["deep", "src/deep/b.rs"]),
            (&["deep/"], &["src/deep/b.rs"]),
            (&["!src"], &["a.rs", "deep"]),
            (&["*.rs", "!deep/"], &["a.rs", "src/a.rs"]),
            (&["!deep/", "*.rs"], &["a.rs", "src/a.rs", "src/deep/b.rs"]),
            (&["src/**", "!*.rs", "b.*"], &["src/a.md", "src/deep/b.rs"]),
            (&["*.RS"], &[]),
        ];
        for (globs, expected) in cases {
            let mut filter = Filter::default();
            globs.iter().for_each(|glob| filter.add(glob.as_bytes()).unwrap());
            let passed: Vec<_> = PATHS.into_iter().filter(|path| filter.matches(path.as_bytes())).collect();
            assert_eq!(passed, expected, "{globs:?}");
        }
    }
}
