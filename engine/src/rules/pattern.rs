//! One line of gitignore syntax.

use std::num::NonZeroU8;

use super::glob;

/// The cheapest way to match a pattern's body.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// The body has no wildcard.
    Literal,
    /// The body is a star and then a literal, and is matched against a name.
    Suffix,
    /// The body is any other glob.
    Glob {
        /// The number of literal bytes that it starts with.
        prefix_len: u32,
        /// Whether every match has a dot, which rules out most directories.
        needs_dot: bool,
    },
}

/// One parsed line of an ignore file, or one glob of the policy.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// The line as it was written.
    pub(super) text: Box<[u8]>,
    /// The line's number in its file, counted from one.
    pub(super) line: u32,
    /// Whether the line begins with `!`.
    pub(super) negated: bool,
    /// The range of `text` without its `!`, and without its leading and trailing slash.
    body: (u32, u32),
    shape: Shape,
    /// Whether the pattern matches a path from its base, rather than a name at any depth.
    anchored: bool,
    only_dirs: bool,
    /// The byte that every match ends in, in lower case, unless the body ends in a wildcard. It rules out most paths.
    pub(super) last_byte: Option<NonZeroU8>,
}

/// A path to match, relative to the patterns' base.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) path: &'a [u8],
    /// The last component of `path`.
    pub(super) name: &'a [u8],
    pub(super) is_dir: bool,
    pub(super) ignore_case: bool,
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b'\\')
}

/// Returns the last byte of a path or a glob, in lower case.
#[inline]
pub(super) fn last_byte_of(text: &[u8]) -> Option<NonZeroU8> {
    NonZeroU8::new(text.last()?.to_ascii_lowercase())
}

impl Pattern {
    /// Parses a line, or returns `None` if it leaves nothing to match.
    pub(super) fn new(text: &[u8], line: u32, always_anchored: bool) -> Option<Self> {
        let negated = text.starts_with(b"!");
        let only_dirs = text.ends_with(b"/");
        let (mut start, end) = (usize::from(negated), text.len() - usize::from(only_dirs));
        let anchored = always_anchored || text.get(start..end)?.contains(&b'/');
        start += usize::from(text.get(start..end)?.starts_with(b"/"));
        let body = text.get(start..end).filter(|body| !body.is_empty())?;
        let shape = match body.iter().position(is_special) {
            None => Shape::Literal,
            Some(0) if !anchored && body[0] == b'*' && !body[1..].iter().any(is_special) => Shape::Suffix,
            Some(prefix_len) => {
                let mut needs_dot = false;
                glob::for_each_literal(body, |literal| needs_dot |= literal.contains(&b'.'));
                Shape::Glob { prefix_len: prefix_len as u32, needs_dot }
            }
        };
        let last_byte = last_byte_of(body).filter(|byte| !is_special(&byte.get()) && !b"]/".contains(&byte.get()));
        let body = (start as u32, end as u32);
        Some(Self { text: text.into(), line, negated, body, shape, anchored, only_dirs, last_byte })
    }

    /// Returns the glob itself, without the `!` and the slashes that modify it.
    pub(super) fn body(&self) -> &[u8] {
        &self.text[self.body.0 as usize..self.body.1 as usize]
    }

    #[inline]
    pub(super) fn matches(&self, subject: Subject<'_>) -> bool {
        let ends_otherwise = self.last_byte.is_some() && self.last_byte != last_byte_of(subject.path);
        !ends_otherwise && (subject.is_dir || !self.only_dirs) && self.body_matches(subject)
    }

    fn body_matches(&self, subject: Subject<'_>) -> bool {
        let (body, text) = (self.body(), if self.anchored { subject.path } else { subject.name });
        let same = |a: &[u8], b: &[u8]| if subject.ignore_case { a.eq_ignore_ascii_case(b) } else { a == b };
        match self.shape {
            Shape::Literal => same(body, text),
            Shape::Suffix => text.len().checked_sub(body.len() - 1).is_some_and(|at| same(&body[1..], &text[at..])),
            Shape::Glob { prefix_len, needs_dot } => {
                let start = ..prefix_len as usize;
                text.get(start).is_some_and(|text| same(&body[start], text))
                    && (!needs_dot || text.contains(&b'.'))
                    && glob::matches(body, text, subject.ignore_case)
            }
        }
    }

    /// Returns whether this anchored pattern could match something below `dir`.
    pub(super) fn reaches_below(&self, dir: &[u8]) -> bool {
        let mut parts = self.body().split(|&byte| byte == b'/');
        for name in dir.split(|&byte| byte == b'/') {
            match parts.next() {
                Some(part) if spans_directories(part) => return true,
                Some(part) if glob::matches(part, name, false) => {}
                _ => return false,
            }
        }
        parts.next().is_some()
    }
}

/// Returns whether one component of a glob is `**`, or more stars than that.
pub(super) fn spans_directories(part: &[u8]) -> bool {
    part.len() > 1 && part.iter().all(|&byte| byte == b'*')
}

/// Drops the spaces at a line's end, as git does, unless a backslash protects them.
pub(super) fn without_trailing_spaces(line: &[u8]) -> &[u8] {
    let (mut kept, mut at) = (0, 0);
    while let Some(&byte) = line.get(at) {
        at += 1 + usize::from(byte == b'\\');
        if byte != b' ' {
            kept = at.min(line.len());
        }
    }
    &line[..kept]
}
