//! Watches on single files and their directories. This kernel reports no close, so a file that has been written to or
//! has arrived counts as closed once it has been left alone for a moment.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use treewake_engine::platform::{Event, Hint, WatchId};

use super::vnodes::{ATTRIBUTES, DEPARTURE, Vnodes, WRITES, watch_error};
use crate::clock;
use crate::ipc::wait::{PollFor, PollHandle, PollRequest, wait};
use crate::ipc::wake::Waker;
use crate::os::files::remote_filesystem;
use crate::watch::{KernelApi, Shortage, WatchError};

/// How long a file must be left alone to count as closed.
const QUIET_TIME: Duration = Duration::from_millis(100);

/// One watched name in one directory.
struct Name {
    dir: WatchId,
    path: PathBuf,
    /// The watch on whatever has the name now.
    file: Option<WatchId>,
    /// The file's size and mtime. A truncation is reported like any change of attributes, and this tells them apart.
    content: Option<(u64, SystemTime)>,
    /// When the file will count as closed, unless it is written to again.
    closes_at: Option<Duration>,
}

fn content_of(path: &Path) -> Option<(u64, SystemTime)> {
    path.symlink_metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok()
}

/// Watches the file at `path`. Returns `None` if there is none.
fn watch_file(vnodes: &mut Vnodes, path: &Path) -> Result<Option<WatchId>, Errno> {
    match vnodes.watch(path.as_os_str().as_bytes(), true, WRITES | ATTRIBUTES) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        watched => watched.map(Some),
    }
}

/// A set of watches for commits. It holds one watch for each distinct directory, and one for each file that exists.
pub struct CommitWatcher {
    vnodes: Vnodes,
    names: Vec<Name>,
}

impl CommitWatcher {
    /// Creates an empty set. It always uses kqueue.
    pub fn new(_only: Option<KernelApi>) -> io::Result<Self> {
        Ok(Self { vnodes: Vnodes::new()?, names: Vec::new() })
    }

    /// Returns how many watches it takes to watch names in `dirs` distinct directories, of which `files` exist.
    pub fn watches_needed(dirs: usize, files: usize) -> usize {
        dirs + files
    }

    /// Watches the directory at the absolute path `dir` for `name`.
    pub fn watch(&mut self, dir: &[u8], name: &[u8]) -> Result<WatchId, WatchError> {
        let path = Path::new(OsStr::from_bytes(dir)).join(OsStr::from_bytes(name));
        let dir = self.vnodes.watch(&[dir, b"/"].concat(), false, DEPARTURE | WRITES).map_err(watch_error)?;
        if let Some(kind) = remote_filesystem(self.vnodes.descriptor(dir)) {
            return Err(WatchError::Refused(Shortage::Remote(kind)));
        }
        let file = watch_file(&mut self.vnodes, &path).map_err(watch_error)?;
        self.names.push(Name { dir, content: content_of(&path), path, file, closes_at: None });
        Ok(dir)
    }

    /// Releases a watch that [`Self::watch`] returned for these arguments.
    pub fn unwatch(&mut self, watch: WatchId, _dir: &[u8], name: &[u8]) {
        let matches = |known: &Name| known.dir == watch && known.path.file_name() == Some(OsStr::from_bytes(name));
        if let Some(index) = self.names.iter().position(matches)
            && let Some(file) = self.names.remove(index).file
        {
            self.vnodes.unwatch(file);
        }
        self.vnodes.unwatch(watch);
    }

    /// Returns how many watches the kernel holds for this set.
    pub fn watches(&self) -> usize {
        self.vnodes.len()
    }

    /// Waits for an event, for `waker` or for `deadline`, and passes what has happened by then to `sink`.
    pub fn receive(
        &mut self,
        waker: &Waker,
        deadline: Option<Duration>,
        mut sink: impl FnMut(Event<'_>),
    ) -> io::Result<()> {
        wait(self.poll_requests(waker), self.next_deadline(deadline))?;
        let events: Vec<_> = self.vnodes.take(Some(Duration::ZERO))?.collect();
        let fired = |watch, wanted| events.iter().any(|&(fired, notes)| fired == watch && notes & wanted != 0);
        let now = clock::elapsed();
        for name in &mut self.names {
            let previous = name.file;
            let was_touched = previous.is_some_and(|file| fired(file, WRITES | ATTRIBUTES));
            if fired(name.dir, WRITES) {
                name.file = watch_file(&mut self.vnodes, &name.path)?;
                if let Some(previous) = previous {
                    self.vnodes.unwatch(previous);
                }
            }
            let mut hint = Hint::empty();
            // One inode has one id for as long as it is held, so another id means another file.
            if name.file.is_some() && name.file != previous {
                hint = Hint::CREATED | Hint::WRITTEN;
                name.content = content_of(&name.path);
                // A file that is replaced again and again is not still being written, so its time is not extended.
                name.closes_at.get_or_insert(now + QUIET_TIME);
            } else if was_touched && std::mem::replace(&mut name.content, content_of(&name.path)) != name.content {
                hint = Hint::WRITTEN;
                name.closes_at = Some(now + QUIET_TIME);
            }
            hint.set(Hint::CLOSED, name.closes_at.take_if(|at| *at <= now).is_some());
            if !hint.is_empty() {
                sink(Event::Watched(name.dir, name.path.file_name().unwrap_or_default().as_bytes(), hint | Hint::FILE));
            }
            if fired(name.dir, DEPARTURE) {
                sink(Event::Watched(name.dir, b"", Hint::DIRECTORY));
            }
        }
        Ok(())
    }

    /// Makes `handle` readable when a call of [`Self::receive`] with these arguments would return.
    pub fn arm(&self, handle: &mut PollHandle, waker: &Waker, deadline: Option<Duration>) -> io::Result<()> {
        handle.arm(self.poll_requests(waker), self.next_deadline(deadline))
    }

    fn poll_requests<'a>(&'a self, waker: &'a Waker) -> [PollRequest<'a>; 2] {
        [(self.vnodes.as_fd(), PollFor::Input), (waker.as_fd(), PollFor::Input)]
    }

    /// Returns `deadline`, or the time at which a file will count as closed if that is earlier.
    fn next_deadline(&self, deadline: Option<Duration>) -> Option<Duration> {
        self.names.iter().filter_map(|name| name.closes_at).chain(deadline).min()
    }
}
