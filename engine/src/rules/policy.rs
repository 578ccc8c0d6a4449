//! The four choices that a user makes about what is source.

use super::glob;
use super::pattern::{Pattern, spans_directories, without_trailing_spaces};
use crate::error::Error;
use crate::path::Printable;

/// A policy whose globs have been checked.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(super) force_includes: Vec<Pattern>,
    pub(super) excludes: Vec<Pattern>,
    /// Whether the built-in names are excluded.
    pub builtin: bool,
    /// Whether what git ignores is excluded.
    pub gitignore: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { force_includes: Vec::new(), excludes: Vec::new(), builtin: true, gitignore: true }
    }
}

impl Policy {
    /// Adds an `--exclude` glob.
    pub fn exclude(&mut self, glob: &[u8]) -> Result<(), Error> {
        self.excludes.push(checked(glob, false)?);
        Ok(())
    }

    /// Adds a `--force-include` glob.
    pub fn force_include(&mut self, glob: &[u8]) -> Result<(), Error> {
        self.force_includes.push(checked(glob, true)?);
        Ok(())
    }

    /// Returns the `--exclude` globs, in order.
    pub fn excludes(&self) -> impl Iterator<Item = &[u8]> {
        self.excludes.iter().map(|pattern| &*pattern.text)
    }

    /// Returns the `--force-include` globs, in order.
    pub fn force_includes(&self) -> impl Iterator<Item = &[u8]> {
        self.force_includes.iter().map(|pattern| &*pattern.text)
    }
}

/// Parses a glob, and refuses one that can never match. Git passes over such a line in an ignore file, but on a command
/// line it is a mistake worth naming.
pub(super) fn checked(glob: &[u8], is_forcing: bool) -> Result<Pattern, Error> {
    let bad = |why| Error::BadGlob { glob: Printable(glob).to_string(), why };
    // A list that was read from a file with CRLF endings leaves a carriage return.
    let line = without_trailing_spaces(glob.strip_suffix(b"\r").unwrap_or(glob));
    let pattern = Pattern::new(line, 0, is_forcing).ok_or_else(|| bad("it is empty; give a name or a path"))?;
    for (index, part) in pattern.body().split(|&byte| byte == b'/').enumerate() {
        if matches!(part, b"" | b"." | b"..") {
            return Err(bad("it can match nothing; write the path from the root, without '.', '..' or '//'"));
        }
        if is_forcing && index == 0 && (spans_directories(part) || part.starts_with(b"**")) {
            return Err(bad("it would walk every excluded tree; begin it with a directory below the root"));
        }
        check_syntax(part).map_err(bad)?;
    }
    Ok(pattern)
}

/// Checks the escapes and bracket expressions in one component of a glob.
fn check_syntax(mut part: &[u8]) -> Result<(), &'static str> {
    const UNCLOSED: &str = r"a '[' is not closed; close it, or write '\[' for the character itself";
    let mut in_set = false;
    while let Some(&byte) = part.split_off_first() {
        match byte {
            b'\\' => drop(part.split_off_first().ok_or(r"a '\' escapes nothing; remove it, or write '\\'")?),
            b'[' if !in_set => {
                in_set = true;
                part = part.strip_prefix(b"!").or_else(|| part.strip_prefix(b"^")).unwrap_or(part);
                part = part.strip_prefix(b"]").unwrap_or(part);
            }
            b'[' if part.starts_with(b":") => {
                let end = memchr::memchr(b']', part).ok_or(UNCLOSED)?;
                if let Some(class) = part[1..end].strip_suffix(b":") {
                    if glob::class(class).is_none() {
                        return Err("it names an unknown character class; use one such as [:alpha:] or [:digit:]");
                    }
                    part = &part[end + 1..];
                }
            }
            b']' => in_set = false,
            _ => {}
        }
    }
    if in_set { Err(UNCLOSED) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_that_can_never_match_are_refused() {
        for glob in ["", " ", "/", "!", "./a", "a/../b", "a//b", "a[", "[]", "[!]", "a\\", "[[:word:]]", "[[:alpha:]"] {
            assert!(checked(glob.as_bytes(), false).is_err(), "{glob:?}");
        }
        for glob in ["a", "/a/", "!a", "**/a", "[]]", "[[:alpha:]-]", "[[:]", "\\[", "a]", "#a", "a\r", ".a/..b"] {
            assert!(checked(glob.as_bytes(), false).is_ok(), "{glob:?}");
        }
    }

    #[test]
    fn a_force_include_leads_only_where_it_can_match() {
        assert!(["**/a", "/**", "**.js"].iter().all(|glob| checked(glob.as_bytes(), true).is_err()));
        let reaches = |glob: &str, dir: &str| checked(glob.as_bytes(), true).unwrap().reaches_below(dir.as_bytes());
        assert!(reaches("out/dist/", "out") && reaches("*/x", "any") && reaches("out/**/a", "out/b/c"));
        assert!(!reaches("out/dist/", "out/other") && !reaches("out", "out") && !reaches("*.js", "node_modules"));
    }
}
