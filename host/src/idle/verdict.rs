//! Judging one session from the evidence that was gathered on it.

use std::time::Duration;

use serde::Serialize;

/// A tree that uses this share of a core is at work. An idle program's timers stay below it.
const BUSY_PERCENT: u32 = 4;

/// Whether a session could safely be ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing in the session's tree is at work, and all of it could be read.
    Safe,
    /// Something in the session's tree is using CPU, or matches the pattern for busy commands.
    Busy,
    /// Something about the session could not be read.
    Uncertain,
}

impl Verdict {
    /// Returns the verdict's name as JSON spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Busy => "busy",
            Self::Uncertain => "uncertain",
        }
    }
}

/// What two snapshots of a session's tree showed.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    /// The time between the snapshots.
    pub(super) window: Duration,
    /// The CPU time that the tree used between the snapshots.
    pub(super) cpu: Duration,
    /// A process that was runnable or waited for a disk at both snapshots. On a loaded host it may have got next to no
    /// CPU time.
    pub(super) working: Option<String>,
    /// A process whose command line matches the busy pattern.
    pub(super) matching: Option<String>,
    /// The first thing that could not be read.
    pub(super) unknown: Option<String>,
}

/// Returns the verdict and its reason. Signs of work outrank what is unknown.
pub(super) fn judge(evidence: &Evidence) -> (Verdict, String) {
    let Evidence { window, cpu, working, matching, unknown } = evidence;
    if let Some(name) = matching {
        (Verdict::Busy, format!("{name} matches --busy"))
    } else if !cpu.is_zero() && *cpu * 100 >= *window * BUSY_PERCENT {
        (Verdict::Busy, format!("it used {} ms of CPU in {} ms", cpu.as_millis(), window.as_millis()))
    } else if let Some(name) = working {
        (Verdict::Busy, format!("{name} is running"))
    } else if let Some(unknown) = unknown {
        (Verdict::Uncertain, unknown.clone())
    } else {
        (Verdict::Safe, "nothing in its tree is at work".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_outranks_uncertain_and_uncertain_outranks_safe() {
        let cases = [
            (0, None, None, None, Verdict::Safe, "nothing"),
            (10, None, None, None, Verdict::Safe, "nothing"),
            (20, None, None, None, Verdict::Busy, "20 ms"),
            (0, Some("cc"), None, None, Verdict::Busy, "cc is running"),
            (0, None, Some("ssh"), None, Verdict::Busy, "ssh matches"),
            (0, None, None, Some("no file"), Verdict::Uncertain, "no file"),
            (10, None, None, Some("no file"), Verdict::Uncertain, "no file"),
            (500, None, None, Some("no file"), Verdict::Busy, "500 ms"),
            (0, Some("cc"), None, Some("no file"), Verdict::Busy, "cc"),
            (500, Some("cc"), Some("ssh"), Some("no file"), Verdict::Busy, "ssh"),
        ];
        for (cpu, working, matching, unknown, verdict, words) in cases {
            let [working, matching, unknown] = [working, matching, unknown].map(|text| text.map(String::from));
            let [window, cpu] = [500, cpu].map(Duration::from_millis);
            let evidence = Evidence { window, cpu, working, matching, unknown };
            let (found, reason) = judge(&evidence);
            assert!(found == verdict && reason.contains(words), "{evidence:?}: {found:?}, {reason}");
        }
    }
}
