//! Printing a diff as a table of changed lines, laid out as `git diff --stat` is.

use std::io::{self, Write};
use std::path::Path;

use treewake::DiffChange;

use super::style::{BAD, GOOD, Palette};
use super::units::git_quoted;

/// The columns of a row that are not its name, its number or its graph.
const FRAME: usize = 6;
const MIN_GRAPH: usize = 6;
/// However narrow the screen is, the name and the graph have this many columns between them.
const MIN_ROOM: usize = 16;

/// One file's row.
struct Row {
    name: String,
    size: Size,
}

/// How much a file changed.
#[derive(Clone, Copy)]
enum Size {
    Lines { inserted: u64, deleted: u64 },
    Binary { before: u64, after: u64 },
    Missing,
}

impl Row {
    fn of(file: &DiffChange) -> Self {
        let change = &file.change;
        let name = match &file.renamed_from {
            Some(from) => rename(from, &change.path),
            None => git_quoted(&change.path),
        };
        let [before, after] = [change.old, change.new].map(|entry| entry.map_or(0, |entry| entry.size));
        let size = match file.insertions.zip(file.deletions) {
            Some((inserted, deleted)) => Size::Lines { inserted, deleted },
            None if file.is_missing => Size::Missing,
            None => Size::Binary { before, after },
        };
        Self { name, size }
    }
}

impl Size {
    fn lines(self) -> (u64, u64) {
        if let Self::Lines { inserted, deleted } = self { (inserted, deleted) } else { (0, 0) }
    }

    /// Returns the text of the number's column.
    fn number(self) -> String {
        match self {
            Self::Lines { inserted, deleted } => (inserted + deleted).to_string(),
            Self::Binary { .. } => "Bin".into(),
            Self::Missing => "?".into(),
        }
    }

    /// Returns the columns that the graph, or the text in its place, would like to have.
    fn graph_width(self) -> usize {
        match self {
            Self::Lines { inserted, deleted } => (inserted + deleted) as usize,
            Self::Binary { before, after } => format!("{before} -> {after} bytes").len(),
            Self::Missing => "missing".len(),
        }
    }
}

/// The widths of the table's columns.
struct Layout {
    name: usize,
    number: usize,
    graph: usize,
    /// The most lines that changed in one file.
    largest: u64,
}

impl Layout {
    fn fit(rows: &[Row], screen: usize) -> Self {
        let widest = |width: fn(&Row) -> usize| rows.iter().map(width).max().unwrap_or(0);
        let mut name = widest(|row| row.name.chars().count());
        let number = widest(|row| row.size.number().len());
        let mut graph = widest(|row| row.size.graph_width());
        let fixed = number + FRAME;
        let room = screen.saturating_sub(fixed).max(MIN_ROOM);
        if name + graph > room {
            // Names may take five eighths of the screen, and the graph gets what they leave.
            let graph_share = ((room + fixed) * 3 / 8).saturating_sub(fixed);
            if graph > graph_share {
                graph = graph_share.max(MIN_GRAPH);
            }
            name = name.min(room - graph);
            graph = room - name;
        }
        let largest = rows.iter().map(|row| row.size.lines()).map(|(inserted, deleted)| inserted + deleted).max();
        Self { name, number, graph, largest: largest.unwrap_or(0) }
    }

    /// Returns the numbers of pluses and of minuses. A count that is not zero gets at least one.
    fn bars(&self, inserted: u64, deleted: u64) -> (u64, u64) {
        let width = self.graph as u64;
        if self.largest < width {
            return (inserted, deleted);
        }
        let scaled = |count: u64| if count == 0 { 0 } else { 1 + count * (width - 1) / self.largest };
        let total = scaled(inserted + deleted).max(inserted.min(1) + deleted.min(1));
        let smaller = scaled(inserted.min(deleted));
        if inserted < deleted { (smaller, total - smaller) } else { (total - smaller, smaller) }
    }

    /// Cuts the start off a name that is too long, at a directory if it can.
    fn shorten(&self, name: &str) -> String {
        let length = name.chars().count();
        if length <= self.name {
            return name.into();
        }
        let end: String = name.chars().skip(length + "...".len() - self.name).collect();
        format!("...{}", &end[end.find('/').unwrap_or(0)..])
    }
}

/// Returns the width to lay a table out for: `$COLUMNS`, else the terminal's, else 80.
pub(crate) fn screen_width() -> usize {
    let given = std::env::var("COLUMNS").ok().and_then(|text| text.parse::<u16>().ok()).filter(|&width| width > 0);
    given.or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0)).unwrap_or(80).into()
}

/// Writes a row for each file and a line of totals, or nothing if no file changed.
pub(crate) fn write_stat(out: &mut impl Write, palette: Palette, width: usize, files: &[DiffChange]) -> io::Result<()> {
    let rows: Vec<_> = files.iter().filter(|file| file.renamed_to.is_none()).map(Row::of).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let layout = Layout::fit(&rows, width);
    for Row { name, size } in &rows {
        write!(out, " {:2$} | {:>3$}", layout.shorten(name), size.number(), layout.name, layout.number)?;
        match *size {
            Size::Lines { inserted: 0, deleted: 0 } => writeln!(out),
            Size::Lines { inserted, deleted } => {
                let (pluses, minuses) = layout.bars(inserted, deleted);
                let (pluses, minuses) = ("+".repeat(pluses as usize), "-".repeat(minuses as usize));
                writeln!(out, " {}{}", palette.paint(GOOD, pluses), palette.paint(BAD, minuses))
            }
            Size::Binary { before, after } => {
                writeln!(out, " {} -> {} bytes", palette.paint(BAD, before), palette.paint(GOOD, after))
            }
            Size::Missing => writeln!(out, " {}", palette.paint(BAD, "missing")),
        }?;
    }
    write_totals(out, &rows)
}

fn write_totals(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    // Scripts parse this line of git's, so its numbers have no separators.
    let counted = |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let inserted: u64 = rows.iter().map(|row| row.size.lines().0).sum();
    let deleted: u64 = rows.iter().map(|row| row.size.lines().1).sum();
    write!(out, " {} changed", counted(rows.len() as u64, "file"))?;
    if inserted > 0 || deleted == 0 {
        write!(out, ", {}(+)", counted(inserted, "insertion"))?;
    }
    if deleted > 0 || inserted == 0 {
        write!(out, ", {}(-)", counted(deleted, "deletion"))?;
    }
    writeln!(out)
}

/// Names a move as `a => b`, with the directories that both paths share outside braces, as in `src/{a => b}/lib.rs`.
fn rename(from: &Path, to: &Path) -> String {
    let (from, to) = (git_quoted(from), git_quoted(to));
    let (old, new): (Vec<_>, Vec<_>) = (from.split('/').collect(), to.split('/').collect());
    let shortest = old.len().min(new.len());
    let leading = old.iter().zip(&new).take(shortest - 1).take_while(|(old, new)| old == new).count();
    // One side may be left empty, but only after a shared directory, whose slash then serves twice.
    let most_trailing = shortest - leading.max(1);
    let trailing = old.iter().rev().zip(new.iter().rev()).take(most_trailing).take_while(|(a, b)| a == b).count();
    if leading + trailing == 0 || from.starts_with('"') || to.starts_with('"') {
        return format!("{from} => {to}");
    }
    let [old_part, new_part] = [&old, &new].map(|names| names[leading..names.len() - trailing].join("/"));
    let braces = format!("{{{old_part} => {new_part}}}");
    [&old[..leading], &[&braces[..]], &old[old.len() - trailing..]].concat().join("/")
}
