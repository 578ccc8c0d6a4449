//! Earlier names, kept until their users have moved.
#![allow(dead_code, unused_imports)]

use super::Worktree;
use super::connection::Timeouts;
pub(super) use super::ledger::LedgerClient as Link;
use crate::api::error::{Error, Result};
use crate::state::{Metadata, StateFolder};
use crate::wire::{Operation, Reply};

impl Worktree {
    pub(super) fn with_link<T>(&self, owned: bool, operation: impl FnMut(&mut Link<'_>) -> Result<T>) -> Result<T> {
        self.with_ledger(owned, operation)
    }

    pub(super) fn link_to_helper<'a>(&'a self, folder: &'a StateFolder, metadata: Metadata) -> Link<'a> {
        self.helper_client(folder, metadata)
    }
}

impl Link<'_> {
    pub(super) fn ask_within(&self, operation: Operation, timeouts: Timeouts) -> Result<Option<Reply>> {
        self.request_within(operation, timeouts)
    }
}

impl StateFolder {
    pub(crate) fn failed(&self, verb: &str, name: &str, error: &std::io::Error) -> Error {
        self.io_error(verb, name, error)
    }

    pub(crate) fn explain(
        &self,
        within: &treewake_platform::Folder,
        error: treewake_engine::ledger::StoreError,
    ) -> Error {
        self.store_error(within, error)
    }

    pub(crate) fn announce_waiter(&self, cursor: &str) -> Option<treewake_platform::Lock> {
        self.register_waiter(cursor)
    }
}
