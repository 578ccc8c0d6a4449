//! Deciding how each path is watched: one FSEvents stream covers the root's volume, kqueue covers the files that rules
//! come from, and the rest is polled.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use treewake_engine::Error;
use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, Event, Fault, Hint, Interest, Kind, Place, WatchFault, WatchHints, WatchId, WatchMode,
};
use treewake_shims::Exclusions;

use super::stream::EventStream;
use super::vnodes::{ATTRIBUTES, DEPARTURE, Vnodes, WRITES};
use crate::fs::root::Root;
use crate::fs::stat::{convert, fault, with_c_path};
use crate::ipc::wait::{PollFor, PollRequest, Poller};
use crate::os::files::{LOOKUP_ONLY, for_each_entry, remote_filesystem};
use crate::watch::{KernelApi, Refusal, RefusalCause, Shortage, WatchOptions};

/// The stream and the kernel watches of one root.
pub(crate) struct WatchManager {
    root: Arc<Root>,
    options: WatchOptions,
    stream: Option<EventStream>,
    vnodes: Option<Vnodes>,
    exclusions: Exclusions,
    /// A watch on each directory that the stream leaves out, with its name. The stream does not report when something
    /// else takes such a directory's place.
    guards: Vec<(WatchId, Vec<u8>)>,
    /// Whether churn is being counted, so that the stream may leave nothing out.
    counts_churn: bool,
    /// Whether the stream was restarted, which loses the events that the old one had not delivered.
    must_rescan: bool,
    /// Why the last directory that is polled could not be watched.
    shortage: Option<Shortage>,
}

impl WatchManager {
    pub(crate) fn new(root: &Arc<Root>, options: WatchOptions) -> Self {
        Self {
            root: Arc::clone(root),
            options,
            stream: None,
            vnodes: Vnodes::new().ok(),
            exclusions: Exclusions::default(),
            guards: Vec::new(),
            counts_churn: false,
            must_rescan: false,
            shortage: None,
        }
    }

    pub(crate) fn kernel_api(&self) -> Option<KernelApi> {
        self.stream.as_ref().map(|_| KernelApi::Fsevents)
    }

    pub(crate) fn watches(&self) -> usize {
        self.vnodes.as_ref().map_or(0, Vnodes::len)
    }

