//! Finds the files that moved without a change to their content.

use std::collections::{HashMap, VecDeque};

use treewake_engine::ledger::PathChange;
use treewake_engine::{Entry, Mode};

use crate::disk::split;

/// Pairs removals with additions of the same content. For each change, returns the index of the other of its pair.
///
/// Among files with one content, those that keep their name are paired first, as when a directory is renamed.
pub fn find_renames(changes: &[PathChange]) -> Vec<Option<usize>> {
    let mut partners = vec![None; changes.len()];
    for must_keep_name in [true, false] {
        let key = |index: usize, entry: Entry| {
            let name = if must_keep_name { split(&changes[index].path).1 } else { &[] };
            (entry.hash, entry.mode == Mode::Symlink, name)
        };
        let mut removed = HashMap::<_, VecDeque<_>>::new();
        for (index, change) in changes.iter().enumerate() {
            if let (Some(old), None, None) = (change.old, change.new, partners[index]) {
                removed.entry(key(index, old)).or_default().push_back(index);
            }
        }
        for (index, change) in changes.iter().enumerate() {
            // Empty files are all alike, so only the name can show that one is another.
            if let (None, Some(new), None) = (change.old, change.new, partners[index])
                && (must_keep_name || new.size > 0)
                && let Some(source) = removed.get_mut(&key(index, new)).and_then(VecDeque::pop_front)
            {
                partners[index] = Some(source);
                partners[source] = Some(index);
            }
        }
    }
    partners
}
