//! The before-and-after proof of a change that is meant to start fewer processes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use serde::Serialize;

use super::host::Mark;
use super::{Account, Forks};
use crate::error::{Error, ErrorKind, Result};

/// One of the two commands.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// What it started.
    #[serde(flatten)]
    pub account: Account,
    /// The whole host's rate meanwhile, threads included.
    pub tasks_per_second: f64,
}

/// Two commands that are meant to do the same.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The old one. No budget applies to it.
    pub before: Side,
    /// The new one.
    pub after: Side,
    /// Whether every run of both wrote the same to standard output.
    pub identical_output: bool,
    /// If not, the first line that differs, counted from one.
    pub differs_at_line: Option<u64>,
    /// Whether they ended alike: with the same status, or both when their time was up.
    pub identical_status: bool,
}

impl Comparison {
    /// Whether they did the same, and the new one is known to be within any budget.
    pub fn passed(&self) -> bool {
        self.identical_output && self.identical_status && self.after.account.is_within_budget()
    }
}

/// Reads a file from its start. Its offset is shared with processes that may still write to it.
struct Recording<'a>(&'a File, u64);

impl Read for Recording<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

fn first_differing_line(a: &File, b: &File) -> io::Result<Option<u64>> {
    let ([mut a, mut b], mut line) = ([a, b].map(|file| BufReader::new(Recording(file, 0))), 1);
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let same = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        if same == 0 {
            return Ok((!ours.is_empty() || !theirs.is_empty()).then_some(line));
        }
        line += ours[..same].iter().filter(|&&byte| byte == b'\n').count() as u64;
        a.consume(same);
        b.consume(same);
    }
}

impl Forks {
    /// Runs each command `runs` times, with no input, and compares what they write to standard output.
    pub fn compare(
        &self,
        runs: NonZeroU32,
        mut before: impl FnMut() -> Command,
        mut after: impl FnMut() -> Command,
    ) -> Result<Comparison> {
        let unkept = |error| Error::io("keep the output in a temporary file (TMPDIR)", &error);
        let (mut expected, mut differs_at_line) = (None, None);
        let mut side = |forks: &Self, command: &mut dyn FnMut() -> Command| {
            let mark = Mark::now()?;
            let account = forks.repeat(runs, || {
                let (output, mut command) = (tempfile::tempfile().map_err(unkept)?, command());
                command.stdin(Stdio::null()).stdout(output.try_clone().map_err(unkept)?);
                let account = forks.run(command)?;
                match &expected {
                    None => expected = Some(output),
                    Some(expected) => {
                        differs_at_line = differs_at_line.or(first_differing_line(expected, &output).map_err(unkept)?);
                    }
                }
                Ok(account)
            })?;
            if account.interrupted {
                return Err(Error::new(ErrorKind::Interrupted, "interrupted, so nothing was compared; run it again"));
            }
            if matches!(account.status, 126 | 127) {
                let message = format!(
                    "a command could not be run (exit {}), so nothing was compared; check its name and mode",
                    account.status
                );
                return Err(Error::new(ErrorKind::StartFailed, message));
            }
            Ok(Side { account, tasks_per_second: mark.rate_since()?.tasks_per_second })
        };
        let (before, after) = (side(&Self { budget: None, ..self.clone() }, &mut before)?, side(self, &mut after)?);
        let ending = |side: &Side| (!side.account.timed_out).then_some(side.account.status);
        let identical_status = ending(&before) == ending(&after);
        Ok(Comparison { before, after, identical_output: differs_at_line.is_none(), differs_at_line, identical_status })
    }
}
