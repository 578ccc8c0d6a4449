//! A list of changes, one a line.

use std::fmt::{self, Display};
use std::io::{self, Write};

use treewake::{Change, Entry, Mode, Op};

use super::style::{BAD, DIM, GOOD, Palette, WARNING};
use super::units::{bytes, grouped, path};

/// Writes at most `most` changes, each after `margin`, and then a count of them all if some were left out.
pub(crate) fn write_changes(
    out: &mut impl Write,
    palette: Palette,
    margin: &str,
    changes: impl ExactSizeIterator<Item = Change>,
    most: usize,
) -> io::Result<()> {
    let (total, mut counts) = (changes.len(), [0; 3]);
    for (index, change) in changes.enumerate() {
        let (slot, style, label) = match change.op() {
            Op::Added => (0, GOOD, "added"),
            Op::Modified => (1, WARNING, "modified"),
            Op::Removed => (2, BAD, "removed"),
        };
        counts[slot] += 1;
        if index < most {
            let (label, note) = (palette.paint(style, label), palette.paint(DIM, note(change.old, change.new)));
            writeln!(out, "{margin}{label:8}  {}{note}", path(&change.path))?;
        }
    }
    if total > most {
        let ([added, modified, removed], rest) = (counts.map(grouped), grouped((total - most) as u64));
        let summary = format_args!("… and {rest} more; in all {added} added, {modified} modified, {removed} removed");
        writeln!(out, "{margin}{}", palette.paint(DIM, summary))?;
    }
    Ok(())
}

/// What a reader would want to know beyond the path: a new kind, or how much the size moved.
fn note(old: Option<Entry>, new: Option<Entry>) -> impl Display {
    fmt::from_fn(move |f| match (old, new) {
        (_, None) => Ok(()),
        (None, Some(new)) if new.mode == Mode::Symlink => f.write_str("  symlink"),
        (None, Some(new)) => write!(f, "  {}", bytes(new.size)),
        (Some(old), Some(new)) if old.mode != new.mode => match new.mode {
            Mode::Executable => f.write_str("  now executable"),
            Mode::Symlink => f.write_str("  now a symlink"),
            _ => f.write_str("  now a plain file"),
        },
        (Some(old), Some(new)) if old.size == new.size => Ok(()),
        (Some(old), Some(new)) => {
            write!(f, "  {}{}", if new.size > old.size { '+' } else { '-' }, bytes(new.size.abs_diff(old.size)))
        }
    })
}
