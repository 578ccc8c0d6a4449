//! Sweeps: watch a directory, list it, and read the files whose stat does not vouch for them. The first scan is one.

use std::cmp::{Ordering, Reverse};
use std::collections::VecDeque;

use super::Engine;
use super::dir_state::Status;
use super::problems::Subject;
use crate::error::Error;
use crate::job::{Job, Listing, Prior, Reads, Request};
use crate::limits::{FILES_PER_JOB, MAX_NAME};
use crate::platform::{Fault, Platform, WatchFault, WatchMode};
use crate::rules::Markers;
use crate::time::Now;
use crate::tree::{DirId, FileId};

/// Enough that no worker runs dry while the engine's thread does a job of its own.
const JOBS_PER_WORKER: usize = 8;

/// How much of a directory to sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// Its own files, and those directories in it whose verdict changed.
    Shallow,
    /// Everything below it.
    Deep,
}

#[derive(Default)]
pub(super) struct Sweep {
    /// A stack, so that neighbours are read together.
    dirs: Vec<DirId>,
    pub(super) files: VecDeque<FileId>,
    outstanding: usize,
    /// A directory was polled while some job of this round was under way.
    has_polled: bool,
    /// Directories to look at again once those jobs are back.
    again: Vec<DirId>,
    /// Jobs have run, or watches were given back, since the platform last rested.
    pub(super) needs_rest: bool,
}

impl Sweep {
    pub(super) fn is_busy(&self) -> bool {
        self.outstanding > 0 || !self.dirs.is_empty() || !self.files.is_empty() || !self.again.is_empty()
    }
}

impl<P: Platform> Engine<P> {
    /// Queues a directory. One that is queued already only widens its reach.
    pub(super) fn visit(&mut self, dir: DirId, reach: Reach) {
        if self.tree.state_mut(dir).queue_visit(reach) {
            self.sweep.dirs.push(dir);
        }
    }

    /// Lets ancestors go first, so that they absorb the visits queued below them.
    pub(super) fn order_visits(&mut self) {
        self.sweep.dirs.sort_unstable_by_key(|&dir| Reverse(self.tree.dir(dir).depth()));
    }

