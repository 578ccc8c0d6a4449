//! Comparing two commands, to show that a rewrite does the same work with fewer processes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use serde::Serialize;

use super::host::CounterSample;
use super::{Account, Forks};
use crate::error::{Error, ErrorKind, Result};

/// The figures for one of the two commands in a [`Comparison`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// The count of the command's processes.
    #[serde(flatten)]
    pub account: Account,
    /// The rate at which the whole host started tasks while the command ran, threads included.
    pub tasks_per_second: f64,
}

/// The result of running two commands that are meant to do the same.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The figures for the old command, to which no budget applies.
    pub before: Side,
    /// The figures for the new command.
    pub after: Side,
    /// Whether every run of both commands wrote the same bytes to standard output.
    pub identical_output: bool,
    /// The first line of output that differs, counted from one.
    pub differs_at_line: Option<u64>,
    /// Whether the commands ended alike: with the same status, or both because their time was up.
    pub identical_status: bool,
}

impl Comparison {
    /// Returns whether the commands did the same, and the new one is known to be within any budget.
    pub fn passed(&self) -> bool {
        self.identical_output && self.identical_status && self.after.account.is_within_budget()
    }
}

/// Reads a file at an offset of its own, because the file's offset is shared with processes that may still write to it.
struct PositionedReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Returns the number of the first line in which two files differ, counted from one.
fn first_differing_line(a: &File, b: &File) -> io::Result<Option<u64>> {
    let [mut a, mut b] = [a, b].map(|file| BufReader::new(PositionedReader { file, offset: 0 }));
    let mut line = 1;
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
        let temp_file_error =
            |error| Error::io("keep the output in a temporary file (TMPDIR)", error).with_path(std::env::temp_dir());
        let mut expected = None;
        let mut differs_at_line = None;
        let mut side = |forks: &Self, command: &mut dyn FnMut() -> Command| {
            let sample = CounterSample::now()?;
            let account = forks.repeat(runs, || {
                let output = tempfile::tempfile().map_err(temp_file_error)?;
                let mut command = command();
                command.stdin(Stdio::null()).stdout(output.try_clone().map_err(temp_file_error)?);
                let account = forks.run(command)?;
                match &expected {
                    None => expected = Some(output),
                    Some(expected) => {
                        differs_at_line =
                            differs_at_line.or(first_differing_line(expected, &output).map_err(temp_file_error)?);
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
            Ok(Side { account, tasks_per_second: sample.rate_since()?.tasks_per_second })
        };
        let before = side(&Self { budget: None, ..self.clone() }, &mut before)?;
        let after = side(self, &mut after)?;
        let ending = |side: &Side| (!side.account.timed_out).then_some(side.account.status);
        let identical_status = ending(&before) == ending(&after);
        Ok(Comparison { before, after, identical_output: differs_at_line.is_none(), differs_at_line, identical_status })
    }
}
