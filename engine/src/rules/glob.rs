//! Matching a glob against a path, with git's semantics.
//!
//! The matcher neither recurses nor allocates. It remembers only the latest `*` and the latest `**/`, so its time is
//! polynomial for any pattern.
//!
//! With `core.ignoreCase`, git lowers the path's letters and the pattern's plain ones, but not a letter that is escaped
//! or stands in brackets. So `[D]` and `\D` then match nothing, while a range is tried with both cases of the path's
//! letter.

/// One element of a glob.
#[derive(Clone, Copy)]
enum Token {
    Byte(u8),
    /// A byte after a backslash.
    Escaped(u8),
    /// A `?`.
    AnyByte,
    /// The `[` that opens a bracket expression.
    Bracket,
    /// Stars that match within one name.
    Star,
    /// A `**/`, which matches any number of directories. If its slash is escaped, it needs at least one.
    Directories {
        at_least_one: bool,
    },
    /// A `**` that is the whole last component.
    Everything,
    /// A backslash with nothing to escape.
    Invalid,
}

/// Returns the token at offset `at`, and the offset after it.
#[inline]
fn token(pattern: &[u8], at: usize) -> Option<(Token, usize)> {
    Some(match *pattern.get(at)? {
        b'?' => (Token::AnyByte, at + 1),
        b'[' => (Token::Bracket, at + 1),
        b'\\' => (pattern.get(at + 1).map_or(Token::Invalid, |&byte| Token::Escaped(byte)), at + 2),
        b'*' => {
            let end = at + pattern[at..].iter().take_while(|&&byte| byte == b'*').count();
            let may_span = end - at > 1 && (at == 0 || pattern[at - 1] == b'/');
            match pattern[end..] {
                [] if may_span => (Token::Everything, end),
                [b'/', ..] if may_span => (Token::Directories { at_least_one: false }, end + 1),
                [b'\\', b'/', ..] if may_span => (Token::Directories { at_least_one: true }, end + 2),
                _ => (Token::Star, end),
            }
        }
        byte => (Token::Byte(byte), at + 1),
    })
}

/// Returns whether `pattern` matches all of `text`. Only `**` and a literal slash match a slash.
pub(super) fn matches(pattern: &[u8], text: &[u8], ignore_case: bool) -> bool {
    let fold = |byte: u8| if ignore_case { byte.to_ascii_lowercase() } else { byte };
    let next_name = |from: usize| memchr::memchr(b'/', &text[from..]).map(|slash| from + slash + 1);
    // Each of these is a pair of offsets, one in the pattern and one in the text.
    let mut here = (0, 0);
    let mut after_star = None;
    let mut after_directories = None;
    loop {
        let (at, offset) = here;
        let byte = text.get(offset).copied().map(fold);
        let advanced = match (token(pattern, at), byte) {
            (None, None) | (Some((Token::Everything, _)), _) => return true,
            (Some((Token::Invalid, _)), _) => return false,
            (Some((Token::Star, next)), _) => {
                after_star = Some((next, offset));
                after_star
            }
            (Some((Token::Directories { at_least_one }, next)), _) => {
                let Some(start) = (if at_least_one { next_name(offset) } else { Some(offset) }) else { return false };
                after_star = None;
                after_directories = Some((next, start));
                after_directories
            }
            (Some((Token::Byte(wanted), next)), Some(byte)) if fold(wanted) == byte => Some((next, offset + 1)),
            (Some((Token::Escaped(wanted), next)), Some(byte)) if wanted == byte => Some((next, offset + 1)),
            (Some((Token::AnyByte, next)), Some(byte)) if byte != b'/' => Some((next, offset + 1)),
            (Some((Token::Bracket, next)), Some(byte)) if byte != b'/' => {
                let Some((is_member, next)) = bracket(pattern, next, byte, ignore_case) else { return false };
                is_member.then_some((next, offset + 1))
            }
            _ => None,
        };
        if let Some(advanced) = advanced {
            here = advanced;
        } else if let Some((next, end)) = after_star
            && text.get(end).is_some_and(|&byte| byte != b'/')
        {
            here = (next, end + 1);
            after_star = Some(here);
        } else if let Some((next, end)) = after_directories
            && let Some(start) = next_name(end)
        {
            here = (next, start);
            after_star = None;
            after_directories = Some(here);
        } else {
            return false;
        }
    }
}

