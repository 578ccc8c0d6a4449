//! Health: a question asked of the exact process just now, never a file's word for it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::ledger::{Head, History};
use treewake_engine::{Digest, ProblemKind};
use treewake_platform::clock;

use super::Worktree;
use crate::api::error::{Result, shown};
use crate::api::figures::Figures;
use crate::api::identity::Identity;
use crate::api::json::{Sequence, bytes_field, hex, rfc3339, time_of};
use crate::api::records::{Problem, Token};
use crate::api::root::Root;
use crate::api::shell::CommandLine;
use crate::client::connection::{RETRY_INTERVAL, Timeouts, connect_to_helper};
use crate::state::{Ending, Metadata, StateFolder, StateHome};
use crate::wire::{Live, Operation, Reply};

/// This leaves time for the rest of the two seconds that a status may take.
const REPLY_TIMEOUT: Duration = Duration::from_millis(1500);

/// How a root's helper is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Health {
    /// The exact process answered just now, and kernel events cover all source.
    Healthy,
    /// It answered, but some directories are polled, or a path is unreadable or too long.
    Degraded,
    /// It is in a start-up phase.
    Starting,
    /// The exact process exists and does not answer.
    Stalled,
    /// It is gone, and not on purpose.
    Dead,
    /// No helper runs, on purpose.
    Stopped,
    /// The root was removed or replaced. The helper has exited, and the state is kept.
    Held,
    /// There is no state.
    Absent,
}

impl Health {
    /// Whether a helper answered and gives exact answers, but for its problems.
    pub const fn is_serving(self) -> bool {
        matches!(self, Self::Healthy | Self::Degraded)
    }

    /// The name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Starting => "starting",
            Self::Stalled => "stalled",
            Self::Dead => "dead",
            Self::Stopped => "stopped",
            Self::Held => "held",
            Self::Absent => "absent",
        }
    }
}

/// A root's helper and state. What cannot be known is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The root.
    pub root: Root,
    /// How its helper is.
    pub health: Health,
    /// Why, for a person.
    pub reason: String,
    /// The helper's pid, in this process's namespace.
    pub pid: Option<u32>,
    /// The command that puts things right.
    pub recovery: Option<CommandLine>,
    /// Who the state belongs to.
    pub identity: Option<Identity>,
    /// How many helpers have started.
    pub incarnation: Option<u64>,
    /// How many batches of changes were recorded before any seal.
    pub seq: Option<u64>,
    /// When the last of those was.
    pub last_change: Option<SystemTime>,
    /// The last recorded moment.
    pub token: Option<Token>,
    /// The manifest's digest then.
    pub digest: Option<Digest>,
    /// How many files it had.
    pub files: Option<u64>,
    /// Whether the source is sealed.
    pub sealed: bool,
    /// Whether it changed after that.
    pub quarantined: bool,
    /// What a helper that answered holds and has cost.
    pub figures: Option<Figures>,
    /// The root's folder of state.
    pub state_dir: PathBuf,
    /// What a helper that answered cannot vouch for.
    pub problems: Option<Vec<Problem>>,
}

impl Status {
    fn absent(folder: &StateFolder, claim: &Identity) -> Self {
        Self {
            root: folder.root.clone(),
            health: Health::Absent,
            reason: "there is no state for this root".into(),
            pid: None,
            recovery: folder.root.directory().is_ok().then(|| CommandLine::new("start", &folder.root, claim)),
            identity: None,
            incarnation: None,
            seq: None,
            last_change: None,
            token: None,
            digest: None,
            files: None,
            sealed: false,
            quarantined: false,
            figures: None,
            state_dir: folder.path().into(),
            problems: None,
        }
    }

    fn set(&mut self, health: Health, reason: impl Into<String>, recovery: Option<CommandLine>) {
        (self.health, self.reason, self.recovery) = (health, reason.into(), recovery);
    }

    fn take_head(&mut self, head: &Head) {
        (self.incarnation, self.seq, self.last_change) =
            (Some(head.incarnation), Some(head.seq), head.last_change.map(time_of));
        (self.token, self.digest, self.files) = (Some(Token::of(head.token)), Some(head.digest), Some(head.files));
    }

