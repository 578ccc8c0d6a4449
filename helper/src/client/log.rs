//! Reads the retained journal.

use std::ops::ControlFlow;
use std::time::SystemTime;

use serde::ser::{Serialize, Serializer};
use treewake_engine::Digest;
use treewake_engine::ledger::{Record, RecordKind};

use super::Worktree;
use crate::api::error::Result;
use crate::api::json::{rfc3339, time_of};
use crate::api::records::{Change, Token};

/// What a record of the journal says.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogEvent {
    /// A batch of changes.
    #[non_exhaustive]
    Changes {
        /// Whether the batch came after the seal.
        late: bool,
        /// The changes, sorted by their paths' bytes.
        changes: Vec<Change>,
    },
    /// The source was sealed.
    Seal,
    /// A helper started.
    #[non_exhaustive]
    Start {
        /// The helper's pid, in its own pid namespace.
        pid: u32,
    },
    /// A helper ended.
    #[non_exhaustive]
    End {
        /// The reason why it ended.
        reason: String,
    },
}

/// One record of the journal, with the state's figures after it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogRecord {
    /// What the record says.
    pub event: LogEvent,
    /// When the record was written.
    pub time: SystemTime,
    /// How many batches had come before any seal.
    pub seq: u64,
    /// How many helpers had started.
    pub incarnation: u64,
    /// The token of that moment.
    pub token: Token,
    /// The manifest's digest.
    pub digest: Digest,
}

impl LogRecord {
    fn of(Record { time, kind, changes, head }: Record) -> Self {
        let event = match kind {
            RecordKind::Changes { late, .. } => {
                LogEvent::Changes { late, changes: changes.into_iter().map(Change::of).collect() }
            }
            RecordKind::Sealed => LogEvent::Seal,
            RecordKind::Started(pid) => LogEvent::Start { pid },
            RecordKind::Ended(reason) => LogEvent::End { reason },
        };
        Self {
            event,
            time: time_of(time),
            seq: head.seq,
            incarnation: head.incarnation,
            token: Token::of(head.token),
            digest: head.digest,
        }
    }
}

impl Serialize for LogRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Flat<'a, T> {
            #[serde(flatten)]
            event: &'a LogEvent,
            time: T,
            seq: u64,
            incarnation: u64,
            token: &'a Token,
            digest: Digest,
        }
        let Self { event, time, seq, incarnation, token, digest } = self;
        Flat { event, time: rfc3339(*time), seq: *seq, incarnation: *incarnation, token, digest: *digest }
            .serialize(serializer)
    }
}

impl Worktree {
    /// Visits the retained journal, oldest first, until `visit` breaks. It only reads, and works once the root is gone.
    pub fn log(&self, mut visit: impl FnMut(LogRecord) -> ControlFlow<()>) -> Result<()> {
        let folder = self.folder()?;
        let metadata = folder.required_metadata()?;
        metadata.check(&self.identity, false)?;
        self.helper_client(&folder, metadata)
            .read(|reader| reader.log(|record| visit(LogRecord::of(record)).is_continue()))
    }
}
