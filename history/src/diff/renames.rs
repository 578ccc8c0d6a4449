//! Finds the files that moved without a change to their content.

use std::collections::{HashMap, VecDeque};

use treewake_engine::ledger::PathChange;
use treewake_engine::{Entry, Mode};

use crate::disk::split;

/// Pairs removals with additions of the same content. For each change, returns the index of the other of its pair.
/// The changes are in path order.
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
            if let (Some(old), None, None) = (change.old, change.new, partners[index])
                // Git writes below the place of a link only if the patch deletes the link, and not if it moves it.
                && !(old.mode == Mode::Symlink && has_change_below(changes, &change.path))
            {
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

fn has_change_below(changes: &[PathChange], path: &[u8]) -> bool {
    let prefix = [path, b"/"].concat();
    let first = changes.partition_point(|change| change.path < prefix);
    changes.get(first).is_some_and(|change| change.path.starts_with(&prefix))
}
