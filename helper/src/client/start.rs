//! Taking or reopening state, and making sure that a helper runs.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::Digest;
use treewake_platform::ipc::channel::notify_supervisor;
use treewake_platform::{SystemOptions, clock};

use super::Worktree;
use super::ledger::retry;
use super::spawn::{spawn, timed_out};
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::json::Bytes;
use crate::api::options::Options;
use crate::api::policy::StoredPolicy;
use crate::api::records::{Problem, Token};
use crate::api::shell::CommandLine;
use crate::client::connection::{Timeouts, connect_to_helper, kill_helper, stalled};
use crate::daemon;
use crate::state::{Admission, Ending, IdentityMatch, Metadata, Opening, Recorder, StateFolder, match_identity};
use crate::wire::{Launch, LedgerState, Operation, Reply, Report, ScanDepth, StartRequest};

/// How often a caller tries again after another got in first.
const MAX_RACE_RETRIES: u32 = 100;

/// The outcome of [`Worktree::prepare`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Prepared {
    /// What became of the state.
    #[serde(rename = "result")]
    pub opening: Opening,
    /// This moment.
    pub token: Token,
    /// The manifest's digest.
    pub digest: Digest,
    /// What cannot be vouched for.
    pub problems: Vec<Problem>,
}

impl Prepared {
    fn new(opening: Opening, ledger_state: &LedgerState) -> Self {
        Self {
            opening,
            token: Token::of(ledger_state.head.token),
            digest: ledger_state.head.digest,
            problems: ledger_state.problems(),
        }
    }
}

/// The outcome of [`Worktree::start`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Started {
    /// The helper was there already.
    pub attached: bool,
    /// In this process's namespace, if it has one there.
    pub pid: Option<u32>,
    /// The state, as the helper has it.
    pub state: Prepared,
}

impl Started {
    pub(super) fn new(pid: u32, opening: Opening, ledger_state: &LedgerState) -> Self {
        Self { attached: false, pid: Some(pid), state: Prepared::new(opening, ledger_state) }
    }
}

impl Serialize for Started {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("result", if self.attached { "attached" } else { "started" })?;
        map.serialize_entry("pid", &self.pid)?;
        map.serialize_entry("token", &self.state.token)?;
        map.serialize_entry("digest", &self.state.digest)?;
        map.serialize_entry("state", &self.state.opening)?;
        map.serialize_entry("problems", &self.state.problems)?;
        map.end()
    }
}

/// How a helper is started.
#[derive(Clone, Debug)]
pub struct StartOptions {
    options: Options,
    program: PathBuf,
    cpu: Option<usize>,
    owner_pid: Option<u32>,
    phase_timeout: Duration,
    timeout: Option<Duration>,
}

impl Default for StartOptions {
    fn default() -> Self {
        Self {
            options: Options::new(),
            program: "treewake".into(),
            cpu: None,
            owner_pid: None,
            phase_timeout: Duration::from_secs(10),
            timeout: None,
        }
    }
}

impl StartOptions {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the root is observed.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The `treewake` binary that the helper runs as. By default it is looked for on `PATH`.
    #[must_use]
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Pins the helper to a CPU.
    #[must_use]
    pub fn cpu(self, cpu: usize) -> Self {
        Self { cpu: Some(cpu), ..self }
    }

    /// Makes the helper exit when that process does.
    #[must_use]
    pub fn owner_pid(self, pid: u32) -> Self {
        Self { owner_pid: Some(pid), ..self }
    }

    /// How long a helper may show no progress before it is ended: ten seconds by default. It does not bound the whole start.
    #[must_use]
    pub fn phase_timeout(self, phase_timeout: Duration) -> Self {
        Self { phase_timeout, ..self }
    }

    /// Bounds the caller's wait alone. A helper that is progressing lives on.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts {
            silence: Some(self.phase_timeout),
            deadline: self.timeout.map(|timeout| clock::elapsed().saturating_add(timeout)),
        }
    }
}

impl Worktree {
    /// Takes a baseline, or reopens and reconciles the stored state. It starts nothing.
    pub fn prepare(&self, options: &Options) -> Result<Prepared> {
        let (folder, request) = self.request(&StartOptions::new().options(options.clone()))?;
        retry(|| {
            if let Some(started) = self.attach(&folder, &request, Timeouts::DEFAULT, false)? {
                return Ok(started.state);
            }
            let gate = folder.gate(|| {})?;
            let admission =
                Admission::acquire(&folder, &gate, &request, &mut || {})?.ok_or_else(|| lost_race(&folder))?;
            let prepare = || {
                let mut recorder = Recorder::open(&folder, &admission.metadata, &SystemOptions::default())?;
                self.reconcile(&mut recorder, &gate, ScanDepth::Events)?;
                folder.write_ending(Ending::Stopped("it was prepared, and no helper has been started since".into()))?;
                Ok(Prepared::new(admission.complete(&folder, recorder.took_baseline), &recorder.ledger_state()?))
            };
            prepare().inspect_err(|_| drop(admission.undo(&folder, &gate)))
        })
    }

    /// [`Self::prepare`], and then a detached helper. It attaches to a live one, and replaces a stalled one.
    pub fn start(&self, options: &StartOptions) -> Result<Started> {
        let ((folder, request), timeouts) = (self.request(options)?, options.timeouts());
        retry(|| match self.attach(&folder, &request, timeouts, true)? {
            Some(attached) => Ok(attached),
            None => spawn(&folder, &request, &options.program, timeouts, &*self.on_progress)?
                .ok_or_else(|| lost_race(&folder)),
        })
    }

