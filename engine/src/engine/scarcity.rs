//! Where there are too few watches, giving them to the directories in which changes have been happening.

use std::cmp::Reverse;

use super::Engine;
use super::sweep::Reach;
use crate::platform::{Platform, WatchMode};
use crate::tree::FileId;

/// The most watches that one round moves.
const MAX_MOVES: usize = 64;
/// A watch moves only from a directory that has been quiet for this many seconds longer, so two busy ones do not fight.
const HEAD_START: u32 = 5;

impl<P: Platform> Engine<P> {
    /// Notes that a file's entry is about to change, which makes its directory a busy one.
    pub(super) fn note_activity(&mut self, file: FileId) {
        if self.ready {
            let seconds = u32::try_from(self.now.elapsed.as_secs()).unwrap_or(u32::MAX).saturating_add(1);
            self.tree.state_mut(self.tree.file(file).parent()).note_change(seconds);
            self.watch_map.has_activity = true;
        }
    }

    /// Polls the quietest watched directories, and queues the busiest polled ones to take their watches.
    pub(super) fn move_watches(&mut self) {
        if !std::mem::take(&mut self.watch_map.has_activity)
            || self.watch_map.polled() == 0
            || self.watch_map.watches() == 0
        {
            return;
        }
        let (mut busy, mut quiet) = (Vec::new(), Vec::new());
        for (id, dir) in self.tree.live_dirs() {
            match dir.state.watch_mode() {
                Some(WatchMode::Poll) if dir.state.changed_at() > 0 => busy.push((Reverse(dir.state.changed_at()), id)),
                // All below a polled directory is swept, so the deepest go first.
                Some(WatchMode::Watch(_)) => quiet.push((dir.state.changed_at(), Reverse(dir.depth()), id)),
                _ => {}
            }
        }
        keep_least(&mut busy);
        keep_least(&mut quiet);
        for ((Reverse(wanted_at), taker), (used_at, _, giver)) in busy.into_iter().zip(quiet) {
            if used_at > 0 && used_at.saturating_add(HEAD_START) > wanted_at {
                break;
            }
            self.set_watch_mode(giver, Some(WatchMode::Poll));
            self.visit(taker, Reach::Shallow);
        }
    }
}

/// Sorts the least [`MAX_MOVES`] of a list, and drops the rest.
fn keep_least(list: &mut Vec<impl Ord>) {
    if list.len() > MAX_MOVES {
        list.select_nth_unstable(MAX_MOVES);
        list.truncate(MAX_MOVES);
    }
    list.sort_unstable();
}
