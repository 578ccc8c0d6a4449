//! A set of watches on one fanotify group and one inotify instance: placing them, removing them and draining them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::fs::CWD;
use rustix::fs::inotify::ReadFlags;
use rustix::io::Errno;
use treewake_engine::limits::EVENT_BUFFER;
use treewake_engine::platform::{Event, Hint, WatchId};

use super::queue::Queue;
use super::reach::{by_name, may_read, open_outside};
use super::table::Table;
use super::{KernelApi, Mask, fanotify, inotify};
use crate::fs::stat::fault;
use crate::watch::{Refusal, RefusalCause, Shortage, WatchError};

/// fanotify cannot remove the mark of a directory that moved away. When such marks have cost this many events, or are
/// this many and a quarter of all, every mark is dropped and placed again.
const ORPHAN_EVENTS: usize = 1024;
const ORPHAN_MARKS: usize = 64;

pub(super) struct Watcher {
    /// In order of preference.
    facilities: &'static [KernelApi],
    /// By facility. A queue is opened at its first use, so that one that is not needed is left to others.
    queues: [Option<Queue>; 2],
    table: Table,
    buffer: Box<[u8]>,
    orphan_events: usize,
    /// Events of marks that were removed may still be queued.
    removed_marks: bool,
    must_rewatch: bool,
}

impl Watcher {
    /// With `only`, the other facility is never used.
    pub(super) fn new(only: Option<KernelApi>) -> Self {
        Self {
            facilities: super::KERNEL_APIS.chunks(1).find(|one| Some(one[0]) == only).unwrap_or(super::KERNEL_APIS),
            queues: [None, None],
            table: Table::default(),
            buffer: vec![0; EVENT_BUFFER].into(),
            orphan_events: 0,
            removed_marks: false,
            must_rewatch: false,
        }
    }

    /// The least preferred facility that covers any source.
    pub(super) fn kernel_api(&self) -> Option<KernelApi> {
        self.facilities.iter().copied().rfind(|&kernel_api| self.table.covers_source_with(kernel_api))
    }

    pub(super) fn watches(&self) -> usize {
        self.table.len()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().flatten().map(Queue::as_fd)
    }

    /// Watches an open inode. `path` spells it out, for where there is no `/proc`. Without `has_room`, only an inode that
    /// is watched already succeeds.
    pub(super) fn place(
        &mut self,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
        has_room: bool,
    ) -> Result<WatchId, WatchError> {
        let mut refusals = ArrayVec::<_, 2>::new();
        for &kernel_api in self.facilities {
            let cause = match self.open_queue(kernel_api) {
                Err(cause) => cause,
                Ok(()) => match self.place_with(kernel_api, inode, mask, path, has_room) {
                    Ok(watch) => return Ok(watch),
                    Err(Errno::NOSPC) => RefusalCause::NoWatch,
                    // A security module can allow reading, and not watching.
                    Err(Errno::ACCESS) if may_read(inode, mask, path) => unsupported(Errno::ACCESS),
                    Err(errno @ (Errno::ACCESS | Errno::NOENT | Errno::NOMEM | Errno::IO | Errno::STALE)) => {
                        return Err(WatchError::Path(fault(errno)));
                    }
                    Err(errno) => unsupported(errno),
                },
            };
            refusals.push(Refusal { kernel_api, cause, held: self.table.count(kernel_api) });
        }
        Err(WatchError::Refused(Shortage::Kernel(refusals.to_vec())))
    }

    fn open_queue(&mut self, kernel_api: KernelApi) -> Result<(), RefusalCause> {
        let queue = &mut self.queues[kernel_api as usize];
        if queue.is_none() {
            let opened = match kernel_api {
                KernelApi::Fanotify => fanotify::open().map(|fd| Queue::new(fd, fanotify::HEADER)),
                _ => inotify::open().map(|fd| Queue::new(fd, inotify::HEADER)),
            };
            *queue = Some(opened.map_err(|errno| match errno {
                // The same number is given when it is our own descriptors that have run out.
                Errno::MFILE if open_outside(b"/", false).is_ok() => RefusalCause::NoQueue,
                _ => unsupported(errno),
            })?);
        }
        Ok(())
    }

