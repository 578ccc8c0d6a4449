//! Drawing the results as SVG charts.

use std::fmt::Write;

use crate::report::{Row, Timeline, Unit};

const WIDTH: f64 = 720.0;
/// These colours can be told apart with any colour vision. treewake has the first.
const COLOURS: [&str; 8] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#332288"];

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('`', "")
}

/// The elements of an SVG image so far.
struct Canvas(String);

impl Canvas {
    fn text(&mut self, (x, y): (f64, f64), attributes: &str, text: &str) {
        let _ = writeln!(self.0, r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{}</text>"#, escaped(text));
    }

    fn finish(self, height: f64) -> String {
        let size = format!(r#"width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#);
        let paper = r##"<rect width="100%" height="100%" rx="6" fill="#fff"/>"##;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n{paper}\n{}</svg>\n",
            self.0
        )
    }
}

/// Draws a group of bars for each row. Returns `None` if there is no row.
pub(crate) fn bars<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<String> {
    let mut canvas = Canvas(String::new());
    let mut y = 0.0;
    for row in rows {
        y += 30.0;
        canvas.text((16.0, y), r#"font-weight="bold""#, &row.measure);
        let longest = row.cells.iter().flat_map(|(_, cell)| cell).copied().fold(f64::MIN_POSITIVE, f64::max);
        for (index, (name, cell)) in row.cells.iter().enumerate() {
            y += 20.0;
            let width = cell.as_ref().map_or(0.0, |figure| (figure / longest * 440.0).max(1.0));
            let colour = if index == 0 { COLOURS[0] } else { "#aab2ba" };
            canvas.text((170.0, y), r#"text-anchor="end""#, name);
            let _ = writeln!(
                canvas.0,
                r#"<rect x="180" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                y - 12.0
            );
            canvas.text(
                (186.0 + width, y),
                "",
                &cell.as_ref().map_or_else(String::clone, |&figure| row.unit.show(figure)),
            );
        }
    }
    (y > 0.0).then(|| canvas.finish(y + 16.0))
}

/// Draws each process's RSS over time, on a logarithmic scale.
pub(crate) fn memory(timeline: &Timeline) -> String {
    let samples = || timeline.series.iter().flat_map(|(_, series)| series);
    let doublings = |bytes: f64| (bytes / 1_048_576.0).max(1.0).log2();
    let top = samples().map(|sample| doublings(sample.rss)).fold(1.0, f64::max).ceil();
    let end = samples().map(|sample| sample.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let x = |seconds: f64| 80.0 + seconds / end * 420.0;
    let y = |level: f64| 300.0 - level / top * 255.0;
    let mut canvas = Canvas(String::new());
    canvas.text((16.0, 26.0), r#"font-weight="bold""#, &format!("RSS during the scenario {}", timeline.scenario));
    for level in (0..=top as u32).map(f64::from) {
        let _ = writeln!(canvas.0, r##"<path d="M80 {:.1}h420" stroke="#e3e6e9"/>"##, y(level));
        canvas.text((74.0, y(level) + 4.0), r#"text-anchor="end""#, &format!("{} MiB", level.exp2()));
    }
    for seconds in [0.0, end / 2.0, end] {
        canvas.text((x(seconds), 320.0), r#"text-anchor="middle""#, &Unit::Seconds.show(seconds));
    }
    let lines = timeline.series.iter().zip(COLOURS.iter().cycle());
    let mut lines: Vec<_> =
        lines.filter_map(|((name, series), colour)| Some((series.last()?.rss, name, series, colour))).collect();
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut label_y: f64 = 0.0;
    for (last, name, series, colour) in lines {
        let points: Vec<_> =
            series.iter().map(|sample| format!("{:.1},{:.1}", x(sample.seconds), y(doublings(sample.rss)))).collect();
        let _ = writeln!(
            canvas.0,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
            points.join(" ")
        );
        label_y = (label_y + 15.0).max(y(doublings(last)) + 4.0);
        canvas.text((508.0, label_y), &format!(r#"fill="{colour}""#), &format!("{name} {}", Unit::Bytes.show(last)));
    }
    canvas.finish(336.0)
}
