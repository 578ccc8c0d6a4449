//! Who covers what: one stream for the root's volume, kqueue for what rules come from, and polling for the rest.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use treewake_engine::Error;
use treewake_engine::platform::{
    ChurnCounter, ChurnWatches, Event, Fault, Hint, Interest, Kind, Place, WatchFault, WatchId, WatchMode,
};
use treewake_shims::Exclusions;

use super::stream::Feed;
use super::vnodes::{ATTRIBUTES, DEPARTURE, Vnodes, WRITES};
use crate::fs::root::Root;
use crate::fs::stat::{convert, fault, transient, with_c_path};
use crate::ipc::wait::{PollFor, PollRequest, Poller};
use crate::os::files::{PASSAGE, for_each_entry, remote_filesystem};
use crate::watch::{KernelApi, Refusal, RefusalCause, Shortage, WatchOptions};

pub(crate) struct WatchManager {
    root: Arc<Root>,
    options: WatchOptions,
    feed: Option<Feed>,
    vnodes: Option<Vnodes>,
    exclusions: Exclusions,
    /// On each excluded directory, since the stream does not tell when another thing takes its place.
    guards: Vec<(WatchId, Vec<u8>)>,
    /// Excluded churn is to be counted, so all of it must come.
    hears_all: bool,
    /// What an earlier stream had not yet delivered is lost.
    must_rescan: bool,
    /// Why the last directory that is polled is.
    shortage: Option<Shortage>,
}

impl WatchManager {
    pub(crate) fn new(root: &Arc<Root>, options: WatchOptions) -> Self {
        let (feed, exclusions, guards, hears_all, must_rescan, shortage) = Default::default();
        let (root, vnodes) = (Arc::clone(root), Vnodes::new().ok());
        Self { root, options, feed, vnodes, exclusions, guards, hears_all, must_rescan, shortage }
    }

    pub(crate) fn kernel_api(&self) -> Option<KernelApi> {
        self.feed.as_ref().map(|_| KernelApi::Fsevents)
    }

    pub(crate) fn watches(&self) -> usize {
        self.vnodes.as_ref().map_or(0, Vnodes::len)
    }

    pub(crate) fn shortage(&self) -> Option<&Shortage> {
        self.shortage.as_ref()
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = PollRequest<'_>> {
        let fds = self.feed.iter().map(|feed| feed.waker.as_fd()).chain(self.vnodes.as_ref().map(Vnodes::as_fd));
        fds.map(|fd| (fd, PollFor::Input))
    }

    /// Always fails. FSEvents delivers to a thread of this process, and a kqueue cannot be passed to another.
    pub(crate) fn event_poller(&self) -> io::Result<Poller> {
        Err(crate::os::unsupported::lacks("event queue that another process can poll"))
    }

    /// Starts a stream with the exclusions as they are now. The old one goes only then.
    fn restart(&mut self) {
        let (old_guards, mut names) = (std::mem::take(&mut self.guards), self.exclusions.names().to_vec());
        names.retain(|name| {
            let guard = self.watch_vnode(&[self.root.path(), b"/", name].concat(), true, DEPARTURE).ok().flatten();
            self.guards.extend(guard.map(|guard| (guard, name.clone())));
            guard.is_some() && self.root.stat_inside(name).is_ok_and(|stat| stat.kind == Kind::Directory)
        });
        old_guards.into_iter().for_each(|(guard, _)| self.unwatch(guard, Place::Inside(b"")));
        // Paths come back in the disk's own case and Unicode form.
        let spelt = self.root.open_inside(b"", PASSAGE).and_then(rustix::fs::getpath);
        let started = spelt.map_err(Into::into).and_then(|root| Feed::start(root.as_bytes(), &names));
        if let Err(error) = &started {
            let cause = RefusalCause::Unsupported(error.raw_os_error());
            self.shortage = Some(Shortage::Kernel(vec![Refusal { kernel_api: KernelApi::Fsevents, cause, held: 0 }]));
        }
        self.must_rescan |= std::mem::replace(&mut self.feed, started.ok()).is_some();
    }

