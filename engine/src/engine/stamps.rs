//! Listing stamps, by which a restart knows a directory's names without listing it.
//!
//! A *stamp* is a hash of a directory's stat and of all the names that a listing found. A restart takes the names that the
//! stored manifest has and the directory's present stat. If those give a known stamp, they are what a listing would find.
//! So a stamp that is old, lost or damaged only costs a listing. So does every directory with a name that the manifest
//! lacks: an excluded one other than `.gitignore`, or a subdirectory without source.
//!
//! Only a first scan makes or uses stamps. Audits, polls and rescans list every directory.

use std::collections::HashSet;
use std::sync::Arc;

use super::Engine;
use crate::budget::cost;
use crate::job::Listing;
use crate::limits::MAX_NAMES_AT_ONCE;
use crate::platform::Platform;
use crate::time::Now;
use crate::tree::DirId;

/// The stamps of a first scan that is under way.
pub(super) struct Stamps {
    /// Those of an earlier engine.
    known: Arc<HashSet<u64>>,
    found: Vec<u64>,
    /// Whether a known stamp may stand in for a listing.
    is_trusted: bool,
}

impl Stamps {
    /// Makes the rest of the scan list every directory.
    pub(super) fn distrust(&mut self) {
        self.is_trusted = false;
    }
}

impl<P: Platform> Engine<P> {
    /// Has the first scan make stamps, and lets it use those that [`Self::take_stamps`] gave an earlier engine.
    pub fn use_stamps(&mut self, known: Vec<u64>) {
        let known = Arc::new(HashSet::from_iter(known));
        self.stamps = Some(Stamps { is_trusted: !known.is_empty(), known, found: Vec::new() });
    }

    /// Returns the stamps that the first scan has made, sorted, and how many of them were not known before.
    pub fn take_stamps(&mut self) -> (Vec<u64>, usize) {
        let Some(Stamps { known, mut found, .. }) = self.stamps.take() else { return Default::default() };
        found.sort_unstable();
        let new = found.iter().filter(|stamp| !known.contains(stamp)).count();
        (found, new)
    }

    /// Returns whether a directory's listing is to come with the names that the tree has, in case they are still right.
    pub(super) fn expects_names(&self, dir: DirId) -> bool {
        let dir = self.tree.dir(dir);
        let is_trusted = !self.ready && self.stamps.as_ref().is_some_and(|stamps| stamps.is_trusted);
        is_trusted && dir.files().len() + dir.dirs().len() <= MAX_NAMES_AT_ONCE
    }

    /// Asks for a listing's stamp, and gives it the names that it expects.
    pub(super) fn ask_for_stamp(&mut self, listing: &mut Listing) {
        let Some(stamps) = self.stamps.as_ref().filter(|_| !self.ready) else { return };
        listing.ask_for_stamp();
        if self.expects_names(listing.dir) {
            let (tree, dir) = (&self.tree, self.tree.dir(listing.dir));
            dir.files().iter().for_each(|&file| listing.add_file(tree.file_name(file)));
            dir.dirs().iter().for_each(|&dir| listing.add_dir(tree.dir_name(dir)));
            listing.expect_stamp_among(&stamps.known);
            self.budget.spend((dir.files().len() + dir.dirs().len()) * cost::LOOK);
        }
    }

    /// Keeps the stamp of a listing that began after `began`, unless the directory could change again under the same stat.
    pub(super) fn keep_stamp(&mut self, listing: &Listing, began: Now) {
        if let Some((stamps, (stamp, changed_at))) = self.stamps.as_mut().zip(listing.stamp)
            && !began.is_racy(changed_at)
        {
            stamps.found.push(stamp);
        }
    }
}
