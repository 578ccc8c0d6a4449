//! Printing the lines of a patch: exactly for a program, and in colour and safely for a person.

use std::fmt::{self, Display};
use std::io::{self, Write};

use treewake::{LineKind, PatchLine, Printable};

use super::style::{BAD, GOOD, LOCATION, PLAIN, Palette, STRONG};

/// Writes a patch's lines in the way that suits their reader.
pub(crate) struct PatchWriter {
    palette: Palette,
    is_exact: bool,
}

impl PatchWriter {
    /// Output with forced colour is bound for a terminal too, so only a plain pipe or file gets the exact bytes.
    pub(crate) fn new(palette: Palette, is_terminal: bool) -> Self {
        Self { palette, is_exact: !is_terminal && !palette.has_colours() }
    }

    pub(crate) fn write_line(&self, out: &mut impl Write, line: &PatchLine<'_>) -> io::Result<()> {
        if self.is_exact {
            return [line.marker.as_bytes(), line.text, b"\n"].into_iter().try_for_each(|part| out.write_all(part));
        }
        let (marker, text) = (line.marker, readable(line.text));
        let style = match line.kind {
            LineKind::HunkHeader => return writeln!(out, "{}{text}", self.palette.paint(LOCATION, marker)),
            LineKind::FileHeader => STRONG,
            LineKind::Inserted => GOOD,
            LineKind::Deleted => BAD,
            _ => PLAIN,
        };
        writeln!(out, "{}", self.palette.paint(style, format_args!("{marker}{text}")))
    }
}

/// Shows a line of a file with its control characters escaped. Tabs and backslashes are ordinary in source, and stay.
fn readable(text: &[u8]) -> impl Display {
    let is_ordinary = |byte: &u8| matches!(byte, b'\t' | b'\\');
    fmt::from_fn(move |f| {
        text.split_inclusive(is_ordinary).try_for_each(|piece| match piece.split_last() {
            Some((last, start)) if is_ordinary(last) => write!(f, "{}{}", Printable(start), char::from(*last)),
            _ => write!(f, "{}", Printable(piece)),
        })
    })
}
