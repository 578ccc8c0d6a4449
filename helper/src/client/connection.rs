//! Reaching a live helper and asking it something. Not being able to reach one is never taken for its death.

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
use crate::wire::{self, MAX_REPLY_LEN, Operation, PROTOCOL, Reply, Request};

/// How long a helper may show no progress before it counts as stalled.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a helper that is exiting may hold its life lock after its socket has closed.
pub(super) const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause between two tries. The kernel has no way to wait for a lock without taking it, so a helper's last moments
/// are polled.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// How often a request is sent again after the helper has closed the connection.
const MAX_RECONNECTS: u32 = 1000;

/// A helper that holds the life lock. It has a connection, a process handle, or both.
pub(crate) struct Helper {
    pub(super) socket: Option<Socket>,
    pub(super) process: Option<Process>,
}

/// The outcome of one attempt to connect to a root's helper.
pub(super) enum Connection {
    /// No helper holds the life lock.
    NoHelper,
    Open(Socket),
    /// A helper lives but takes no connection: it is exiting, its backlog is full, or its socket was removed.
    Refused(io::Error),
}

/// How long a reply is waited for.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// The longest time without a sign of progress.
    pub(crate) silence: Option<Duration>,
    /// The time at which the wait ends in any case.
    pub(crate) deadline: Option<Duration>,
}

impl Timeouts {
    /// Waits for as long as the helper shows progress.
    pub(crate) const DEFAULT: Self = Self { silence: Some(STALL_TIMEOUT), deadline: None };

    /// Returns when to give up if nothing more is heard.
    pub(crate) fn next(self) -> Option<Duration> {
        let silent_at = self.silence.map(|silence| clock::elapsed().saturating_add(silence));
        [silent_at, self.deadline].into_iter().flatten().min()
    }

    pub(crate) fn is_past_deadline(self) -> bool {
        self.deadline.is_some_and(|deadline| clock::elapsed() >= deadline)
    }
}

/// Tries once to connect to a root's helper, without waiting.
pub(super) fn try_connect(folder: &StateFolder) -> Result<Connection> {
    if !folder.has_helper()? {
        return Ok(Connection::NoHelper);
    }
    match Socket::connect(&folder.socket()) {
        Ok(socket) => Ok(Connection::Open(socket)),
        Err(error) if is_out_of_descriptors(error.raw_os_error()) => {
            Err(folder.io_error("connect to", "socket", &error))
        }
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused | io::ErrorKind::WouldBlock => {
                Ok(Connection::Refused(error))
            }
            _ => Err(unreachable(folder, error)),
        },
    }
}

/// Returns a root's helper, or `None` if none lives. One that refuses connections is tried for a second, or until
/// `deadline`.
pub(crate) fn connect_to_helper(folder: &StateFolder, deadline: Option<Duration>) -> Result<Option<Helper>> {
    let until = (clock::elapsed() + EXIT_TIMEOUT).min(deadline.unwrap_or(Duration::MAX));
    loop {
        match try_connect(folder)? {
            Connection::NoHelper => return Ok(None),
            Connection::Open(socket) => {
                let process = listening_process(&socket).or_else(|| recorded_process(folder));
                return Ok(Some(Helper { socket: Some(socket), process }));
            }
            Connection::Refused(error) if clock::elapsed() >= until => {
                let process = recorded_process(folder).ok_or_else(|| unreachable(folder, error))?;
                return Ok(Some(Helper { socket: None, process: Some(process) }));
            }
            Connection::Refused(_) => std::thread::sleep(RETRY_INTERVAL),
        }
    }
}

/// Returns the process at the other end of a connection, which the kernel names in our own namespace.
fn listening_process(socket: &Socket) -> Option<Process> {
    let process = Process::open(socket.peer_pid()?).ok()?;
    // If the connection still stands, the pid had not been given to another process when it was opened.
    if socket.is_open() { Some(process) } else { None }
}

/// Returns the process that the run record names, if it is there and can be told from here.
pub(super) fn recorded_process(folder: &StateFolder) -> Option<Process> {
    Process::find(&folder.run()?.process?)
}

impl Helper {
    /// Returns the helper's pid in this process's namespace, if it has one there.
    pub(crate) fn pid(&self) -> Option<u32> {
        self.socket.as_ref().and_then(Socket::peer_pid).or(self.process.as_ref().map(Process::pid))
    }