    fn place_with(
        &mut self,
        kernel_api: KernelApi,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
        has_room: bool,
    ) -> Result<WatchId, Errno> {
        let queue = self.queue(kernel_api).ok_or(Errno::BADF)?;
        let is_source = mask == Mask::Source;
        match kernel_api {
            KernelApi::Fanotify => {
                let identity = fanotify::identify(inode)?;
                if !has_room && !self.table.is_in_kernel(&identity) {
                    return Err(Errno::NOSPC);
                }
                match mask.is_for_tree() {
                    true => fanotify::add(queue, inode, c".", mask)?,
                    false => by_name(inode, path, |name| fanotify::add(queue, CWD, name, mask))?,
                }
                Ok(self.table.hold(kernel_api, &identity, is_source))
            }
            _ => {
                let descriptor = by_name(inode, path, |name| inotify::add(queue, name, mask))?;
                // Only adding a watch tells whether there was one.
                if !has_room && !self.table.is_in_kernel(&descriptor.to_ne_bytes()) {
                    return rustix::fs::inotify::remove_watch(queue, descriptor).and(Err(Errno::NOSPC));
                }
                Ok(self.table.hold(kernel_api, &descriptor.to_ne_bytes(), is_source))
            }
        }
    }

    /// The watch that is held on what is now at an absolute path, if the kernel still has it.
    pub(super) fn watch_at(&self, path: &[u8]) -> Option<WatchId> {
        let inode = open_outside(path, true).ok()?;
        let [group, instance] = [KernelApi::Fanotify, KernelApi::Inotify].map(|kernel_api| self.queue(kernel_api));
        let marked =
            group.filter(|&group| by_name(inode.as_fd(), &[path], |name| fanotify::check_mark(group, name)).is_ok());
        let marked = marked.and_then(|_| self.table.find(&fanotify::identify(inode.as_fd()).ok()?));
        let watched = || {
            let descriptor =
                by_name(inode.as_fd(), &[path], |name| inotify::descriptor_of(instance.ok_or(Errno::BADF)?, name))
                    .ok()?;
            let watch = self.table.find(&descriptor.to_ne_bytes());
            if watch.is_none() {
                let _ = rustix::fs::inotify::remove_watch(instance?, descriptor);
            }
            watch
        };
        marked.filter(|&watch| self.table.is_held(watch)).or_else(watched)
    }

