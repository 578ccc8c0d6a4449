//! Writes one file's change in git's patch format.

use std::fmt::Write as _;
use std::io;
use std::ops::Range;

use imara_diff::Hunk;
use imara_diff::sources::byte_lines;
use treewake_engine::Entry;

use super::{Body, TextDiff};

/// The unchanged lines that are shown around a change.
const CONTEXT: usize = 3;
/// The most bytes of the enclosing function's line that a hunk's header shows.
const MAX_HEADING: usize = 80;

/// The role of a line in a patch, by which a terminal colours it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LineKind {
    /// A line about a whole file, such as `diff --git` or `new file mode`.
    FileHeader,
    /// A line that starts with `@@`.
    HunkHeader,
    /// A line that both versions have, or the remark about a missing last newline.
    Context,
    /// A line that only the new version has.
    Inserted,
    /// A line that only the old version has.
    Deleted,
}

/// Takes a patch's lines: each one's kind, the marker that starts it, and its text without the newline.
type Sink<'a> = &'a mut dyn FnMut(LineKind, &str, &[u8]) -> io::Result<()>;

/// One file's part of a patch.
pub struct FilePatch<'a> {
    /// The path before the change. It differs from the other only for a rename.
    pub old_path: &'a [u8],
    /// The path after the change.
    pub new_path: &'a [u8],
    /// The entry before the change, unless the file was added.
    pub old: Option<Entry>,
    /// The entry after the change, unless the file was removed.
    pub new: Option<Entry>,
    /// How the contents differ.
    pub body: &'a Body,
}

/// Spells a path as git does by default: in quotes, with escapes, if it has any byte but printable ASCII.
pub fn quote_path(prefix: &str, path: &[u8]) -> String {
    let mut text = String::from(prefix);
    for &byte in path {
        let _ = match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => write!(text, "{}", byte.escape_ascii()),
            b' '..=b'~' => text.write_char(byte.into()),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    if text.len() == prefix.len() + path.len() { text } else { format!("\"{text}\"") }
}

impl FilePatch<'_> {
    /// Passes the lines to `sink`. A file whose content is missing has none, since no patch for it could be applied.
    pub fn write(&self, sink: Sink<'_>) -> io::Result<()> {
        if matches!(self.body, Body::Missing) {
            return Ok(());
        }
        let mut header = |line: String| sink(LineKind::FileHeader, "", line.as_bytes());
        let (old_name, new_name) = (quote_path("a/", self.old_path), quote_path("b/", self.new_path));
        header(format!("diff --git {old_name} {new_name}"))?;
        match (self.old, self.new) {
            (None, Some(new)) => header(format!("new file mode {}", new.mode.as_str()))?,
            (Some(old), None) => header(format!("deleted file mode {}", old.mode.as_str()))?,
            (Some(old), Some(new)) if old.mode != new.mode => {
                header(format!("old mode {}", old.mode.as_str()))?;
                header(format!("new mode {}", new.mode.as_str()))?;
            }
            _ => {}
        }
        if self.old_path != self.new_path {
            header("similarity index 100%".into())?;
            header(format!("rename from {}", quote_path("", self.old_path)))?;
            header(format!("rename to {}", quote_path("", self.new_path)))?;
        }
        let old_name = if self.old.is_some() { &old_name } else { "/dev/null" };
        let new_name = if self.new.is_some() { &new_name } else { "/dev/null" };
        match self.body {
            Body::Binary => header(format!("Binary files {old_name} and {new_name} differ")),
            Body::Text(text) if !text.hunks.is_empty() => {
                // A tab shows where a name with a space in it ends.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                header(format!("--- {old_name}{}", end(old_name)))?;
                header(format!("+++ {new_name}{}", end(new_name)))?;
                write_hunks(text, sink)
            }
            _ => Ok(()),
        }
    }
}

fn write_hunks(text: &TextDiff, sink: Sink<'_>) -> io::Result<()> {
    let (old, new): (Vec<_>, Vec<_>) = (byte_lines(&text.old).collect(), byte_lines(&text.new).collect());
    let range = |lines: &Range<u32>| lines.start as usize..lines.end as usize;
    let are_close = |a: &Hunk, b: &Hunk| (b.before.start - a.before.end) as usize <= 2 * CONTEXT;
    let (mut heading, mut searched) = (&[][..], 0);
    for group in text.hunks.chunk_by(are_close) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let before = CONTEXT.min(first.before.start as usize);
        let after = CONTEXT.min(old.len() - last.before.end as usize);
        let old_span = first.before.start as usize - before..last.before.end as usize + after;
        let new_span = first.after.start as usize - before..last.after.end as usize + after;
        heading = old[searched..old_span.start].iter().rev().find_map(|line| as_heading(line)).unwrap_or(heading);
        searched = old_span.start;
        let separator = if heading.is_empty() { "" } else { " " };
        let marker = format!("@@ -{} +{} @@{separator}", position(&old_span), position(&new_span));
        sink(LineKind::HunkHeader, &marker, heading)?;

        let mut shown = old_span.start;
        for hunk in group {
            write_lines(sink, LineKind::Context, " ", &old[shown..hunk.before.start as usize])?;
            write_lines(sink, LineKind::Deleted, "-", &old[range(&hunk.before)])?;
            write_lines(sink, LineKind::Inserted, "+", &new[range(&hunk.after)])?;
            shown = hunk.before.end as usize;
        }
        write_lines(sink, LineKind::Context, " ", &old[shown..old_span.end])?;
    }
    Ok(())
}

/// Returns the start of a line that looks like the head of a function. Git's default is any that begins as a name does.
fn as_heading(line: &[u8]) -> Option<&[u8]> {
    let is_heading = line.first().is_some_and(|first| first.is_ascii_alphabetic() || b"_$".contains(first));
    let start = &line[..line.len().min(MAX_HEADING)];
    is_heading.then(|| start.utf8_chunks().next().map_or("", |chunk| chunk.valid()).trim_end().as_bytes())
}

/// Spells a range of lines for a hunk's header. An empty range is named by the line before it.
fn position(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        len => format!("{},{len}", lines.start + 1),
    }
}

fn write_lines(sink: Sink<'_>, kind: LineKind, marker: &str, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        let text = line.strip_suffix(b"\n");
        sink(kind, marker, text.unwrap_or(line))?;
        if text.is_none() {
            sink(LineKind::Context, "\\ ", b"No newline at end of file")?;
        }
    }
    Ok(())
}
