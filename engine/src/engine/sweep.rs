//! Sweeps: watch a directory, list it, and read the files whose stat does not show them to be unchanged.
//!
//! The first scan, a rescan, an audit and a poll are all sweeps. The engine's thread decides what to do, and the
//! listings and reads are jobs for the platform's workers.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem;

use super::Engine;
use super::dir_state::Status;
use super::file_pass::FilePass;
use super::index_changes::IndexChanges;
use super::merge::Merge;
use super::problems::Subject;
use super::removal::Removal;
use crate::budget::cost;
use crate::error::Error;
pub(super) use crate::job::Reach;
use crate::job::{Job, Listing, Prior, Reads, Request};
use crate::limits::{FILES_PER_JOB, MAX_STATS_PER_LISTING};
use crate::platform::{Fault, Platform, WatchFault, WatchHints, WatchMode};
use crate::time::Now;
use crate::tree::{DirId, FileId};

/// The most jobs that are queued for each worker.
const JOBS_PER_WORKER: usize = 12;
/// New jobs are made, several in a row, once each worker has only this many left. That is enough for none to run dry while the
/// engine's thread does a job of its own.
const REFILL_AT: usize = 8;

/// The work that the current round has queued, in the order in which it is taken.
#[derive(Default)]
pub(super) struct Sweep {
    /// The directories whose contents are being removed, deepest last.
    pub(super) removals: Vec<Removal>,
    pub(super) merge: Option<Merge>,
    /// The directories whose rules are to be loaded again, shallowest last.
    pub(super) reloads: Vec<DirId>,
    pub(super) index_changes: Vec<IndexChanges>,
    pub(super) file_pass: Option<FilePass>,
    /// The directories to visit. They are a stack, so that neighbours are read together.
    dirs: Vec<DirId>,
    /// Whether `dirs` is to be sorted before the next one is taken.
    needs_order: bool,
    /// The files to check.
    pub(super) files: VecDeque<FileId>,
    /// How many jobs the platform has.
    outstanding: usize,
    /// Whether a directory was polled while some job of this round was under way.
    has_polled: bool,
    /// The directories to visit again once those jobs are back.
    revisits: Vec<DirId>,
    /// Whether jobs have run, or watches or memory were given back, since the platform last rested.
    pub(super) needs_rest: bool,
}

impl Sweep {
    pub(super) fn is_busy(&self) -> bool {
        self.merge.is_some()
            || !self.reloads.is_empty()
            || !self.index_changes.is_empty()
            || self.file_pass.is_some()
            || !self.dirs.is_empty()
            || !self.files.is_empty()
            || self.outstanding > 0
            || !self.revisits.is_empty()
    }

    /// Lets ancestors go first among the visits that are queued before the next starts, so that they absorb those below
    /// them.
    pub(super) fn order_visits(&mut self) {
        self.needs_order = true;
    }
}

impl<P: Platform> Engine<P> {
    /// Queues a visit to a directory. One that is queued already only widens its reach.
    pub(super) fn visit(&mut self, dir: DirId, reach: Reach) {
        if self.tree.state_mut(dir).queue_visit(reach) {
            self.sweep.dirs.push(dir);
        }
    }

    /// Does one slice of the most urgent work that is queued. Every read begins after `began`.
    pub(super) fn advance_sweep(&mut self, began: Now) -> Result<(), Error> {
        if let Some(merge) = self.sweep.merge.take() {
            self.advance_merge(merge)?;
        } else if let Some(dir) = self.sweep.reloads.pop() {
            self.reload_rules(dir)?;
        } else if let Some(changes) = self.sweep.index_changes.pop() {
            self.advance_index_changes(changes);
        } else if let Some(pass) = self.sweep.file_pass.take() {
            self.advance_file_pass(pass);
        } else {
            self.submit_jobs()?;
            if self.sweep.outstanding > 0 && !self.is_removing() {
                self.complete_job(began)?;
            }
        }
        Ok(())
    }

    /// Tops up the platform's jobs, as far as the budget allows.
    fn submit_jobs(&mut self) -> Result<(), Error> {
        if self.sweep.outstanding == 0 {
            for dir in mem::take(&mut self.sweep.revisits) {
                self.visit(dir, Reach::Shallow);
            }
        }
        if mem::take(&mut self.sweep.needs_order) {
            self.sweep.dirs.sort_unstable_by_key(|&dir| Reverse(self.tree.dir(dir).depth()));
        }
        let workers = self.platform.workers();
        if self.sweep.outstanding > REFILL_AT * workers {
            return Ok(());
        }
        while self.sweep.outstanding < JOBS_PER_WORKER * workers && !self.budget.is_spent() && !self.is_removing() {
            // Small jobs are made only when no listing is to come, or a worker would otherwise idle.
            let waiting = self.sweep.files.len();
            let can_wait = !self.sweep.dirs.is_empty() || self.sweep.outstanding >= workers;
            let job = if waiting >= FILES_PER_JOB || (waiting > 0 && !can_wait) {
                Some(self.next_reads())
            } else if let Some(dir) = self.sweep.dirs.pop() {
                self.start_visit(dir)?
            } else {
                break;
            };
            if let Some(job) = job {
                self.platform.submit(job);
                self.sweep.outstanding += 1;
                self.sweep.needs_rest = true;
            }
        }
        Ok(())
    }

    /// Takes one job's result, if there is one.
    fn complete_job(&mut self, began: Now) -> Result<(), Error> {
        let (job, took) = self.platform.complete();
        self.budget.spend_time(took);
        let Some(job) = job else { return Ok(()) };
        self.sweep.outstanding -= 1;
        match job {
            Job::List(listing) => {
                self.keep_stamp(&listing, began);
                self.start_merge(listing)?;
                if let Some(merge) = self.sweep.merge.take() {
                    self.advance_merge(merge)?;
                }
            }
            Job::Read(reads) => self.apply_reads(&reads, began),
        }
        Ok(())
    }

