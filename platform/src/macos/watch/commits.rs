//! Watches on single files and their directories. This kernel tells nobody of a close, so a file that has been written to
//! or has arrived counts as closed once it has been left alone for a moment.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use treewake_engine::Error;
use treewake_engine::platform::{Event, Hint, WatchFault, WatchId};

use super::vnodes::{ATTRIBUTES, DEPARTURE, Vnodes, WRITES, refusal};
use crate::clock;
use crate::os::files::remote_filesystem;
use crate::watch::KernelApi;

const LEFT_ALONE: Duration = Duration::from_millis(100);

struct Name {
    dir: WatchId,
    path: PathBuf,
    /// On whatever has the name now.
    file: Option<WatchId>,
    /// Truncating is told as any change of attributes is, and this tells the two apart.
    content: Option<(u64, SystemTime)>,
    closes_at: Option<Duration>,
}

fn content_of(path: &Path) -> Option<(u64, SystemTime)> {
    path.symlink_metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok()
}

/// `None` if nothing has the name.
fn watch_file(vnodes: &mut Vnodes, path: &Path) -> Result<Option<WatchId>, Errno> {
    match vnodes.watch(path.as_os_str().as_bytes(), true, WRITES | ATTRIBUTES) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        watched => watched.map(Some),
    }
}

/// It holds one watch for each distinct directory, and one for each file that exists.
pub struct CommitWatcher {
    vnodes: Vnodes,
    names: Vec<Name>,
}

impl CommitWatcher {
    /// There is only one way here.
    pub fn new(_: Option<KernelApi>) -> io::Result<Self> {
        Ok(Self { vnodes: Vnodes::new()?, names: Vec::new() })
    }

    /// Watches the directory at an absolute path, for a name in it.
    pub fn watch(&mut self, dir: &[u8], name: &[u8]) -> Result<WatchId, WatchFault> {
        let path = Path::new(OsStr::from_bytes(dir)).join(OsStr::from_bytes(name));
        let dir = self.vnodes.watch(&[dir, b"/"].concat(), false, DEPARTURE | WRITES).map_err(refusal)?;
        if let Some(kind) = remote_filesystem(self.vnodes.descriptor(dir)) {
            let message = format!("events cannot vouch for a {kind} filesystem; wait on the machine that writes");
            return Err(WatchFault::Fatal(Error::BackendUnavailable(message)));
        }
        let file = watch_file(&mut self.vnodes, &path).map_err(refusal)?;
        self.names.push(Name { dir, content: content_of(&path), path, file, closes_at: None });
        Ok(dir)
    }

    /// Gives a watch back.
    pub fn unwatch(&mut self, watch: WatchId, _: &[u8], name: &[u8]) {
        let is_it = |known: &Name| known.dir == watch && known.path.file_name() == Some(OsStr::from_bytes(name));
        let file = self.names.iter().position(is_it).and_then(|index| self.names.remove(index).file);
        file.into_iter().chain([watch]).for_each(|watch| self.vnodes.unwatch(watch));
    }

    /// How many the kernel has for us.
    pub fn watches(&self) -> usize {
        self.vnodes.len()
    }

    /// Waits for events until `deadline`, and hands over what has happened by then.
    pub fn receive(&mut self, deadline: Option<Duration>, mut sink: impl FnMut(Event<'_>)) -> io::Result<()> {
        let closings = self.names.iter().filter_map(|name| name.closes_at);
        let hits: Vec<_> = self.vnodes.take(closings.chain(deadline).min())?.collect();
        let (now, was_hit) =
            (clock::elapsed(), |watch, by| hits.iter().any(|&(hit, what)| hit == watch && what & by != 0));
        for name in &mut self.names {
            let (mut hint, was_touched) =
                (Hint::empty(), name.file.is_some_and(|file| was_hit(file, WRITES | ATTRIBUTES)));
            let before = name.file;
            if was_hit(name.dir, WRITES) {
                name.file = watch_file(&mut self.vnodes, &name.path)?;
                before.into_iter().for_each(|before| self.vnodes.unwatch(before));
            }
            // One inode has one id for as long as it is held, so another id is another file.
            if name.file.is_some() && name.file != before {
                (hint, name.content) = (Hint::CREATED | Hint::WRITTEN, content_of(&name.path));
                // A file that is replaced again and again is not one that is still being written.
                name.closes_at.get_or_insert(now + LEFT_ALONE);
            } else if was_touched && std::mem::replace(&mut name.content, content_of(&name.path)) != name.content {
                (hint, name.closes_at) = (Hint::WRITTEN, Some(now + LEFT_ALONE));
            }
            hint.set(Hint::CLOSED, name.closes_at.take_if(|at| *at <= now).is_some());
            if !hint.is_empty() {
                sink(Event::Watched(name.dir, name.path.file_name().unwrap_or_default().as_bytes(), hint | Hint::FILE));
            }
            if was_hit(name.dir, DEPARTURE) {
                sink(Event::Watched(name.dir, b"", Hint::DIRECTORY));
            }
        }
        Ok(())
    }
}
