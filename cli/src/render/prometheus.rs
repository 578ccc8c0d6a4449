//! Rendering statuses in Prometheus's text format.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::UNIX_EPOCH;

use treewake::{Counts, Health, Status};

use super::units::path;

/// A metric's name, its help, and the function that gives its value for one root. A name that ends in `_total` is a counter's.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const METRICS: [Metric<Status>; 18] = [
    ("up", "Whether the helper answered and is serving.", |status| Some(status.health.is_serving().into())),
    ("files", "Source files.", |status| Some(status.files? as f64)),
    ("batches_total", "Recorded batches of changes.", |status| Some(status.seq? as f64)),
    ("starts_total", "Helpers started.", |status| Some(status.incarnation? as f64)),
    ("last_change_timestamp_seconds", "When the last batch was recorded.", |status| {
        Some(status.last_change?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    }),
    ("sealed", "Whether the source is sealed.", |status| Some(status.sealed.into())),
    ("quarantined", "Whether the source changed after its seal.", |status| Some(status.quarantined.into())),
    ("problems", "Paths whose entries may not be exact.", |status| Some(status.problems.as_ref()?.len() as f64)),
    ("history_on", "Whether history is on.", |status| Some(status.history.is_some().into())),
    ("history_points", "Points in history.", |status| Some(status.history?.points? as f64)),
    ("history_store_bytes", "The size of the history store, which all roots share.", |status| {
        Some(status.history?.bytes? as f64)
    }),
    ("history_full", "Whether the last point was refused for want of room.", |status| {
        Some(status.history?.is_full?.into())
    }),
    ("watches", "Kernel watches and marks held.", |status| Some(status.figures.as_ref()?.coverage.watches as f64)),
    ("polled_directories", "Directories that only polling covers.", |status| {
        Some(status.figures.as_ref()?.coverage.polled_dirs as f64)
    }),
    ("overflows_total", "Times that events were lost.", |status| Some(status.figures.as_ref()?.overflows as f64)),
    ("rescans_total", "Sweeps of the whole tree.", |status| Some(status.figures.as_ref()?.rescans as f64)),
    ("resident_memory_bytes", "The helper's resident memory.", |status| {
        Some(status.figures.as_ref()?.rss_bytes? as f64)
    }),
    ("cpu_seconds_total", "The helper's CPU time.", |status| Some(status.figures.as_ref()?.cpu_ms as f64 / 1000.0)),
];

const CHURN: [Metric<Counts>; 3] = [
    ("excluded_events_total", "Kernel events about excluded names.", |counts| Some(counts.events as f64)),
    ("excluded_created_total", "Excluded names that appeared.", |counts| Some(counts.created as f64)),
    ("excluded_removed_total", "Excluded names that went away.", |counts| Some(counts.removed as f64)),
];

const HEALTHS: [Health; 7] =
    [Health::Healthy, Health::Degraded, Health::Starting, Health::Stalled, Health::Dead, Health::Stopped, Health::Held];

/// Writes every metric of every root. `unreadable` is the number of roots that have no status.
pub(crate) fn write_metrics(out: &mut impl Write, statuses: &[Status], unreadable: usize) -> io::Result<()> {
    write_header(out, "unreadable_roots", "Roots whose state or helper could not be read.")?;
    writeln!(out, "treewake_unreadable_roots {unreadable}")?;
    write_header(out, "health", "One for the health that the root has, and zero for the others.")?;
    for status in statuses {
        for health in HEALTHS {
            let value = u8::from(status.health == health);
            writeln!(out, "treewake_health{{{},health=\"{}\"}} {value}", root_label(status), health.as_str())?;
        }
    }
    for (name, help, value) in METRICS {
        write_header(out, name, help)?;
        for status in statuses {
            if let Some(value) = value(status) {
                writeln!(out, "treewake_{name}{{{}}} {value}", root_label(status))?;
            }
        }
    }
    for (name, help, value) in CHURN {
        write_header(out, name, help)?;
        for status in statuses {
            let Some(figures) = &status.figures else { continue };
            for (category, counts) in &figures.churn.categories {
                let category = category.as_str();
                let value = value(counts).unwrap_or_default();
                writeln!(out, "treewake_{name}{{{},category=\"{category}\"}} {value}", root_label(status))?;
            }
        }
    }
    Ok(())
}

fn write_header(out: &mut impl Write, name: &str, help: &str) -> io::Result<()> {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(out, "# HELP treewake_{name} {help}\n# TYPE treewake_{name} {kind}")
}

/// Returns a status's `root` label.
///
/// The format can carry only UTF-8 and, of the control characters, only a newline. Any other root is given as a terminal
/// shows it, which keeps two such roots apart.
fn root_label(status: &Status) -> String {
    let root = status.root.path();
    let text = match str::from_utf8(root.as_os_str().as_bytes()) {
        Ok(text) if text.chars().all(|c| c == '\n' || !c.is_control()) => text.into(),
        _ => path(root).to_string(),
    };
    format!("root=\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
