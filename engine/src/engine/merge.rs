//! Bringing one directory of the tree into line with its listing, in slices.
//!
//! A sweep finishes one merge before it takes another job's result, so the directory's lists of children change only
//! through the merge while it is under way.

use std::cmp::Ordering;

use super::Engine;
use super::problems::Subject;
use super::sweep::Reach;
use crate::budget::cost;
use crate::error::Error;
use crate::job::Listing;
use crate::limits::MAX_NAMES_AT_ONCE;
use crate::platform::{Fault, Platform};
use crate::tree::{DirId, FileId};

/// The stages of a merge, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It walks the listed and the known files side by side.
    Files,
    /// It removes the known subdirectories that are not listed.
    KnownDirs,
    /// It judges the listed subdirectories.
    ListedDirs,
    Done,
}

/// A merge that is under way.
pub(super) struct Merge {
    listing: Listing,
    reach: Reach,
    stage: Stage,
    /// The index of the stage's next name in the listing.
    next_listed: usize,
    /// The index of the stage's next child in the tree.
    next_known: usize,
    /// Whether the known files and subdirectories were let in by the rules that are still in force.
    is_judged: bool,
    /// Whether the known files are sure to be source, because `is_judged` holds or git tracks them all.
    admits_known_files: bool,
    /// Whether the listed files are sure to be source, because git tracks them all.
    admits_listed_files: bool,
    /// Whether the files that have an entry are queued for a stat now, and not left to later rounds.
    checks_known_files: bool,
    /// Whether the directory has appeared since the first scan.
    is_new: bool,
}

impl Merge {
    fn start_stage(&mut self, stage: Stage) {
        self.stage = stage;
        self.next_listed = 0;
        self.next_known = 0;
    }
}

impl<P: Platform> Engine<P> {
    /// Loads the rules of a directory whose listing is back, and begins the merge if the directory is open.
    pub(super) fn start_merge(&mut self, listing: Listing) -> Result<(), Error> {
        let dir = listing.dir;
        let state = self.tree.state_mut(dir);
        state.finish_listing();
        // Without a watch mode it was removed or closed meanwhile. If it came back, another visit is queued.
        if state.watch_mode().is_none() {
            return Ok(());
        }
        if let Some(fault) = listing.fault {
            return self.dir_failed(dir, fault);
        }
        let is_new = self.ready && !state.has_rules();
        // The visit that failed may have been a deep one.
        let was_failing = self.problems.has(Subject::Dir(dir));
        self.problems.clear(Subject::Dir(dir));
        let changed = self.enter(dir, listing.markers)?;
        if !self.tree.state(dir).is_open() {
            return Ok(());
        }
        if listing.had_long_name {
            self.problems.set_fault(Subject::Dir(dir), Fault::TooLong);
        }
        let reach = if was_failing || changed == Some(Reach::Deep) { Reach::Deep } else { listing.reach };
        let mut checks_known_files = true;
        if reach == Reach::Periodic
            && self.tree.dir(dir).files().len() > self.files_per_periodic_round()
            && let Some(periodic) = &mut self.periodic
        {
            periodic.defer_files(dir);
            checks_known_files = false;
        }
        let mut stage = Stage::KnownDirs;
        if self.reads_files {
            stage = Stage::Files;
            self.tree.expect_files(dir, listing.file_count());
        }
        let is_judged = self.tree.state_mut(dir).start_judging(self.rules_version);
        self.sweep.merge = Some(Merge {
            admits_listed_files: self.reads_files && self.are_listed_files_tracked(&listing),
            listing,
            reach,
            stage,
            next_listed: 0,
            next_known: 0,
            is_judged,
            admits_known_files: is_judged || self.are_known_files_tracked(dir),
            checks_known_files,
            is_new,
        });
        Ok(())
    }

    /// Returns true if the index lets in all the known files of a directory, which spares a restart most of its verdicts.
    fn are_known_files_tracked(&mut self, dir: DirId) -> bool {
        let (tree, files) = (&self.tree, self.tree.dir(dir).files());
        if files.is_empty() || files.len() > MAX_NAMES_AT_ONCE {
            return false;
        }
        self.budget.spend(files.len() * cost::LOOK);
        let names = files.iter().map(|&file| tree.file_name(file));
        self.rules.admits_as_tracked(tree.state(dir).scope(), self.paths.child(tree, dir, b""), names)
    }

