//! Counting the names that come and go in excluded trees, on kernel queues apart from source's. Only directories are
//! remembered.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, OFlags, RawDir, StatxFlags};
use treewake_engine::platform::{ChurnCounter, ChurnWork, Event, Fault, Hint, WatchId};

use super::mounts::{Location, MountTops};
use super::remote::remote_filesystem;
use super::watcher::Watcher;
use super::{KernelApi, Mask};
use crate::fs::root::{Progress, Root};
use crate::fs::stat::fault;
use crate::os::files::LOOKUP_ONLY;
use crate::watch::WatchError;

/// How long the queue is left to fill after events. Reading in batches is most of what makes counting cheap.
const COALESCE_TIME: Duration = Duration::from_millis(10);
/// How long after events were lost the trees are walked anew. The burst may be over by then.
const REARM_DELAY: Duration = Duration::from_secs(1);
/// The most buffers of events that one step reads.
const BUFFERS_PER_STEP: usize = 32;
/// The most directories that one step watches and lists.
const DIRS_PER_STEP: usize = 16;
/// The most new directories that wait for a watch. Beyond this, the trees are walked anew instead.
const MAX_PENDING: usize = 64 << 10;

/// A path relative to the root.
type Path = Arc<[u8]>;

/// A directory that waits for its watch.
struct Pending {
    path: Path,
    counter: ChurnCounter,
    /// Whether the directory was made during the counting, so that the names in it have yet to be counted.
    is_new: bool,
}

/// The watches on excluded trees, and the counters that their events go to.
pub(crate) struct ChurnWatcher {
    root: Arc<Root>,
    kernel_api: Option<KernelApi>,
    watcher: Watcher,
    /// The top directory of each excluded tree.
    tops: BTreeMap<Path, ChurnCounter>,
    /// Every watched directory.
    dirs: BTreeMap<Path, WatchId>,
    /// The path and the counter of each watched directory, indexed by watch id.
    by_watch: Vec<Option<(Path, ChurnCounter)>>,
    mount_tops: MountTops,
    pending: VecDeque<Pending>,
    /// Whether every name so far has been counted.
    is_complete: bool,
    /// The most watches to hold. It shrinks each time that source needs room.
    max_watches: usize,
    /// While the queue is being left to fill, the time at which it is read next.
    coalesce_until: Option<Duration>,
    /// Whether events or watches have been lost since the last step.
    has_lost_track: bool,
    /// When all watches are to be placed anew.
    rearm_at: Option<Duration>,
}

fn child(dir: &[u8], name: &[u8]) -> Path {
    [dir, b"/", name].concat().into()
}

impl ChurnWatcher {
    pub(super) fn new(root: &Arc<Root>, kernel_api: Option<KernelApi>) -> Self {
        Self {
            root: Arc::clone(root),
            kernel_api,
            watcher: Watcher::new(kernel_api),
            tops: BTreeMap::new(),
            dirs: BTreeMap::new(),
            by_watch: Vec::new(),
            mount_tops: MountTops::default(),
            pending: VecDeque::new(),
            is_complete: true,
            max_watches: usize::MAX,
            coalesce_until: None,
            has_lost_track: false,
            rearm_at: None,
        }
    }

    pub(super) fn watches(&self) -> usize {
        self.watcher.watches()
    }

