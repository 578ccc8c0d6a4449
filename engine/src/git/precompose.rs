//! Spelling a path as git does under `core.precomposeUnicode`.
//!
//! A Mac's disk may give `é` as `e` and a combining accent. Git composes each name that it lists before it looks the
//! name up in the index or matches it against a pattern, so the rules do the same. The manifest keeps the disk's
//! spelling.

use arrayvec::ArrayVec;

use crate::limits::MAX_PATH;
use crate::platform::Composer;

/// A path from a worktree's top may be as long as the way to the root and the longest path below that.
type Buffer = ArrayVec<u8, { 2 * MAX_PATH }>;

/// Calls `use_path` with git's spelling of `path`. This does not allocate.
#[inline]
pub(crate) fn with_git_spelling<T>(composer: Option<Composer>, path: &[u8], use_path: impl FnOnce(&[u8]) -> T) -> T {
    match composer {
        Some(composer) if !path.is_ascii() => with_composed(composer, path, use_path),
        _ => use_path(path),
    }
}

/// This is a function of its own so that its buffer is on the stack only when it is needed.
#[cold]
#[inline(never)]
fn with_composed<T>(composer: Composer, path: &[u8], use_path: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = Buffer::new();
    use_path(compose(composer, path, &mut buffer).unwrap_or(path))
}

/// Returns the composed path, or `None` if it is not UTF-8 or does not fit.
fn compose<'a>(Composer(combine): Composer, path: &[u8], buffer: &'a mut Buffer) -> Option<&'a [u8]> {
    let mut characters = str::from_utf8(path).ok()?.chars().peekable();
    while let Some(mut character) = characters.next() {
        while let Some(combined) = characters.peek().and_then(|&next| combine(character, next)) {
            character = combined;
            characters.next();
        }
        buffer.try_extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()).ok()?;
    }
    Some(buffer)
}
