//! Hard links. A write is reported for the name that it went through, so the file's other names have to be looked for.

use super::Engine;
use crate::platform::{Platform, Stat};
use crate::tree::File;

const WORDS: usize = 256;

pub(super) struct Links {
    /// A bit for each linked inode that changed in this round. A collision costs one stat.
    changed: [u64; WORDS],
    any_changed: bool,
    /// How many files had several links when they were read.
    linked_files: usize,
}

impl Default for Links {
    fn default() -> Self {
        Self { changed: [0; WORDS], any_changed: false, linked_files: 0 }
    }
}

fn bit_of(inode: u32) -> (usize, u64) {
    (inode as usize / 64 % WORDS, 1 << (inode % 64))
}

impl Links {
    pub(super) fn note_change(&mut self, stat: &Stat) {
        if stat.linked {
            self.note_inode(stat.inode);
        }
    }

    /// A file made with `O_TMPFILE` and then linked into place has its later writes reported as `#INODE`.
    pub(super) fn note_absent_name(&mut self, name: &[u8]) {
        if let Some(inode) = name.strip_prefix(b"#").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
            self.note_inode(inode);
        }
    }

    fn note_inode(&mut self, inode: u64) {
        let (word, bit) = bit_of(inode as u32);
        self.changed[word] |= bit;
        self.any_changed = true;
    }

    pub(super) fn remember(&mut self, file: &mut File, stat: &Stat) {
        self.restore(file, stat.inode as u32, stat.linked);
    }

    pub(super) fn restore(&mut self, file: &mut File, inode: u32, linked: bool) {
        self.forget(file);
        (file.inode, file.status.linked) = (inode, linked);
        self.linked_files += usize::from(linked);
    }

    pub(super) fn forget(&mut self, file: &mut File) {
        self.linked_files -= usize::from(std::mem::take(&mut file.status.linked));
    }

    pub(super) fn end_round(&mut self) {
        if std::mem::take(&mut self.any_changed) {
            self.changed.fill(0);
        }
    }
}

impl<P: Platform> Engine<P> {
    /// Queues the files that may share an inode with one that changed.
    pub(super) fn check_other_names(&mut self) {
        // The first scan reads every name as it is.
        if self.links.any_changed && self.ready {
            let shares = |file: &File| matches!(bit_of(file.inode), (word, bit) if self.links.changed[word] & bit != 0);
            self.sweep.files.extend(self.tree.live_files().filter(|(_, file)| shares(file)).map(|(id, _)| id));
        }
    }

    /// Queues every file with several links, since a name outside the root gives no event at all.
    pub(super) fn check_linked_files(&mut self) {
        if self.links.linked_files > 0 {
            self.sweep.files.extend(self.tree.live_files().filter(|(_, file)| file.status.linked).map(|(id, _)| id));
        }
    }
}