/// Tests `byte` against the bracket expression whose contents start at offset `start`. Returns the result and the
/// offset after the closing bracket, or `None` if the expression is malformed.
fn bracket(pattern: &[u8], start: usize, byte: u8, ignore_case: bool) -> Option<(bool, usize)> {
    let mut rest = &pattern[start..];
    let is_negated = matches!(rest.first()?, b'!' | b'^');
    rest = &rest[usize::from(is_negated)..];
    let other_case = if ignore_case { byte.to_ascii_uppercase() } else { byte };
    let mut is_member = false;
    let mut range_start = None;
    loop {
        if let (Some(low), [b'-', high, ..]) = (range_start.take(), rest)
            && *high != b']'
        {
            rest = &rest[1..];
            let range = low..=take_member(&mut rest)?;
            is_member |= range.contains(&byte) || range.contains(&other_case);
        } else if let Some(inner) = rest.strip_prefix(b"[:")
            && let Some(name) = inner[..memchr::memchr(b']', inner)?].strip_suffix(b":")
        {
            let is_in_class = class(name)?;
            is_member |= is_in_class(&byte) || is_in_class(&other_case);
            rest = &inner[name.len() + 2..];
        } else {
            let member = take_member(&mut rest)?;
            is_member |= member == byte;
            range_start = Some(member);
        }
        if let Some(after) = rest.strip_prefix(b"]") {
            return Some((is_member != is_negated, pattern.len() - after.len()));
        }
    }
}

/// Takes one byte of a bracket expression, which may be escaped.
fn take_member(rest: &mut &[u8]) -> Option<u8> {
    match *rest.split_off_first()? {
        b'\\' => rest.split_off_first().copied(),
        byte => Some(byte),
    }
}

/// Returns the test for the character class `[:name:]`, if there is such a class.
pub(super) fn class(name: &[u8]) -> Option<fn(&u8) -> bool> {
    Some(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| matches!(byte, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => |byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}

/// Visits each run of bytes that any text must contain, up to case, if `pattern` is to match it.
pub(super) fn for_each_literal(pattern: &[u8], mut visit: impl FnMut(&[u8])) {
    let mut start = 0;
    let mut at = 0;
    while let Some((token, next)) = token(pattern, at) {
        if !matches!(token, Token::Byte(_)) && start < at {
            visit(&pattern[start..at]);
        }
        at = match token {
            Token::Bracket => bracket(pattern, next, 0, false).map_or(pattern.len(), |(_, end)| end),
            _ => next,
        };
        match token {
            Token::Byte(_) => {}
            Token::Escaped(_) => start = at - 1,
            _ => start = at,
        }
    }
    if start < pattern.len() {
        visit(&pattern[start..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Tries every way to match, which takes exponential time.
    fn exhaustive(pattern: &[u8], at: usize, text: &[u8]) -> bool {
        let Some((token, next)) = token(pattern, at) else { return text.is_empty() };
        let from = |skip: usize| exhaustive(pattern, next, &text[skip..]);
        let mut skips = 0..=text.len();
        match token {
            Token::Byte(byte) | Token::Escaped(byte) => text.first() == Some(&byte) && from(1),
            Token::AnyByte => text.first().is_some_and(|&byte| byte != b'/') && from(1),
            Token::Star => skips.any(|skip| !text[..skip].contains(&b'/') && from(skip)),
            Token::Directories { at_least_one } => {
                skips.any(|skip| (text[..skip].ends_with(b"/") || (skip == 0 && !at_least_one)) && from(skip))
            }
            Token::Everything => true,
            Token::Bracket | Token::Invalid => false,
        }
    }

    #[test]
    fn many_stars_do_not_multiply_the_work() {
        assert!(!matches(&[&b"*a".repeat(60)[..], b"b"].concat(), &[b'a'; 250], false));
        assert!(!matches(&[&b"**/*a*/".repeat(60)[..], b"b"].concat(), &b"aaa/".repeat(500), false));
        assert!(matches(&b"*a".repeat(100), &[b'a'; 250], false));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn remembering_only_the_latest_stars_loses_no_match(
            pattern in r"(a|b|/|\*|\*\*|/\*\*/|\*\*\\/|\?){1,7}",
            text in "[aab/]{1,9}",
        ) {
            let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
            prop_assert_eq!(matches(pattern, text, false), exhaustive(pattern, 0, text));
        }
    }
}
