//! Running a command that is ended when it loses its directory or its owner.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use treewake_platform::process::Process;
use treewake_platform::watch::{DirectoryMonitor, Shortage, WatchError};
use treewake_platform::{HeldDirectory, io_error};

use crate::error::{Error, ErrorKind, Result, shown};
use crate::group::{GroupEvent, ProcessGroup};

/// The most symbolic links that the kernel follows for one path.
const MAX_LINKS: usize = 40;

/// Runs a command for as long as its directories and its owner last. It sleeps on kernel events.
///
/// The command's process group also holds one sleeping `/bin/sh`, which ends the group if this process is killed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tether {
    dirs: Vec<PathBuf>,
    owner: Option<u32>,
    grace: Duration,
}

impl Default for Tether {
    fn default() -> Self {
        Self { dirs: Vec::new(), owner: None, grace: Duration::from_secs(5) }
    }
}

impl Tether {
    /// Returns a tether with no directory and no owner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the command when this directory is removed, replaced or made world-writable.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dirs.push(dir.into());
        self
    }

    /// Ends the command when this process ends.
    pub fn owner_pid(self, pid: u32) -> Self {
        Self { owner: Some(pid), ..self }
    }

    /// Sets the time between SIGTERM and SIGKILL, which is five seconds by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Runs the command in a process group of its own, and returns its status as a shell gives it. What is left of the
    /// group then is ended too. Meanwhile this process's SIGINT, SIGTERM, SIGHUP and SIGQUIT are forwarded, so a
    /// process can run one tether at a time.
    pub fn run(&self, command: Command) -> Result<u8> {
        let owner = self.owner.map(open_owner).transpose()?;
        let mut monitor = DirectoryMonitor::new().map_err(|error| Error::io("watch directories", error))?;
        let dirs = self.dirs.iter().map(|dir| GuardedDir::open(dir, &mut monitor)).collect::<Result<Vec<_>>>()?;
        let mut group = ProcessGroup::spawn(command, self.grace, false)?;
        let mut supervise = || loop {
            match group.next_event() {
                Some(GroupEvent::Ended(status)) => return Ok(status),
                Some(GroupEvent::Signalled(signal)) => group.signal(signal),
                None => {
                    let fds: Vec<_> = owner.iter().map(Process::as_fd).chain([group.as_fd()]).collect();
                    let must_rewatch = monitor.wait(&fds);
                    if let Some(owner) = &owner
                        && owner.ends_by(Duration::ZERO)
                    {
                        let message = format!(
                            "the owner, process {}, ended, so the command was ended; run it again under a live one",
                            owner.pid()
                        );
                        return Err(Error::new(ErrorKind::OwnerEnded, message));
                    }
                    for dir in &dirs {
                        if must_rewatch {
                            // Watch first, and then check. A watch that cannot be placed again leaves the old ones.
                            let _ = dir.watch(&mut monitor);
                        }
                        dir.check()?;
                    }
                }
            }
        };
        let outcome = supervise();
        group.end();
        outcome
    }
}

/// Opens a handle on the owner, which must still be running.
fn open_owner(pid: u32) -> Result<Process> {
    let gone = || {
        let message = format!("the owner, process {pid}, is not running; give the pid of a live process");
        Error::new(ErrorKind::OwnerGone, message)
    };
    match Process::open(pid) {
        Ok(owner) if !owner.ends_by(Duration::ZERO) => Ok(owner),
        Err(error) if !Process::is_missing(&error) => Err(Error::io(format_args!("watch process {pid}"), error)),
        _ => Err(gone()),
    }
}

/// A directory that the command depends on. It is held open, so that a replacement can be told from it.
struct GuardedDir {
    path: PathBuf,
    held: HeldDirectory,
}

impl GuardedDir {
    /// Opens and watches a directory, and refuses it if it is already unsafe.
    fn open(given: &Path, monitor: &mut DirectoryMonitor) -> Result<Self> {
        let refused = |why: String| {
            let remedy = "name a directory that exists and that others cannot write to (chmod o-w)";
            Error::new(ErrorKind::UnsafeDir, format!("'{}' {why}; {remedy}", shown(given))).with_path(given)
        };
        let opened = std::path::absolute(given).and_then(|path| Ok(Self { held: HeldDirectory::open(&path)?, path }));
        let dir =
            opened.map_err(|error| refused(format!("cannot be opened as a directory: {error}")).with_source(error))?;
        dir.watch(monitor).map_err(|error| dir.unwatchable(error))?;
        match dir.violation() {
            Some(violation) => Err(refused(violation.into())),
            None => Ok(dir),
        }
    }

    /// Watches the directory, and each directory and link on the way to it.
    fn watch(&self, monitor: &mut DirectoryMonitor) -> Result<(), WatchError> {
        let physical = self.path.canonicalize().map_err(|error| WatchError::Path((&error).into()))?;
        monitor.watch(&physical, lookup_steps(&self.path).iter().map(PathBuf::as_path))
    }

    /// Returns the error for a directory that could not be watched.
    fn unwatchable(&self, error: WatchError) -> Error {
        let path = shown(&self.path);
        let error = match error {
            WatchError::Path(fault) => {
                let message = format!("'{path}' cannot be watched: {fault}; give this user read access");
                Error::new(ErrorKind::UnsafeDir, message).with_source(io_error(fault))
            }
            WatchError::Refused(shortage) => {
                let remedy = match shortage {
                    Shortage::Descriptors => "raise `ulimit -n`",
                    _ if shortage.is_budget() => "`treewake budget` shows who holds them",
                    _ => "run this where the sandbox allows inotify or fanotify",
                };
                let error = Error::new(ErrorKind::WatchBudget, format!("cannot watch '{path}': {shortage}; {remedy}"));
                match shortage.io_error() {
                    Some(cause) => error.with_source(cause),
                    None => error,
                }
            }
        };
        error.with_path(&self.path)
    }

    /// Returns what is wrong with the directory now, in words that follow its path in a message.
    fn violation(&self) -> Option<&'static str> {
        match fs::metadata(&self.path) {
            Ok(found) if !self.held.is(&found) => Some("was replaced"),
            Ok(found) => (found.mode() & 0o002 != 0).then_some("is world-writable"),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some("can no longer be reached"),
            Err(_) => Some("was removed or moved"),
        }
    }

    /// Fails if the directory has been lost or has become unsafe.
    fn check(&self) -> Result<()> {
        let Some(violation) = self.violation() else { return Ok(()) };
        let path = shown(&self.path);
        let message =
            format!("'{path}' {violation}, so the command was ended; put it right, and run the command again");
        Err(Error::new(ErrorKind::DirLost, message).with_path(&self.path))
    }
}

/// Returns every directory and link that the kernel passes when it resolves `path`.
fn lookup_steps(path: &Path) -> Vec<PathBuf> {
    let mut way = Vec::new();
    let mut paths = vec![path.to_owned()];
    for _ in 0..=MAX_LINKS {
        let Some(path) = paths.pop() else { break };
        for step in path.ancestors() {
            let physical =
                step.parent().zip(step.file_name()).and_then(|(dir, name)| Some(dir.canonicalize().ok()?.join(name)));
            if let Some(step) = physical.filter(|step| !way.contains(step)) {
                paths.extend(fs::read_link(&step).map(|target| step.with_file_name("").join(target)));
                way.push(step);
            }
        }
    }
    way
}