    pub(crate) fn watch(&mut self, path: &[u8], _: bool) -> Result<WatchMode, WatchFault> {
        let dir = self.root.open_inside(path, PASSAGE).map_err(|errno| WatchFault::Path(fault(errno)))?;
        let device = self.root.stat_open(dir.as_fd()).map_err(WatchFault::Path)?.device;
        let is_foreign = device != self.root.device();
        let remote = if is_foreign || path.is_empty() { remote_filesystem(dir.as_fd()) } else { None };
        if let Some(kind) = remote {
            self.shortage = Some(Shortage::Remote(kind));
        } else if is_foreign {
            self.shortage = Some(Shortage::OtherVolume);
        } else {
            if self.exclusions.cover(path) || (self.feed.is_none() && path.is_empty()) {
                self.restart();
            }
            if self.feed.is_some() {
                return Ok(WatchMode::Stream);
            }
        }
        // A named backend that does not cover even the root has not been used.
        let is_unused = self.options.kernel_api.is_some() && path.is_empty();
        if is_unused || !self.options.may_poll {
            return Err(WatchFault::Fatal(Error::NoWatch));
        }
        Ok(WatchMode::Poll)
    }

    fn watch_vnode(&mut self, path: &[u8], is_link: bool, what: u32) -> Result<Option<WatchId>, Fault> {
        let Some(vnodes) = self.vnodes.as_mut().filter(|vnodes| vnodes.len() < self.options.most) else {
            return Ok(None);
        };
        match vnodes.watch(path, is_link, what) {
            Ok(watch) => Ok(Some(watch)),
            // A device takes no such watch.
            Err(Errno::MFILE | Errno::NFILE | Errno::INVAL | Errno::NOTSUP) => Ok(None),
            Err(errno) => Err(fault(errno)),
        }
    }

    pub(crate) fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault> {
        let look = if interest == Interest::Link {
            |path: &_| rustix::fs::lstat(path)
        } else {
            |path: &std::ffi::CStr| rustix::fs::stat(path)
        };
        let what = match (interest, convert(&with_c_path(path, c"/", look).map_err(fault)?).kind) {
            (Interest::Itself | Interest::Link, Kind::File(_)) => DEPARTURE | WRITES | ATTRIBUTES,
            (Interest::Arrivals, Kind::Directory) => DEPARTURE | WRITES,
            // A directory's own watch hears of its removal at once.
            (Interest::Itself | Interest::Link, _) | (Interest::Removals, Kind::Directory) => DEPARTURE,
            _ => return Err(Fault::Absent),
        };
        self.watch_vnode(path, interest == Interest::Link, what)
    }

    pub(crate) fn unwatch(&mut self, watch: WatchId, _: Place<'_>) {
        self.vnodes.iter_mut().for_each(|vnodes| vnodes.unwatch(watch));
    }

    /// After a sweep, what the engine has not asked to be covered is known not to be source.
    pub(crate) fn rest(&mut self) {
        let mut dirs = Vec::new();
        let listed = self.root.open_inside(b"", OFlags::RDONLY | OFlags::DIRECTORY).and_then(|root| {
            for_each_entry(root.as_fd(), |name, kind| {
                dirs.extend(
                    (kind == FileType::Directory && !self.hears_all && name != c"." && name != c"..")
                        .then(|| name.to_bytes().to_vec()),
                );
                Ok(())
            })
        });
        if self.feed.is_some() && listed.map_err(transient).is_ok() && self.exclusions.plan(dirs) {
            self.restart();
        }
    }

    /// Mounts come through the stream.
    pub(crate) fn look_at_mounts(&mut self) {}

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
        self.feed.as_mut().is_some_and(|feed| feed.drain(&mut sink)) || more
    }

    /// Flushing a stream is no barrier, and can hang. The engine sweeps instead.
    pub(crate) fn fence(&mut self) {}

    pub(crate) fn fence_passed(&self) -> bool {
        true
    }

    /// The engine counts what the stream brings. FSEvents merges events, so that is never complete.
    pub(crate) fn flush_churn(&mut self) -> bool {
        false
    }
}

impl ChurnWatches for WatchManager {
    fn start_counting(&mut self, _: &[u8], _: ChurnCounter, _: bool) {
        self.hears_all = true;
    }
}