    fn take_stored(&mut self, folder: &StateFolder, metadata: &Metadata) {
        let history = History(&folder.store(metadata));
        let head = history.head().ok().inspect(|head| self.take_head(head));
        self.sealed = history.is_sealed(head.as_ref()).unwrap_or(false);
        self.quarantined = history.is_quarantined(head.as_ref()).unwrap_or(false);
    }

    fn take_answer(
        &mut self,
        folder: &StateFolder,
        metadata: &Metadata,
        Live { ledger_state, progress, figures, polling, .. }: Live,
    ) {
        self.figures = Some(figures);
        let Some(ledger_state) = ledger_state else {
            self.take_stored(folder, metadata);
            return self.set(Health::Starting, format!("it is in the scan phase, {} files in", progress.files), None);
        };
        self.take_head(&ledger_state.head);
        (self.sealed, self.quarantined) = (ledger_state.sealed, ledger_state.quarantined);
        let blind: Vec<_> = self
            .problems
            .insert(ledger_state.problems())
            .iter()
            .filter(|problem| problem.kind != ProblemKind::Unstable)
            .collect();
        let unreadable = blind.first().map(|first| {
            format!("paths that cannot be read: {}, such as {} ({})", blind.len(), shown(&first.path), first.detail)
        });
        match [polling, unreadable].into_iter().flatten().collect::<Vec<_>>() {
            reasons if reasons.is_empty() => {
                self.set(Health::Healthy, "it answered, and kernel events cover all source", None)
            }
            reasons => self.set(Health::Degraded, reasons.join("; "), None),
        }
    }

    fn take_ending(&mut self, folder: &StateFolder, metadata: &Metadata) -> Result<()> {
        self.take_stored(folder, metadata);
        match (folder.root_loss(metadata)?, folder.run().and_then(|run| run.ending)) {
            (Some(loss), _) => {
                self.set(Health::Held, format!("the root was {loss}; its state is kept"), Some(metadata.succession()))
            }
            (None, Some(Ending::Stopped(reason))) => self.set(Health::Stopped, reason, Some(metadata.start_command())),
            (None, Some(Ending::RootMoved)) => {
                self.set(Health::Stopped, "the root was away, and is back", Some(metadata.start_command()))
            }
            (None, ending) => {
                let reason = ending.as_ref().map_or("it is gone, and did not say goodbye".into(), |ending| {
                    format!("it ended: {}", ending.reason())
                });
                self.set(Health::Dead, reason, Some(metadata.start_command()));
            }
        }
        Ok(())
    }
}

impl Worktree {
    /// Says how the helper is. It only reads, and returns within two seconds whatever the helper does.
    pub fn status(&self) -> Result<Status> {
        self.status_by(clock::elapsed() + REPLY_TIMEOUT)
    }

    fn status_by(&self, deadline: Duration) -> Result<Status> {
        let (folder, timeouts) = (self.folder()?, Timeouts { silence: None, deadline: Some(deadline) });
        loop {
            let mut status = Status::absent(&folder, &self.identity);
            let Some(metadata) = folder.metadata()? else { return Ok(status) };
            metadata.check(&self.identity, false)?;
            status.identity = Some(metadata.identity.clone());
            let Some(helper) = connect_to_helper(&folder, timeouts.deadline)? else {
                return status.take_ending(&folder, &metadata).map(|()| status);
            };
            status.pid = helper.pid();
            match helper.request(&folder, &metadata, Operation::Status, timeouts, &|_| {}) {
                Ok(Some(Reply::Live(live))) => status.take_answer(&folder, &metadata, *live),
                Err(error) if error.retries == 0 => return Err(error),
                Err(_) if !timeouts.is_past_deadline() => {
                    std::thread::sleep(RETRY_INTERVAL);
                    continue;
                }
                _ => {
                    status.take_stored(&folder, &metadata);
                    // A helper must be gone before the state of a root that was lost can be replaced.
                    let recovery = folder
                        .root_loss(&metadata)?
                        .map_or(metadata.start_command(), |_| CommandLine::new("stop", &self.root, &metadata.identity));
                    status.set(Health::Stalled, "the process exists and does not answer", Some(recovery));
                }
            }
            return Ok(status);
        }
    }
}

