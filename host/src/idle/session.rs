//! The types of the idle report, and their JSON.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::verdict::Verdict;

/// A terminal session that has had no input for a long time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Session {
    /// The pid of the session's topmost process that matches the filters.
    pub pid: u32,
    /// The path of the session's terminal, if it could be found.
    pub tty: Option<PathBuf>,
    /// The current directory of the topmost process, if it could be read.
    pub cwd: Option<PathBuf>,
    /// The command line of the topmost process.
    pub command: String,
    /// How long ago the topmost process started.
    pub age: Duration,
    /// How long the session has been idle, if that is known.
    pub idle: Option<Duration>,
    /// The resident memory of the session's whole process tree.
    pub rss_bytes: u64,
    /// Whether the session could safely be ended.
    pub verdict: Verdict,
    /// The reason for the verdict, in words.
    pub reason: String,
    /// The topmost process's start time, which together with the pid identifies it.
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

/// The forgotten sessions that one survey found.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct IdleReport {
    /// The sessions, with the longest idle first.
    pub sessions: Vec<Session>,
    /// Whether a notification went out.
    pub notified: bool,
    /// Why a notification that was due failed. It is tried again next time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify_error: Option<String>,
    /// The key of the survey's filters. Each set of filters has its own record of what was reported.
    #[serde(skip)]
    pub(super) filters: String,
}
