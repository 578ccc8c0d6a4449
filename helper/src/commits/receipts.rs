//! A tamper-evident log of commits, in which each line holds the hash of the one before.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use treewake_engine::Digest;
use treewake_platform::Lock;

use super::event::CommitEvent;
use crate::api::error::{Error, ErrorKind, Result, shown};

/// The longest line that is read. It is far above a line with as many paths as a command line can hold.
const MAX_LINE: u64 = 64 << 20;

/// The result of [`Receipts::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReceiptCheck {
    /// Whether the whole chain is intact.
    pub ok: bool,
    /// The number of lines, from the start, that are intact.
    pub lines: u64,
    /// The hash of the last intact line. If it is kept elsewhere, it later shows that no line was taken off the end.
    pub head: Digest,
    /// What is wrong with the first line that is not intact, if there is one.
    pub fault: Option<String>,
}

/// The only writer of a log of receipts. It holds the log's lock until it is dropped.
#[derive(Debug)]
pub struct Receipts {
    path: PathBuf,
    file: File,
    head: Digest,
    _lock: Lock,
}

/// Returns a function that turns an I/O error on the log at `path` into the library's.
fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let remedy = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::IsADirectory | io::ErrorKind::InvalidInput => {
                "name a regular file in a directory that exists"
            }
            _ => "check its permissions and its disk",
        };
        let message = format!("cannot use {} for receipts: {error}; {remedy}", shown(path));
        Error::new(ErrorKind::Io, message).with_source(&error).with_path(path)
    }
}

/// Fails if something other than a regular file is at `path`.
fn check_kind(path: &Path) -> Result<()> {
    let is_other = path.metadata().is_ok_and(|found| !found.is_file());
    if is_other {
        Err(failed(path)(io::Error::new(io::ErrorKind::InvalidInput, "it is no regular file")))
    } else {
        Ok(())
    }
}

impl Receipts {
    /// Opens or creates a log. A log that has a writer, or whose chain is broken, is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        check_kind(path)?;
        let file = File::options().append(true).create(true).open(path).map_err(failed(path))?;
        let busy = || {
            let message = format!("{} has a writer already; give each its own log", shown(path));
            Error::new(ErrorKind::ReceiptsBusy, message).with_path(path)
        };
        let lock = Lock::try_take(path).map_err(failed(path))?.ok_or_else(busy)?;
        let ReceiptCheck { head, fault, .. } = Self::check(path)?;
        if let Some(fault) = fault {
            let message = format!("{} is damaged: {fault}; move it aside, and a new one is begun", shown(path));
            return Err(Error::new(ErrorKind::ReceiptsDamaged, message).with_path(path));
        }
        // The directory is synced so that a new log's name survives a crash too.
        if let Some(dir) = std::path::absolute(path).ok().and_then(|path| File::open(path.parent()?).ok()) {
            dir.sync_all().map_err(failed(path))?;
        }
        Ok(Self { path: path.into(), file, head, _lock: lock })
    }

    /// Appends an event, and returns once it is on disk.
    pub fn append(&mut self, event: &CommitEvent) -> Result<()> {
        #[derive(Serialize)]
        struct Receipt<'a> {
            #[serde(flatten)]
            event: &'a CommitEvent,
            prev: Digest,
        }
        let mut append = || {
            let line = serde_json::to_vec(&Receipt { event, prev: self.head })?;
            let len = self.file.metadata()?.len();
            let written = self.file.write_all(&[&line[..], b"\n"].concat()).and_then(|()| self.file.sync_data());
            // Half a line, as on a full disk, would break the chain for good.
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
        let mut reader = BufReader::new(File::open(path).map_err(failed(path))?);
        let mut line = Vec::new();
        let mut check = ReceiptCheck { ok: true, lines: 0, head: Digest::from_bytes([0; 32]), fault: None };
        while reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(failed(path))? > 0 {
            let fault = match line.strip_suffix(b"\n").map(|text| (text, serde_json::from_slice(text))) {
                None => "is cut short",
                Some((_, Err(_))) => "is not a receipt",
                Some((_, Ok(Link { prev }))) if prev != check.head => {
                    "does not follow from the line before, which was changed, removed or given another line ending"
                }
                Some((text, Ok(_))) => {
                    check.lines += 1;
                    check.head = Digest::of(text);
                    line.clear();
                    continue;
                }
            };
            return Ok(ReceiptCheck { ok: false, fault: Some(format!("line {} {fault}", check.lines + 1)), ..check });
        }
        Ok(check)
    }
}