    /// Sends the one request that a connection carries, and returns the reply, or `None` after a time-out. If the helper
    /// goes away, the error asks for a retry.
    pub(crate) fn request(
        &self,
        folder: &StateFolder,
        metadata: &Metadata,
        operation: Operation,
        timeouts: Timeouts,
        on_progress: &dyn Fn(Progress),
    ) -> Result<Option<Reply>> {
        let Some(socket) = &self.socket else { return Ok(None) };
        send_request(folder, metadata, socket, operation)?;
        read_reply(folder, metadata, &mut Lines::new(socket), timeouts, on_progress)
    }
}

pub(super) fn send_request(
    folder: &StateFolder,
    metadata: &Metadata,
    socket: &Socket,
    operation: Operation,
) -> Result<()> {
    match socket.send(&wire::encode(&Request { state_id: metadata.state_id(), operation })) {
        Ok(_) => Ok(()),
        Err(error) => Err(connection_error(folder, metadata, &error)),
    }
}

/// Reads up to the helper's reply, and passes on each report of progress before it. Returns `None` after a time-out.
pub(super) fn read_reply(
    folder: &StateFolder,
    metadata: &Metadata,
    lines: &mut Lines<impl std::os::fd::AsFd>,
    timeouts: Timeouts,
    on_progress: &dyn Fn(Progress),
) -> Result<Option<Reply>> {
    loop {
        let line = match lines.next(timeouts.next(), MAX_REPLY_LEN) {
            Ok(LineRead::Line(line)) => line,
            Ok(LineRead::Nothing) => return Ok(None),
            Ok(LineRead::End) => return Err(disconnected(folder, metadata)),
            Err(error) => return Err(connection_error(folder, metadata, &error)),
        };
        match wire::decode(&line).map_err(|protocol| protocol_mismatch(folder, &metadata.identity, protocol))? {
            Reply::Progress(progress) => on_progress(progress),
            Reply::Outdated => return Err(disconnected(folder, metadata)),
            Reply::Failed(error) => return Err(error),
            reply => return Ok(Some(reply)),
        }
    }
}

/// Returns whether an error number is `ENFILE` or `EMFILE`, which are the same on Linux and macOS.
pub(super) fn is_out_of_descriptors(errno: Option<i32>) -> bool {
    matches!(errno, Some(23 | 24))
}

fn connection_error(folder: &StateFolder, metadata: &Metadata, error: &io::Error) -> Error {
    if error.kind() == io::ErrorKind::PermissionDenied {
        unreachable(folder, error)
    } else {
        disconnected(folder, metadata)
    }
}

/// Returns the error for a helper that went away. The user sees it only if that keeps happening.
pub(super) fn disconnected(folder: &StateFolder, metadata: &Metadata) -> Error {
    stalled(folder, metadata).retryable(MAX_RECONNECTS)
}

pub(super) fn unreachable(folder: &StateFolder, why: impl std::fmt::Display) -> Error {
    let root = shown(folder.root.path());
    let remedy = format!("run this outside the sandbox, or let it connect to {}", shown(&folder.socket()));
    Error::new(
        ErrorKind::Unreachable,
        format!("a helper holds {root}, but cannot be reached from here: {why}; {remedy}"),
    )
}

pub(crate) fn stalled(folder: &StateFolder, metadata: &Metadata) -> Error {
    let root = shown(folder.root.path());
    let start = metadata.start_command();
    Error::new(ErrorKind::HelperStalled, format!("the helper of {root} shows no progress; replace it with `{start}`"))
}

/// Returns the error for a reply that cannot be understood. `theirs` is the helper's protocol, if that is known.
pub(crate) fn protocol_mismatch(folder: &StateFolder, identity: &Identity, theirs: Option<u32>) -> Error {
    let root = shown(folder.root.path());
    let theirs = theirs.map_or("an unknown protocol".into(), |theirs| format!("protocol {theirs}"));
    let [stop, start] = ["stop", "start"].map(|command| CommandLine::new(command, &folder.root, identity));
    let message = format!(
        "the helper of {root} speaks {theirs}, and this release protocol {PROTOCOL}; run `{stop}` and then `{start}`"
    );
    Error::new(ErrorKind::ProtocolMismatch, message)
}
