//! How a root is observed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use treewake_engine::Settings;
use treewake_platform::SystemOptions;
use treewake_platform::watch::Facility;

use crate::policy::Policy;
use crate::session;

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

/// How a root is observed. What is not set has its default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    policy: Option<Policy>,
    backend: Option<Backend>,
    settle: Option<Duration>,
    audit: Option<Duration>,
}

impl Options {
    /// All defaults.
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
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// Quiet time before a batch: 20 ms by default. Steady writing delays a batch by at most ten times that.
    #[must_use]
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle: Some(settle), ..self }
    }

    /// Time between stat sweeps for what kernels do not report: ten minutes by default. Zero is off.
    #[must_use]
    pub fn audit(self, audit: Duration) -> Self {
        Self { audit: Some(audit), ..self }
    }

    pub(crate) fn settings(&self) -> Settings {
        let defaults = session::settings(self.policy.clone().unwrap_or_default());
        let audit = self.audit.or(defaults.audit).filter(|audit| !audit.is_zero());
        Settings { settle: self.settle.unwrap_or(defaults.settle), audit, ..defaults }
    }

    pub(crate) fn system(&self) -> SystemOptions {
        let facility = match self.backend.unwrap_or_default() {
            Backend::Auto => None,
            Backend::Fanotify => Some(Facility::Fanotify),
            Backend::Inotify => Some(Facility::Inotify),
        };
        SystemOptions { watches: true, facility, ..SystemOptions::default() }
    }
}
