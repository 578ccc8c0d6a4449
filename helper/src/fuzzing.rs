//! The fuzzer's entry point, which exists only in its builds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::{Metadata, Run};
use crate::wire::{self, Reply, Report, StartRequest, WaitRequest};

/// Parses a line, and asserts that a message which parses still does so, unchanged, after it is encoded again.
fn accept<T: Serialize + DeserializeOwned>(line: &[u8]) -> Option<T> {
    let message = wire::decode(line).ok().or_else(|| serde_json::from_slice(line).ok())?;
    let encoded = wire::encode(&message);
    assert_eq!(wire::decode::<T>(&encoded).map(|again| wire::encode(&again)), Ok(encoded));
    Some(message)
}

/// Reads a line as each kind of message and of JSON state, and uses what it says.
pub fn fuzz_messages(line: &[u8]) {
    let _ = (accept::<WaitRequest>(line), accept::<Report>(line), accept::<Run>(line));
    if let Some(Reply::LedgerState(ledger_state)) = accept(line) {
        let _ = (
            ledger_state.problems(),
            serde_json::to_vec(&crate::api::json::rfc3339(crate::api::json::time_of(
                ledger_state.head.last_change.unwrap_or_default(),
            ))),
        );
    }
    let of_request = accept::<StartRequest>(line)
        .map(|request| (request.policy.map(|policy| policy.policy()), request.launch.tuning));
    let of_metadata = accept::<Metadata>(line).map(|metadata| (Some(metadata.policy.policy()), metadata.tuning));
    for (_, tuning) in of_request.into_iter().chain(of_metadata) {
        let _ = (tuning.in_effect(), tuning.system());
    }
}
