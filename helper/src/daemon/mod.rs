//! The helper process: its start-up, its one loop, and its goodbye.

mod clients;
mod service;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use treewake_platform::ipc::channel::Socket;
use treewake_platform::process::signals;
use treewake_platform::process::{self, Process, ProcessId};

use self::service::Service;
use crate::api::error::{Error, ErrorKind, Phase, Result};
use crate::api::root::Root;
use crate::state::{Admission, Ending, Recorder, Run, StateFolder, StateHome};
use crate::wire::{self, Launch, LedgerState, PROTOCOL, Report, StartRequest};

/// Hears how a start-up goes. With [`Report::Ready`] it is also told where the ledger stands.
pub(crate) type Reporter<'a> = &'a mut dyn FnMut(Report, Option<&LedgerState>);

/// The whole life of a helper that `Worktree::start` has spawned with `request`. Its standard output is the pipe that
/// start-up is confirmed over.
pub fn serve_detached(request: &OsStr) -> Result<()> {
    let mut pipe = File::from(process::detach().map_err(|error| Error::io("detach from the caller", &error))?);
    // A caller that has gone, or does not read, is no reason to stop.
    let mut report = |report: Report, _: Option<&LedgerState>| drop(pipe.write_all(&wire::encode(&report)));
    let message =
        format!("the helper's program speaks protocol {PROTOCOL}, and its caller another; use one release of both");
    let request = wire::decode(request.as_bytes()).map_err(|_| Error::new(ErrorKind::ProtocolMismatch, message));
    request
        .and_then(|request| serve(&request, &mut report))
        .inspect_err(|error| report(Report::Failed(error.clone()), None))
}

/// Is the helper until it is stopped, unless one lives already.
pub(crate) fn serve(request: &StartRequest, report: Reporter<'_>) -> Result<()> {
    report(Report::Phase(Phase::Lock), None);
    let owner = request.launch.owner_pid.map(find_owner).transpose()?;
    if let Some(cpu) = request.launch.cpu {
        let unusable = |error: std::io::Error| match error.raw_os_error() {
            None => Error::new(ErrorKind::Unsupported, format!("{error}; leave out --cpu")),
            Some(_) => Error::new(
                ErrorKind::Usage,
                format!("there is no CPU {cpu} that this process may use; see `taskset -cp $$`"),
            ),
        };
        process::pin_to_cpu(cpu).map_err(unusable)?;
    }
    process::raise_descriptor_limit();
    let folder = StateFolder::of(
        &StateHome::new(request.home.as_os_str())?,
        &Root::stored(request.root.as_os_str().as_bytes()),
    )?;
    let gate = folder.gate(|| report(Report::Phase(Phase::Lock), None))?;

    let mut in_identity = || report(Report::Phase(Phase::Identity), None);
    in_identity();
    let Some(admission) = Admission::acquire(&folder, &gate, request, &mut in_identity)? else {
        report(Report::Occupied, None);
        return Ok(());
    };
    let claimed = claim(&folder).inspect_err(|_| drop(admission.undo(&folder, &gate)));
    let (listener, life, stop) = claimed?;
    drop(gate);

    report(Report::Phase(Phase::Scan), None);
    let (metadata, mut has_started) = (&admission.metadata, false);
    let launch = Launch { tuning: metadata.tuning, ..request.launch };
    let served =
        metadata.tuning.system().and_then(|system| Recorder::open(&folder, metadata, &system)).and_then(|recorder| {
            let mut service = Service::new(recorder, metadata.state_id(), launch, &listener, &life, stop, owner)?;
            let served = service.start(report).and_then(|()| {
                has_started = true;
                report(Report::Phase(Phase::Beacon), None);
                report(
                    Report::Ready(admission.complete(&folder, service.recorder.took_baseline)),
                    Some(&service.recorder.ledger_state()?),
                );
                service.run()
            });
            // Recorded before the engine's queues are closed, which takes a while.
            let ending = service.say_goodbye(&served);
            let recorded = if life.is_in_place() { folder.write_ending(ending) } else { Ok(()) };
            Ok(served.and(recorded))
        });
    let served = served.unwrap_or_else(|error| {
        let _ = folder.write_ending(Ending::Failed(error.to_string()));
        Err(error)
    });
    // Whoever holds the gate now is replacing or stopping us, and has the last word.
    if let Some(gate) = (!has_started).then(|| folder.try_gate()).flatten() {
        let _ = admission.undo(&folder, &gate);
    }
    served
}

pub(crate) fn find_owner(pid: u32) -> Result<Process> {
    let gone = || {
        Error::new(
            ErrorKind::OwnerGone,
            format!("the owner, pid {pid}, has ended or cannot be seen from here; give a live process"),
        )
    };
    Process::open(pid).ok().filter(|owner| !owner.ends_by(std::time::Duration::ZERO)).ok_or_else(gone)
}

/// Under the gate. The socket comes before the life lock, so that a helper which is seen to live can be asked. Only a new
/// helper ever removes a socket, so none removes its successor's.
fn claim(folder: &StateFolder) -> Result<(Socket, treewake_platform::Lock, treewake_platform::Stop)> {
    let stop = signals::stop_on_termination().map_err(|error| Error::io("prepare to be stopped", &error))?;
    let _ = std::fs::remove_file(folder.socket());
    let listener = Socket::listen(&folder.socket()).map_err(|error| folder.io_error("listen on", "socket", &error))?;
    let life = folder.take_life()?;
    folder.write_run(&Run { process: ProcessId::current(), ending: None })?;
    Ok((listener, life, stop))
}
