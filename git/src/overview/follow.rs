//! Keeping the overview current. While nothing changes, nothing wakes.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use treewake::internal::statuses;
use treewake::{Error, ErrorKind, Event, Policy, Result, Root, Watcher};
use treewake_platform::clock;
use treewake_platform::ipc::wait::readable_among;

use super::cache::Cache;
use super::git_files::{Effect, GIT_FILES};
use super::listing::Listing;
use super::observer::{Observer, quiet_options};
use super::snapshot::Snapshot;
use super::stamps::SharedSettings;
use super::{Attempt, Overview, OverviewOptions, assemble, parallel, with_one_retry};

/// The patterns that exclude all of the state directory but the files that change when a helper or its state comes or goes.
const STATE_FILES: [&str; 3] = ["/*/*", "!/*/run", "!/*/identity"];
/// The first answer waits this long at most for the watchers' first scans. A worktree whose scan ends later is worked out
/// twice, which delays the first edits.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3);
/// After working out an answer, the follower rests for as long as that took, and at most for this long.
const MAX_REST: Duration = Duration::from_millis(100);

/// Gives the overview of a repository again whenever it differs, worktrees that come and go included.
///
/// It hears of changes from each worktree's helper, and watches the worktrees that have none by itself. All work happens
/// inside its calls.
pub struct Follower {
    root: Root,
    options: OverviewOptions,
    git_files: Watcher,
    state_files: Option<Watcher>,
    listing: Listing,
    is_listing_stale: bool,
    /// The observer and the last snapshot of each worktree.
    worktrees: BTreeMap<PathBuf, (Observer, Option<Result<Snapshot>>)>,
    last: Option<Overview>,
    rest_until: Duration,
}

impl Follower {
    /// Begins to follow the repository at `root`.
    pub fn new(root: &Root, options: &OverviewOptions) -> Result<Self> {
        let listing = Listing::read(root, options.against.as_deref())?;
        // This makes the state directory, so that it can be watched for helpers that are yet to start.
        Cache::open(options.home().as_ref(), &listing)?;
        Ok(Self {
            root: root.clone(),
            options: options.clone(),
            git_files: watch_only(&listing.common_dir, &GIT_FILES)?,
            state_files: options.home().and_then(|home| watch_only(home.path(), &STATE_FILES).ok()),
            listing,
            is_listing_stale: true,
            worktrees: BTreeMap::new(),
            last: None,
            rest_until: Duration::ZERO,
        })
    }

    /// Waits until the overview differs from the last one that was returned. The first call returns the present one.
    pub fn next_overview(&mut self) -> Result<Overview> {
        loop {
            if let Some(overview) = self.next(None)? {
                return Ok(overview);
            }
        }
    }

    /// Like [`Self::next_overview`], but returns `None` once `timeout` has passed. An answer that is being worked out is
    /// finished first.
    pub fn next_overview_timeout(&mut self, timeout: Duration) -> Result<Option<Overview>> {
        self.next(Some(clock::elapsed().saturating_add(timeout)))
    }

    fn next(&mut self, deadline: Option<Duration>) -> Result<Option<Overview>> {
        loop {
            if self.is_stale() && clock::elapsed() >= self.rest_until {
                let began = clock::elapsed();
                let overview = with_one_retry(|| self.refresh())?;
                self.rest_until = clock::elapsed() + (clock::elapsed() - began).min(MAX_REST);
                if self.last.as_ref() != Some(&overview) {
                    return Ok(Some(self.last.insert(overview).clone()));
                }
            }
            if self.is_stale() {
                std::thread::sleep(
                    self.rest_until.min(deadline.unwrap_or(Duration::MAX)).saturating_sub(clock::elapsed()),
                );
                self.wait(Some(Duration::ZERO))?;
            } else {
                self.wait(deadline)?;
            }
            if deadline.is_some_and(|deadline| clock::elapsed() >= deadline) {
                return Ok(None);
            }
        }
    }

    fn observers(&mut self) -> impl Iterator<Item = &mut Observer> {
        self.worktrees.values_mut().map(|(observer, _)| observer)
    }

    fn is_stale(&mut self) -> bool {
        self.is_listing_stale || self.observers().any(|observer| observer.is_status_stale || observer.is_source_stale)
    }

