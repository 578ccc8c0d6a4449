//! The life of a helper process: its start-up, its one loop, and its end.
//!
//! A process that holds the life lock and does not answer counts as stalled. So all of this file's syncs and deletions
//! come before it takes that lock or after it lets go, with a heartbeat for whoever waits.

mod auto_points;
mod clients;
mod service;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use treewake_platform::ipc::channel::Socket;
use treewake_platform::process::crash::CrashLog;
use treewake_platform::process::{self, CpuPin, Process, ProcessId, signals};
use treewake_platform::{Lock, Stop};

use self::service::Service;
use crate::api::error::{Error, ErrorKind, Phase, Result};
use crate::api::root::Root;
use crate::state::{Admission, Ending, Metadata, Run, StateFolder, StateHome, Stderr, with_heartbeat};
use crate::wire::{self, Launch, LedgerState, PROTOCOL, Report, StartRequest};

/// A callback that hears how a start-up goes. With [`Report::Ready`] it is also told where the ledger stands.
pub(crate) type Reporter<'a> = &'a mut dyn FnMut(Report, Option<&LedgerState>);

/// A callback that is told, from any thread, that the helper is alive in a phase of its start-up.
pub(crate) type PhaseReporter<'a> = &'a (dyn Fn(Phase) + Sync);

/// How [`serve`] ended, if it did not fail.
pub(crate) enum Served {
    /// The helper served until it was stopped.
    Done,
    /// Another helper with this identity lives.
    Occupied,
    /// Another command or the owner's end stopped the helper during its start-up, as the error says.
    Interrupted(Error),
}

/// Runs the whole life of a helper that `Worktree::start` has spawned with `request`. Its standard output is the pipe that
/// start-up is confirmed over.
pub fn serve_detached(request: &OsStr) -> Result<()> {
    // This may execute the program anew, so nothing comes before it.
    let pipe = File::from(process::detach().map_err(|error| Error::io("detach from the caller", &error))?);
    // A caller that has gone, or does not read, is no reason to stop.
    let send = |report: Report| drop((&pipe).write_all(&wire::encode(&report)));
    let served = match wire::decode(request.as_bytes()) {
        Ok(request) => {
            serve(&request, Stderr::Unused, &|phase| send(Report::Phase(phase)), &mut |report, _| send(report))
        }
        Err(_) => Err(Error::new(
            ErrorKind::ProtocolMismatch,
            format!("the helper's program speaks protocol {PROTOCOL}, and its caller another; use one release of both"),
        )),
    };
    match served {
        Ok(Served::Done) => {}
        // Either way another command got in first, and the caller starts over as if it had come after that one.
        Ok(Served::Occupied | Served::Interrupted(_)) => send(Report::Occupied),
        Err(error) => {
            send(Report::Failed(error.clone()));
            return Err(error);
        }
    }
    Ok(())
}

/// Makes this process the helper until it is stopped, unless one lives already.
pub(crate) fn serve(
    request: &StartRequest,
    stderr: Stderr,
    in_phase: PhaseReporter<'_>,
    report: Reporter<'_>,
) -> Result<Served> {
    in_phase(Phase::Lock);
    let owner = request.launch.owner_pid.map(find_owner).transpose()?;
    let _pin = request.launch.cpu.map(pin_to_cpu).transpose()?;
    process::raise_descriptor_limit();
    let home = StateHome::new(request.home.as_os_str())?;
    let folder = StateFolder::of(&home, &Root::stored(request.root.as_os_str().as_bytes()))?;
    let Some((admission, claim)) = admit(&folder, request, stderr, in_phase)? else { return Ok(Served::Occupied) };

    in_phase(Phase::Scan);
    let mut has_started = false;
    let (ending, served) = match open_service(&folder, &admission.metadata, request.launch, &claim, owner) {
        Ok(mut service) => {
            let served = service.start(report).and_then(|()| {
                has_started = true;
                in_phase(Phase::Beacon);
                let opening = admission.opening(service.recorder.took_baseline);
                report(Report::Ready(opening), Some(&service.recorder.ledger_state()?));
                service.run()
            });
            let ending = service.finish(&served);
            // This comes before the service is dropped, since closing the engine's queues takes a while.
            let recorded = claim.record_ending(&folder, &ending);
            (ending, served.and(recorded))
        }
        Err(error) => {
            let ending = Ending::Failed(error.to_string());
            let _ = claim.record_ending(&folder, &ending);
            (ending, Err(error))
        }
    };

    // If the gate is held, its holder is replacing or stopping this helper, and has the last word on the state.
    let gate = if has_started { None } else { folder.try_lock_gate() };
    let was_signalled = claim.stop.is_raised();
    let was_stopped = matches!(ending, Ending::Stopped(_));
    drop(claim);
    if let Some(gate) = gate {
        let beat = || {
            gate.show_progress();
            in_phase(Phase::Scan);
        };
        let _ = with_heartbeat(&beat, || admission.undo(&folder, &gate));
    } else if has_started && !was_stopped {
        // Whoever stops a helper waits for its process, and `stop` syncs the record itself.
        folder.sync_run();
    }
    match served {
        Ok(()) => Ok(Served::Done),
        Err(error) if !has_started && was_stopped && !was_signalled => Ok(Served::Interrupted(error)),
        Err(error) => Err(error),
    }
}

