//! A set of watches on one fanotify group and one inotify instance: placing them, removing them and draining their
//! events.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::fs::CWD;
use rustix::fs::inotify::ReadFlags;
use rustix::io::Errno;
use treewake_engine::limits::EVENT_BUFFER;
use treewake_engine::platform::{Event, Hint, WatchId};

use super::lookup::{by_name, may_read, open_outside};
use super::queue::Queue;
use super::table::Table;
use super::{KernelApi, Mask, fanotify, inotify};
use crate::fs::stat::fault;
use crate::watch::{Refusal, RefusalCause, Shortage, WatchError};

/// fanotify cannot remove the mark of a directory that has moved away. Once such orphans have caused this many events,
/// every mark is dropped and placed again.
const ORPHAN_EVENTS: usize = 1024;
/// The same is done once there are this many orphans, if they are also a quarter of all watches.
const ORPHAN_MARKS: usize = 64;

/// A set of kernel watches, and the queues that their events arrive on.
pub(super) struct Watcher {
    /// The APIs that may be used, in order of preference.
    kernel_apis: &'static [KernelApi],
    /// The queue of each API. It is opened at its first use, so that one that is not needed is left to other programs.
    queues: [Option<Queue>; 2],
    table: Table,
    buffer: Box<[u8]>,
    /// The number of events that orphaned marks have caused.
    orphan_events: usize,
    /// Whether events of marks that were removed may still be queued.
    removed_marks: bool,
    /// Whether all marks were dropped, which the next drain must report.
    must_rewatch: bool,
}

impl Watcher {
    /// Creates an empty set. With `only`, no other kernel API is used.
    pub(super) fn new(only: Option<KernelApi>) -> Self {
        Self {
            kernel_apis: super::KERNEL_APIS.chunks(1).find(|one| Some(one[0]) == only).unwrap_or(super::KERNEL_APIS),
            queues: [None, None],
            table: Table::default(),
            buffer: vec![0; EVENT_BUFFER].into(),
            orphan_events: 0,
            removed_marks: false,
            must_rewatch: false,
        }
    }

    /// Returns the least preferred API that watches any source directory.
    pub(super) fn kernel_api(&self) -> Option<KernelApi> {
        self.kernel_apis.iter().copied().rfind(|&kernel_api| self.table.covers_source_with(kernel_api))
    }

    pub(super) fn watches(&self) -> usize {
        self.table.len()
    }