    /// Sleeps until something happens, and marks what that has made stale.
    fn wait(&mut self, deadline: Option<Duration>) -> Result<()> {
        let observers = || self.worktrees.values().map(|(observer, _)| observer);
        let own = self.state_files.iter().chain([&self.git_files]).map(AsFd::as_fd);
        let deadline = observers().filter_map(Observer::deadline).chain(deadline).min();
        let ready = readable_among(observers().flat_map(Observer::descriptors).chain(own), deadline)
            .map_err(|error| Error::io("wait for changes", &error))?;
        let (mut ready, now) = (&ready[..], clock::elapsed());
        for observer in self.observers() {
            let is_ready = ready.split_off(..observer.descriptors().count()).is_some_and(|own| own.contains(&true));
            if is_ready || observer.deadline().is_some_and(|deadline| deadline <= now) {
                observer.advance();
            }
        }
        for path in changed_paths(&mut self.git_files)? {
            self.note_git_change(&path);
        }
        match self.state_files.as_mut().map(changed_paths) {
            Some(Ok(paths)) => {
                let concerns = |state_dir: &Path| {
                    paths.iter().any(|path| path.parent().is_some_and(|dir| state_dir.ends_with(dir)))
                };
                for observer in self.observers() {
                    observer.is_status_stale |=
                        observer.status.as_ref().is_some_and(|status| concerns(&status.state_dir));
                }
            }
            Some(Err(_)) => {
                self.state_files = None;
                self.observers().for_each(|observer| observer.is_status_stale = true);
            }
            None => {}
        }
        Ok(())
    }

    /// Marks what a change at a path in the common directory has made stale.
    fn note_git_change(&mut self, path: &Path) {
        let has_error = self.worktrees.values().any(|(_, snapshot)| matches!(snapshot, Some(Err(_))));
        if self.options.against.is_none()
            && !has_error
            && let Some(checkout) = self.listing.move_branch(path)
            && let Some((observer, _)) = self.worktrees.get_mut(checkout.root.path())
        {
            observer.is_source_stale = true;
            return;
        }
        let (effect, common_dir) = (Effect::of(path), &self.listing.common_dir);
        // The listing tells by its index whether a worktree is checked out, and gives one with an error another try.
        self.is_listing_stale |= !matches!(effect, Effect::Index(_)) || !common_dir.join(path).exists() || has_error;
        let owner = match effect {
            Effect::Listing => return,
            Effect::Index(dir) | Effect::Worktree(dir) => self.listing.checkout_with(&common_dir.join(dir)),
            Effect::Everything => None,
        };
        match owner.and_then(|checkout| self.worktrees.get_mut(checkout.root.path())) {
            Some((observer, _)) => observer.is_source_stale = true,
            None => {
                self.is_listing_stale = true;
                self.observers().for_each(|observer| observer.is_source_stale = true);
            }
        }
    }

