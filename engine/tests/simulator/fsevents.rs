//! A stream that behaves as FSEvents is documented to, read through the real translation.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use treewake_engine::platform::{Event, Hint};
use treewake_shims::{Exclusions, Flags, Meaning, translate};

use crate::disk::Notice;
use crate::work::ROOT;

/// One stream for the whole root.
#[derive(Default)]
pub(crate) struct Stream {
    queue: VecDeque<(String, Flags)>,
    /// The flags that each path has had, which can stick to its later events.
    history: BTreeMap<String, Flags>,
    pub(crate) exclusions: Exclusions,
    was_restarted: bool,
}

impl Stream {
    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + usize::from(self.was_restarted)
    }

    /// Starts the stream again, as a change to its exclusions does. What was queued is lost.
    pub(crate) fn restart(&mut self) {
        self.queue.clear();
        self.was_restarted = true;
    }

    pub(crate) fn deliver(&mut self, notice: &Notice, capacity: usize, random: &mut Rng) {
        let Notice::Child(_, path, hint) = notice else { return };
        let Some(inside) = path.strip_prefix(ROOT) else { return };
        let top = inside.split('/').nth(1).unwrap_or_default().as_bytes();
        if self.exclusions.names().iter().any(|name| name == top) {
            // The platform has a watch of its own on an excluded directory.
            if inside.len() == top.len() + 1 && hint.contains(Hint::REMOVED) && self.exclusions.forget(top) {
                self.restart();
            }
            return;
        }
        let mut flags = if hint.contains(Hint::DIRECTORY) { Flags::IS_DIR } else { Flags::IS_FILE };
        flags |= if inside.is_empty() {
            Flags::ROOT_CHANGED
        } else if hint.contains(Hint::RENAMED) {
            Flags::RENAMED
        } else if hint.contains(Hint::CREATED) {
            Flags::CREATED
        } else if hint.contains(Hint::REMOVED) {
            Flags::REMOVED
        } else {
            Flags::MODIFIED
        };
        let history = self.history.entry(path.clone()).or_insert(flags);
        *history = if random.bool() { *history | flags } else { flags };
        let (path, flags) = match random.u8(..60) {
            _ if self.queue.len() >= capacity => {
                ("/", Flags::MUST_SCAN_SUB_DIRS | [Flags::USER_DROPPED, Flags::KERNEL_DROPPED][random.usize(..2)])
            }
            0 => (path.rsplit_once('/').map_or("/", |(dir, _)| dir), Flags::MUST_SCAN_SUB_DIRS),
            _ => (path.as_str(), *history),
        };
        let path = format!("{}{path}", ["", "/System/Volumes/Data"][random.usize(..2)]);
        match self.queue.iter_mut().find(|(queued, _)| *queued == path) {
            Some((_, merged)) => *merged |= flags,
            None => self.queue.push_back((path, flags)),
        }
    }

    pub(crate) fn drain(&mut self, max_events: usize, mut sink: impl FnMut(Event<'_>)) {
        if std::mem::take(&mut self.was_restarted) {
            sink(Event::Rewatch);
        }
        for (path, flags) in self.queue.drain(..max_events.min(self.queue.len())) {
            match translate(ROOT.as_bytes(), path.as_bytes(), flags.bits()) {
                Meaning::Changed(path, claim) => sink(Event::Path(path, Hint::from_bits_retain(claim.bits()))),
                Meaning::Rescan => sink(Event::Overflow),
                Meaning::Nothing => {}
            }
        }
    }
}
