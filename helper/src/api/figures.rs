//! The figures that describe a scan's progress, a root's watches and a helper's costs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use treewake_engine::{Category, Counts, Engine, Statistics};
use treewake_platform::watch::KernelApi;
use treewake_platform::{System, clock, process};

use crate::api::options::Backend;
use crate::watch::session::Session;
use crate::watch::shortage;

/// How far a scan has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Progress {
    /// The number of files that have been checked or read.
    pub files: u64,
    /// The number of files that git tracks, which is about how many the scan will find. It is zero outside git.
    pub expected_files: u64,
    /// The number of directories that have been listed.
    pub dirs: u64,
    /// The number of bytes that have been hashed.
    pub bytes: u64,
    /// The time since the scan began.
    pub elapsed: Duration,
}

impl Progress {
    pub(crate) fn of(engine: &Engine<System>, elapsed: Duration) -> Self {
        let treewake_platform::Progress { files, dirs, bytes } = engine.platform().progress();
        Self { files, expected_files: engine.statistics().tracked_files as u64, dirs, bytes, elapsed }
    }

    /// Returns the work that was done after `start`.
    pub(crate) fn since(self, start: Self) -> Self {
        let Self { files, dirs, bytes, elapsed, .. } = start;
        Self {
            files: self.files - files,
            dirs: self.dirs - dirs,
            bytes: self.bytes - bytes,
            elapsed: self.elapsed - elapsed,
            ..self
        }
    }

    /// Returns a number that grows with any work, and not with time.
    pub(crate) fn work(self) -> u64 {
        self.files.wrapping_add(self.dirs).wrapping_add(self.bytes)
    }
}

/// How the source directories are watched or polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The backend in use. Where fanotify and inotify share the tree, it is inotify. It is poll only if no source has a watch.
    pub backend: Backend,
    /// The number of kernel watches and marks that are held.
    pub watches: usize,
    /// The number of those watches that are not on source directories.
    pub aux_watches: usize,
    /// The number of directories that have no watch and are polled.
    pub polled_dirs: usize,
}

impl Coverage {
    pub(crate) fn of(engine: &Engine<System>) -> Self {
        let (system, statistics) = (engine.platform(), engine.statistics());
        let backend = match system.kernel_api() {
            Some(KernelApi::Fanotify) => Backend::Fanotify,
            Some(KernelApi::Inotify) => Backend::Inotify,
            Some(KernelApi::Fsevents) => Backend::Fsevents,
            None => Backend::Poll,
        };
        let watches = system.watches();
        let aux_watches = watches.saturating_sub(statistics.source_watches);
        Self { backend, watches, aux_watches, polled_dirs: statistics.polled_dirs }
    }
}

/// Whether excluded trees are watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChurnMode {
    /// Excluded trees are not watched, so only excluded names in watched directories are counted.
    #[default]
    Prune,
    /// Excluded trees are watched, except for `control`. They have a queue of their own, and never take a watch that
    /// source needs.
    Count,
}

/// The counts of excluded activity since observing began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Churn {
    /// Whether excluded trees are watched.
    pub mode: ChurnMode,
    /// Whether every excluded name that came or went was counted, except for those in `control`.
    pub complete: bool,
    /// The counts of every category.
    pub categories: BTreeMap<Category, Counts>,
}

impl Churn {
    /// Returns the counts of a session, including the events that are still queued.
    pub(crate) fn of(Session { engine, counts_churn, .. }: &mut Session) -> Self {
        let complete = *counts_churn && engine.platform_mut().flush_churn() && !engine.statistics().missed_churn;
        let categories = Category::ALL.iter().map(|&category| (category, engine.counters().get(category))).collect();
        Self { mode: if *counts_churn { ChurnMode::Count } else { ChurnMode::Prune }, complete, categories }
    }
}

/// Describes why directories are polled, with the numbers and the remedy. Returns `None` if none is.
pub(crate) fn polling(engine: &Engine<System>) -> Option<String> {
    let Statistics { polled_dirs, source_watches, streamed_dirs, .. } = engine.statistics();
    if polled_dirs == 0 {
        return None;
    }
    let reason = match engine.platform().shortage() {
        Some(shortage) => shortage::describe(shortage),
        None => "--backend is poll; choose auto".into(),
    };
    Some(format!("{polled_dirs} of {} directories are polled: {reason}", polled_dirs + source_watches + streamed_dirs))
}

/// The size and use of the ring in which changed names wait to be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue {
    /// The ring's capacity in bytes.
    pub capacity: usize,
    /// The most bytes that the ring has held at once.
    pub high_water: usize,
}

/// The resources that a live helper holds and has used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// How the source directories are watched or polled.
    pub coverage: Coverage,
    /// The excluded activity that the helper has seen.
    pub churn: Churn,
    /// How many times events were lost and a rescan recovered them.
    pub overflows: u64,
    /// The number of sweeps of the whole tree, not counting the first scan and audits.
    pub rescans: u64,
    /// The size and use of the ring of changed names.
    pub queue: Queue,
    /// The helper's resident memory in bytes, if that can be read.
    pub rss_bytes: Option<u64>,
    /// The CPU time that the helper has used, in milliseconds.
    pub cpu_ms: u64,
}

impl Figures {
    pub(crate) fn of(session: &mut Session) -> Self {
        let (churn, engine) = (Churn::of(session), &session.engine);
        let Statistics { overflows, rescans, queue_capacity, queue_high_water, .. } = engine.statistics();
        Self {
            coverage: Coverage::of(engine),
            churn,
            overflows,
            rescans,
            queue: Queue { capacity: queue_capacity, high_water: queue_high_water },
            rss_bytes: process::resident_bytes(),
            cpu_ms: clock::cpu_time().as_millis() as u64,
        }
    }
}
