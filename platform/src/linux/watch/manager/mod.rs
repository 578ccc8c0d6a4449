//! Deciding which directories get a watch: source comes before everything else, within the user's cap, and whatever is
//! left is polled.

mod mounted;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use treewake_engine::Error;
use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, ChurnWork, Event, Fault, Hint, Interest, Place, WatchFault, WatchHints, WatchId,
    WatchMode,
};

use super::churn::ChurnWatcher;
use super::lookup::open_outside;
use super::mounts::{Location, MountTops, Mounts};
use super::remote::Filesystem;
use super::watcher::Watcher;
use super::{KernelApi, Mask};
use crate::fs::root::{LISTING, Root};
use crate::fs::stat::{fault, transient};
use crate::ipc::wait::{PollFor, PollRequest, Poller};
use crate::os::files::LOOKUP_ONLY;
use crate::watch::{Shortage, WatchError, WatchOptions};

/// All the kernel watches of one root.
pub(crate) struct WatchManager {
    root: Arc<Root>,
    options: WatchOptions,
    /// The watches on source directories, and the auxiliary ones.
    source: Watcher,
    /// The watches on excluded trees. They are set up when the first such tree is named.
    churn: Option<ChurnWatcher>,
    /// The mount table, unless there is no `/proc`.
    mounts: Option<Mounts>,
    mount_tops: MountTops,
    /// The watches on files that are mount points, by their paths inside the root.
    mounted_files: BTreeMap<Vec<u8>, WatchId>,
    /// Whether the mounts have changed, which the next drain must report.
    mounts_changed: bool,
    /// Why the last directory that got no watch got none.
    shortage: Option<Shortage>,
    /// Whether the budget ran out in this round. The next round asks again, so that watches that have become free are
    /// used.
    is_budget_spent: bool,
    /// Whether no source directory has asked for a watch yet.
    is_first: bool,
    /// The directory that was watched last, open for its job. It is never the root.
    open_dir: Option<OwnedFd>,
    open_dir_path: Vec<u8>,
    /// The device of the last source directory in this sweep, and what is known of its filesystem.
    last_filesystem: Option<(u64, Filesystem)>,
}

impl WatchManager {
    pub(crate) fn new(root: &Arc<Root>, options: WatchOptions) -> Self {
        let (source, mounts) = (Watcher::new(options.kernel_api), Mounts::open(root.path()));
        Self {
            root: Arc::clone(root),
            options,
            source,
            churn: None,
            mounts,
            mount_tops: MountTops::default(),
            mounted_files: BTreeMap::new(),
            mounts_changed: false,
            shortage: None,
            is_budget_spent: false,
            is_first: true,
            open_dir: None,
            open_dir_path: Vec::new(),
            last_filesystem: None,
        }
    }

    /// Returns the least preferred API that watches any source directory.
    pub(crate) fn kernel_api(&self) -> Option<KernelApi> {
        self.source.kernel_api()
    }

    /// Returns the number of watches held, those on excluded trees included.
    pub(crate) fn watches(&self) -> usize {
        self.source.watches() + self.churn.as_ref().map_or(0, ChurnWatcher::watches)
    }

