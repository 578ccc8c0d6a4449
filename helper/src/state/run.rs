//! Which process the helper is, and how the last one ended.

use serde::{Deserialize, Serialize};
use treewake_platform::process::ProcessId;

use super::folder::StateFolder;
use crate::api::error::Result;

const FILE: &str = "run";

/// It never says whether a helper lives: only the life lock does.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) process: Option<ProcessId>,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// On purpose.
    Stopped(String),
    RootRemoved,
    /// It may come back.
    RootMoved,
    Failed(String),
}

impl Ending {
    pub(crate) fn reason(&self) -> &str {
        match self {
            Self::Stopped(reason) | Self::Failed(reason) => reason,
            Self::RootRemoved => "the root was removed",
            Self::RootMoved => "the root was moved or replaced",
        }
    }
}

impl StateFolder {
    /// A record that cannot be read says as little as one that was never written.
    pub(crate) fn run(&self) -> Option<Run> {
        self.read_json(FILE).ok().flatten()
    }

    pub(crate) fn write_run(&self, run: &Run) -> Result<()> {
        self.write_json(&self.files, FILE, run)
    }

    pub(crate) fn write_ending(&self, ending: Ending) -> Result<()> {
        self.write_run(&Run { process: None, ending: Some(ending) })
    }
}