    /// Returns the queues to wait on. There are none while they are being left to fill.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let watcher = if self.coalesce_until.is_some() { None } else { Some(&self.watcher) };
        watcher.into_iter().flat_map(Watcher::descriptors)
    }

    /// Starts counting in the excluded tree at `path`.
    pub(crate) fn start(&mut self, path: &[u8], counter: ChurnCounter, is_new: bool) {
        // If the tree is known already, another directory has taken its place, and that one is new.
        let is_new = self.tops.insert(path.into(), counter.clone()).is_some() || is_new;
        self.pending.push_back(Pending { path: path.into(), counter, is_new });
    }

    /// Stops counting in the excluded tree at `path`.
    pub(crate) fn end(&mut self, path: &[u8]) {
        // The removals that emptied the tree may still be queued.
        self.catch_up();
        self.tops.remove(path);
        self.forget(path);
        // If the tree was moved away, fanotify's marks went with it.
        self.watcher.shed_orphans(false);
    }

    /// Counts the queued events, and returns whether every name so far has been counted.
    pub(super) fn flush(&mut self) -> bool {
        self.catch_up();
        self.is_complete && !self.pending.iter().any(|pending| pending.is_new)
    }

    /// Marks the counts as incomplete, and schedules a new walk of the trees.
    pub(super) fn lose_track(&mut self) {
        self.is_complete = false;
        self.has_lost_track = true;
    }

    /// Checks whether a watched mount has been replaced.
    pub(super) fn check_mount_tops(&mut self) {
        if self.mount_tops.any_replaced(&self.watcher) {
            self.lose_track();
        }
    }

    /// Releases every watch and queue for source's sake, and later takes half as many. Returns false if none was held.
    pub(super) fn yield_to_source(&mut self) -> bool {
        let holds_any = self.watcher.descriptors().next().is_some();
        if holds_any {
            self.max_watches = self.watches() / 2;
            self.disarm();
            self.lose_track();
        }
        holds_any
    }

    /// Drops every watch and queue.
    fn disarm(&mut self) {
        self.watcher = Watcher::new(self.kernel_api);
        self.dirs = BTreeMap::new();
        self.by_watch = Vec::new();
        self.pending = VecDeque::new();
    }

    /// Counts a bounded number of events. With `room`, the most watches to hold in all, it also places some watches.
    pub(super) fn work(&mut self, now: Duration, room: Option<usize>) -> ChurnWork {
        if self.coalesce_until.is_none_or(|until| until <= now) {
            self.coalesce_until = match (0..BUFFERS_PER_STEP).take_while(|_| self.drain()).count() {
                0 => None,
                BUFFERS_PER_STEP => Some(now),
                _ => Some(now + COALESCE_TIME),
            };
        }
        if std::mem::take(&mut self.has_lost_track) {
            self.rearm_at.get_or_insert(now + REARM_DELAY);
        }
        if let Some(room) = room {
            if self.rearm_at.take_if(|at| *at <= now).is_some() {
                self.disarm();
                self.pending.extend(self.tops.iter().map(|(path, counter)| Pending {
                    path: Arc::clone(path),
                    counter: counter.clone(),
                    is_new: false,
                }));
            }
            for _ in 0..DIRS_PER_STEP {
                let Some(pending) = self.pending.pop_front() else { break };
                self.arm(&pending, room.min(self.max_watches));
            }
        }
        ChurnWork {
            is_arming: !self.pending.is_empty(),
            deadline: self.coalesce_until.into_iter().chain(self.rearm_at).min(),
        }
    }

    /// Counts every event that is queued now.
    fn catch_up(&mut self) {
        self.watcher.fence();
        while !self.watcher.fence_passed() && self.drain() {}
    }

    /// Counts one buffer of events. Returns whether there were any.
    fn drain(&mut self) -> bool {
        let (mut subdirs, mut is_lost) = (Vec::new(), false);
        let any = self.watcher.drain(|event| match event {
            Event::Watched(watch, name @ [_, ..], hint) => {
                let Some(Some((dir, counter))) = self.by_watch.get(watch.0 as usize) else { return };
                counter.count(name, hint);
                if hint.contains(Hint::DIRECTORY)
                    && let Some(counter) = counter.subdirectory(name)
                {
                    subdirs.push((child(dir, name), counter, hint));
                }
            }
            Event::Overflow | Event::Rewatch => is_lost = true,
            _ => {}
        });
        for (path, counter, hint) in subdirs {
            if hint.contains(Hint::REMOVED) {
                self.forget(&path);
            }
            if hint.contains(Hint::CREATED) {
                self.enqueue(Pending { path, counter, is_new: true });
            }
        }
        if is_lost {
            self.lose_track();
        }
        any
    }

    fn enqueue(&mut self, pending: Pending) {
        if pending.is_new && self.pending.len() >= MAX_PENDING {
            self.lose_track()
        } else {
            self.pending.push_back(pending)
        }
    }

    /// Stops watching a directory and everything below it.
    fn forget(&mut self, top: &[u8]) {
        let below = self.dirs.extract_if(child(top, b"")..[top, b"0"].concat().into(), |_, _| true).collect::<Vec<_>>();
        for (path, watch) in below.into_iter().chain(self.dirs.remove_entry(top)) {
            self.by_watch[watch.0 as usize].take_if(|(place, _)| *place == path);
            self.release(watch, &path);
        }
    }

    fn release(&mut self, watch: WatchId, path: &[u8]) {
        self.watcher.unwatch(watch, &[self.root.path(), b"/", path], || self.root.open_inside(path, LOOKUP_ONLY));
    }

    /// Watches one pending directory and lists it, unless its tree is no longer counted.
    fn arm(&mut self, Pending { path, counter, is_new }: &Pending, max_watches: usize) {
        let mut ancestors = memchr::memchr_iter(b'/', path).chain([path.len()]).map(|end| &path[..end]);
        if !ancestors.any(|ancestor| self.tops.contains_key(ancestor)) {
            self.is_complete &= !is_new;
            return;
        }
        let opened = self
            .root
            .open_inside(path, OFlags::RDONLY | OFlags::DIRECTORY)
            .map_err(|errno| WatchError::Path(fault(errno)));
        let placed = opened.and_then(|dir| {
            let has_room = self.watches() < max_watches;
            Ok((self.watcher.place(dir.as_fd(), Mask::Names, &[self.root.path(), b"/", path], has_room)?, dir))
        });
        let (watch, dir) = match placed {
            Ok(placed) => placed,
            Err(miss) => {
                self.is_complete &= !is_new && matches!(miss, WatchError::Path(Fault::Absent));
                if matches!(miss, WatchError::Refused(_)) {
                    self.pending.clear();
                }
                return;
            }
        };
        if self.dirs.get(path) == Some(&watch) {
            return self.release(watch, path);
        }
        self.forget(path);
        self.mount_tops.note(Location::of(dir.as_fd()), &[self.root.path(), b"/", path]);
        self.dirs.insert(Arc::clone(path), watch);
        self.by_watch.resize(self.by_watch.len().max(watch.0 as usize + 1), None);
        self.by_watch[watch.0 as usize] = Some((Arc::clone(path), counter.clone()));
        let is_empty = self.list(&dir, path, counter, *is_new);
        // Names may have come and gone in a new directory before its watch, unless it is just as it was made.
        self.is_complete &= remote_filesystem(dir.as_fd()).is_none() && (!is_new || (is_empty && is_untouched(&dir)));
        self.root.advance(Progress { dirs: 1, ..Progress::default() });
    }

    /// Queues the subdirectories of `dir`, and counts its names if it is new. Returns whether it was empty.
    fn list(&mut self, dir: &OwnedFd, path: &[u8], counter: &ChurnCounter, is_new: bool) -> bool {
        let (mut buffer, mut is_empty) = ([MaybeUninit::uninit(); 16 << 10], true);
        let mut entries = RawDir::new(dir, &mut buffer);
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry else {
                self.is_complete = false;
                break;
            };
            let name = entry.file_name().to_bytes();
            if name == b"." || name == b".." {
                continue;
            }
            // An entry of an unknown type is tried, and is found absent if it is not a directory.
            let may_be_dir = matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            is_empty = false;
            if is_new {
                counter.count(name, Hint::CREATED | if may_be_dir { Hint::DIRECTORY } else { Hint::FILE });
            }
            if may_be_dir && let Some(counter) = counter.subdirectory(name) {
                self.enqueue(Pending { path: child(path, name), counter, is_new });
            }
        }
        is_empty
    }
}

/// Returns whether a directory has not been modified since it was made.
fn is_untouched(dir: &OwnedFd) -> bool {
    rustix::fs::statx(dir, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME | StatxFlags::MTIME).is_ok_and(|stat| {
        (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec) == (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec)
    })
}
