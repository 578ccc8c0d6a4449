//! Who a root's state belongs to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use treewake_engine::Printable;

use crate::api::error::{Error, ErrorKind, Result};

const MAX_IDS: usize = 64;
const MAX_ID_LEN: usize = 1024;

/// An orchestrator's claim on a root: any ids of its own choosing, and an epoch that a successor raises to take over.
/// State with an id or an epoch is *owned*.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub(crate) id: BTreeMap<String, String>,
    pub(crate) epoch: Option<u64>,
}

impl Identity {
    /// No claim.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an id. There can be 64, of 1,024 bytes each.
    pub fn id(mut self, key: impl Into<String>, value: impl Into<String>) -> Result<Self> {
        let (key, value) = (key.into(), value.into());
        let faults = [
            (key.is_empty() || key.contains('='), "its key must be there, and hold no '='"),
            (key.len() + value.len() > MAX_ID_LEN, "it is over 1,024 bytes; shorten it"),
            (key.contains('\0') || value.contains('\0'), "it holds a NUL"),
            (self.id.get(&key).is_some_and(|other| *other != value), "its key is given twice; give each once"),
            (self.id.len() >= MAX_IDS, "there are 64 already; give fewer"),
        ];
        if let Some((_, why)) = faults.into_iter().find(|(applies, _)| *applies) {
            return Err(Error::new(ErrorKind::Usage, format!("bad id '{}': {why}", Printable(key.as_bytes()))));
        }
        self.id.insert(key, value);
        Ok(self)
    }

    /// Sets the epoch, which is otherwise zero.
    #[must_use]
    pub fn epoch(self, epoch: u64) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// The ids, by key.
    pub fn ids(&self) -> &BTreeMap<String, String> {
        &self.id
    }

    /// The epoch.
    pub fn current_epoch(&self) -> u64 {
        self.epoch.unwrap_or(0)
    }

    /// Whether it has an id or an epoch.
    pub fn is_owned(&self) -> bool {
        !self.id.is_empty() || self.current_epoch() > 0
    }

    /// This claim, with what it leaves out taken from `stored`.
    pub(crate) fn or(&self, stored: &Self) -> Self {
        Self { id: if self.id.is_empty() { &stored.id } else { &self.id }.clone(), epoch: self.epoch.or(stored.epoch) }
    }

    /// Says how each id differs.
    pub(crate) fn id_differences(&self, stored: &Self) -> Vec<String> {
        let shown = |value: Option<&String>| {
            value.map_or("nothing".into(), |value| format!("'{}'", Printable(value.as_bytes())))
        };
        let keys = stored.id.keys().chain(self.id.keys().filter(|&key| !stored.id.contains_key(key)));
        let differing =
            keys.map(|key| (key, stored.id.get(key), self.id.get(key))).filter(|(_, stored, given)| stored != given);
        differing
            .map(|(key, stored, given)| {
                format!("id {} (stored {}, given {})", Printable(key.as_bytes()), shown(stored), shown(given))
            })
            .collect()
    }

    pub(crate) fn epoch_difference(&self, stored: &Self) -> Option<String> {
        let (stored, given) = (stored.current_epoch(), self.current_epoch());
        (stored != given).then(|| format!("epoch (stored {stored}, given {given})"))
    }
}
