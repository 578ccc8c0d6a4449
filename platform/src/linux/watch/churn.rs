//! Counting names that come and go in excluded trees, on queues of its own. Only directories are remembered.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, OFlags, RawDir, StatxFlags};
use treewake_engine::platform::{ChurnCounter, ChurnWork, Event, Fault, Hint, WatchId};

use super::mounts::MountTops;
use super::remote::remote_filesystem;
use super::watcher::Watcher;
use super::{KernelApi, Mask};
use crate::fs::root::{Progress, Root};
use crate::fs::stat::fault;
use crate::os::files::PASSAGE;
use crate::watch::WatchError;

/// After events, the queue is left to fill for this long. Reading in batches is most of what makes counting cheap.
const NAP: Duration = Duration::from_millis(10);
/// After losing track, the trees are walked anew this much later, when the burst may be over.
const REARM_DELAY: Duration = Duration::from_secs(1);
const BUFFERS_PER_STEP: usize = 32;
const DIRS_PER_STEP: usize = 16;
const MOST_PENDING: usize = 64 << 10;

type Path = Arc<[u8]>;

struct Pending {
    path: Path,
    counter: ChurnCounter,
    /// It was made while we counted, so what is in it has yet to be.
    is_new: bool,
}

pub(crate) struct ChurnWatcher {
    root: Arc<Root>,
    kernel_api: Option<KernelApi>,
    watcher: Watcher,
    tops: BTreeMap<Path, ChurnCounter>,
    dirs: BTreeMap<Path, WatchId>,
    /// By watch id.
    places: Vec<Option<(Path, ChurnCounter)>>,
    mount_tops: MountTops,
    pending: VecDeque<Pending>,
    is_complete: bool,
    /// It shrinks each time that source needs room.
    most: usize,
    nap_until: Option<Duration>,
    has_lost_track: bool,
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
            places: Vec::new(),
            mount_tops: MountTops::default(),
            pending: VecDeque::new(),
            is_complete: true,
            most: usize::MAX,
            nap_until: None,
            has_lost_track: false,
            rearm_at: None,
        }
    }

    pub(super) fn watches(&self) -> usize {
        self.watcher.watches()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.watcher.descriptors().filter(|_| self.nap_until.is_none())
    }

    pub(crate) fn start(&mut self, path: &[u8], counter: ChurnCounter, is_new: bool) {
        // A known top that turns out to be another directory is a new one too.
        let is_new = self.tops.insert(path.into(), counter.clone()).is_some() || is_new;
        self.pending.push_back(Pending { path: path.into(), counter, is_new });
    }

    pub(crate) fn end(&mut self, path: &[u8]) {
        // The removals that emptied it may still be queued.
        self.catch_up();
        self.tops.remove(path);
        self.forget(path);
        // If it was moved away, fanotify's marks went with it.
        self.watcher.shed_orphans(false);
    }

    pub(super) fn flush(&mut self) -> bool {
        self.catch_up();
        self.is_complete && !self.pending.iter().any(|pending| pending.is_new)
    }

    pub(super) fn lose_track(&mut self) {
        (self.is_complete, self.has_lost_track) = (false, true);
    }

    pub(super) fn look_at_mount_tops(&mut self) {
        if self.mount_tops.any_replaced(&self.watcher) {
            self.lose_track();
        }
    }

    /// Gives back every watch and queue, and later takes half as many. Returns false if it held none.
    pub(super) fn give_way(&mut self) -> bool {
        let holds_any = self.watcher.descriptors().next().is_some();
        if holds_any {
            self.most = self.watches() / 2;
            self.disarm();
            self.lose_track();
        }
        holds_any
    }

    fn disarm(&mut self) {
        (self.watcher, self.dirs, self.places) = (Watcher::new(self.kernel_api), BTreeMap::new(), Vec::new());
        self.pending = VecDeque::new();
    }

    /// With `room` for that many watches in all, it also places some.
    pub(super) fn work(&mut self, now: Duration, room: Option<usize>) -> ChurnWork {
        if self.nap_until.is_none_or(|until| until <= now) {
            self.nap_until = match (0..BUFFERS_PER_STEP).take_while(|_| self.drain()).count() {
                0 => None,
                BUFFERS_PER_STEP => Some(now),
                _ => Some(now + NAP),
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
                self.arm(&pending, room.min(self.most));
            }
        }
        ChurnWork {
            is_arming: !self.pending.is_empty(),
            deadline: self.nap_until.into_iter().chain(self.rearm_at).min(),
        }
    }

    fn catch_up(&mut self) {
        self.watcher.fence();
        while !self.watcher.fence_passed() && self.drain() {}
    }

    /// Counts one buffer of events. Returns whether there were any.
    fn drain(&mut self) -> bool {
        let (mut subdirs, mut is_lost) = (Vec::new(), false);
        let any = self.watcher.drain(|event| match event {
            Event::Watched(watch, name @ [_, ..], hint) => {
                let Some(Some((dir, counter))) = self.places.get(watch.0 as usize) else { return };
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
        if pending.is_new && self.pending.len() >= MOST_PENDING {
            self.lose_track()
        } else {
            self.pending.push_back(pending)
        }
    }

    /// Stops watching a directory and all below it.
    fn forget(&mut self, top: &[u8]) {
        let below = self.dirs.extract_if(child(top, b"")..[top, b"0"].concat().into(), |_, _| true).collect::<Vec<_>>();
        for (path, watch) in below.into_iter().chain(self.dirs.remove_entry(top)) {
            self.places[watch.0 as usize].take_if(|(place, _)| *place == path);
            self.release(watch, &path);
        }
    }

    fn release(&mut self, watch: WatchId, path: &[u8]) {
        self.watcher.unwatch(watch, &[self.root.path(), b"/", path], || self.root.open_inside(path, PASSAGE));
    }

    fn arm(&mut self, Pending { path, counter, is_new }: &Pending, most: usize) {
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
            let has_room = self.watches() < most;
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
        self.mount_tops.note(dir.as_fd(), &[self.root.path(), b"/", path]);
        self.dirs.insert(Arc::clone(path), watch);
        self.places.resize(self.places.len().max(watch.0 as usize + 1), None);
        self.places[watch.0 as usize] = Some((Arc::clone(path), counter.clone()));
        let is_empty = self.list(&dir, path, counter, *is_new);
        // Names may have come and gone in a new directory before its watch, unless it is just as it was made.
        self.is_complete &= remote_filesystem(dir.as_fd()).is_none() && (!is_new || (is_empty && is_untouched(&dir)));
        self.root.advance(Progress { dirs: 1, ..Progress::default() });
    }

    /// Queues the directories in one. Returns whether it was empty.
    fn list(&mut self, dir: &OwnedFd, path: &[u8], counter: &ChurnCounter, is_new: bool) -> bool {
        let (mut buffer, mut is_empty) = ([MaybeUninit::uninit(); 16 << 10], true);
        let mut entries = RawDir::new(dir, &mut buffer);
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry.inspect_err(|_| self.is_complete = false) else { break };
            let name = entry.file_name().to_bytes();
            if name == b"." || name == b".." {
                continue;
            }
            // One of an unknown kind is tried, and is found absent if it is no directory.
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

fn is_untouched(dir: &OwnedFd) -> bool {
    rustix::fs::statx(dir, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME | StatxFlags::MTIME).is_ok_and(|stat| {
        (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec) == (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec)
    })
}
