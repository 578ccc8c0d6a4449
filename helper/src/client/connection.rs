//! Reaching a live helper: asking it something, and ending it. Not being able to reach one is never taken for its death.

use std::io;
use std::time::Duration;

use treewake_platform::clock;
use treewake_platform::ipc::channel::{LineRead, Lines, Socket};
use treewake_platform::process::Process;

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::figures::Progress;
use crate::api::identity::Identity;
use crate::api::shell::CommandLine;
use crate::state::{Metadata, StateFolder};
use crate::wire::{self, LONGEST_REPLY, Operation, PROTOCOL, Reply, Request, StopRequest};

/// How long a helper may show no progress before it counts as stalled.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A helper that is exiting has closed its socket and still holds its lock for about this long at most.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel has no way to wait for a lock without taking it. Only a helper's last moments are waited out so.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(5);
const MAX_RECONNECTS: u32 = 1000;

/// A helper that holds the life lock, and as much of a grip on it as this process can get.
pub(crate) struct Helper {
    socket: Option<Socket>,
    pub(crate) process: Option<Process>,
}

impl Helper {
    /// In this process's namespace.
    pub(crate) fn pid(&self) -> Option<u32> {
        self.socket.as_ref().and_then(Socket::peer_pid).or(self.process.as_ref().map(Process::pid))
    }
}

fn unreachable(folder: &StateFolder, why: impl std::fmt::Display) -> Error {
    let (root, socket) = (shown(folder.root.path()), folder.socket());
    let remedy = format!("run this outside the sandbox, or let it connect to {}", shown(&socket));
    Error::new(
        ErrorKind::Unreachable,
        format!("a helper holds {root}, but cannot be reached from here: {why}; {remedy}"),
    )
}

pub(crate) fn stalled(folder: &StateFolder, metadata: &Metadata) -> Error {
    let (root, start) = (shown(folder.root.path()), metadata.start_command());
    Error::new(ErrorKind::HelperStalled, format!("the helper of {root} shows no progress; replace it with `{start}`"))
}

/// `None` if no helper lives.
pub(crate) fn connect_to_helper(folder: &StateFolder, deadline: Option<Duration>) -> Result<Option<Helper>> {
    let until = (clock::elapsed() + EXIT_TIMEOUT).min(deadline.unwrap_or(Duration::MAX));
    let recorded = || Process::find(&folder.run()?.process?);
    while folder.has_helper()? {
        let error = match Socket::connect(&folder.socket()) {
            Ok(socket) => {
                // The kernel names the listener in our own namespace. While the connection stands, that pid is still its own.
                let listener =
                    || socket.peer_pid().and_then(|pid| Process::open(pid).ok()).filter(|_| socket.is_open());
                return Ok(Some(Helper { process: listener().or_else(recorded), socket: Some(socket) }));
            }
            Err(error) => error,
        };
        let is_deaf = matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused | io::ErrorKind::WouldBlock
        );
        if !is_deaf || clock::elapsed() >= until {
            let process = is_deaf.then(recorded).flatten().ok_or_else(|| unreachable(folder, error))?;
            return Ok(Some(Helper { socket: None, process: Some(process) }));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    Ok(None)
}

/// How long an answer is waited for.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// Without a sign of progress.
    pub(crate) silence: Option<Duration>,
    /// In all.
    pub(crate) deadline: Option<Duration>,
}

impl Timeouts {
    pub(crate) const DEFAULT: Self = Self { silence: Some(STALL_TIMEOUT), deadline: None };

    /// When to give up if nothing more is heard.
    pub(crate) fn next(self) -> Option<Duration> {
        self.silence.map(|silence| clock::elapsed().saturating_add(silence)).into_iter().chain(self.deadline).min()
    }

    pub(crate) fn is_past_deadline(self) -> bool {
        self.deadline.is_some_and(|deadline| clock::elapsed() >= deadline)
    }
}

