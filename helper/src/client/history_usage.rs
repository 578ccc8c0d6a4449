//! Reading what roots have in the history store for `status`, on a thread that need not be waited for.

use std::sync::mpsc;
use std::time::Duration;

use treewake_history::{Error, Store, Usage};
use treewake_platform::{Folder, clock};

use crate::api::error::ErrorKind;
use crate::state::{Metadata, StateFolder};

/// What was learned about one root.
pub(super) enum StoredUsage {
    Known(Usage),
    /// The store is unsafe, damaged or of a later release, as the message says.
    Unusable(String),
}

/// A root whose history is on, and the key that its usage is returned with.
pub(super) type UsageRequest = (usize, StateFolder, Metadata);

/// Returns the usages that can be read by `deadline`. The roots must be of one state directory.
pub(super) fn read_usages(requests: Vec<UsageRequest>, deadline: Duration) -> Vec<(usize, StoredUsage)> {
    if requests.is_empty() {
        return Vec::new();
    }
    let (sender, usages) = mpsc::channel();
    let read = move || read_each(&requests, deadline, |key, usage| sender.send((key, usage)).is_ok());
    // Without a thread nothing is known, as after a time-out.
    let _ = std::thread::Builder::new().name("treewake-usage".into()).spawn(read);
    std::iter::from_fn(|| usages.recv_timeout(deadline.saturating_sub(clock::elapsed())).ok()).collect()
}

/// Passes on each usage that can be read, until `deliver` returns false.
fn read_each(requests: &[UsageRequest], deadline: Duration, deliver: impl Fn(usize, StoredUsage) -> bool) {
    let Some((_, first, _)) = requests.first() else { return };
    // Any other error may be the caller's own, such as a sandbox's, and says nothing about the store.
    let unusable =
        |error| matches!(error, Error::Damaged(_) | Error::TooNew(_)).then(|| first.history_error(error).to_string());
    let store = match StateFolder::at(&first.home, &first.root, Folder::new(first.history_dir())) {
        Ok(safe) => Store::open_within(safe.path(), deadline.saturating_sub(clock::elapsed())).map_err(unusable),
        Err(error) => Err((error.kind() == ErrorKind::UnsafeState).then(|| error.to_string())),
    };
    for (key, folder, metadata) in requests {
        let usage = match &store {
            Ok(Some(store)) => store.usage(folder.timeline(metadata)).map_err(unusable),
            Ok(None) => Ok(Usage::default()),
            Err(message) => Err(message.clone()),
        };
        let usage = match usage {
            Ok(usage) => StoredUsage::Known(usage),
            Err(Some(message)) => StoredUsage::Unusable(message),
            Err(None) => continue,
        };
        if !deliver(*key, usage) {
            return;
        }
    }
}
