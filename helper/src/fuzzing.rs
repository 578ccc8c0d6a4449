//! The way in for the fuzzer, which exists only in its builds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::{Pin, Run};
use crate::wire::{self, Orders, Reply, Report, Request};

/// What is accepted must be accepted again as it is sent on.
fn accept<T: Serialize + DeserializeOwned>(line: &[u8]) -> Option<T> {
    let message = wire::decode(line).ok().or_else(|| serde_json::from_slice(line).ok())?;
    let encoded = wire::encode(&message);
    assert_eq!(wire::decode::<T>(&encoded).map(|again| wire::encode(&again)), Ok(encoded));
    Some(message)
}

/// Reads a line as each kind of message and of JSON state, and uses what it says.
pub fn fuzz_messages(line: &[u8]) {
    let _ = (accept::<Request>(line), accept::<Report>(line), accept::<Run>(line));
    if let Some(Reply::Standing(standing)) = accept(line) {
        let _ = (
            standing.problems(),
            serde_json::to_vec(&crate::json::rfc3339(crate::json::time_of(
                standing.head.last_change.unwrap_or_default(),
            ))),
        );
    }
    let of_orders =
        accept::<Orders>(line).map(|orders| (orders.policy.map(|policy| policy.policy()), orders.launch.tuning));
    let of_pin = accept::<Pin>(line).map(|pin| (Some(pin.policy.policy()), pin.tuning));
    for (_, tuning) in of_orders.into_iter().chain(of_pin) {
        let _ = (tuning.in_effect(), tuning.system());
    }
}
