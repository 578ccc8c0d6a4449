//! Durable state: sorted snapshots, and a hash-chained journal of the changes between them.
//!
//! One [`Ledger`] writes a store. Any number of [`History`] readers, in any process, work out answers from the same files
//! up to a [`Head`] that the writer gave them. `docs/state-format.md` has the bytes.

mod codec;
mod cursors;
pub mod envelope;
mod head;
mod history;
mod journal;
mod record;
mod recovery;
mod snapshot;
mod writer;

use std::io::{self, Read, Seek, Write};

pub use self::cursors::{MAX_CURSOR_NAME, MAX_CURSORS};
pub use self::head::{Head, Token};
pub use self::history::{History, Since};
pub use self::record::{PathChange, Record, RecordKind};
pub use self::writer::Ledger;
use crate::entry::Entry;
use crate::tree::CachedStat;

const BASELINE: &str = "baseline";
const CHECKPOINT: &str = "checkpoint";
const SEAL: &str = "seal";
const QUARANTINE: &str = "quarantine";
/// Starts the name of a snapshot that a cursor stands on.
const PINNED: &str = "at-";
/// Starts the name of a file that was kept aside.
const DAMAGED: &str = "damaged-";

/// The platform's part: one flat folder of files.
pub trait Store {
    /// A file open for reading. It stays readable after the name is replaced or removed.
    type Reader: Read + Seek;
    /// A file open for writing at its end.
    type Writer: Write;

    /// Every name.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file.
    fn open(&self, name: &str) -> io::Result<Self::Reader>;
    /// Opens or makes a file, and cuts it to `len` bytes.
    fn append(&self, name: &str, len: u64) -> io::Result<Self::Writer>;
    /// Returns when what was written would survive a power cut.
    fn sync(&self, file: &mut Self::Writer) -> io::Result<()>;
    /// Begins the same, without waiting for it.
    fn sync_later(&self, file: &mut Self::Writer);
    /// Replaces `to` in one step, and returns when that would survive a power cut.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// Why stored state could not be read or written. Each names the file.
#[derive(Debug)]
pub enum StoreError {
    /// The system refused.
    Io(String, io::Error),
    /// The bytes are not what was written.
    Damaged(String),
    /// A later release wrote it, in this format.
    TooNew(String, u32),
    /// A compaction overtook this reader. It should get a new head and try again.
    Overtaken,
    /// The token would give a reset.
    TokenExpired,
    /// There are [`MAX_CURSORS`] already.
    TooManyCursors,
}

impl StoreError {
    /// For use with `map_err`.
    fn on(name: &str) -> impl Fn(io::Error) -> Self {
        move |error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => Self::Damaged(name.into()),
            _ => Self::Io(name.into(), error),
        }
    }

    /// Whether the file is not there.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Io(_, error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// The result of anything here.
pub type Result<T> = std::result::Result<T, StoreError>;

/// `None` for a file that is missing or damaged.
fn if_sound<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_missing() || matches!(error, StoreError::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn names(store: &impl Store) -> Result<Vec<String>> {
    store.list().map_err(StoreError::on(""))
}

/// The name under which a damaged file is kept.
fn preserved_name(store: &impl Store, name: &str) -> Result<String> {
    let taken = names(store)?;
    let free = (1..).map(|number| format!("{DAMAGED}{number}-{name}")).find(|name| !taken.contains(name));
    Ok(free.unwrap_or_default())
}

fn preserve_damaged(store: &impl Store, name: &str) -> Result<()> {
    store.rename(name, &preserved_name(store, name)?).map_err(StoreError::on(name))
}

/// For a file that goes on being used.
fn preserve_copy<S: Store>(store: &S, name: &str) -> Result<()> {
    envelope::replace(store, &preserved_name(store, name)?, |out| io::copy(&mut store.open(name)?, out).map(drop))
}

/// Takes a stored manifest back: each row of a snapshot in order, and then each later change.
pub type Restore<'a> = &'a mut dyn FnMut(&[u8], Option<Entry>, Option<CachedStat>);