    fn queue(&self, kernel_api: KernelApi) -> Option<BorrowedFd<'_>> {
        self.queues[kernel_api as usize].as_ref().map(Queue::as_fd)
    }

    /// `reopen` opens what is now where the inode was last seen, which `path` spells out.
    pub(super) fn unwatch(&mut self, id: WatchId, path: &[&[u8]], reopen: impl FnOnce() -> Result<OwnedFd, Errno>) {
        if !self.table.release(id) {
            return;
        }
        let watch = self.table.get(id);
        let Some(queue) = self.queue(watch.kernel_api) else { return };
        let is_removed = match watch.kernel_api {
            KernelApi::Inotify | KernelApi::Fsevents => {
                // It fails only if the kernel has dropped the watch by itself.
                let descriptor = watch.key.first_chunk().copied().map_or(-1, i32::from_ne_bytes);
                let _ = rustix::fs::inotify::remove_watch(queue, descriptor);
                true
            }
            KernelApi::Fanotify => {
                let is_same =
                    |inode: &OwnedFd| fanotify::identify(inode.as_fd()).is_ok_and(|found| *found == *watch.key);
                let remove =
                    |inode: OwnedFd| by_name(inode.as_fd(), path, |name| fanotify::remove(queue, CWD, name)).is_ok();
                reopen().ok().filter(is_same).is_some_and(remove)
            }
        };
        if is_removed {
            self.removed_marks = true;
            self.table.ended(id);
        }
    }

    /// Call between rounds: in the middle of one, a renamed directory's marks are orphans only for a moment.
    pub(super) fn shed_orphans(&mut self, is_short: bool) {
        if self.table.orphans() >= if is_short { 1 } else { ORPHAN_MARKS.max(self.watches() / 4) } {
            self.drop_all_marks();
        }
    }

    pub(super) fn drop_all_marks(&mut self) {
        self.orphan_events = 0;
        if self.queue(KernelApi::Fanotify).is_some_and(|group| fanotify::remove_all(group).is_ok()) {
            self.table.all_ended(KernelApi::Fanotify);
            (self.removed_marks, self.must_rewatch) = (true, true);
        }
    }

    pub(super) fn drain(&mut self, mut sink: impl FnMut(Event<'_>)) -> bool {
        let more = self.drain_fanotify(&mut sink) | self.drain_inotify(&mut sink);
        if self.orphan_events >= ORPHAN_EVENTS {
            self.drop_all_marks();
        }
        if std::mem::take(&mut self.must_rewatch) {
            sink(Event::Rewatch);
        }
        more
    }

    fn drain_fanotify(&mut self, sink: &mut impl FnMut(Event<'_>)) -> bool {
        let Some(queue) = &mut self.queues[KernelApi::Fanotify as usize] else { return false };
        let Ok(bytes) = queue.read(&mut self.buffer).inspect_err(|_| sink(Event::Overflow)) else { return false };
        self.removed_marks &= !bytes.is_empty();
        for record in fanotify::parse(bytes) {
            queue.took_event();
            let Some(record) = record.ok().filter(|record| !record.is_overflow()) else {
                sink(Event::Overflow);
                continue;
            };
            let [dir, file] = [record.dir, record.file].map(|identity| self.table.find(identity?));
            for (watch, name) in [(dir, record.name), (file, b"")] {
                let Some(watch) = watch else { continue };
                match self.table.is_held(watch) {
                    true => sink(Event::Watched(watch, name, record.hint())),
                    false => self.orphan_events += usize::from(!record.ends_mark()),
                }
                if name.is_empty() && record.ends_mark() {
                    self.table.ended(watch);
                }
            }
            match (dir.or(file), record.name) {
                (Some(_), _) => {}
                (None, b"") => sink(Event::Unplaced),
                // A mark that we cannot place must not pass in silence. The rescan learns its identity anew.
                (None, _) if !self.removed_marks && record.hint().intersects(Hint::CREATED | Hint::REMOVED) => {
                    sink(Event::Overflow);
                }
                (None, _) => {}
            }
        }
        !bytes.is_empty()
    }

    fn drain_inotify(&mut self, sink: &mut impl FnMut(Event<'_>)) -> bool {
        let Some(queue) = &mut self.queues[KernelApi::Inotify as usize] else { return false };
        let Ok(bytes) = queue.read(&mut self.buffer).inspect_err(|_| sink(Event::Overflow)) else { return false };
        for record in inotify::parse(bytes) {
            queue.took_event();
            let Some(record) = record.ok().filter(|record| !record.flags.contains(ReadFlags::QUEUE_OVERFLOW)) else {
                sink(Event::Overflow);
                continue;
            };
            if let Some(watch) = self.table.find(&record.descriptor.to_ne_bytes()) {
                sink(Event::Watched(watch, record.name, record.hint()));
                if record.flags.contains(ReadFlags::IGNORED) {
                    self.table.ended(watch);
                }
            }
        }
        !bytes.is_empty()
    }

    pub(super) fn fence(&mut self) {
        self.queues.iter_mut().flatten().for_each(Queue::fence);
    }

    pub(super) fn fence_passed(&self) -> bool {
        self.queues.iter().flatten().all(Queue::fence_passed)
    }
}

fn unsupported(errno: Errno) -> RefusalCause {
    RefusalCause::Unsupported(Some(errno.raw_os_error()))
}
