//! The run record: which process the helper is, and how the last one ended.
//!
//! The record matters most when the disk is full or slow. So unlike the other files it has a fixed size and is
//! overwritten in place, which needs no free block, and it is synced only where nobody takes the wait for a stall.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_engine::ledger::envelope;
use treewake_platform::process::ProcessId;

use super::folder::StateFolder;
use crate::api::error::{ErrorKind, Result};

const FILE: &str = "run";
/// The size of the file. No filesystem has smaller blocks, so this also fits where a shorter record lay.
const FILE_SIZE: usize = 1024;
const CHECKSUM_SIZE: usize = 32;

/// The run record. It never says whether a helper lives: only the life lock does.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) process: Option<ProcessId>,
    /// How the helper ended. It is `None` while the helper runs, and after a crash.
    pub(crate) ending: Option<Ending>,
    /// The key of this helper's part of the crash log, if it keeps one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log_key: Option<u64>,
}

/// Why no helper runs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The helper was stopped on purpose, or none was started.
    Stopped(String),
    /// The root was removed.
    RootRemoved,
    /// The root was moved or replaced, and may come back.
    RootMoved,
    /// The helper met an error that it could not go on from.
    Failed(String),
}

impl Ending {
    /// Returns the reason, as `status` and `log` show it.
    pub(crate) fn reason(&self) -> &str {
        match self {
            Self::Stopped(reason) | Self::Failed(reason) => reason,
            Self::RootRemoved => "the root was removed",
            Self::RootMoved => "the root was moved or replaced",
        }
    }
}

impl Run {
    fn ended(ending: Ending) -> Self {
        Self { ending: Some(ending), ..Self::default() }
    }

    /// Returns the file's bytes: the usual envelope, around JSON that is padded with spaces.
    fn encode(&self) -> io::Result<Vec<u8>> {
        let mut run = self.clone();
        loop {
            let mut bytes = format!("treewake {FILE} {}\n", envelope::FORMAT).into_bytes();
            serde_json::to_writer(&mut bytes, &run)?;
            if bytes.len() <= FILE_SIZE - CHECKSUM_SIZE {
                bytes.resize(FILE_SIZE - CHECKSUM_SIZE, b' ');
                let checksum = Digest::of(&bytes);
                bytes.extend_from_slice(checksum.as_bytes());
                return Ok(bytes);
            }
            match &mut run.ending {
                Some(Ending::Stopped(reason) | Ending::Failed(reason)) if reason.len() > 64 => {
                    *reason = shorten(reason)
                }
                _ => return Err(io::ErrorKind::FileTooLarge.into()),
            }
        }
    }
}

/// Cuts out the middle third of a reason. What makes one long is a path, and the cause comes after that.
fn shorten(reason: &str) -> String {
    let third = reason.len() / 3;
    format!("{}…{}", &reason[..reason.floor_char_boundary(third)], &reason[reason.ceil_char_boundary(2 * third)..])
}

impl StateFolder {
    /// Reads the run record. A damaged one says as little as a crash, and a missing one means that no helper was meant to
    /// run, since a helper writes the record before it takes the life lock.
    pub(crate) fn read_run(&self) -> Result<Run> {
        match self.read_json(FILE) {
            Ok(Some(run)) => Ok(run),
            Ok(None) => Ok(Run::ended(Ending::Stopped("it was stopped, or no helper has been started".into()))),
            Err(error) if error.kind() == ErrorKind::Io => Err(error),
            Err(_) => Ok(Run::default()),
        }
    }

    /// Returns the run record, for a caller that can do without it.
    pub(crate) fn run(&self) -> Option<Run> {
        self.read_run().ok()
    }

    /// Overwrites the run record, without a sync. The caller must hold the gate or the life lock.
    pub(crate) fn write_run(&self, run: &Run) -> Result<()> {
        let write = || {
            let mut file = self.open_in_place(FILE)?;
            file.write_all(&run.encode()?)?;
            if file.metadata()?.len() > FILE_SIZE as u64 {
                file.set_len(FILE_SIZE as u64)?;
            }
            Ok(())
        };
        let Err(error) = write() else { return Ok(()) };
        // A filesystem that copies on write needs a free block even for this. Having no record says "stopped" as well.
        if matches!(run.ending, Some(Ending::Stopped(_))) && std::fs::remove_file(self.path().join(FILE)).is_ok() {
            return Ok(());
        }
        Err(self.io_error("write", FILE, &error))
    }

    /// Records that no helper runs, and why, without a sync.
    pub(crate) fn write_ending(&self, ending: Ending) -> Result<()> {
        self.write_run(&Run::ended(ending))
    }

    /// Makes the run record durable. The caller must not hold the life lock, since it answers nobody meanwhile.
    pub(crate) fn sync_run(&self) {
        // The record is right for as long as the machine runs, so a failure here must not fail a `stop`.
        let _ = std::fs::File::open(self.path().join(FILE)).and_then(|file| file.sync_data());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Root, StateHome};

    #[test]
    fn a_record_of_any_length_replaces_an_unpadded_one_and_keeps_its_cause() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = StateFolder::of(&StateHome::new(scratch.path()).unwrap(), &Root::stored(b"/root")).unwrap();
        folder.files.create().unwrap();
        for path in [String::new(), "é\"\u{1}".repeat(4000)] {
            let failed = Run::ended(Ending::Failed(format!("cannot use {path}: no space left")));
            folder.write_json(&folder.files, FILE, &failed).unwrap();
            assert!(folder.read_run().unwrap() == failed);

            folder.write_run(&failed).unwrap();
            let ending = folder.read_run().unwrap().ending.unwrap();
            assert!(ending.reason().starts_with("cannot use ") && ending.reason().ends_with(": no space left"));
            assert_eq!(folder.path().join(FILE).metadata().unwrap().len(), FILE_SIZE as u64);
        }
    }
}
