//! Ignore files: one matcher a file, linked to the next weaker one.

use std::sync::Arc;

use super::pattern::{Pattern, Subject, without_trailing_spaces};
use super::pattern_list::PatternList;
use crate::entry::Digest;
use crate::path::{below, file_name};

/// One ignore file that is in force.
pub(super) struct IgnoreFile {
    /// The file's absolute path.
    pub(super) path: Box<[u8]>,
    patterns: PatternList,
    /// The length of the absolute path that the patterns are relative to.
    base_len: usize,
    /// The files that are consulted when no line of this one matches.
    weaker: Ignores,
    /// A digest of the patterns of this file and all weaker ones, by which two scopes are compared.
    digest: Digest,
    /// The cost of a verdict by this file and all weaker ones.
    match_cost: usize,
}

/// The ignore files in force in a directory.
#[derive(Clone, Default)]
pub(super) struct Ignores(Option<Arc<IgnoreFile>>);

impl PartialEq for Ignores {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Ignores {
    /// Puts a file in force, with precedence over those that already are.
    pub(super) fn push(&mut self, path: &[u8], base_len: usize, text: &[u8]) {
        let patterns: Box<[_]> = parse(text).collect();
        if patterns.is_empty() {
            return;
        }
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.digest().map_or(&[0; 32], |weaker| weaker.as_bytes())).update(&base_len.to_le_bytes());
        for pattern in &patterns {
            hasher.update(&pattern.text).update(b"\n");
        }
        let (digest, weaker) = (Digest::from_bytes(hasher.finalize().into()), std::mem::take(self));
        let patterns = PatternList::new(patterns);
        let match_cost = patterns.match_cost() + weaker.match_cost();
        self.0 = Some(Arc::new(IgnoreFile { path: path.into(), patterns, base_len, weaker, digest, match_cost }));
    }

    /// Returns about how many pattern matches [`Self::deciding`] may take.
    pub(super) fn match_cost(&self) -> usize {
        self.0.as_ref().map_or(0, |file| file.match_cost)
    }

    fn digest(&self) -> Option<&Digest> {
        self.0.as_ref().map(|file| &file.digest)
    }

    /// Returns the line that decides about an absolute path, if any does.
    pub(super) fn deciding(&self, path: &[u8], is_dir: bool, ignore_case: bool) -> Option<(&IgnoreFile, &Pattern)> {
        let name = file_name(path);
        std::iter::successors(self.0.as_deref(), |file| file.weaker.0.as_deref()).find_map(|file| {
            let subject = Subject { path: below(path, file.base_len), name, is_dir, ignore_case };
            Some((file, file.patterns.deciding(subject)?))
        })
    }
}

fn parse(text: &[u8]) -> impl Iterator<Item = Pattern> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    text.split(|&byte| byte == b'\n').zip(1..).filter(|(line, _)| !line.starts_with(b"#")).filter_map(
        |(line, number)| {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let line = memchr::memchr(0, line).map_or(line, |end| &line[..end]);
            Pattern::new(without_trailing_spaces(line), number, false)
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Returns whether a file with this text ignores `path`, which is a directory if it ends in a slash.
    fn ignores(text: &[u8], path: &[u8], ignore_case: bool) -> bool {
        let mut ignores = Ignores::default();
        ignores.push(b"/r/.gitignore", 2, text);
        let absolute = [b"/r/", path.strip_suffix(b"/").unwrap_or(path)].concat();
        ignores.deciding(&absolute, path.ends_with(b"/"), ignore_case).is_some_and(|(_, pattern)| !pattern.negated)
    }

    #[test]
    fn lines_mean_what_they_mean_to_git() {
        let case = |text: &str, path: &str, expected| {
            assert_eq!(ignores(text.as_bytes(), path.as_bytes(), false), expected, "{text:?} on {path:?}");
        };
        case("*.o", "a/b.o", true);
        case("*.o", ".o", true);
        case("/f", "a/f", false);
        case("a/f", "b/a/f", false);
        case("out/", "out", false);
        case("out/", "a/out/", true);
        case("*\n!keep", "keep", false);
        case("\u{feff}a\r\n\r\nb\r", "a", true);
        case("\u{feff}a\r\n\r\nb\r", "b", true);
        case("a  ", "a", true);
        case("a\\  ", "a ", true);
        case("a\t", "a", false);
        case("#a", "#a", false);
        case("\\#a", "#a", true);
        case("\\!a", "!a", true);
        case("a\\", "a\\", false);
        case("/\n!\n//", "a/", false);
        case("a\0b", "a", true);
        case("a/**", "a/", false);
        case("a/**/z", "a/z", true);
        case("**/z", "a/b/z", true);
        case("a/*", "a/b/c", false);
        case("foo**/bar", "foobar", false);
        case("[!a-c]x", "dx", true);
        case("[a", "[a", false);
    }

    #[test]
    fn case_can_be_ignored() {
        for text in ["Log.TXT", "*.TXT", "LOG.t?t"] {
            assert!(ignores(text.as_bytes(), b"log.txt", true) && !ignores(text.as_bytes(), b"log.txt", false));
        }
    }

    #[test]
    fn comments_and_spacing_are_no_change() {
        let [mut a, mut b, mut c] = [(); 3].map(|()| Ignores::default());
        a.push(b"f", 0, b"x\ny");
        b.push(b"f", 0, b"# why\r\nx \r\n\r\ny\r\n");
        c.push(b"f", 0, b"y\nx");
        assert!(a == b && a != c);
    }

    proptest! {
        #[test]
        fn any_bytes_parse_and_match(text in vec(any::<u8>(), 0..80), path in vec(any::<u8>(), 1..20), fold: bool) {
            prop_assert!(parse(&text).all(|pattern| !pattern.body().is_empty()));
            prop_assert!(ignores(&[&text[..], b"\n**"].concat(), &path, fold) || path.ends_with(b"/"));
            ignores(&text, &path, fold);
        }

        #[test]
        fn the_fast_shapes_agree_with_the_glob(line in r"[ab*?\[\]\\:!^-]{1,8}", name in r"[ab\[\]\\-]{1,5}") {
            let line = line.trim_start_matches('!');
            let slow = super::super::glob::matches(line.as_bytes(), name.as_bytes(), false);
            prop_assert_eq!(ignores(line.as_bytes(), name.as_bytes(), false), slow);
        }
    }
}
