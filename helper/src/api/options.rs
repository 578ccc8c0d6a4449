//! How a root is observed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use treewake_engine::Settings;
use treewake_platform::watch::{KernelApi, WatchOptions};
use treewake_platform::{GitVariables, SystemOptions};

use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::ChurnMode;
use crate::api::policy::Policy;

/// A way of learning about changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// fanotify where it works, else inotify, or on macOS FSEvents, and else polling. Coverage never reports this one.
    #[default]
    Auto,
    /// Unprivileged fanotify, whose budget editors do not use.
    Fanotify,
    /// inotify.
    Inotify,
    /// FSEvents, on macOS.
    Fsevents,
    /// Sweeps of the tree, with no watch at all.
    Poll,
}

impl Backend {
    /// The name that flags and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
            Self::Fsevents => "fsevents",
            Self::Poll => "poll",
        }
    }

    /// The one facility that it names, unless that is another system's.
    pub(crate) fn kernel_api(self) -> Result<Option<KernelApi>> {
        let (kernel_api, kind, system) = match self {
            Self::Auto | Self::Poll => return Ok(None),
            Self::Fanotify => (KernelApi::Fanotify, ErrorKind::Unsupported, "Linux"),
            Self::Inotify => (KernelApi::Inotify, ErrorKind::Unsupported, "Linux"),
            Self::Fsevents => (KernelApi::Fsevents, ErrorKind::BackendUnavailable, "macOS"),
        };
        let foreign = || Error::new(kind, format!("only {system} has {}; choose another --backend", self.as_str()));
        kernel_api.is_native().then_some(Some(kernel_api)).ok_or_else(foreign)
    }
}

/// How a root is observed. What is not set is as stored, where there is state, and otherwise has its default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) policy: Option<Policy>,
    pub(crate) tuning: Tuning,
    /// This process's, unless the watcher stands in for a helper.
    pub(crate) git: GitVariables,
}

impl Options {
    /// With nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is source.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// A named backend is used, or the call fails.
    #[must_use]
    pub fn backend(mut self, backend: Backend) -> Self {
        self.tuning.backend = Some(backend);
        self
    }

    /// Quiet time before a batch: 20 ms by default. Steady writing delays a batch by at most ten times that.
    #[must_use]
    pub fn settle(mut self, settle: Duration) -> Self {
        self.tuning.settle = Some(settle);
        self
    }

    /// Time between stat sweeps for what kernels do not report: ten minutes by default. Zero is off.
    #[must_use]
    pub fn audit(mut self, audit: Duration) -> Self {
        self.tuning.audit = Some(audit);
        self
    }

    /// Holds at most this many kernel watches. The other directories are polled.
    #[must_use]
    pub fn max_watches(mut self, most: usize) -> Self {
        self.tuning.max_watches = Some(most);
        self
    }

    /// Whether a directory that gets no watch is polled, as it is by default. If not, that is an error.
    #[must_use]
    pub fn polling(mut self, is_allowed: bool) -> Self {
        self.tuning.polling = Some(is_allowed);
        self
    }

    /// Time between sweeps of what is polled: two seconds by default. It is stretched where they would take over 5% of a core.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.tuning.poll_interval = Some(interval);
        self
    }

    /// Whether excluded trees are watched too, to count what happens in them.
    #[must_use]
    pub fn churn(mut self, mode: ChurnMode) -> Self {
        self.tuning.churn = Some(mode);
        self
    }
}

/// The options that have no say in what is source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tuning {
    backend: Option<Backend>,
    settle: Option<Duration>,
    audit: Option<Duration>,
    max_watches: Option<usize>,
    polling: Option<bool>,
    poll_interval: Option<Duration>,
    churn: Option<ChurnMode>,
}

impl Tuning {
    /// These, with `weaker` for what is not set.
    pub(crate) fn over(self, weaker: Self) -> Self {
        Self {
            backend: self.backend.or(weaker.backend),
            settle: self.settle.or(weaker.settle),
            audit: self.audit.or(weaker.audit),
            max_watches: self.max_watches.or(weaker.max_watches),
            polling: self.polling.or(weaker.polling),
            poll_interval: self.poll_interval.or(weaker.poll_interval),
            churn: self.churn.or(weaker.churn),
        }
    }

    /// Each flag, with the value in effect.
    pub(crate) fn in_effect(self) -> Vec<(&'static str, String)> {
        let (settings, shown) =
            (self.settings(Settings::default()), |time| humantime::format_duration(time).to_string());
        vec![
            ("--backend", self.backend.unwrap_or_default().as_str().into()),
            ("--settle", shown(settings.settle)),
            ("--audit", shown(settings.audit.unwrap_or_default())),
            ("--max-watches", self.max_watches.map_or("none".into(), |most| most.to_string())),
            ("--no-poll", if self.polling == Some(false) { "on" } else { "off" }.into()),
            ("--poll-interval", shown(settings.poll_interval)),
            ("--churn", if settings.counts_churn { "count" } else { "prune" }.into()),
        ]
    }

    pub(crate) fn settings(self, defaults: Settings) -> Settings {
        Settings {
            settle: self.settle.unwrap_or(defaults.settle),
            audit: self.audit.or(defaults.audit).filter(|audit| !audit.is_zero()),
            poll_interval: self.poll_interval.unwrap_or(defaults.poll_interval),
            counts_churn: self.churn == Some(ChurnMode::Count),
            ..defaults
        }
    }

    pub(crate) fn system(self) -> Result<SystemOptions> {
        let (backend, may_poll) = (self.backend.unwrap_or_default(), self.polling.unwrap_or(true));
        if backend == Backend::Poll && !may_poll {
            return Err(Error::new(
                ErrorKind::Usage,
                "--backend poll and --no-poll contradict each other; give --poll, or another backend",
            ));
        }
        let watching =
            WatchOptions { kernel_api: backend.kernel_api()?, most: self.max_watches.unwrap_or(usize::MAX), may_poll };
        Ok(SystemOptions { watching: (backend != Backend::Poll).then_some(watching), ..SystemOptions::default() })
    }
}
