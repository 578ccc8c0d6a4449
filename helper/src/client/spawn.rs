//! Spawning a helper, and confirming its start-up phase by phase over a pipe. The wait neither polls nor forks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use treewake_platform::clock;
use treewake_platform::ipc::channel::{LineRead, Lines};
use treewake_platform::process::Process;

use super::start::Started;
use crate::api::error::{Error, ErrorKind, Phase, Result, shown};
use crate::api::figures::Progress;
use crate::client::connection::{Timeouts, connect_to_helper, protocol_mismatch};
use crate::state::{Opening, StateFolder};
use crate::wire::{self, LONGEST_REPLY, Operation, Reply, Report, StartRequest};

/// How long a child that is ending is waited for, so that its locks are free when the caller hears of it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn timed_out(folder: &StateFolder) -> Error {
    let root = shown(folder.root.path());
    Error::new(
        ErrorKind::Timeout,
        format!("the helper of {root} is not ready yet, and goes on starting; start again to wait for it"),
    )
}

/// A child that never becomes a zombie, however long its caller lives.
struct Spawned(Option<Child>);

impl Spawned {
    /// Waits a little for its end, and says what that was.
    fn end(&mut self, kill: bool) -> String {
        let status = self.0.as_mut().and_then(|child| {
            if kill {
                let _ = child.kill();
            }
            // It is not yet reaped, so the pid is still its own.
            Process::open(child.id()).map(|process| process.ends_by(clock::elapsed() + EXIT_TIMEOUT)).ok();
            child.try_wait().ok()?
        });
        status.map_or("it closed its output".into(), |status| status.to_string())
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take_if(|child| child.try_wait().is_ok_and(|status| status.is_none())) {
            let _ = std::thread::Builder::new()
                .name("treewake-reap".into())
                .stack_size(64 << 10)
                .spawn(move || child.wait());
        }
    }
}

/// `None` if another helper got in first.
pub(super) fn spawn(
    folder: &StateFolder,
    request: &StartRequest,
    program: &Path,
    timeouts: Timeouts,
    on_progress: &dyn Fn(Progress),
) -> Result<Option<Started>> {
    let failed =
        |why: String| Error::new(ErrorKind::StartFailed, format!("the helper's program {} {why}", shown(program)));
    // The helper keeps no directory busy, so a path has to be resolved here. A bare name is looked for on PATH.
    let resolved =
        program.parent().filter(|dir| !dir.as_os_str().is_empty()).and_then(|_| std::path::absolute(program).ok());
    let mut command = Command::new(resolved.as_deref().unwrap_or(program));
    command.arg("serve").arg(OsStr::from_bytes(wire::encode(request).trim_ascii_end())).current_dir("/");
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(|error| {
        failed(format!("cannot be run: {error}; install treewake, or name its binary")).during(Phase::Spawn)
    })?;
    let (pid, pipe, mut child) = (child.id(), child.stdout.take(), Spawned(Some(child)));
    let mut lines = Lines::new(pipe.ok_or_else(|| failed("has no output".into()))?);
    let mut phase = Phase::Spawn;
    loop {
        let report = match lines.next(timeouts.next(), LONGEST_REPLY) {
            Ok(LineRead::Line(line)) => wire::decode(&line),
            Ok(LineRead::Nothing) => break,
            Ok(LineRead::End) | Err(_) => {
                let end = child.end(false);
                return Err(failed(format!(
                    "ended in the {} phase ({end}); `start --foreground` shows more",
                    phase.as_str()
                ))
                .during(phase));
            }
        };
        match report {
            Ok(Report::Phase(next)) => phase = next,
            Ok(Report::Scanning(progress)) => on_progress(progress),
            Ok(Report::Ready(opening)) => {
                // Without an answer, the pipe shows whether the child has ended or stalled.
                if let Some(started) = first_answer(folder, pid, opening, timeouts)? {
                    return Ok(Some(started));
                }
            }
            Ok(Report::Occupied) => {
                child.end(false);
                return Ok(None);
            }
            Ok(Report::Failed(error)) => {
                child.end(false);
                return Err(error);
            }
            Err(protocol) => {
                child.end(true);
                let theirs =
                    protocol.map_or("no protocol of treewake's".into(), |protocol| format!("protocol {protocol}"));
                let message = format!(
                    "{} speaks {theirs}, and this release protocol {}; use one release of both",
                    shown(program),
                    wire::PROTOCOL
                );
                return Err(Error::new(ErrorKind::ProtocolMismatch, message));
            }
        }
    }
    if timeouts.is_past_deadline() {
        return Err(timed_out(folder).during(phase));
    }
    child.end(true);
    let (name, silence) = (phase.as_str(), humantime::format_duration(timeouts.silence.unwrap_or_default()));
    let message = format!(
        "the helper showed no progress for {silence} in its {name} phase, and was ended; try again, or raise --phase-timeout"
    );
    Err(Error::new(ErrorKind::ConfirmationTimeout, message).during(phase))
}

/// Only an answer from the child itself counts, whatever an earlier helper left behind. `None` if it gave none in time.
fn first_answer(folder: &StateFolder, pid: u32, opening: Opening, timeouts: Timeouts) -> Result<Option<Started>> {
    let metadata = folder.required_metadata()?;
    let Some(helper) =
        connect_to_helper(folder, timeouts.deadline)?.filter(|helper| helper.pid().is_none_or(|found| found == pid))
    else {
        return Ok(None);
    };
    match helper.request(folder, &metadata, Operation::Status, timeouts, &|_| {})? {
        Some(Reply::Live(live)) => Ok(live.ledger_state.map(|ledger_state| Started::new(pid, opening, &ledger_state))),
        Some(_) => Err(protocol_mismatch(folder, &metadata.identity, None)),
        None => Ok(None),
    }
}