    /// Returns true if a directory has no known files and the index lets in all the listed ones, which spares a first scan
    /// most of its verdicts.
    fn are_listed_files_tracked(&mut self, listing: &Listing) -> bool {
        let (dir, count) = (listing.dir, listing.file_count());
        if !self.tree.dir(dir).files().is_empty() || count > MAX_NAMES_AT_ONCE {
            return false;
        }
        self.budget.spend(count * cost::LOOK);
        let names = (0..count).filter_map(|index| listing.file(index));
        self.rules.admits_as_tracked(self.tree.state(dir).scope(), self.paths.child_of_path(listing.path(), b""), names)
    }

    /// Takes a merge further, until the budget is spent, the batch is full or a removal must come first. It is put back
    /// unless it ends.
    pub(super) fn advance_merge(&mut self, mut merge: Merge) -> Result<(), Error> {
        while !self.budget.is_spent() && !self.is_batch_full() && !self.is_removing() {
            match merge.stage {
                Stage::Files => self.merge_next_file(&mut merge)?,
                Stage::KnownDirs => self.merge_next_known_dir(&mut merge),
                Stage::ListedDirs => self.merge_next_listed_dir(&mut merge)?,
                Stage::Done => return Ok(()),
            }
            self.budget.spend(cost::NODE);
        }
        self.sweep.merge = Some(merge);
        Ok(())
    }

    fn merge_next_file(&mut self, merge: &mut Merge) -> Result<(), Error> {
        let dir = merge.listing.dir;
        let known = self.tree.dir(dir).files().get(merge.next_known).copied();
        let listed = merge.listing.file(merge.next_listed);
        let mut same = None;
        if let Some(file) = known {
            match listed.map_or(Ordering::Less, |name| self.tree.file_name(file).cmp(name)) {
                Ordering::Less => {
                    merge.next_known += 1;
                    self.remove_file(file);
                    return Ok(());
                }
                Ordering::Equal if !self.tree.file(file).is_gone() => same = Some(file),
                Ordering::Equal | Ordering::Greater => {}
            }
        }
        let Some(name) = listed else {
            self.tree.trim_files(dir);
            merge.start_stage(Stage::KnownDirs);
            return Ok(());
        };
        merge.next_listed += 1;
        // This is most of a sweep: a known file, which needs no new verdict.
        if let Some(file) = same
            && merge.admits_known_files
            && self.tree.file(file).entry().is_some()
        {
            merge.next_known += 1;
            self.queue_listed_file(merge, file);
            return Ok(());
        }
        let path = self.paths.child_of_path(merge.listing.path(), name);
        let is_too_long = path.is_too_long();
        let is_source =
            merge.admits_listed_files || self.rules.file_exclusion(self.tree.state(dir).scope(), path).is_none();
        self.spend_on_verdict(dir);
        if !is_source {
            // What was made in a new directory before its watch gave no event. A known file of this name is removed
            // next, as one that is not listed.
            self.missed_churn |= merge.is_new;
            return Ok(());
        }
        let file = match same {
            Some(file) => file,
            None => {
                self.budget.spend((self.tree.dir(dir).files().len() - merge.next_known) / cost::SIBLINGS_PER_UNIT);
                self.tree.add_file(dir, name)?
            }
        };
        merge.next_known += 1;
        if is_too_long {
            self.record_failure(file, Fault::TooLong);
        } else {
            self.queue_listed_file(merge, file);
        }
        Ok(())
    }

    /// Queues the file whose name was last taken from the listing, unless that shows it to be unchanged.
    fn queue_listed_file(&mut self, merge: &Merge, id: FileId) {
        let file = self.tree.file(id);
        let needs_check = merge.checks_known_files && !merge.listing.confirms(merge.next_listed - 1, file.fingerprint);
        if needs_check || file.entry().is_none() {
            self.sweep.files.push_back(id);
        }
    }

    fn merge_next_known_dir(&mut self, merge: &mut Merge) {
        let Some(&child) = self.tree.dir(merge.listing.dir).dirs().get(merge.next_known) else {
            return merge.start_stage(Stage::ListedDirs);
        };
        merge.next_known += 1;
        if self.tree.is_live(child) && !merge.listing.has_dir(self.tree.dir_name(child)) {
            self.remove_dir(child);
        }
    }

    fn merge_next_listed_dir(&mut self, merge: &mut Merge) -> Result<(), Error> {
        let Some(name) = merge.listing.subdir(merge.next_listed) else {
            merge.start_stage(Stage::Done);
            return Ok(());
        };
        merge.next_listed += 1;
        if merge.is_judged
            && let Some(dir) = self.tree.live_dir(merge.listing.dir, name)
            && self.tree.state(dir).is_open()
        {
            self.descend(dir, merge.reach);
            return Ok(());
        }
        self.found_dir(merge.listing.dir, name, merge.reach)
    }
}
