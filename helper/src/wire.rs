//! What passes between processes: one JSON object a line, each with the protocol's version.
//!
//! A connection carries one request, any number of signs of progress, and one answer. Answers are small: a client works
//! out changes and manifests from the state's files, so that no client can make the helper grow.

use std::os::unix::ffi::OsStrExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treewake_engine::ledger::{Head, Token};
use treewake_engine::{Digest, ProblemKind};

use crate::api::error::{Error, Phase};
use crate::api::figures::{Figures, Progress};
use crate::api::identity::Identity;
use crate::api::json::Bytes;
use crate::api::options::Tuning;
use crate::api::policy::StoredPolicy;
use crate::api::records::Problem;
use crate::state::Opening;

pub(crate) const PROTOCOL: u32 = 1;
pub(crate) const LONGEST_REQUEST: usize = 2048;
pub(crate) const LONGEST_REPLY: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    protocol: u32,
    body: T,
}

pub(crate) fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&Versioned { protocol: PROTOCOL, body }).unwrap_or_default();
    line.push(b'\n');
    line
}

/// The error is the other side's protocol, if it has another.
pub(crate) fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T, Option<u32>> {
    #[derive(Deserialize)]
    struct Version {
        protocol: u32,
    }
    match serde_json::from_slice(line) {
        Ok(Versioned { protocol: PROTOCOL, body }) => Ok(body),
        _ => Err(serde_json::from_slice(line)
            .ok()
            .map(|Version { protocol }| protocol)
            .filter(|&protocol| protocol != PROTOCOL)),
    }
}

/// Asks a helper to end. Every protocol has this line, so that any release can stop any other's helper.
#[derive(Serialize, Deserialize)]
pub(crate) struct StopRequest {
    /// The reason, for the log.
    pub(crate) stop: String,
}

/// Stands for an identity, whose other parts never change under one nonce.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StateId {
    pub(crate) nonce: String,
    pub(crate) epoch: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    #[serde(rename = "badge")]
    pub(crate) state_id: StateId,
    #[serde(rename = "ask")]
    pub(crate) operation: Operation,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    /// Answered at once, with [`Reply::Live`].
    Status,
    /// Checks the stored files. If they are damaged, the helper ends.
    Check,
    /// Answered when the last batch is another than this token's.
    Wait(Token),
    /// Answered after a barrier, with [`Reply::LedgerState`].
    Sync(ScanDepth),
    /// The same, and seals the manifest if it has this digest and no problem.
    Seal(Digest),
    #[serde(rename = "amend")]
    UpdateCursor(CursorUpdate),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScanDepth {
    Events,
    Stats,
    Bytes,
}

/// A change to a cursor.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CursorUpdate {
    Acknowledge(String, Option<Token>),
    Forget(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Progress(Progress),
    Live(Box<Live>),
    #[serde(rename = "standing")]
    LedgerState(Box<LedgerState>),
    Done,
    /// The identity changed after the client read it.
    Outdated,
    Failed(Error),
}

/// Where the ledger stands.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LedgerState {
    pub(crate) head: Head,
    pub(crate) sealed: bool,
    pub(crate) quarantined: bool,
    problems: Vec<(Bytes, ProblemKind, String)>,
}

impl LedgerState {
    pub(crate) fn new(head: Head, sealed: bool, quarantined: bool, problems: Vec<Problem>) -> Self {
        let sent = |problem: Problem| (Bytes::of(problem.path.as_os_str().as_bytes()), problem.kind, problem.detail);
        Self { head, sealed, quarantined, problems: problems.into_iter().map(sent).collect() }
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        let received = |(path, kind, detail): &(Bytes, _, String)| Problem {
            path: path.as_os_str().into(),
            kind: *kind,
            detail: detail.clone(),
        };
        self.problems.iter().map(received).collect()
    }
}

/// A helper's account of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Live {
    /// `None` until the first scan has ended.
    #[serde(rename = "standing")]
    pub(crate) ledger_state: Option<LedgerState>,
    pub(crate) progress: Progress,
    pub(crate) figures: Figures,
    /// Why directories are polled, if any are.
    pub(crate) polling: Option<String>,
    pub(crate) launch: Launch,
}

/// How a helper runs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) tuning: Tuning,
    pub(crate) cpu: Option<usize>,
    pub(crate) owner_pid: Option<u32>,
}

/// What `prepare` and `start` were asked for. A new helper gets this as its argument.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartRequest {
    pub(crate) root: Bytes,
    pub(crate) home: Bytes,
    pub(crate) identity: Identity,
    pub(crate) policy: Option<StoredPolicy>,
    pub(crate) launch: Launch,
}

/// What a new helper writes to the descriptor that it inherited.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    /// It is in this phase, and has got further since its last report.
    Phase(Phase),
    Scanning(Progress),
    /// Another helper has this identity.
    Occupied,
    Ready(Opening),
    Failed(Error),
}
