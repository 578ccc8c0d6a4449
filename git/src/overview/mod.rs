//! The overview of all worktrees of a repository.
//!
//! Git lists the worktrees (`listing`). The disk of each is put into a private index (`work`), and that is compared with its
//! merge base (`ancestry`, `snapshot`). Paths that two have changed are narrowed to real overlaps (`overlaps`), and git tries
//! their merges (`merges`) on private commits (`commit`). Each result is cached with all that it depends on (`cache`), and a
//! helper vouches for the disk, so that git is asked only about what has changed.

mod ancestry;
mod cache;
mod commit;
mod drivers;
mod edits;
mod follow;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod git_files;
mod listing;
mod merges;
mod model;
mod observer;
mod overlaps;
mod parallel;
mod snapshot;
mod stamps;
mod work;

use std::ffi::OsString;

use treewake::internal::statuses;
use treewake::{Result, Root, StateHome, Status, Worktree};

use self::cache::Cache;
pub use self::follow::Follower;
use self::listing::{Checkout, Listing};
pub use self::model::{ChangedFile, Overlap, OverlapPath, Overview, WorktreeSummary};
use self::snapshot::Snapshot;

/// The options of [`overview`] and of a [`Follower`].
#[derive(Clone, Debug, Default)]
pub struct OverviewOptions {
    against: Option<OsString>,
    home: Option<StateHome>,
}

impl OverviewOptions {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the revision that the worktrees are compared with. By default that is the main worktree's branch, or `HEAD` in a
    /// bare repository.
    #[must_use]
    pub fn against(self, revision: impl Into<OsString>) -> Self {
        Self { against: Some(revision.into()), ..self }
    }

    /// Sets the folder that has the helpers' state, and keeps the cache.
    #[must_use]
    pub fn state_home(self, home: StateHome) -> Self {
        Self { home: Some(home), ..self }
    }

    fn home(&self) -> Option<StateHome> {
        self.home.clone().or_else(|| StateHome::from_env().ok())
    }

    fn worktree(&self, checkout: &Checkout) -> Worktree {
        let worktree = Worktree::new(checkout.root.clone());
        self.home.iter().cloned().fold(worktree, Worktree::state_home)
    }
}

/// Returns what each worktree of the repository at `root` has done, and where two collide.
///
/// A worktree that has a helper is worked out again only if its source, its `HEAD`, its index, the revision that it is
/// compared with, or another file that git sees has changed. One without a helper costs a `git status` each time.
pub fn overview(root: &Root, options: &OverviewOptions) -> Result<Overview> {
    let listing = Listing::read(root, options.against.as_deref())?;
    // Otherwise each call to a helper would look for the state directory again.
    let options = OverviewOptions { home: options.home(), ..options.clone() };
    let cache = Cache::open(options.home.as_ref(), &listing)?;
    let worktrees: Vec<_> = listing.checkouts.iter().map(|checkout| options.worktree(checkout)).collect();
    let statuses: Vec<_> = statuses(&worktrees)?.into_iter().map(Result::ok).collect();
    let work_out = || {
        let each = listing.checkouts.iter().zip(&worktrees).zip(&statuses);
        let snapshots = parallel::map(each, |((checkout, worktree), status)| {
            let is_served = status.as_ref().is_some_and(|status| status.health.is_serving());
            let look = &mut |since| if is_served { worktree.touched(since) } else { None };
            Snapshot::refresh(&listing, checkout, &cache, look)
        });
        assemble(&listing, &cache, statuses.iter().map(Option::as_ref).zip(&snapshots).collect())
    };
    with_one_retry(work_out)
}

/// An overview, and whether it lacks a verdict only because a private index could not be committed.
struct Attempt {
    overview: Overview,
    has_lost_index: bool,
}

/// Works out an overview, and once more if that has lost a private index, which is then made anew.
fn with_one_retry(mut work_out: impl FnMut() -> Result<Attempt>) -> Result<Overview> {
    let first = work_out()?;
    Ok(if first.has_lost_index { work_out()?.overview } else { first.overview })
}

/// Makes the overview from each checkout's status and snapshot.
fn assemble(listing: &Listing, cache: &Cache, parts: Vec<(Option<&Status>, &Result<Snapshot>)>) -> Result<Attempt> {
    let mut worktrees = Vec::new();
    let mut readable = Vec::new();
    for (checkout, (status, snapshot)) in listing.checkouts.iter().zip(parts) {
        worktrees.push(WorktreeSummary::new(checkout, status, snapshot));
        readable.extend(snapshot.iter().map(|snapshot| (checkout, snapshot)));
    }
    let overlaps = overlaps::find(listing, cache, &readable)?;
    let has_lost_index = overlaps.iter().flat_map(|overlap| &overlap.paths).any(|path| path.conflict.is_none())
        && readable.iter().any(|(checkout, snapshot)| !snapshot.is_intact(&cache.store_of(checkout)));
    Ok(Attempt { overview: Overview { against: listing.against.clone(), worktrees, overlaps }, has_lost_index })
}
