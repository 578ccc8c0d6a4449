//! Telling of each forgotten session once.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use treewake_engine::ledger::{StoreError, envelope};
use treewake_platform::process::inspect;
use treewake_platform::{Folder, Lock};

use super::session::{IdleReport, Session};
use crate::error::{Error, ErrorKind, Result, shown};

const KIND: &str = "idle";
/// How long another run with the same filters is waited for.
const PATIENCE: Duration = Duration::from_secs(60);

/// A pid, and its process's start in milliseconds.
type Key = (u32, u64);

fn key(pid: u32, started: Duration) -> Key {
    (pid, started.as_millis() as u64)
}

/// What one set of filters has told of. A failed notification does not repeat a row of the log.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Told {
    boot_id: String,
    notified: BTreeSet<Key>,
    logged: BTreeSet<Key>,
}

#[derive(Serialize)]
struct Row<'a> {
    time: &'a str,
    #[serde(flatten)]
    session: &'a Session,
}

/// Where new sessions are told of. A session is remembered for as long as its process lives.
#[derive(Clone, Debug)]
#[must_use]
pub struct Notifier {
    folder: Folder,
    command: Option<OsString>,
    log: Option<PathBuf>,
}

impl Notifier {
    /// What has been told is kept in the folder `idle` of `state_home`.
    pub fn new(state_home: impl AsRef<Path>) -> Self {
        Self { folder: Folder::new(state_home.as_ref().join(KIND)), command: None, log: None }
    }

    /// Runs this with `sh -c`, with the report on its input, when there is a new session. Its output goes to standard error.
    pub fn command(self, script: impl Into<OsString>) -> Self {
        Self { command: Some(script.into()), ..self }
    }

    /// Appends a line of JSON to this file for each new session.
    pub fn log(self, file: impl Into<PathBuf>) -> Self {
        Self { log: Some(file.into()), ..self }
    }

    /// Tells of what is new in the report, and notes in it how that went.
    pub fn tell(&self, report: &mut IdleReport) -> Result<()> {
        if report.sessions.is_empty() || (self.command.is_none() && self.log.is_none()) {
            return Ok(());
        }
        let _lock = self.lock(&report.filters)?;
        let mut told = self.recall(&report.filters)?;
        let keys: BTreeSet<_> = report.sessions.iter().map(|session| key(session.pid, session.started)).collect();
        if let Some(log) = self.log.as_ref().filter(|_| !keys.is_subset(&told.logged)) {
            let new = report.sessions.iter().filter(|session| told.logged.insert(key(session.pid, session.started)));
            append(log, new).map_err(|error| Error::io(format_args!("append to {}", shown(log)), &error))?;
            self.remember(&report.filters, &told)?;
        }
        if let Some(script) = self.command.as_ref().filter(|_| !keys.is_subset(&told.notified)) {
            report.notify_error =
                notify(script, &IdleReport { notified: true, ..report.clone() }).err().map(|error| error.to_string());
            report.notified = report.notify_error.is_none();
            if report.notified {
                told.notified.extend(keys);
                self.remember(&report.filters, &told)?;
            }
        }
        Ok(())
    }

    fn lock(&self, filters: &str) -> Result<Lock> {
        let path = shown(self.folder.path());
        let failed = |error| Error::io(format_args!("keep state in {path} (TREEWAKE_STATE_DIR)"), &error);
        if let Some(hazard) = self.folder.create().and_then(|()| self.folder.hazard()).map_err(failed)? {
            let remedy = "make it this user's own directory with mode 700, or set TREEWAKE_STATE_DIR";
            return Err(Error::new(ErrorKind::UnsafeState, format!("the state folder {path} {hazard}; {remedy}")));
        }
        let lock = Lock::take(&self.folder.path().join(format!("{filters}.lock")), PATIENCE, || ()).map_err(failed)?;
        let stuck = "another run with these filters has been notifying for a minute; end its --notify command";
        lock.ok_or_else(|| Error::new(ErrorKind::Io, stuck))
    }

    /// A damaged file only costs a second notification.
    fn recall(&self, filters: &str) -> Result<Told> {
        let stored = match envelope::read(&self.folder, filters, KIND) {
            Err(StoreError::TooNew(_, format)) => {
                let message =
                    format!("{} has format {format}; upgrade treewake", shown(&self.folder.path().join(filters)));
                return Err(Error::new(ErrorKind::StateTooNew, message));
            }
            read => read.ok().and_then(|body| serde_json::from_slice::<Told>(&body).ok()),
        };
        let boot_id = inspect::boot_id().unwrap_or_default();
        let mut told = stored.filter(|told| told.boot_id == boot_id).unwrap_or(Told { boot_id, ..Told::default() });
        for keys in [&mut told.notified, &mut told.logged] {
            keys.retain(|&known| inspect::look(known.0).is_ok_and(|seen| key(seen.pid, seen.started) == known));
        }
        Ok(told)
    }

    fn remember(&self, filters: &str, told: &Told) -> Result<()> {
        envelope::write(&self.folder, filters, KIND, |out| Ok(serde_json::to_writer(out, told)?)).map_err(|error| {
            let cause = if let StoreError::Io(_, cause) = error { cause } else { io::ErrorKind::InvalidData.into() };
            Error::io(format_args!("write {}", shown(&self.folder.path().join(filters))), &cause)
        })
    }
}

fn append<'a>(log: &Path, sessions: impl Iterator<Item = &'a Session>) -> io::Result<()> {
    let (time, mut rows) = (humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), Vec::new());
    for session in sessions {
        serde_json::to_writer(&mut rows, &Row { time: &time, session })?;
        rows.push(b'\n');
    }
    // Command lines can hold secrets.
    File::options().append(true).create(true).mode(0o600).open(log)?.write_all(&rows)
}

/// The input is a file, so that a command which does not read it holds nothing up.
fn notify(script: &OsString, report: &IdleReport) -> io::Result<()> {
    let mut input = tempfile::tempfile()?;
    input.write_all((serde_json::to_string(report)? + "\n").as_bytes())?;
    input.rewind()?;
    let status = Command::new("sh").arg("-c").arg(script).stdin(input).stdout(io::stderr()).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

#[cfg(test)]
mod tests {
    use treewake_engine::Digest;

    use super::*;

    #[test]
    fn format_1_is_read_and_its_files_keep_their_names() {
        let (home, own) = (tempfile::tempdir().unwrap(), inspect::look(std::process::id()).unwrap());
        let (boot, own) = (inspect::boot_id().unwrap(), key(own.pid, own.started));
        let body = format!(r#"{{"boot_id":"{boot}","notified":[[{},{}],[{0},1]],"logged":[]}}"#, own.0, own.1);
        let (text, notifier) = (format!("treewake idle 1\n{body}"), Notifier::new(home.path()));
        let name = crate::Idle::new().matching("agent").unwrap().key();
        assert_eq!(name, format!("{:.32}", Digest::of(b"agent\0\x00172800000\0\0\0")));
        notifier.folder.create().unwrap();
        std::fs::write(
            home.path().join("idle").join(&name),
            [text.as_bytes(), Digest::of(text.as_bytes()).as_bytes()].concat(),
        )
        .unwrap();
        assert_eq!(notifier.recall(&name).unwrap().notified, [own].into());
    }
}
