//! How a root is observed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use treewake_engine::Settings;
use treewake_platform::SystemOptions;
use treewake_platform::watch::Facility;

use crate::policy::Policy;

/// A way of learning about changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// fanotify where it works, and inotify for the rest. Coverage never reports this one.
    #[default]
    Auto,
    /// Unprivileged fanotify, whose budget editors do not use.
    Fanotify,
    /// inotify.
    Inotify,
}

impl Backend {
    /// The name that flags and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fanotify => "fanotify",
            Self::Inotify => "inotify",
        }
    }
}

/// How a root is observed. What is not set is as stored, where there is state, and otherwise has its default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) policy: Option<Policy>,
    pub(crate) tuning: Tuning,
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
}

/// The options that have no say in what is source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tuning {
    backend: Option<Backend>,
    settle: Option<Duration>,
    audit: Option<Duration>,
}

impl Tuning {
    /// These, with `weaker` for what is not set.
    pub(crate) fn over(self, weaker: Self) -> Self {
        Self {
            backend: self.backend.or(weaker.backend),
            settle: self.settle.or(weaker.settle),
            audit: self.audit.or(weaker.audit),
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
        ]
    }

    pub(crate) fn settings(self, defaults: Settings) -> Settings {
        let audit = self.audit.or(defaults.audit).filter(|audit| !audit.is_zero());
        Settings { settle: self.settle.unwrap_or(defaults.settle), audit, ..defaults }
    }

    pub(crate) fn system(self) -> SystemOptions {
        let facility = match self.backend.unwrap_or_default() {
            Backend::Auto => None,
            Backend::Fanotify => Some(Facility::Fanotify),
            Backend::Inotify => Some(Facility::Inotify),
        };
        SystemOptions { watches: true, facility, ..SystemOptions::default() }
    }
}