    /// Works out again what is stale.
    fn refresh(&mut self) -> Result<Attempt> {
        let is_relisted = std::mem::take(&mut self.is_listing_stale);
        if is_relisted {
            self.relist()?;
        } else {
            // Settings outside the repository have no watch, so they are read whenever something else has changed.
            let shared = SharedSettings::read(&self.listing.common_dir, self.listing.replacements);
            if std::mem::replace(&mut self.listing.shared, shared).digest != self.listing.shared.digest {
                self.observers().for_each(|observer| observer.is_source_stale = true);
            }
        }
        let mut asked: Vec<_> = self.observers().filter(|observer| observer.is_status_stale).collect();
        let worktrees: Vec<_> = asked.iter().map(|observer| observer.worktree.clone()).collect();
        for (observer, status) in asked.iter_mut().zip(statuses(&worktrees)?) {
            observer.set_status(status);
        }
        let (exists, is_first) = (|observer: &Observer| observer.worktree.root().path().is_dir(), self.last.is_none());
        // The listing knows why a worktree that has just been removed cannot be read.
        if !is_relisted && self.observers().any(|observer| observer.is_source_stale && !exists(observer)) {
            self.relist()?;
        }
        for checkout in self.listing.checkouts.iter().filter(|checkout| checkout.git_dir.is_ok()) {
            if let Some((observer, _)) = self.worktrees.get_mut(checkout.root.path()) {
                observer.ensure_watched();
            }
        }
        let deadline = clock::elapsed() + SCAN_TIMEOUT;
        while is_first && clock::elapsed() < deadline && self.observers().any(|observer| observer.is_scanning()) {
            self.wait(Some(deadline))?;
        }

        if self.state_files.is_none() {
            self.state_files = self.options.home().and_then(|home| watch_only(home.path(), &STATE_FILES).ok());
        }
        let (listing, cache) = (&self.listing, Cache::open(self.options.home().as_ref(), &self.listing)?);
        let checkouts: BTreeMap<_, _> =
            listing.checkouts.iter().map(|checkout| (checkout.root.path(), checkout)).collect();
        for (root, (observer, snapshot)) in &mut self.worktrees {
            if let (Some(checkout), Some(Ok(snapshot))) = (checkouts.get(root.as_path()), snapshot) {
                observer.is_source_stale |= !snapshot.is_intact(&cache.store_of(checkout));
            }
        }
        let stale = self.worktrees.iter_mut().filter(|(_, (observer, _))| observer.is_source_stale);
        parallel::map(stale.collect::<Vec<_>>().into_iter(), |(root, (observer, snapshot))| {
            let Some(checkout) = checkouts.get(root.as_path()) else { return };
            let new = Snapshot::refresh(listing, checkout, &cache, &mut |since| observer.look(since));
            observer.is_source_stale = new.as_ref().is_ok_and(|snapshot| snapshot.work.was_disturbed);
            observer.note_outcome(new.is_err() && checkout.git_dir.is_ok());
            *snapshot = Some(new);
        });
        let parts = listing.checkouts.iter().filter_map(|checkout| {
            let (observer, snapshot) = self.worktrees.get(checkout.root.path())?;
            Some((observer.status.as_ref(), snapshot.as_ref()?))
        });
        assemble(listing, &cache, parts.collect())
    }

    /// Lists the worktrees again. Those for which it has news are marked as stale, and so are those that git failed in.
    fn relist(&mut self) -> Result<()> {
        // The worktree that was named may have been removed.
        let place = if self.root.path().is_dir() { self.root.clone() } else { Root::new(&self.listing.common_dir)? };
        let old = std::mem::replace(&mut self.listing, Listing::read(&place, self.options.against.as_deref())?);
        let is_alike = old.against_id == self.listing.against_id && old.shared.digest == self.listing.shared.digest;
        let before: BTreeMap<_, _> = old.checkouts.iter().map(|checkout| (checkout.root.path(), checkout)).collect();
        let mut known = std::mem::take(&mut self.worktrees);
        for checkout in &self.listing.checkouts {
            let root = checkout.root.path();
            let new = || (Observer::new(self.options.worktree(checkout)), None);
            let entry = self.worktrees.entry(root.into());
            let (observer, snapshot) = entry.or_insert_with(|| known.remove(root).unwrap_or_else(new));
            let is_unmoved = is_alike && before.get(root).is_some_and(|before| before.is_like(checkout));
            observer.is_source_stale |= !is_unmoved || !matches!(snapshot, Some(Ok(_)));
        }
        Ok(())
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("root", &self.root).finish_non_exhaustive()
    }
}

/// Returns a watcher, whose first scan has ended, of what `excludes` leave of a directory.
fn watch_only(dir: &Path, excludes: &[&str]) -> Result<Watcher> {
    let policy = excludes.iter().try_fold(Policy::new().builtin(false).gitignore(false), Policy::exclude)?;
    let mut watcher = Watcher::new(&Root::new(dir)?, &quiet_options().policy(policy))?;
    while !matches!(watcher.next_event()?, Event::Ready(_)) {}
    Ok(watcher)
}

/// Returns the paths that a watcher has to report now.
fn changed_paths(watcher: &mut Watcher) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    loop {
        match watcher.try_next_event() {
            Ok(Some(Event::Changes(view))) => paths.extend(view.changes().map(|change| change.path)),
            Ok(_) => return Ok(paths),
            Err(error) if error.kind() == ErrorKind::RootLost => {
                return Err(Error::new(
                    ErrorKind::RootLost,
                    "the repository was removed or moved; follow it at its new place",
                ));
            }
            Err(error) => return Err(error),
        }
    }
}
