//! Printing the points of a history, one on each line.

use std::io::{self, Write};

use treewake::{ChangeCounts, Point, PointKind, Printable};

use super::style::{BAD, DIM, GOOD, PLAIN, Palette, STRONG, WARNING};
use super::units::{ago, grouped};

/// The width of the column that has the size of a change. Lines are printed as they come, so it cannot be measured.
const SIZE_WIDTH: usize = 12;

/// Writes a point's id, age, kind and size of change in columns, and then its name and its note.
pub(crate) fn write_point(out: &mut impl Write, palette: Palette, point: &Point) -> io::Result<()> {
    let kind = palette.paint(if point.kind == PointKind::Auto { DIM } else { PLAIN }, point.kind.as_str());
    let (size, size_width) = size_of_change(palette, point.changed.as_ref());
    write!(out, "{}  {:>8}  {kind:10}  {size}", palette.paint(WARNING, &point.point), ago(point.time))?;
    let labels = [
        (STRONG, point.name.as_deref()),
        (PLAIN, point.note.as_deref()),
        (DIM, point.is_archived.then_some("(archived)")),
    ];
    let mut padding = SIZE_WIDTH.saturating_sub(size_width);
    for (style, text) in labels {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            write!(out, "{:padding$}  {}", "", palette.paint(style, Printable(text.as_bytes())))?;
            padding = 0;
        }
    }
    writeln!(out)
}

/// Returns a text such as `+2 ~1 -3`, and the number of columns that it takes.
fn size_of_change(palette: Palette, counts: Option<&ChangeCounts>) -> (String, usize) {
    let mut parts = Vec::new();
    if let Some(counts) = counts {
        let all = [(GOOD, '+', counts.added), (WARNING, '~', counts.modified), (BAD, '-', counts.removed)];
        let shown = all.into_iter().filter(|&(.., count)| count > 0);
        parts.extend(shown.map(|(style, sign, count)| (style, format!("{sign}{}", grouped(count)))));
    }
    if parts.is_empty() {
        parts.push((DIM, if counts.is_some() { "no change" } else { "unknown" }.into()));
    }
    let width = parts.iter().map(|(_, text)| text.len() + 1).sum::<usize>() - 1;
    let painted: Vec<_> = parts.iter().map(|(style, text)| palette.paint(*style, text).to_string()).collect();
    (painted.join(" "), width)
}
