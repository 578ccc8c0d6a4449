//! The report of forgotten terminal sessions. It sees processes only through the platform's census, which cannot signal.

mod mapped;
mod notify;
mod scan;
mod session;
mod verdict;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use regex_lite::Regex;
use treewake_engine::Digest;

pub use self::notify::Notifier;
pub use self::session::{IdleReport, Session};
pub use self::verdict::Verdict;
use crate::error::{Error, ErrorKind, Result, shown};

/// Which of this user's terminal sessions count as forgotten. Looking never signals or alters a process.
#[derive(Clone, Debug)]
#[must_use]
pub struct Idle {
    matching: Option<Regex>,
    under: Option<PathBuf>,
    older: Duration,
    mapped: Option<PathBuf>,
    activity: Option<OsString>,
    busy: Option<Regex>,
}

impl Default for Idle {
    fn default() -> Self {
        let older = Duration::from_hours(48);
        Self { matching: None, under: None, older, mapped: None, activity: None, busy: None }
    }
}

fn regex(pattern: &str) -> Result<Option<Regex>> {
    Regex::new(pattern).map(Some).map_err(|error| {
        let message =
            format!("'{}' is not a regex: {error}; put a backslash before a sign that means itself", shown(pattern));
        Error::new(ErrorKind::Usage, message)
    })
}

impl Idle {
    /// Any session leader that has had no input for 48 hours.
    pub fn new() -> Self {
        Self::default()
    }

    /// Processes whose command line this regex matches, instead of session leaders.
    pub fn matching(self, pattern: &str) -> Result<Self> {
        Ok(Self { matching: regex(pattern)?, ..self })
    }

    /// Only those whose current directory is under this one.
    pub fn under(self, dir: impl Into<PathBuf>) -> Result<Self> {
        let dir = dir.into();
        let bad = |error| {
            Error::new(ErrorKind::Usage, format!("cannot look under '{}': {error}; name a directory", shown(&dir)))
        };
        Ok(Self { under: Some(dir.canonicalize().map_err(bad)?), ..self })
    }

    /// Only those that have been idle for this long.
    pub fn older(self, older: Duration) -> Self {
        Self { older, ..self }
    }

    /// Leaves out those that this file has a line for: a pid, or a directory that holds the current one.
    pub fn mapped(self, file: impl Into<PathBuf>) -> Self {
        Self { mapped: Some(file.into()), ..self }
    }

    /// Idle time runs from the mtime of the file at this path, in which `{pid}` and `{cwd}` are filled in.
    pub fn activity(self, template: impl Into<OsString>) -> Self {
        Self { activity: Some(template.into()), ..self }
    }

    /// A session is busy while a command line in its tree matches this regex.
    pub fn busy(self, pattern: &str) -> Result<Self> {
        Ok(Self { busy: regex(pattern)?, ..self })
    }

    /// Looks. If there is a session to judge, that takes half a second.
    pub fn survey(&self) -> Result<IdleReport> {
        Ok(IdleReport { sessions: scan::sessions(self)?, notified: false, notify_error: None, filters: self.key() })
    }

    /// State is filed under this, so how it is made is fixed.
    fn key(&self) -> String {
        let [matching, busy] =
            [&self.matching, &self.busy].map(|regex| regex.as_ref().map(|regex| regex.as_str().into()));
        let mapped = self.mapped.as_ref().and_then(|file| std::path::absolute(file).ok());
        let [under, mapped] = [self.under.clone(), mapped].map(|path| path.map(OsString::from));
        let parts =
            [matching, under, Some(self.older.as_millis().to_string().into()), mapped, self.activity.clone(), busy];
        let parts = parts.map(|part: Option<OsString>| part.unwrap_or_default().into_encoded_bytes());
        format!("{:.32}", Digest::of(&parts.join(&0)))
    }
}
