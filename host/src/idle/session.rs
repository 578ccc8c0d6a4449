//! What the report says.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::verdict::Verdict;

/// A terminal session that has had no input for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Session {
    /// Its topmost process that matches.
    pub pid: u32,
    /// Its terminal.
    pub tty: Option<PathBuf>,
    /// That process's current directory.
    pub cwd: Option<PathBuf>,
    /// Its command line.
    pub command: String,
    /// How long ago it started.
    pub age: Duration,
    /// How long it has been idle, if that is known.
    pub idle: Option<Duration>,
    /// The resident memory of its whole tree.
    pub rss_bytes: u64,
    /// Whether it could be ended.
    pub verdict: Verdict,
    /// Why.
    pub reason: String,
    /// With the pid, this tells it from every other.
    pub(super) started: Duration,
}

impl Serialize for Session {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("pid", &self.pid)?;
        map.serialize_entry("tty", &self.tty.as_ref().map(|tty| tty.to_string_lossy()))?;
        map.serialize_entry("cwd", &self.cwd.as_ref().map(|cwd| cwd.to_string_lossy()))?;
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| cwd.to_str().is_none()) {
            let hex: String = cwd.as_os_str().as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
            map.serialize_entry("cwd_hex", &hex)?;
        }
        map.serialize_entry("command", &self.command)?;
        map.serialize_entry("age_s", &self.age.as_secs())?;
        map.serialize_entry("idle_s", &self.idle.map(|idle| idle.as_secs()))?;
        map.serialize_entry("rss_bytes", &self.rss_bytes)?;
        map.serialize_entry("verdict", &self.verdict)?;
        map.serialize_entry("reason", &self.reason)?;
        map.end()
    }
}

/// The forgotten sessions, as of one look.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct IdleReport {
    /// The longest idle first.
    pub sessions: Vec<Session>,
    /// Whether a notification went out.
    pub notified: bool,
    /// Why one that was due did not. It is tried again next time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify_error: Option<String>,
    /// Names the filters, whose notifications are remembered apart from those of others.
    #[serde(skip)]
    pub(super) filters: String,
}
