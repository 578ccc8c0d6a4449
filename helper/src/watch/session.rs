//! An engine on the real system, with the real clock.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use treewake_engine::{Engine, Settings, Step};
use treewake_platform::{Readiness, System, SystemOptions, clock};

use crate::api::error::{Error, Result};
use crate::api::figures::Progress;
use crate::api::policy::Policy;
use crate::api::records::Problem;
use crate::api::root::Root;
use crate::state::StateHome;

/// How often a scan tells how far it has come.
pub(crate) const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// The default settings, under a policy.
pub(crate) fn settings(policy: Policy, home: Option<&StateHome>) -> Settings {
    let state_dir = home.map(|home| home.path().as_os_str().as_bytes().to_vec());
    Settings { policy: policy.0, state_dir, ..Settings::default() }
}

pub(crate) struct Session {
    pub(crate) engine: Engine<System>,
    pub(crate) counts_churn: bool,
    began: Duration,
    /// When progress is next to be told.
    pub(crate) progress_at: Duration,
}

impl Session {
    pub(crate) fn open(root: &Root, system: &SystemOptions, settings: Settings) -> Result<Self> {
        let began = clock::elapsed();
        Ok(Self {
            counts_churn: settings.counts_churn,
            engine: Engine::new(root.open(system)?, root.bytes(), settings),
            began,
            progress_at: began + PROGRESS_EVERY,
        })
    }

    pub(crate) fn step(&mut self) -> Result<Step> {
        self.engine.step(clock::now()).map_err(Error::engine)
    }

    /// Sleeps until the engine has work, one of `others` is ready, or the earliest deadline.
    pub(crate) fn wait<const N: usize>(
        &mut self,
        deadlines: &[Option<Duration>],
        others: [Option<Readiness<'_>>; N],
    ) -> Result<[bool; N]> {
        let nap = Some(self.engine.nap_until()).filter(|&until| until > clock::elapsed());
        let deadline = deadlines.iter().copied().flatten().chain(nap).min();
        self.engine
            .platform_mut()
            .wait(deadline, nap.is_some(), others)
            .map_err(|error| Error::io("wait for events", &error))
    }

    /// Takes the first scan further, for a bounded time. Returns how far it has come, unless it has ended.
    pub(crate) fn scan_some(&mut self) -> Result<Option<Progress>> {
        loop {
            match self.step()? {
                Step::Busy => {}
                Step::Settled => return Ok(None),
                Step::Idle(deadline) => _ = self.wait(&[deadline, Some(self.progress_at)], [])?,
            }
            if let Some(progress) = self.progress_if_due() {
                return Ok(Some(progress));
            }
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress::of(&self.engine, clock::elapsed() - self.began)
    }

    pub(crate) fn progress_if_due(&mut self) -> Option<Progress> {
        (clock::elapsed() >= self.progress_at).then(|| {
            self.progress_at = clock::elapsed() + PROGRESS_EVERY;
            self.progress()
        })
    }

    /// Takes the first scan to its end.
    pub(crate) fn scan(&mut self, mut on_progress: impl FnMut(Progress)) -> Result<()> {
        while let Some(progress) = self.scan_some()? {
            on_progress(progress);
        }
        Ok(())
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        self.engine.problems().iter().map(Problem::of).collect()
    }
}