    /// Returns the queues that are open.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().flatten().map(Queue::as_fd)
    }

    /// Watches an open inode with the first API that accepts it.
    ///
    /// `path` is the inode's absolute path in pieces, for where there is no `/proc`. Without `has_room`, the call
    /// succeeds only for an inode that is watched already.
    pub(super) fn place(
        &mut self,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
        has_room: bool,
    ) -> Result<WatchId, WatchError> {
        self.place_on(None, inode, mask, path, has_room)
    }

    /// Does what [`Self::place`] does, with one system call less if the id of the inode's filesystem is given.
    pub(super) fn place_on(
        &mut self,
        filesystem_id: Option<u64>,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
        has_room: bool,
    ) -> Result<WatchId, WatchError> {
        let mut refusals = ArrayVec::<_, 2>::new();
        for &kernel_api in self.kernel_apis {
            let cause = match self.open_queue(kernel_api) {
                Err(cause) => cause,
                Ok(()) => match self.place_with(kernel_api, filesystem_id, inode, mask, path, has_room) {
                    Ok(watch) => return Ok(watch),
                    Err(Errno::NOSPC) => RefusalCause::NoWatch,
                    // A security module can allow reading and still forbid watching.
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

    /// Opens the queue of an API, unless it is open.
    fn open_queue(&mut self, kernel_api: KernelApi) -> Result<(), RefusalCause> {
        let queue = &mut self.queues[kernel_api as usize];
        if queue.is_none() {
            let opened = match kernel_api {
                KernelApi::Fanotify => fanotify::open().map(|fd| Queue::new(fd, fanotify::HEADER)),
                _ => inotify::open().map(|fd| Queue::new(fd, inotify::HEADER)),
            };
            *queue = Some(opened.map_err(|errno| match errno {
                // The kernel gives the same error when it is this process's own descriptors that have run out.
                Errno::MFILE if open_outside(b"/", false).is_ok() => RefusalCause::NoQueue,
                _ => unsupported(errno),
            })?);
        }
        Ok(())
    }

    /// Does what [`Self::place`] does, with one API whose queue is open.
    fn place_with(
        &mut self,
        kernel_api: KernelApi,
        filesystem_id: Option<u64>,
        inode: BorrowedFd<'_>,
        mask: Mask,
        path: &[&[u8]],
        has_room: bool,
    ) -> Result<WatchId, Errno> {
        let queue = self.queue(kernel_api).ok_or(Errno::BADF)?;
        let is_source = mask == Mask::Source;
        match kernel_api {
            KernelApi::Fanotify => {
                let identity = fanotify::identify(inode, filesystem_id)?;
                if !has_room && !self.table.is_in_kernel(&identity) {
                    return Err(Errno::NOSPC);
                }
                if mask.is_for_tree() {
                    fanotify::add(queue, inode, c".", mask)?;
                } else {
                    by_name(inode, path, |name| fanotify::add(queue, CWD, name, mask))?;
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

    /// Returns the watch that is held on the inode now at the absolute path `path`, if the kernel still has it.
    pub(super) fn watch_at(&self, path: &[u8]) -> Option<WatchId> {
        let inode = open_outside(path, true).ok()?;
        if let Some(group) = self.queue(KernelApi::Fanotify)
            && by_name(inode.as_fd(), &[path], |name| fanotify::check_mark(group, name)).is_ok()
            && let Ok(identity) = fanotify::identify(inode.as_fd(), None)
            && let Some(watch) = self.table.find(&identity)
            && self.table.is_held(watch)
        {
            return Some(watch);
        }
        let instance = self.queue(KernelApi::Inotify)?;
        let descriptor = by_name(inode.as_fd(), &[path], |name| inotify::descriptor_of(instance, name)).ok()?;
        let watch = self.table.find(&descriptor.to_ne_bytes());
        if watch.is_none() {
            // The probe itself has made this watch.
            let _ = rustix::fs::inotify::remove_watch(instance, descriptor);
        }
        watch
    }

    fn queue(&self, kernel_api: KernelApi) -> Option<BorrowedFd<'_>> {
        self.queues[kernel_api as usize].as_ref().map(Queue::as_fd)
    }

    /// Releases one hold on a watch, and removes the watch after the last. fanotify removes marks only by path, so
    /// `reopen` opens whatever is now at `path`, where the inode was last seen.
    pub(super) fn unwatch(&mut self, id: WatchId, path: &[&[u8]], reopen: impl FnOnce() -> Result<OwnedFd, Errno>) {
        if !self.table.release(id) {
            return;
        }
        let watch = self.table.get(id);
        let Some(queue) = self.queue(watch.kernel_api) else { return };
        let is_removed = match watch.kernel_api {
            KernelApi::Inotify | KernelApi::Fsevents => {
                // This fails only if the kernel has dropped the watch by itself.
                let descriptor = watch.key.first_chunk().copied().map_or(-1, i32::from_ne_bytes);
                let _ = rustix::fs::inotify::remove_watch(queue, descriptor);
                true
            }
            KernelApi::Fanotify => {
                let is_same =
                    |inode: &OwnedFd| fanotify::identify(inode.as_fd(), None).is_ok_and(|found| *found == *watch.key);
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

    /// Drops all marks if too many are orphans, or if any is while watches are short. Call this between rounds: in the
    /// middle of one, a renamed directory's marks are orphans only for a moment.
    pub(super) fn shed_orphans(&mut self, is_budget_spent: bool) {
        if self.table.orphans() >= if is_budget_spent { 1 } else { ORPHAN_MARKS.max(self.watches() / 4) } {
            self.drop_all_marks();
        }
    }

    /// Removes every fanotify mark. The next drain reports [`Event::Rewatch`].
    pub(super) fn drop_all_marks(&mut self) {
        self.orphan_events = 0;
        if self.queue(KernelApi::Fanotify).is_some_and(|group| fanotify::remove_all(group).is_ok()) {
            self.table.all_ended(KernelApi::Fanotify);
            self.removed_marks = true;
            self.must_rewatch = true;
        }
    }

    /// Passes one buffer of events from each queue to `sink`. Returns whether more may be queued.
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
        let Ok(bytes) = queue.read(&mut self.buffer) else {
            sink(Event::Overflow);
            return false;
        };
        self.removed_marks &= !bytes.is_empty();
        for record in fanotify::parse(bytes) {
            queue.consume_event();
            let Some(record) = record.ok().filter(|record| !record.is_overflow()) else {
                sink(Event::Overflow);
                continue;
            };
            let [dir, file] = [record.dir, record.file].map(|identity| self.table.find(identity?));
            for (watch, name) in [(dir, record.name), (file, b"")] {
                let Some(watch) = watch else { continue };
                if self.table.is_held(watch) {
                    sink(Event::Watched(watch, name, record.hint()));
                } else if !record.ends_mark() {
                    self.orphan_events += 1;
                }
                if name.is_empty() && record.ends_mark() {
                    self.table.ended(watch);
                }
            }
            match (dir.or(file), record.name) {
                (Some(_), _) => {}
                (None, b"") => sink(Event::Unplaced),
                // An event of a mark that is not in the table must not be lost. The rescan learns the mark's identity
                // anew.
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
        let Ok(bytes) = queue.read(&mut self.buffer) else {
            sink(Event::Overflow);
            return false;
        };
        for record in inotify::parse(bytes) {
            queue.consume_event();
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

    /// Records how much each queue holds now.
    pub(super) fn fence(&mut self) {
        for queue in self.queues.iter_mut().flatten() {
            queue.fence();
        }
    }

    /// Returns whether everything that was queued at the last fence has been drained.
    pub(super) fn fence_passed(&self) -> bool {
        self.queues.iter().flatten().all(Queue::fence_passed)
    }
}

fn unsupported(errno: Errno) -> RefusalCause {
    RefusalCause::Unsupported(Some(errno.raw_os_error()))
}
