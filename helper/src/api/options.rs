//! The options that say how a root is observed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use treewake_engine::Settings;
use treewake_platform::watch::{KernelApi, WatchOptions};
use treewake_platform::{GitVariables, SystemOptions};

use crate::api::error::{Error, ErrorKind, Result};
use crate::api::figures::ChurnMode;
use crate::api::policy::Policy;
use crate::state::Metadata;

/// A way of learning about changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// Uses fanotify where it works and inotify elsewhere, or FSEvents on macOS, and polls the rest.
    /// [`Coverage`](crate::Coverage) never reports this value.
    #[default]
    Auto,
    /// Uses unprivileged fanotify, whose budget editors do not use.
    Fanotify,
    /// Uses inotify.
    Inotify,
    /// Uses FSEvents, which only macOS has.
    Fsevents,
    /// Sweeps the tree at intervals, and holds no watch at all.
    Poll,
}

impl Backend {
    /// Returns the backend's name in flags and JSON.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
            Self::Fsevents => "fsevents",
            Self::Poll => "poll",
        }
    }

    /// Returns the kernel API that this backend names, if it names one. It fails if that API is another system's.
    pub(crate) fn kernel_api(self) -> Result<Option<KernelApi>> {
        let (kernel_api, kind, system) = match self {
            Self::Auto | Self::Poll => return Ok(None),
            Self::Fanotify => (KernelApi::Fanotify, ErrorKind::Unsupported, "Linux"),
            Self::Inotify => (KernelApi::Inotify, ErrorKind::Unsupported, "Linux"),
            Self::Fsevents => (KernelApi::Fsevents, ErrorKind::BackendUnavailable, "macOS"),
        };
        if !kernel_api.is_native() {
            return Err(Error::new(kind, format!("only {system} has {}; choose another --backend", self.as_str())));
        }
        Ok(Some(kernel_api))
    }
}

/// The options for observing a root. One that is not set has its stored value if there is state, and otherwise its
/// default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) policy: Option<Policy>,
    pub(crate) tuning: Tuning,
    pub(crate) history: Option<bool>,
    /// Git's environment variables. They are this process's, unless the watcher stands in for a helper.
    pub(crate) git: GitVariables,
}

impl Options {
    /// Creates options with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the options of a watcher that stands in for the helper of this state.
    pub(crate) fn of_state(policy: Option<Policy>, metadata: &Metadata) -> Self {
        Self { policy, tuning: metadata.tuning, history: None, git: metadata.git_variables() }
    }

    /// Sets the policy that decides what is source.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Sets the backend. Any but [`Backend::Auto`] is used, or else the call fails.
    #[must_use]
    pub fn backend(mut self, backend: Backend) -> Self {
        self.tuning.backend = Some(backend);
        self
    }

    /// Sets the quiet time before a batch, which is 20 ms by default. Steady writing delays a batch by at most ten
    /// times that.
    #[must_use]
    pub fn settle(mut self, settle: Duration) -> Self {
        self.tuning.settle = Some(settle);
        self
    }

    /// Sets the time between stat sweeps for what kernels do not report, which is ten minutes by default. Zero turns
    /// them off.
    #[must_use]
    pub fn audit(mut self, audit: Duration) -> Self {
        self.tuning.audit = Some(audit);
        self
    }

    /// Sets the most kernel watches to hold. The other directories are polled.
    #[must_use]
    pub fn max_watches(mut self, max: usize) -> Self {
        self.tuning.max_watches = Some(max);
        self
    }

    /// Sets whether a directory that gets no watch is polled, as it is by default. If not, that is an error.
    #[must_use]
    pub fn polling(mut self, is_allowed: bool) -> Self {
        self.tuning.polling = Some(is_allowed);
        self
    }

    /// Sets the time between sweeps of polled directories, which is two seconds by default. It is stretched where the
    /// sweeps would take over 5% of a core.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.tuning.poll_interval = Some(interval);
        self
    }

    /// Sets whether excluded trees are watched too, to count what happens in them.
    #[must_use]
    pub fn churn(mut self, mode: ChurnMode) -> Self {
        self.tuning.churn = Some(mode);
        self
    }

    /// Turns history on or off for the root, also under a live helper. Where it is on, a helper makes automatic points.
    /// Turning it off keeps the points that there are. A [`Watcher`](crate::Watcher) has no state, and ignores this.
    #[must_use]
    pub fn history(self, is_on: bool) -> Self {
        Self { history: Some(is_on), ..self }
    }
}

/// The options that do not affect what is source. They are stored with the state, and `None` means not set.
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
    /// Returns these options, with the values of `fallback` for those that are not set.
    pub(crate) fn over(self, fallback: Self) -> Self {
        Self {
            backend: self.backend.or(fallback.backend),
            settle: self.settle.or(fallback.settle),
            audit: self.audit.or(fallback.audit),
            max_watches: self.max_watches.or(fallback.max_watches),
            polling: self.polling.or(fallback.polling),
            poll_interval: self.poll_interval.or(fallback.poll_interval),
            churn: self.churn.or(fallback.churn),
        }
    }

    /// Returns each option's flag, with the value that is in effect.
    pub(crate) fn in_effect(self) -> Vec<(&'static str, String)> {
        let settings = self.settings(Settings::default());
        let shown = |time| humantime::format_duration(time).to_string();
        vec![
            ("--backend", self.backend.unwrap_or_default().as_str().into()),
            ("--settle", shown(settings.settle)),
            ("--audit", shown(settings.audit.unwrap_or_default())),
            ("--max-watches", self.max_watches.map_or("none".into(), |max| max.to_string())),
            ("--no-poll", if self.polling == Some(false) { "on" } else { "off" }.into()),
            ("--poll-interval", shown(settings.poll_interval)),
            ("--churn", if settings.counts_churn { "count" } else { "prune" }.into()),
        ]
    }

    /// Applies these options to the engine's `defaults`.
    pub(crate) fn settings(self, defaults: Settings) -> Settings {
        Settings {
            settle: self.settle.unwrap_or(defaults.settle),
            audit: self.audit.or(defaults.audit).filter(|audit| !audit.is_zero()),
            poll_interval: self.poll_interval.unwrap_or(defaults.poll_interval),
            counts_churn: self.churn == Some(ChurnMode::Count),
            ..defaults
        }
    }

    /// Returns the platform's options. It fails if these contradict each other or name another system's backend.
    pub(crate) fn system(self) -> Result<SystemOptions> {
        let (backend, may_poll) = (self.backend.unwrap_or_default(), self.polling.unwrap_or(true));
        if backend == Backend::Poll && !may_poll {
            return Err(Error::new(
                ErrorKind::Usage,
                "--backend poll and --no-poll contradict each other; give --poll, or another backend",
            ));
        }
        let watching = WatchOptions {
            kernel_api: backend.kernel_api()?,
            max_watches: self.max_watches.unwrap_or(usize::MAX),
            may_poll,
        };
        Ok(SystemOptions { watching: (backend != Backend::Poll).then_some(watching), ..SystemOptions::default() })
    }
}