impl StateHome {
    /// Every root with state that `filter` does not contradict, sorted by path, within two seconds in all. State that cannot
    /// be read comes first, as its error.
    pub fn list(&self, filter: &Identity) -> Result<Vec<Result<Status>>> {
        let (deadline, worktrees) = (clock::elapsed() + REPLY_TIMEOUT, self.worktrees(filter)?);
        let statuses = std::thread::scope(|scope| {
            // Each helper that has stalled takes all the time there is.
            let asking = worktrees.iter().map(|worktree| {
                let request = move || worktree.as_ref().map_err(Clone::clone)?.status_by(deadline);
                (std::thread::Builder::new().spawn_scoped(scope, request), request)
            });
            let asking: Vec<_> = asking.collect();
            asking
                .into_iter()
                .map(|(thread, request)| thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(request))
                .collect::<Vec<_>>()
        });
        Ok(statuses
            .into_iter()
            .filter(|status| !status.as_ref().is_ok_and(|status| status.health == Health::Absent))
            .collect())
    }

    pub(super) fn worktrees(&self, filter: &Identity) -> Result<Vec<Result<Worktree>>> {
        // Until its identity is read, a folder's root is not known.
        let metadata_in = |files| StateFolder::at(self, &Root::stored(b"ROOT"), files)?.metadata();
        let stored = self.folders()?.into_iter().filter_map(|files| metadata_in(files).transpose());
        let is_wanted = |metadata: &Metadata| {
            filter.ids().iter().all(|(key, value)| metadata.identity.id.get(key) == Some(value))
                && filter.epoch_difference(&metadata.identity).and(filter.epoch).is_none()
        };
        let wanted = stored.filter(|metadata| metadata.as_ref().map_or(true, is_wanted));
        let mut worktrees: Vec<_> =
            wanted.map(|metadata| Ok(Worktree::new(metadata?.root()).state_home(self.clone()))).collect();
        worktrees.sort_by_key(|worktree: &Result<Worktree>| {
            worktree.as_ref().ok().map(|worktree| worktree.root.bytes().to_vec())
        });
        Ok(worktrees)
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        bytes_field(&mut map, ["root", "root_hex"], self.root.bytes())?;
        map.serialize_entry("health", &self.health)?;
        map.serialize_entry("reason", &self.reason)?;
        map.serialize_entry("pid", &self.pid)?;
        let words = self.recovery.as_ref().map(CommandLine::words);
        map.serialize_entry(
            "recovery",
            &words.map(|words| Sequence(move || words.iter().map(|word| word.to_string_lossy()))),
        )?;
        if let Some(words) = words.filter(|words| words.iter().any(|word| word.to_str().is_none())) {
            map.serialize_entry("recovery_hex", &Sequence(|| words.iter().map(|word| hex(word.as_bytes()))))?;
        }
        map.serialize_entry("identity", &self.identity)?;
        map.serialize_entry("incarnation", &self.incarnation)?;
        map.serialize_entry("seq", &self.seq)?;
        map.serialize_entry("last_change", &self.last_change.map(rfc3339))?;
        map.serialize_entry("token", &self.token)?;
        map.serialize_entry("digest", &self.digest)?;
        map.serialize_entry("files", &self.files)?;
        map.serialize_entry("sealed", &self.sealed)?;
        map.serialize_entry("quarantined", &self.quarantined)?;
        let figures = self.figures.as_ref();
        map.serialize_entry("coverage", &figures.map(|figures| figures.coverage))?;
        map.serialize_entry("churn", &figures.map(|figures| &figures.churn))?;
        map.serialize_entry("overflows", &figures.map(|figures| figures.overflows))?;
        map.serialize_entry("rescans", &figures.map(|figures| figures.rescans))?;
        map.serialize_entry("queue", &figures.map(|figures| figures.queue))?;
        map.serialize_entry("rss_bytes", &figures.and_then(|figures| figures.rss_bytes))?;
        map.serialize_entry("cpu_ms", &figures.map(|figures| figures.cpu_ms))?;
        bytes_field(&mut map, ["state_dir", "state_dir_hex"], self.state_dir.as_os_str().as_bytes())?;
        map.serialize_entry("problems", &self.problems)?;
        map.end()
    }
}
