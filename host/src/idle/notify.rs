//! Reporting each forgotten session once, to a command and to a log.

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

/// The name of the state folder, and the kind in the title of its files.
const KIND: &str = "idle";
/// How long to wait for another run that has the same filters.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A pid and its process's start time in milliseconds, which together identify a session.
type Key = (u32, u64);

fn key(pid: u32, started: Duration) -> Key {
    (pid, started.as_millis() as u64)
}

/// The sessions that one set of filters has already reported.
///
/// Notifications and log rows are tracked apart, so that retrying a failed notification does not repeat a row.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Reported {
    boot_id: String,
    notified: BTreeSet<Key>,
    logged: BTreeSet<Key>,
}

/// One line of the log.
#[derive(Serialize)]
struct Row<'a> {
    time: &'a str,
    #[serde(flatten)]
    session: &'a Session,
}

/// Reports new sessions to a command and to a log. A session is remembered for as long as its process lives.
#[derive(Clone, Debug)]
#[must_use]
pub struct Notifier {
    folder: Folder,
    command: Option<OsString>,
    log: Option<PathBuf>,
}

impl Notifier {
    /// Returns a notifier that remembers reported sessions in the folder `idle` of `state_home`.
    pub fn new(state_home: impl AsRef<Path>) -> Self {
        Self { folder: Folder::new(state_home.as_ref().join(KIND)), command: None, log: None }
    }

    /// Runs `script` with `sh -c` when there is a new session. It gets the report on its input, and its output goes to
    /// standard error.
    pub fn command(self, script: impl Into<OsString>) -> Self {
        Self { command: Some(script.into()), ..self }
    }

    /// Appends a line of JSON to this file for each new session.
    pub fn log(self, file: impl Into<PathBuf>) -> Self {
        Self { log: Some(file.into()), ..self }
    }

    /// Logs and notifies the sessions in `report` that are new, and records in `report` how the notification went.
    pub fn tell(&self, report: &mut IdleReport) -> Result<()> {
        if report.sessions.is_empty() || (self.command.is_none() && self.log.is_none()) {
            return Ok(());
        }
        let _lock = self.lock(&report.filters)?;
        let mut reported = self.load(&report.filters)?;
        let keys: BTreeSet<_> = report.sessions.iter().map(|session| key(session.pid, session.started)).collect();
        if let Some(log) = &self.log
            && !keys.is_subset(&reported.logged)
        {
            let new =
                report.sessions.iter().filter(|session| reported.logged.insert(key(session.pid, session.started)));
            append(log, new).map_err(|error| Error::file("append to", log, error))?;
            self.save(&report.filters, &reported)?;
        }
        if let Some(script) = &self.command
            && !keys.is_subset(&reported.notified)
        {
            report.notify_error =
                notify(script, &IdleReport { notified: true, ..report.clone() }).err().map(|error| error.to_string());
            report.notified = report.notify_error.is_none();
            if report.notified {
                reported.notified.extend(keys);
                self.save(&report.filters, &reported)?;
            }
        }
        Ok(())
    }

    /// Makes the state folder if need be, and locks the state of one set of filters.
    fn lock(&self, filters: &str) -> Result<Lock> {
        let path = shown(self.folder.path());
        let failed = |error| {
            Error::io(format_args!("keep state in {path} (TREEWAKE_STATE_DIR)"), error).with_path(self.folder.path())
        };
        if let Some(hazard) = self.folder.create().and_then(|()| self.folder.hazard()).map_err(failed)? {
            let remedy = "make it this user's own directory with mode 700, or set TREEWAKE_STATE_DIR";
            let message = format!("the state folder {path} {hazard}; {remedy}");
            return Err(Error::new(ErrorKind::UnsafeState, message).with_path(self.folder.path()));
        }
        let lock =
            Lock::take(&self.folder.path().join(format!("{filters}.lock")), LOCK_TIMEOUT, || ()).map_err(failed)?;
        let stuck = "another run with these filters has been notifying for a minute; end its --notify command";
        lock.ok_or_else(|| Error::new(ErrorKind::Io, stuck))
    }

    /// Reads which live sessions were already reported. A damaged file counts as empty, which only costs a second
    /// notification.
    fn load(&self, filters: &str) -> Result<Reported> {
        let stored = match envelope::read(&self.folder, filters, KIND) {
            Err(StoreError::TooNew(_, format)) => {
                let file = self.folder.path().join(filters);
                let message = format!("{} has format {format}; upgrade treewake", shown(&file));
                return Err(Error::new(ErrorKind::StateTooNew, message).with_path(file));
            }
            read => read.ok().and_then(|body| serde_json::from_slice::<Reported>(&body).ok()),
        };
        let boot_id = inspect::boot_id().unwrap_or_default();
        let mut reported = stored
            .filter(|reported| reported.boot_id == boot_id)
            .unwrap_or(Reported { boot_id, ..Reported::default() });
        for keys in [&mut reported.notified, &mut reported.logged] {
            keys.retain(|&known| inspect::process_info(known.0).is_ok_and(|info| key(info.pid, info.started) == known));
        }
        Ok(reported)
    }

    fn save(&self, filters: &str, reported: &Reported) -> Result<()> {
        envelope::write(&self.folder, filters, KIND, |out| Ok(serde_json::to_writer(out, reported)?)).map_err(|error| {
            let cause = if let StoreError::Io(_, cause) = error { cause } else { io::ErrorKind::InvalidData.into() };
            Error::file("write", &self.folder.path().join(filters), cause)
        })
    }
}

/// Appends a row to `log` for each session, in one write.
fn append<'a>(log: &Path, sessions: impl Iterator<Item = &'a Session>) -> io::Result<()> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut rows = Vec::new();
    for session in sessions {
        serde_json::to_writer(&mut rows, &Row { time: &time, session })?;
        rows.push(b'\n');
    }
    // The log is private, because command lines can hold secrets.
    File::options().append(true).create(true).mode(0o600).open(log)?.write_all(&rows)
}

/// Runs the notify command. Its input is a file and not a pipe, so that a command which does not read it blocks
/// nothing.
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
        let home = tempfile::tempdir().unwrap();
        let own = inspect::process_info(std::process::id()).unwrap();
        let own = key(own.pid, own.started);
        let boot = inspect::boot_id().unwrap();
        let body = format!(r#"{{"boot_id":"{boot}","notified":[[{},{}],[{0},1]],"logged":[]}}"#, own.0, own.1);
        let text = format!("treewake idle 1\n{body}");
        let notifier = Notifier::new(home.path());
        let name = crate::Idle::new().matching("agent").unwrap().key();
        assert_eq!(name, format!("{:.32}", Digest::of(b"agent\0\x00172800000\0\0\0")));
        notifier.folder.create().unwrap();
        std::fs::write(
            home.path().join("idle").join(&name),
            [text.as_bytes(), Digest::of(text.as_bytes()).as_bytes()].concat(),
        )
        .unwrap();
        assert_eq!(notifier.load(&name).unwrap().notified, [own].into());
    }
}