    pub(crate) fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    /// Returns what a wait for this root's events must include.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollRequest<'_>> {
        let queues = self.source.descriptors().chain(self.churn.iter().flat_map(ChurnWatcher::descriptors));
        queues.map(|fd| (fd, PollFor::Input)).chain(self.mounts.as_ref().map(Mounts::descriptor))
    }

    /// Creates a poller over the queues of source events.
    pub(crate) fn event_poller(&self) -> io::Result<Poller> {
        let poller = Poller::new()?;
        for queue in self.source.descriptors() {
            poller.set(queue, 0, PollFor::Input)?;
        }
        Ok(poller)
    }

    /// Watches a source directory, or says that it must be polled.
    pub(crate) fn watch(&mut self, path: &[u8], hints: WatchHints) -> Result<WatchMode, WatchFault> {
        self.open_dir = None;
        if self.is_budget_spent && !hints.was_watched {
            return Ok(WatchMode::Poll);
        }
        let root = Arc::clone(&self.root);
        let is_first = std::mem::take(&mut self.is_first);
        // The root's first listing waits for git, and a directory that cannot be listed may still be polled.
        let flags = if hints.expects_names { LOOKUP_ONLY } else { LISTING };
        let for_job = if path.is_empty() { None } else { root.open_inside(path, flags).ok() };
        let suits_job = for_job.is_some();
        let opened = for_job.map_or_else(|| root.open_inside(path, LOOKUP_ONLY), Ok);
        let dir = opened.map_err(|errno| WatchFault::Path(fault(errno)))?;
        let (location, full_path) = (Location::of(dir.as_fd()), [root.path(), b"/", path]);
        let filesystem = self.filesystem_at(dir.as_fd(), location);
        let placed = self.watch_mounted_files(path);
        let shortage = match placed.and_then(|()| self.place_on(filesystem, dir.as_fd(), Mask::Source, &full_path)) {
            Ok(watch) => {
                self.mount_tops.note(location, &full_path);
                path.clone_into(&mut self.open_dir_path);
                self.open_dir = suits_job.then_some(dir);
                return Ok(WatchMode::Watch(watch));
            }
            Err(WatchError::Path(fault)) => return Err(WatchFault::Path(fault)),
            Err(WatchError::Refused(shortage)) => shortage,
        };
        // If a backend that the user named gives not even the first watch, it would not be used at all.
        let is_unused = self.options.kernel_api.is_some() && is_first && !matches!(shortage, Shortage::Cap(_));
        if is_unused || !self.options.may_poll {
            self.shortage = Some(shortage);
            return Err(WatchFault::Fatal(Error::NoWatch));
        }
        if matches!(shortage, Shortage::Remote(_)) {
            root.note_remote();
        }
        self.is_budget_spent |= shortage.is_budget();
        self.shortage = Some(shortage);
        Ok(WatchMode::Poll)
    }

    /// Hands over the directory at `path`, open for its job, if that was the last to be watched.
    pub(crate) fn take_open_dir(&mut self, path: &[u8]) -> Option<OwnedFd> {
        self.open_dir.take().filter(|_| self.open_dir_path == path)
    }

    /// Returns the filesystem of a source directory, which is nearly always that of the one before.
    fn filesystem_at(&mut self, dir: BorrowedFd<'_>, location: Location) -> Filesystem {
        // A new mount can have the device number of one that has gone.
        let is_same = |&(device, _): &(u64, _)| location.device == Some(device) && !location.is_mount_top;
        let filesystem = self.last_filesystem.filter(is_same).map_or_else(|| Filesystem::of(dir), |(_, known)| known);
        self.last_filesystem = location.device.zip(Some(filesystem).filter(|filesystem| filesystem.id.is_some()));
        filesystem
    }

    /// Places an auxiliary watch. `None` means that the path must be polled.
    pub(crate) fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        if self.is_budget_spent {
            return Ok(None);
        }
        let inode = open_outside(path, interest == Interest::Link).map_err(fault)?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&inode).map_err(transient)?.st_mode);
        let mask = match (interest, kind) {
            (Interest::Itself | Interest::Link, FileType::RegularFile | FileType::Symlink) => Mask::File,
            // A device, such as a null one named as the excludes file, is written to by everyone.
            (Interest::Itself | Interest::Link, _) => Mask::Departure,
            (Interest::Arrivals, FileType::Directory) => Mask::Arrivals,
            (Interest::Removals, FileType::Directory) => Mask::Removals,
            _ => return Err(Fault::Absent),
        };
        match self.place(inode.as_fd(), mask, &[path]) {
            Ok(watch) => Ok(Some(watch)),
            Err(WatchError::Path(fault)) => Err(fault),
            Err(WatchError::Refused(_)) => Ok(None),
        }
    }

    /// Watches an open inode. If the budget is short, the watches on excluded trees are given up for it.
    fn place(&mut self, inode: BorrowedFd<'_>, mask: Mask, path: &[&[u8]]) -> Result<WatchId, WatchError> {
        self.place_on(Filesystem::of(inode), inode, mask, path)
    }

    /// Does what [`Self::place`] does, for an inode whose filesystem is known.
    fn place_on(
        &mut self,
        filesystem: Filesystem,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
    ) -> Result<WatchId, WatchError> {
        if let Some(kind) = filesystem.remote {
            return Err(WatchError::Refused(Shortage::Remote(kind)));
        }
        loop {
            let has_room = self.watches() < self.options.max_watches;
            match self.source.place_on(filesystem.id, inode, mask, path, has_room) {
                Err(WatchError::Refused(shortage))
                    if shortage.is_budget() && self.churn.as_mut().is_some_and(ChurnWatcher::yield_to_source) => {}
                Err(WatchError::Refused(_)) if !has_room => {
                    return Err(WatchError::Refused(Shortage::Cap(self.options.max_watches)));
                }
                placed => return placed,
            }
        }
    }

    /// Releases a watch whose inode was `last_seen` at that place.
    pub(crate) fn unwatch(&mut self, id: WatchId, last_seen: Place<'_>) {
        let (root, before) = (&self.root, self.source.watches());
        match last_seen {
            Place::Inside(path) => {
                self.source.unwatch(id, &[root.path(), b"/", path], || root.open_inside(path, LOOKUP_ONLY))
            }
            Place::Outside(path) => self.source.unwatch(id, &[path], || open_outside(path, false)),
            Place::OutsideLink(path) => self.source.unwatch(id, &[path], || open_outside(path, true)),
        }
        self.is_budget_spent &= self.source.watches() == before;
        if let Place::Inside(dir) = last_seen {
            self.follow_mounted_files(dir);
        }
    }

    /// Tidies up after a sweep, and lets the next one ask for watches again.
    pub(crate) fn rest(&mut self) {
        self.last_filesystem = None;
        self.source.shed_orphans(std::mem::take(&mut self.is_budget_spent));
    }

    /// Passes one buffer of events from each source queue to `sink`. Returns whether more may be queued.
    pub(crate) fn drain(&mut self, mut sink: impl FnMut(Event<'_>)) -> bool {
        if std::mem::take(&mut self.mounts_changed) {
            self.last_filesystem = None;
            sink(Event::Rewatch);
        }
        self.source.drain(|event| {
            sink(event);
            for path in mounted::files_named_by(&self.mounted_files, event) {
                sink(Event::Path(path, Hint::FILE));
            }
        })
    }

    /// Records how much is queued now, and checks for mounts that have come or gone.
    pub(crate) fn fence(&mut self) {
        if self.mounts.as_ref().is_some_and(Mounts::take_notice) {
            self.refresh_mounts();
        }
        self.source.fence();
    }

    pub(crate) fn fence_passed(&self) -> bool {
        self.source.fence_passed() && !self.mounts_changed
    }

    fn churn_watcher(&mut self) -> &mut ChurnWatcher {
        self.churn.get_or_insert_with(|| ChurnWatcher::new(&self.root, self.options.kernel_api))
    }

    /// Counts the queued events of excluded trees, and returns whether every name so far has been counted.
    pub(crate) fn flush_churn(&mut self) -> bool {
        self.churn_watcher().flush()
    }
}

impl ChurnWatches for WatchManager {
    fn start_counting(&mut self, path: &[u8], counter: ChurnCounter, is_new: bool) {
        self.churn_watcher().start(path, counter, is_new);
    }

    fn stop_counting(&mut self, path: &[u8]) {
        self.churn_watcher().end(path);
    }

    fn count_churn(&mut self, now: Duration, may_arm: bool) -> ChurnWork {
        let room = may_arm.then(|| self.options.max_watches.saturating_sub(self.source.watches()));
        self.churn.as_mut().map(|churn| churn.work(now, room)).unwrap_or_default()
    }
}