    fn apply_reads(&mut self, reads: &Reads, began: Now) {
        let mut last_dir = None;
        for (id, reading) in reads.answers() {
            let file = self.tree.file(id);
            let (dir, is_gone) = (file.parent(), file.is_gone());
            // A directory's files come together, so one without subdirectories is probably complete after them.
            if let Some(left) = last_dir.replace(dir).filter(|&left| left != dir)
                && self.tree.dir(left).dirs().is_empty()
            {
                self.tree.make_first_digest(left, &mut self.budget);
            }
            if !is_gone {
                self.apply_reading(id, reading, began);
            }
            self.budget.spend(cost::NODE);
        }
    }

    /// Watches a directory, and returns the job that lists it.
    pub(super) fn start_visit(&mut self, dir: DirId) -> Result<Option<Job>, Error> {
        self.budget.spend(cost::LOOK);
        let Some(mut reach) = self.tree.state_mut(dir).take_visit() else { return Ok(None) };
        if !self.can_enter(dir) {
            return Ok(None);
        }
        if self.tree.state(dir).status() == Status::Nested {
            self.reload_rules(dir)?;
            return Ok(None);
        }
        self.budget.spend(cost::SYSTEM_CALLS);
        let old_mode = self.tree.state(dir).watch_mode();
        let known_files = self.files_to_stat_with_listing(dir);
        let was_watched = matches!(old_mode, Some(WatchMode::Watch(_)));
        let hints = WatchHints { was_watched, expects_names: self.expects_names(dir) };
        let path = self.paths.dir(&self.tree, dir);
        let watched = if path.is_too_long() {
            Err(WatchFault::Path(Fault::TooLong))
        } else {
            self.platform.watch(path.relative(), hints)
        };
        let mode = match watched {
            Ok(mode) => mode,
            Err(WatchFault::Path(fault)) => return self.dir_failed(dir, fault).map(|()| None),
            Err(WatchFault::Fatal(error)) => return Err(error),
        };
        // With another watch, or with none, it may be another directory or have changed out of sight. A periodic sweep
        // gets to all that is below a polled one anyway.
        if old_mode != Some(mode) || (mode == WatchMode::Poll && reach != Reach::Periodic) {
            reach = Reach::Deep;
        }
        let mut listing = Listing::new(dir, path.relative(), reach, known_files);
        match (reach, dir) {
            (Reach::Deep, DirId::ROOT) => self.touch_everything(),
            (Reach::Deep, _) => self.touch_dir(dir),
            _ => {}
        }
        self.missed_churn |= mode == WatchMode::Poll;
        // Jobs come back in any order. One from before this watch may undo what follows it, and no event would tell.
        self.sweep.has_polled |= mode == WatchMode::Poll || self.watch_map.polled() > 0;
        let is_new_watch = matches!(mode, WatchMode::Watch(_)) && old_mode != Some(mode);
        if is_new_watch && self.sweep.has_polled && self.sweep.outstanding > 0 {
            self.sweep.revisits.push(dir);
        }
        self.set_watch_mode(dir, Some(mode));
        if dir == DirId::ROOT && !self.tree.state(dir).has_rules() {
            // The root's rules usually wait for git, and a listing from before that would be thrown away. Loading them
            // queues another visit.
            self.reload_rules(dir)?;
            return Ok(None);
        }
        self.tree.state_mut(dir).start_listing();
        self.ask_for_stamp(&mut listing);
        Ok(Some(Job::List(listing)))
    }

    /// Returns how many files the job that lists a directory may stat. A large directory is left to jobs of reads, which
    /// the workers can share, and so is one whose files are likely to be read anyway.
    fn files_to_stat_with_listing(&self, dir: DirId) -> usize {
        let files = self.tree.dir(dir).files();
        let is_small = files.len() <= MAX_STATS_PER_LISTING.min(self.files_per_periodic_round());
        let has_fingerprint = |&file: &FileId| self.tree.file(file).fingerprint.is_some();
        if is_small && files.iter().any(has_fingerprint) { files.len() } else { 0 }
    }

    /// Acts on a directory that could not be watched or listed. What is below it keeps its entries, unless it is gone.
    pub(super) fn dir_failed(&mut self, dir: DirId, fault: Fault) -> Result<(), Error> {
        match fault {
            Fault::Absent if dir == DirId::ROOT => return Err(self.root_lost()),
            Fault::Absent => self.remove_dir(dir),
            _ if dir == DirId::ROOT && !self.ready => return Err(Error::unreadable(self.paths.root(), fault)),
            _ => self.problems.set_fault(Subject::Dir(dir), fault),
        }
        Ok(())
    }

    /// Makes a job of the next queued files.
    fn next_reads(&mut self) -> Job {
        let count = self.sweep.files.len().min(FILES_PER_JOB);
        self.budget.spend(count * cost::LOOK);
        let mut reads = Reads::with_capacity(count);
        let mut dir = DirId::ROOT;
        let mut dir_path = self.paths.dir(&self.tree, dir);
        for id in self.sweep.files.drain(..count) {
            let file = self.tree.file(id);
            if file.is_gone() {
                continue;
            }
            if file.parent() != dir {
                dir = file.parent();
                dir_path = self.paths.dir(&self.tree, dir);
            }
            let is_new = file.entry().is_none() && !self.problems.has(Subject::File(id)) && !self.background.has(id);
            let prior = if is_new { Prior::Listed } else { Prior::Known(file.fingerprint) };
            reads.add(id, Request { dir: dir_path.relative(), name: self.tree.file_name(id), prior });
        }
        Job::Read(reads)
    }
}