/// Returns a handle on the process that is to own the helper, which must be alive.
pub(crate) fn find_owner(pid: u32) -> Result<Process> {
    match Process::open(pid) {
        Ok(owner) if !owner.ends_by(Duration::ZERO) => Ok(owner),
        _ => Err(Error::new(
            ErrorKind::OwnerGone,
            format!("the owner, pid {pid}, has ended or cannot be seen from here; give a live process"),
        )),
    }
}

fn pin_to_cpu(cpu: usize) -> Result<CpuPin> {
    CpuPin::new(cpu).map_err(|error| match error.raw_os_error() {
        None => Error::new(ErrorKind::Unsupported, format!("{error}; leave out --cpu")),
        Some(_) => Error::new(
            ErrorKind::Usage,
            format!("there is no CPU {cpu} that this process may use; see `taskset -cp $$`"),
        ),
    })
}

/// Does all of the start-up that needs the gate. Returns `None` if a helper with this identity lives.
fn admit(
    folder: &StateFolder,
    request: &StartRequest,
    stderr: Stderr,
    in_phase: PhaseReporter<'_>,
) -> Result<Option<(Admission, Claim)>> {
    let gate = folder.create_and_lock_gate(&|| in_phase(Phase::Lock))?;
    in_phase(Phase::Identity);
    let Some(mut admission) = Admission::check(folder, &gate, request)? else { return Ok(None) };
    let _starting = folder.lock_starting(&gate)?;
    let beat = || {
        gate.show_progress();
        in_phase(Phase::Identity);
    };
    with_heartbeat(&beat, || {
        admission.record(folder, &gate)?;
        match Claim::take(folder, &gate, stderr) {
            Ok(claim) => Ok(Some((admission, claim))),
            Err(error) => {
                let _ = admission.undo(folder, &gate);
                Err(error)
            }
        }
    })
}

fn open_service<'a>(
    folder: &StateFolder,
    metadata: &Metadata,
    launch: Launch,
    claim: &'a Claim,
    owner: Option<Process>,
) -> Result<Service<'a>> {
    let launch = Launch { tuning: metadata.tuning, ..launch };
    Service::open(folder, metadata, launch, &claim.listener, &claim.life, claim.stop.clone(), owner)
}

/// What makes this process the root's helper.
///
/// The fields are dropped in order: the crash log is the next helper's once the life lock is free, and a helper that is
/// seen to live must still be listening.
struct Claim {
    crash_log: Option<CrashLog>,
    life: Lock,
    listener: Socket,
    stop: Stop,
}

impl Claim {
    /// Takes the life lock last, so that a helper which is seen to live can be asked and has nothing left to sync.
    fn take(folder: &StateFolder, gate: &Lock, stderr: Stderr) -> Result<Self> {
        let stop = signals::stop_on_termination().map_err(|error| Error::io("prepare to be stopped", &error))?;
        // Only a new helper ever removes a socket, so none removes its successor's.
        let _ = std::fs::remove_file(folder.socket());
        let listener =
            Socket::listen(&folder.socket()).map_err(|error| folder.io_error("listen on", "socket", &error))?;
        let (crash_log, log_key) = folder.open_crash_log(stderr).unzip();
        folder.write_run(&Run { process: ProcessId::current(), ending: None, log_key })?;
        folder.sync_run();
        let life = folder.lock_life(gate).inspect_err(|error| {
            let _ = folder.write_ending(Ending::Failed(error.to_string()));
        })?;
        Ok(Self { crash_log, life, listener, stop })
    }

    /// Records how the helper ends, unless its state was deleted and may be another helper's by now.
    fn record_ending(&self, folder: &StateFolder, ending: &Ending) -> Result<()> {
        if let (Some(log), Ending::Failed(reason)) = (&self.crash_log, ending) {
            log.write_line(reason);
        }
        if self.life.is_in_place() { folder.write_ending(ending.clone()) } else { Ok(()) }
    }
}