    pub(crate) fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    /// Returns what a wait for this root's events must include.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollRequest<'_>> {
        let fds = self.stream.iter().map(|stream| stream.waker.as_fd()).chain(self.vnodes.as_ref().map(Vnodes::as_fd));
        fds.map(|fd| (fd, PollFor::Input))
    }

    /// Always fails. FSEvents delivers to a thread of this process, and a kqueue cannot be passed to another.
    pub(crate) fn event_poller(&self) -> io::Result<Poller> {
        Err(crate::os::unsupported::lacks("event queue that another process can poll"))
    }

    /// Starts a stream with the current exclusions. The old stream is dropped only after that.
    fn restart(&mut self) {
        let old_guards = std::mem::take(&mut self.guards);
        let mut names = Vec::new();
        for name in self.exclusions.names().to_vec() {
            let path = [self.root.path(), b"/", &name].concat();
            let Ok(Some(guard)) = self.watch_vnode(&path, true, DEPARTURE) else { continue };
            self.guards.push((guard, name.clone()));
            if self.root.stat_inside(&name).is_ok_and(|stat| stat.kind == Kind::Directory) {
                names.push(name);
            }
        }
        for (guard, _) in old_guards {
            self.unwatch(guard, Place::Inside(b""));
        }
        // FSEvents reports paths in the disk's own case and Unicode form.
        let on_disk = self.root.open_inside(b"", LOOKUP_ONLY).and_then(rustix::fs::getpath);
        let started = on_disk.map_err(Into::into).and_then(|root| EventStream::start(root.as_bytes(), &names));
        if let Err(error) = &started {
            let cause = RefusalCause::Unsupported(error.raw_os_error());
            self.shortage = Some(Shortage::Kernel(vec![Refusal { kernel_api: KernelApi::Fsevents, cause, held: 0 }]));
        }
        self.must_rescan |= std::mem::replace(&mut self.stream, started.ok()).is_some();
    }

    /// Covers a source directory with the stream, or says that it must be polled.
    pub(crate) fn watch(&mut self, path: &[u8], _: WatchHints) -> Result<WatchMode, WatchFault> {
        let dir = self.root.open_inside(path, LOOKUP_ONLY).map_err(|errno| WatchFault::Path(fault(errno)))?;
        let device = self.root.stat_open(dir.as_fd()).map_err(WatchFault::Path)?.device;
        let is_foreign = device != self.root.device();
        let remote = if is_foreign || path.is_empty() { remote_filesystem(dir.as_fd()) } else { None };
        if let Some(kind) = remote {
            self.shortage = Some(Shortage::Remote(kind));
        } else if is_foreign {
            self.shortage = Some(Shortage::OtherVolume);
        } else {
            if self.exclusions.cover(path) || (self.stream.is_none() && path.is_empty()) {
                self.restart();
            }
            if self.stream.is_some() {
                return Ok(WatchMode::Stream);
            }
        }
        // If a backend that the user named does not cover even the root, it would not be used at all.
        let is_unused = self.options.kernel_api.is_some() && path.is_empty();
        if is_unused || !self.options.may_poll {
            return Err(WatchFault::Fatal(Error::NoWatch));
        }
        Ok(WatchMode::Poll)
    }

    /// Returns `None`, since one stream covers all directories and none is opened for a watch of its own.
    pub(crate) fn take_open_dir(&mut self, _: &[u8]) -> Option<std::os::fd::OwnedFd> {
        None
    }

    /// Watches one inode with kqueue. `None` means that it must be polled.
    fn watch_vnode(&mut self, path: &[u8], no_follow: bool, notes: u32) -> Result<Option<WatchId>, Fault> {
        let Some(vnodes) = self.vnodes.as_mut().filter(|vnodes| vnodes.len() < self.options.max_watches) else {
            return Ok(None);
        };
        match vnodes.watch(path, no_follow, notes) {
            Ok(watch) => Ok(Some(watch)),
            // A device takes no such watch.
            Err(Errno::MFILE | Errno::NFILE | Errno::INVAL | Errno::NOTSUP) => Ok(None),
            Err(errno) => Err(fault(errno)),
        }
    }

    /// Places an auxiliary watch. `None` means that the path must be polled.
    pub(crate) fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        let stat = if interest == Interest::Link {
            |path: &_| rustix::fs::lstat(path)
        } else {
            |path: &std::ffi::CStr| rustix::fs::stat(path)
        };
        let notes = match (interest, convert(&with_c_path(path, c"/", stat).map_err(fault)?).kind) {
            (Interest::Itself | Interest::Link, Kind::File(_)) => DEPARTURE | WRITES | ATTRIBUTES,
            (Interest::Arrivals, Kind::Directory) => DEPARTURE | WRITES,
            // A directory's own watch reports its removal at once, so its parent need not report any.
            (Interest::Itself | Interest::Link, _) | (Interest::Removals, Kind::Directory) => DEPARTURE,
            _ => return Err(Fault::Absent),
        };
        self.watch_vnode(path, interest == Interest::Link, notes)
    }

    pub(crate) fn unwatch(&mut self, watch: WatchId, _: Place<'_>) {
        if let Some(vnodes) = &mut self.vnodes {
            vnodes.unwatch(watch);
        }
    }

    /// Chooses the stream's exclusions. After a sweep, a directory that the engine has not asked to watch is known not
    /// to be source.
    pub(crate) fn rest(&mut self) {
        let mut dirs = Vec::new();
        let listed = self.root.open_inside(b"", OFlags::RDONLY | OFlags::DIRECTORY).and_then(|root| {
            for_each_entry(root.as_fd(), |name, kind| {
                if kind == FileType::Directory && !self.counts_churn && name != c"." && name != c".." {
                    dirs.push(name.to_bytes().to_vec());
                }
                Ok(())
            })
        });
        if self.stream.is_some() && listed.is_ok() && self.exclusions.plan(dirs) {
            self.restart();
        }
    }

    /// Does nothing, since the stream reports mounts.
    pub(crate) fn refresh_mounts(&mut self) {}

    /// Passes a bounded number of events to `sink`. Returns whether more may be queued.
    pub(crate) fn drain(&mut self, mut sink: impl FnMut(Event<'_>)) -> bool {
        let (mut more, mut must_restart) = (false, false);
        for (watch, _) in self.vnodes.iter().flat_map(|vnodes| vnodes.take(Some(Duration::ZERO))).flatten() {
            more = true;
            sink(Event::Watched(watch, b"", Hint::empty()));
            for (_, name) in self.guards.iter().filter(|(guard, _)| *guard == watch) {
                must_restart |= self.exclusions.forget(name);
            }
        }
        if must_restart {
            self.restart();
        }
        if std::mem::take(&mut self.must_rescan) {
            sink(Event::Rewatch);
        }
        self.stream.as_mut().is_some_and(|stream| stream.drain(&mut sink)) || more
    }

    /// Does nothing. Flushing a stream is no barrier and can hang, so the engine sweeps instead.
    pub(crate) fn fence(&mut self) {}

    pub(crate) fn fence_passed(&self) -> bool {
        true
    }

    /// Always returns false. The engine counts the stream's events, and those counts are never complete, since FSEvents
    /// merges events.
    pub(crate) fn flush_churn(&mut self) -> bool {
        false
    }
}

impl ChurnWatches for WatchManager {
    fn start_counting(&mut self, _: &[u8], _: ChurnCounter, _: bool) {
        self.counts_churn = true;
    }
}
