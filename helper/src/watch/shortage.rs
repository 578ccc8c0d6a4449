//! Telling the user why watches could not be had: the cause, how many were needed, and the remedy.

use std::time::Duration;

use treewake_engine::{Engine, Settings, Step};
use treewake_platform::watch::Shortage;
use treewake_platform::{System, SystemOptions, clock};

use crate::api::error::{Error, ErrorKind};
use crate::api::root::Root;

/// How long a count may delay the error that it is for. After that the error gives a lower bound.
const MAX_COUNT_TIME: Duration = Duration::from_secs(3);
/// How long one step of a count may wait for its jobs.
const MAX_STEP_WAIT: Duration = Duration::from_millis(5);

/// Describes why a directory of a root has no watch, and what the user can do about it.
pub(crate) fn describe(shortage: &Shortage) -> String {
    let remedy = match shortage {
        Shortage::Cap(max) => {
            return format!(
                "--max-watches is {max}; raise it to what `treewake budget ROOT` says is needed, or --exclude large trees"
            );
        }
        Shortage::Remote(_) | Shortage::OtherVolume => "--exclude it, or let it be polled",
        _ => remedy(shortage),
    };
    format!("{shortage}; {remedy}")
}

/// Returns the remedy for a caller that can neither poll nor exclude.
pub(crate) fn remedy(shortage: &Shortage) -> &'static str {
    match shortage {
        Shortage::Kernel(_) if shortage.is_budget() => {
            "`treewake budget ROOT` shows who holds them, and the sysctl that makes room"
        }
        Shortage::Kernel(_) if cfg!(target_os = "macos") => "end other watchers, or leave the sandbox",
        Shortage::Kernel(_) => "choose another --backend",
        Shortage::Cap(_) => "raise --max-watches",
        Shortage::Descriptors => "raise `ulimit -n`",
        Shortage::Remote(_) | Shortage::OtherVolume => "watch on the machine that writes",
        Shortage::UnreadableMount => "give this user read access",
    }
}

/// Creates the error for `shortage`. It is `watch_budget`, unless a backend that the user named cannot work at all.
pub(crate) fn error(shortage: &Shortage, is_backend_named: bool, message: String) -> Error {
    let is_unavailable = is_backend_named && !shortage.is_budget();
    let error =
        Error::new(if is_unavailable { ErrorKind::BackendUnavailable } else { ErrorKind::WatchBudget }, message);
    match shortage.io_error() {
        Some(cause) => error.with_source(&cause),
        None => error,
    }
}

/// Says how many watches are needed and how many could be had. `needed` may start with a word such as "about".
pub(crate) fn numbers(needed: &str, available: usize) -> String {
    let noun = if needed.rsplit(' ').next() == Some("1") { "watch" } else { "watches" };
    format!("that takes {needed} {noun}, and only {available} could be had")
}

/// A count of the watches that a root needs, made after its engine has failed for want of one.
///
/// The failed engine stopped at the first refusal, so a second one lists the directories, without watching them or
/// reading any file. It is stepped like the first, so the caller's loop keeps its deadlines meanwhile.
pub(super) struct WatchCount {
    engine: Engine<System>,
    deadline: Duration,
}

impl WatchCount {
    /// Starts a count under the failed engine's options. Returns `None` if the root cannot be opened again.
    pub(super) fn start(root: &Root, options: &SystemOptions, settings: &Settings) -> Option<Self> {
        let system = root.open(&SystemOptions { watching: None, ..options.clone() }).ok()?;
        let settings = Settings { reads_files: false, counts_churn: false, ..settings.clone() };
        Some(Self { engine: Engine::new(system, root.bytes(), settings), deadline: clock::elapsed() + MAX_COUNT_TIME })
    }

    /// Returns how many directories have been listed so far.
    pub(super) fn dirs_listed(&self) -> u64 {
        self.engine.platform().progress().dirs
    }

    /// Does a bounded piece of work. Once the count has ended, returns its result in words, such as "about 230".
    pub(super) fn step(&mut self, available: usize) -> Option<String> {
        let is_complete = match self.engine.step(clock::now()) {
            Ok(Step::Settled) => true,
            Ok(Step::Busy) if clock::elapsed() < self.deadline => return None,
            Ok(Step::Idle(_)) if clock::elapsed() < self.deadline => {
                // A failed wait only makes the next step come early.
                let _ = self.engine.platform_mut().wait(Some(clock::elapsed() + MAX_STEP_WAIT), false, []);
                return None;
            }
            Ok(_) | Err(_) => false,
        };
        // Without watches, every directory counts as polled.
        let needed = self.engine.statistics().polled_dirs + self.engine.platform().wanted_outside();
        Some(format!("{} {}", if is_complete { "about" } else { "at least" }, needed.max(available + 1)))
    }
}