    /// Tops up the jobs, and applies at most one result. Every read begins after `began`.
    pub(super) fn advance_sweep(&mut self, began: Now) -> Result<(), Error> {
        if self.sweep.outstanding == 0 {
            std::mem::take(&mut self.sweep.again).into_iter().for_each(|dir| self.visit(dir, Reach::Shallow));
        }
        while self.sweep.outstanding < JOBS_PER_WORKER * self.platform.workers() {
            // Small jobs are made only when no listing is to come, or a worker would otherwise idle.
            let waiting = self.sweep.files.len();
            let can_wait = !self.sweep.dirs.is_empty() || self.sweep.outstanding >= self.platform.workers();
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
        let Some(job) = (self.sweep.outstanding > 0).then(|| self.platform.complete()).flatten() else { return Ok(()) };
        self.sweep.outstanding -= 1;
        match job {
            Job::List(listing) => self.apply_listing(&listing)?,
            Job::Read(reads) => {
                for (file, reading) in reads.answers() {
                    if !self.tree.file(file).is_gone() {
                        self.apply_reading(file, reading, began);
                    }
                }
            }
        }
        Ok(())
    }

    fn start_visit(&mut self, dir: DirId) -> Result<Option<Job>, Error> {
        let Some(reach) = self.tree.state_mut(dir).take_visit() else { return Ok(None) };
        if !self.can_enter(dir) {
            return Ok(None);
        }
        if self.tree.state(dir).status() == Status::Nested {
            return self.reload_rules(dir).map(|()| None);
        }
        let old_mode = self.tree.state(dir).watch_mode();
        let path = self.paths.dir(&self.tree, dir);
        let covered = if path.is_too_long() {
            Err(WatchFault::Path(Fault::TooLong))
        } else {
            self.platform.watch(path.relative(), matches!(old_mode, Some(WatchMode::Watch(_))))
        };
        let cover = match covered {
            Ok(cover) => cover,
            Err(WatchFault::Path(fault)) => return self.dir_failed(dir, fault).map(|()| None),
            Err(WatchFault::Fatal(error)) => return Err(error),
        };
        // Under another cover it may be another directory, or have been out of sight.
        let deep = reach == Reach::Deep || old_mode != Some(cover) || cover == WatchMode::Poll;
        self.missed_churn |= cover == WatchMode::Poll;
        // Jobs come back in any order. One from before this watch may undo what follows it, and no event would tell.
        self.sweep.has_polled |= cover == WatchMode::Poll || self.watch_map.polled() > 0;
        let is_new_watch = matches!(cover, WatchMode::Watch(_)) && old_mode != Some(cover);
        if is_new_watch && self.sweep.has_polled && self.sweep.outstanding > 0 {
            self.sweep.again.push(dir);
        }
        self.set_watch_mode(dir, Some(cover));
        self.tree.state_mut(dir).start_listing();
        Ok(Some(Job::List(Listing::new(dir, self.paths.dir(&self.tree, dir).relative(), deep))))
    }

    /// What is below keeps its entries, unless the directory is gone.
    fn dir_failed(&mut self, dir: DirId, fault: Fault) -> Result<(), Error> {
        match (fault, dir == DirId::ROOT) {
            (Fault::Absent, true) => return Err(self.root_lost()),
            (Fault::Absent, false) => self.remove_dir(dir),
            (_, true) if !self.ready => return Err(Error::unreadable(self.paths.root(), fault)),
            _ => self.problems.set_fault(Subject::Dir(dir), fault),
        }
        Ok(())
    }

    fn apply_listing(&mut self, listing: &Listing) -> Result<(), Error> {
        let dir = listing.dir;
        let state = self.tree.state_mut(dir);
        state.finish_listing();
        // Without a cover it was removed or closed meanwhile. If it came back, another visit is queued.
        if state.watch_mode().is_none() {
            return Ok(());
        }
        if let Some(fault) = listing.fault {
            return self.dir_failed(dir, fault);
        }
        // The visit that failed may have been a deep one.
        let was_failing = self.problems.has(Subject::Dir(dir));
        self.problems.clear(Subject::Dir(dir));
        let is_new = self.ready && !self.tree.state(dir).has_rules();
        let changed = self.enter(dir, Markers::among(|name| listing.has_file(name), |name| listing.has_dir(name)))?;
        if !self.tree.state(dir).is_open() {
            return Ok(());
        }
        if listing.files().chain(listing.dirs()).any(|name| name.len() > MAX_NAME) {
            self.problems.set_fault(Subject::Dir(dir), Fault::TooLong);
        }
        if self.reads_files {
            // What was made in a new directory before its watch gave no event.
            self.missed_churn |= self.merge_files(listing)? && is_new;
        }
        self.remove_dirs_unless(dir, |name| listing.has_dir(name));
        let deep = listing.deep || was_failing || changed == Some(Reach::Deep);
        listing.dirs().filter(|name| name.len() <= MAX_NAME).try_for_each(|name| self.found_dir(dir, name, deep))
    }

    /// Walks the listed and the known files side by side. Returns whether any listed file is excluded.
    fn merge_files(&mut self, listing: &Listing) -> Result<bool, Error> {
        let (dir, mut next_known, mut has_excluded) = (listing.dir, 0, false);
        let is_judged = self.tree.state_mut(dir).start_judging(self.rules_version);
        self.tree.expect_files(dir, listing.files().len());
        for name in listing.files().filter(|name| name.len() <= MAX_NAME) {
            // Most of a sweep: the very next known file, under the rules that let it in.
            let next = self.tree.dir(dir).files().get(next_known).copied().filter(|_| is_judged);
            if let Some(file) =
                next.filter(|&file| self.tree.file(file).entry().is_some() && self.tree.file_name(file) == name)
            {
                self.sweep.files.push_back(file);
                next_known += 1;
                continue;
            }
            let path = self.paths.child(&self.tree, dir, name);
            let is_source = self.rules.file_exclusion(self.tree.state(dir).scope(), path).is_none();
            let is_too_long = path.is_too_long();
            if !is_source {
                has_excluded = true;
                continue;
            }
            let mut same = None;
            while let Some(&known) = self.tree.dir(dir).files().get(next_known) {
                match self.tree.file_name(known).cmp(name) {
                    Ordering::Less => self.remove_file(known),
                    order => {
                        same = (order.is_eq() && !self.tree.file(known).is_gone()).then_some(known);
                        break;
                    }
                }
                next_known += 1;
            }
            let file = same.map_or_else(|| self.tree.add_file(dir, name), Ok)?;
            next_known += 1;
            match is_too_long {
                true => self.record_failure(file, Fault::TooLong),
                false => self.sweep.files.push_back(file),
            }
        }
        while let Some(&known) = self.tree.dir(dir).files().get(next_known) {
            self.remove_file(known);
            next_known += 1;
        }
        self.tree.trim_files(dir);
        Ok(has_excluded)
    }

    fn next_reads(&mut self) -> Job {
        let count = self.sweep.files.len().min(FILES_PER_JOB);
        let mut reads = Reads::with_capacity(count);
        let (mut dir, mut path) = (DirId::ROOT, self.paths.dir(&self.tree, DirId::ROOT));
        for id in self.sweep.files.drain(..count) {
            let file = self.tree.file(id);
            if file.is_gone() {
                continue;
            }
            if file.parent() != dir {
                dir = file.parent();
                path = self.paths.dir(&self.tree, dir);
            }
            let is_new = file.entry().is_none() && !self.problems.has(Subject::File(id)) && !self.background.has(id);
            let prior = if is_new { Prior::Listed } else { Prior::Known(file.fingerprint) };
            reads.add(id, Request { dir: path.relative(), name: self.tree.file_name(id), prior });
        }
        Job::Read(reads)
    }
}
