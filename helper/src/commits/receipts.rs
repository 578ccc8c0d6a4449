//! A log of commits in which each line names the hash of the one before.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_platform::Lock;

use super::event::CommitEvent;
use crate::api::error::{Error, ErrorKind, Result, shown};

/// Far above a line for as many paths as a command line takes.
const LONGEST_LINE: u64 = 64 << 20;

/// What [`Receipts::check`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReceiptCheck {
    /// Whether the whole chain holds.
    pub ok: bool,
    /// How many lines from the start do.
    pub lines: u64,
    /// The hash of the last of those. Kept elsewhere, it shows later that none was taken off the end.
    pub head: Digest,
    /// What is wrong with the next line, if anything is.
    pub fault: Option<String>,
}

/// The one writer of a log of receipts.
#[derive(Debug)]
pub struct Receipts {
    path: PathBuf,
    file: File,
    head: Digest,
    _lock: Lock,
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::IsADirectory | io::ErrorKind::InvalidInput => Error::new(
            ErrorKind::Io,
            format!("cannot use {} for receipts: {error}; name a regular file in a directory that exists", shown(path)),
        ),
        _ => Error::new(
            ErrorKind::Io,
            format!("cannot use {} for receipts: {error}; check its permissions and its disk", shown(path)),
        ),
    }
}

fn check_kind(path: &Path) -> Result<()> {
    let is_other = path.metadata().is_ok_and(|found| !found.is_file());
    if is_other {
        Err(failed(path)(io::Error::new(io::ErrorKind::InvalidInput, "it is no regular file")))
    } else {
        Ok(())
    }
}

impl Receipts {
    /// Opens or makes a log. One that has a writer, or whose chain is broken, is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        check_kind(path)?;
        let file = File::options().append(true).create(true).open(path).map_err(failed(path))?;
        let busy = || {
            Error::new(ErrorKind::ReceiptsBusy, format!("{} has a writer already; give each its own log", shown(path)))
        };
        let lock = Lock::try_take(path).map_err(failed(path))?.ok_or_else(busy)?;
        let ReceiptCheck { head, fault, .. } = Self::check(path)?;
        if let Some(fault) = fault {
            return Err(Error::new(
                ErrorKind::ReceiptsDamaged,
                format!("{} is damaged: {fault}; move it aside, and a new one is begun", shown(path)),
            ));
        }
        // So that a new log's name survives a crash too.
        let dir = std::path::absolute(path).ok().and_then(|path| File::open(path.parent()?).ok());
        dir.map_or(Ok(()), |dir| dir.sync_all()).map_err(failed(path))?;
        Ok(Self { path: path.into(), file, head, _lock: lock })
    }

    /// Appends an event, and returns when it is on disk.
    pub fn append(&mut self, event: &CommitEvent) -> Result<()> {
        #[derive(Serialize)]
        struct Receipt<'a> {
            #[serde(flatten)]
            event: &'a CommitEvent,
            prev: Digest,
        }
        let mut append = || {
            let (line, len) = (serde_json::to_vec(&Receipt { event, prev: self.head })?, self.file.metadata()?.len());
            let written = self.file.write_all(&[&line[..], b"\n"].concat()).and_then(|()| self.file.sync_data());
            // Half a line, as on a full disk, would end the log for good.
            written.inspect_err(|_| drop(self.file.set_len(len))).map(|()| Digest::of(&line))
        };
        self.head = append().map_err(failed(&self.path))?;
        Ok(())
    }

    /// Verifies a log's chain.
    pub fn check(path: impl AsRef<Path>) -> Result<ReceiptCheck> {
        #[derive(Deserialize)]
        struct Link {
            prev: Digest,
        }
        let path = path.as_ref();
        check_kind(path)?;
        let (mut reader, mut line) = (BufReader::new(File::open(path).map_err(failed(path))?), Vec::new());
        let mut check = ReceiptCheck { ok: true, lines: 0, head: Digest::from_bytes([0; 32]), fault: None };
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(failed(path))? > 0 {
            let fault = match line.strip_suffix(b"\n").map(|text| (text, serde_json::from_slice(text))) {
                None => "is cut short",
                Some((_, Err(_))) => "is not a receipt",
                Some((_, Ok(Link { prev }))) if prev != check.head => {
                    "does not follow from the line before, which was changed, removed or given another line ending"
                }
                Some((text, Ok(_))) => {
                    (check.lines, check.head) = (check.lines + 1, Digest::of(text));
                    line.clear();
                    continue;
                }
            };
            return Ok(ReceiptCheck { ok: false, fault: Some(format!("line {} {fault}", check.lines + 1)), ..check });
        }
        Ok(check)
    }
}
