//! Printing a list of changes, one on each line.

use std::fmt::{self, Display};
use std::io::{self, Write};

use treewake::{Change, Mode, Op};

use super::style::{BAD, DIM, GOOD, Palette, WARNING};
use super::units::{bytes, grouped, path};

/// Writes at most `limit` changes, each after `margin`, and then a count of them all if some were left out.
pub(crate) fn write_changes(
    out: &mut impl Write,
    palette: Palette,
    margin: &str,
    changes: impl ExactSizeIterator<Item = Change>,
    limit: usize,
) -> io::Result<()> {
    let total = changes.len();
    let mut counts = [0; 3];
    for (index, change) in changes.enumerate() {
        let (slot, style, label) = match change.op() {
            Op::Added => (0, GOOD, "added"),
            Op::Modified => (1, WARNING, "modified"),
            Op::Removed => (2, BAD, "removed"),
        };
        counts[slot] += 1;
        if index < limit {
            let label = palette.paint(style, label);
            let note = palette.paint(DIM, note(&change));
            writeln!(out, "{margin}{label:8}  {}{note}", path(&change.path))?;
        }
    }
    if total > limit {
        let [added, modified, removed] = counts.map(grouped);
        let rest = grouped((total - limit) as u64);
        let summary = format_args!("… and {rest} more; in all {added} added, {modified} modified, {removed} removed");
        writeln!(out, "{margin}{}", palette.paint(DIM, summary))?;
    }
    Ok(())
}

/// Describes what a reader would want to know beyond the path: the file's new kind, how much its size changed, or that
/// it is still there.
fn note(&Change { old, new, on_disk, .. }: &Change) -> impl Display {
    fmt::from_fn(move |f| match (old, new) {
        (_, None) if on_disk => f.write_str("  still on disk, now excluded"),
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
