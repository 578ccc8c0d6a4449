//! Ignore files: one matcher a file, linked to the next weaker one.

use std::sync::Arc;

use super::pattern::{Pattern, Subject, without_trailing_spaces};
use super::pattern_list::PatternList;
use crate::entry::Digest;
use crate::error::Error;
use crate::git::{Asker, Repo, key_of, with_git_spelling};
use crate::inputs::Tracer;
use crate::path::{below, file_name};
use crate::platform::{Composer, Platform};

/// An ignore file above this size, which is about 10,000 lines, is parsed on another thread, and is
/// not parsed again while its text stays the same.
const LARGE_IGNORE_FILE: usize = 256 << 10;

/// The patterns in the text of one ignore file.
struct Parsed {
    list: PatternList,
    /// A digest of the patterns alone, so that comments and spacing make no difference.
    digest: Digest,
}

impl Parsed {
    fn of(text: &[u8]) -> Self {
        let patterns: Box<[_]> = parse(text).collect();
        let mut hasher = blake3::Hasher::new();
        for pattern in &patterns {
            hasher.update(&pattern.text).update(b"\n");
        }
        Self { list: PatternList::new(patterns), digest: Digest::from_bytes(hasher.finalize().into()) }
    }
}

/// How the repository in force compares a path with a pattern.
#[derive(Clone, Copy, Default)]
pub(super) struct Matching {
    pub(super) ignore_case: bool,
    pub(super) composer: Option<Composer>,
}

impl Matching {
    pub(super) fn of(repo: &Repo) -> Self {
        Self { ignore_case: repo.config.ignore_case, composer: repo.config.composer }
    }
}

impl PartialEq for Matching {
    fn eq(&self, other: &Self) -> bool {
        // A platform has one composer at most.
        self.ignore_case == other.ignore_case && self.composer.is_some() == other.composer.is_some()
    }
}

/// One ignore file that is in force.
pub(super) struct IgnoreFile {
    /// The file's absolute path.
    pub(super) path: Box<[u8]>,
    patterns: Arc<Parsed>,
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
    /// Parses the text of the file at `path` and puts it in force, with precedence over those that already are.
    pub(super) fn load(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        asker: &mut Asker<'_>,
        path: &[u8],
        base_len: usize,
        text: Vec<u8>,
    ) -> Result<(), Error> {
        let patterns = if text.len() > LARGE_IGNORE_FILE {
            let key = key_of(&[b"patterns", &text]);
            let patterns = asker.compute(tracer, key, path, move || Ok(Parsed::of(&text)))?;
            asker.keep(key);
            patterns
        } else {
            Arc::new(Parsed::of(&text))
        };
        self.push(path, base_len, patterns);
        Ok(())
    }

    fn push(&mut self, path: &[u8], base_len: usize, patterns: Arc<Parsed>) {
        if patterns.list.patterns().is_empty() {
            return;
        }
        let weaker = std::mem::take(self);
        let weaker_digest = weaker.digest().map_or(&[0; 32], Digest::as_bytes);
        let digest = key_of(&[weaker_digest, &base_len.to_le_bytes(), patterns.digest.as_bytes()]);
        let match_cost = patterns.list.match_cost() + weaker.match_cost();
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
    pub(super) fn deciding(&self, path: &[u8], is_dir: bool, matching: Matching) -> Option<(&IgnoreFile, &Pattern)> {
        let Matching { ignore_case, composer } = matching;
        std::iter::successors(self.0.as_deref(), |file| file.weaker.0.as_deref()).find_map(|file| {
            with_git_spelling(composer, below(path, file.base_len), |path| {
                let subject = Subject { path, name: file_name(path), is_dir, ignore_case };
                Some((file, file.patterns.list.deciding(subject)?))
            })
        })
    }
}

/// Splits an ignore file into patterns as git does, allowing for a byte order mark and CRLF.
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
        ignores.push(b"/r/.gitignore", 2, Arc::new(Parsed::of(text)));
        let absolute = [b"/r/", path.strip_suffix(b"/").unwrap_or(path)].concat();
        ignores
            .deciding(&absolute, path.ends_with(b"/"), Matching { ignore_case, composer: None })
            .is_some_and(|(_, pattern)| !pattern.negated)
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
        a.push(b"f", 0, Arc::new(Parsed::of(b"x\ny")));
        b.push(b"f", 0, Arc::new(Parsed::of(b"# why\r\nx \r\n\r\ny\r\n")));
        c.push(b"f", 0, Arc::new(Parsed::of(b"y\nx")));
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
        fn the_fast_shapes_agree_with_the_glob(line in r"[ab.*?\[\]\\:!^-]{1,8}", name in r"[ab.\[\]\\-]{1,5}") {
            let line = line.trim_start_matches('!');
            let slow = super::super::glob::matches(line.as_bytes(), name.as_bytes(), false);
            prop_assert_eq!(ignores(line.as_bytes(), name.as_bytes(), false), slow);
        }
    }
}
