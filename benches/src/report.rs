//! The table.

use std::fmt;
use std::time::Duration;

pub(crate) struct Row {
    pub(crate) measure: String,
    pub(crate) ours: String,
    pub(crate) beside: String,
}

impl Row {
    pub(crate) fn new(measure: impl Into<String>, ours: impl Into<String>, beside: impl Into<String>) -> Self {
        Self { measure: measure.into(), ours: ours.into(), beside: beside.into() }
    }

    /// Our time beside each peer's, with the ratio. A peer with no time is missing.
    pub(crate) fn timed(measure: &str, ours: Duration, peers: &[(&str, Option<Duration>)]) -> Self {
        let peer = |&(name, theirs): &(&str, Option<Duration>)| match theirs {
            Some(theirs) => format!("{name} {} ({:.3} ×)", time(theirs), ours.div_duration_f64(theirs)),
            None => format!("{name} missing"),
        };
        Self::new(measure, time(ours), peers.iter().map(peer).collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | {} | {} |", self.measure, self.ours, self.beside)
    }
}

pub(crate) fn print_header() {
    println!("| Measure | treewake | Beside (treewake's ratio to it) |\n|---|---|---|");
}

pub(crate) fn time(time: Duration) -> String {
    match time.as_micros() {
        ..1000 => format!("{time:.0?}"),
        _ => format!("{time:.2?}"),
    }
}

pub(crate) fn mebibytes(kibibytes: Option<u64>) -> String {
    kibibytes.map_or("missing".into(), |size| format!("{:.1} MiB", size as f64 / 1024.0))
}

pub(crate) fn median(mut samples: Vec<Duration>) -> Option<Duration> {
    samples.sort();
    samples.get(samples.len() / 2).copied()
}