impl Helper {
    /// One question a connection. `None` if the limits came first. If the helper goes away, the error is a passing one.
    pub(crate) fn request(
        &self,
        folder: &StateFolder,
        metadata: &Metadata,
        operation: Operation,
        timeouts: Timeouts,
        on_progress: &dyn Fn(Progress),
    ) -> Result<Option<Reply>> {
        let Some(socket) = &self.socket else { return Ok(None) };
        let gone = || stalled(folder, metadata).passing(MAX_RECONNECTS);
        let failed = |error: io::Error| {
            if error.kind() == io::ErrorKind::PermissionDenied { unreachable(folder, error) } else { gone() }
        };
        socket.send(&wire::encode(&Request { state_id: metadata.state_id(), operation })).map_err(failed)?;
        let mut lines = Lines::new(socket);
        loop {
            let line = match lines.next(timeouts.next(), LONGEST_REPLY).map_err(failed)? {
                LineRead::Line(line) => line,
                LineRead::End => return Err(gone()),
                LineRead::Nothing => return Ok(None),
            };
            match wire::decode(&line).map_err(|protocol| protocol_mismatch(folder, &metadata.identity, protocol))? {
                Reply::Progress(progress) => on_progress(progress),
                Reply::Outdated => return Err(gone()),
                Reply::Failed(error) => return Err(error),
                reply => return Ok(Some(reply)),
            }
        }
    }
}

pub(crate) fn protocol_mismatch(folder: &StateFolder, identity: &Identity, theirs: Option<u32>) -> Error {
    let (root, theirs) =
        (shown(folder.root.path()), theirs.map_or("an unknown protocol".into(), |theirs| format!("protocol {theirs}")));
    let [stop, start] = ["stop", "start"].map(|command| CommandLine::new(command, &folder.root, identity));
    let message = format!(
        "the helper of {root} speaks {theirs}, and this release protocol {PROTOCOL}; run `{stop}` and then `{start}`"
    );
    Error::new(ErrorKind::ProtocolMismatch, message)
}

/// Asks a helper to end, kills it if it does not, and returns when it is gone.
pub(crate) fn stop_helper(
    folder: &StateFolder,
    helper: &Helper,
    reason: &str,
    on_progress: &mut dyn FnMut(),
) -> Result<()> {
    let line = serde_json::to_string(&StopRequest { stop: reason.into() }).unwrap_or_default() + "\n";
    let was_asked = helper.socket.as_ref().is_some_and(|socket| socket.send(line.as_bytes()).is_ok());
    if let Some(process) = &helper.process {
        // A sandbox may forbid signals. Whether the helper goes is all that counts.
        let _ = if was_asked { Ok(()) } else { process.terminate() }.and_then(|()| process.thaw());
    }
    if is_gone_in_time(folder, helper, on_progress)? { Ok(()) } else { kill_helper(folder, helper, on_progress) }
}

pub(crate) fn kill_helper(folder: &StateFolder, helper: &Helper, on_progress: &mut dyn FnMut()) -> Result<()> {
    let process = helper
        .process
        .as_ref()
        .ok_or_else(|| unreachable(folder, "it does not answer, and its process cannot be seen"))?;
    let refusal = process.kill().err().filter(|error| error.kind() == io::ErrorKind::PermissionDenied);
    refusal.map_or(Ok(()), |error| {
        Err(unreachable(folder, format_args!("it does not answer, and cannot be signalled ({error})")))
    })?;
    if is_gone_in_time(folder, helper, on_progress)? {
        return Ok(());
    }
    let message = format!(
        "the helper with pid {} does not end, even when killed; see to the disk that it waits for",
        process.pid()
    );
    Err(Error::new(ErrorKind::HelperStalled, message))
}

fn is_gone_in_time(folder: &StateFolder, helper: &Helper, on_progress: &mut dyn FnMut()) -> Result<bool> {
    let deadline = clock::elapsed() + STALL_TIMEOUT;
    while clock::elapsed() < deadline {
        let is_gone = match &helper.process {
            Some(process) => process.ends_by(clock::elapsed() + EXIT_TIMEOUT),
            None => {
                std::thread::sleep(RETRY_INTERVAL);
                !folder.has_helper()?
            }
        };
        if is_gone {
            // A git that it was just starting shares its lock until the exec.
            let until = clock::elapsed() + EXIT_TIMEOUT;
            while folder.has_helper()? && clock::elapsed() < until {
                std::thread::sleep(RETRY_INTERVAL);
            }
            return Ok(true);
        }
        on_progress();
    }
    Ok(false)
}

#[allow(dead_code)]
pub(crate) type Limits = Timeouts;