    /// Like [`Self::start`], but this process is the helper, and the call returns when that ends. It takes over SIGINT,
    /// SIGTERM and SIGHUP, and tells systemd how it gets on. If a helper lives already, it returns after `on_ready`.
    pub fn start_in_foreground(&self, options: &StartOptions, mut on_ready: impl FnMut(&Started)) -> Result<()> {
        let ((folder, request), timeouts) = (self.request(options)?, options.timeouts());
        let more_time = format!("EXTEND_TIMEOUT_USEC={}", options.phase_timeout.as_micros().min(u64::MAX.into()));
        retry(|| {
            if let Some(attached) = self.attach(&folder, &request, timeouts, true)? {
                on_ready(&attached);
                return Ok(());
            }
            let mut is_occupied = false;
            daemon::serve(&request, &mut |report, ledger_state| match (report, ledger_state) {
                (Report::Phase(phase), _) => {
                    notify_supervisor(&format!("STATUS=starting: {}\n{more_time}", phase.as_str()))
                }
                (Report::Scanning(progress), _) => {
                    notify_supervisor(&more_time);
                    (self.on_progress)(progress);
                }
                (Report::Ready(opening), Some(ledger_state)) => {
                    notify_supervisor("READY=1\nSTATUS=watching");
                    on_ready(&Started::new(std::process::id(), opening, ledger_state));
                }
                (report, _) => is_occupied = matches!(report, Report::Occupied),
            })?;
            if is_occupied { Err(lost_race(&folder)) } else { Ok(()) }
        })
    }

    /// Checks all that can be checked before any state is made.
    fn request(&self, start: &StartOptions) -> Result<(StateFolder, StartRequest)> {
        let folder = self.folder()?;
        if folder.metadata()?.is_none() {
            self.root.directory()?;
        }
        start.owner_pid.map(daemon::find_owner).transpose()?;
        let request = StartRequest {
            root: Bytes::of(self.root.bytes()),
            home: Bytes::of(folder.home.path().as_os_str().as_bytes()),
            identity: self.identity.clone(),
            policy: start.options.policy.as_ref().map(StoredPolicy::of),
            launch: Launch { tuning: start.options.tuning, cpu: start.cpu, owner_pid: start.owner_pid },
        };
        Ok((folder, request))
    }

    /// `None` if no helper with that identity lives, or it had stalled and `replaces` let it be killed.
    fn attach(
        &self,
        folder: &StateFolder,
        request: &StartRequest,
        timeouts: Timeouts,
        replaces: bool,
    ) -> Result<Option<Started>> {
        let Some(metadata) = folder.metadata()? else { return Ok(None) };
        // What may be replaced depends on whether a helper lives, and only the gate settles that.
        if match_identity(folder, &metadata, request, false)? != IdentityMatch::Same {
            return Ok(None);
        }
        for operation in [Operation::Status, Operation::Sync(ScanDepth::Events)] {
            let Some(helper) = connect_to_helper(folder, None)? else { return Ok(None) };
            match helper.request(folder, &metadata, operation, timeouts, &*self.on_progress)? {
                Some(Reply::Live(live)) => check_launch(&metadata, &request.launch, &live.launch)?,
                Some(Reply::LedgerState(ledger_state)) => {
                    return Ok(Some(Started {
                        attached: true,
                        pid: helper.pid(),
                        state: Prepared::new(Opening::Reopened, &ledger_state),
                    }));
                }
                _ if timeouts.is_past_deadline() => return Err(timed_out(folder)),
                _ if replaces => return kill_helper(folder, &helper, &mut || {}).map(|()| None),
                _ => break,
            }
        }
        Err(stalled(folder, &metadata))
    }
}

fn lost_race(folder: &StateFolder) -> Error {
    let message =
        format!("other helpers of {} keep starting and ending; see `treewake log`", shown(folder.root.path()));
    Error::new(ErrorKind::StartFailed, message).passing(MAX_RACE_RETRIES)
}

/// Each option that was given must be the live helper's.
fn check_launch(metadata: &Metadata, given: &Launch, live: &Launch) -> Result<()> {
    let flags = |Launch { tuning, cpu, owner_pid }: Launch| {
        let numbers = [("--cpu", cpu.map(|cpu| cpu as u64)), ("--owner-pid", owner_pid.map(u64::from))];
        tuning
            .in_effect()
            .into_iter()
            .chain(numbers.map(|(flag, number)| (flag, number.map_or("none".into(), |number| number.to_string()))))
    };
    let wanted = Launch {
        tuning: given.tuning.over(live.tuning),
        cpu: given.cpu.or(live.cpu),
        owner_pid: given.owner_pid.or(live.owner_pid),
    };
    let differing = flags(*live).zip(flags(wanted)).filter(|(live, wanted)| live != wanted);
    let differences: Vec<_> =
        differing.map(|((flag, live), (_, wanted))| format!("{flag} (running with {live}, given {wanted})")).collect();
    if differences.is_empty() {
        return Ok(());
    }
    let (differences, stop) = (differences.join(", "), CommandLine::new("stop", &metadata.root(), &metadata.identity));
    Err(Error::new(
        ErrorKind::OptionsMismatch,
        format!("the live helper has other options: {differences}; leave them out, or first run `{stop}`"),
    ))
}
