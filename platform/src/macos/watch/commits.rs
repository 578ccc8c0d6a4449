//! Watches on single files and their directories. This kernel tells nobody of a close, so a file that has been written to
//! or has arrived counts as closed once it has been left alone for a moment.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use treewake_engine::platform::{Event, Hint, WatchFault, WatchId};

use super::vnodes::{DEPARTURE, Vnodes, WRITES, refusal};
use crate::clock;
use crate::watch::Facility;

const LEFT_ALONE: Duration = Duration::from_millis(100);

struct Name {
    dir: WatchId,
    path: PathBuf,
    /// On whatever has the name now.
    file: Option<WatchId>,
    closes_at: Option<Duration>,
}

/// It holds one watch for each distinct directory, and one for each file that exists.
pub struct CommitWatcher {
    vnodes: Vnodes,
    names: Vec<Name>,
}

impl CommitWatcher {
    /// There is only one way here.
    pub fn new(_: Option<Facility>) -> io::Result<Self> {
        Ok(Self { vnodes: Vnodes::new()?, names: Vec::new() })
    }

    /// Watches the directory at an absolute path, for a name in it.
    pub fn watch(&mut self, dir: &[u8], name: &[u8]) -> Result<WatchId, WatchFault> {
        let path = Path::new(OsStr::from_bytes(dir)).join(OsStr::from_bytes(name));
        let dir = self.vnodes.watch(&[dir, b"/"].concat(), false, DEPARTURE | WRITES).map_err(refusal)?;
        let file = self.vnodes.watch(path.as_os_str().as_bytes(), true, WRITES).map_err(refusal);
        if let Err(fatal @ WatchFault::Fatal(_)) = file {
            return Err(fatal);
        }
        self.names.push(Name { dir, path, file: file.ok(), closes_at: None });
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
            let mut hint = Hint::empty();
            hint.set(Hint::WRITTEN, name.file.is_some_and(|file| was_hit(file, WRITES)));
            if was_hit(name.dir, WRITES) {
                // One inode has one id for as long as it is held, so another id is another file.
                let found = self.vnodes.watch(name.path.as_os_str().as_bytes(), true, WRITES).ok();
                let before = std::mem::replace(&mut name.file, found);
                before.into_iter().for_each(|before| self.vnodes.unwatch(before));
                if found.is_some() && found != before {
                    hint |= Hint::CREATED | Hint::WRITTEN;
                }
            }
            if hint.is_empty() {
                hint.set(Hint::CLOSED, name.closes_at.take_if(|at| *at <= now).is_some());
            } else {
                name.closes_at = Some(now + LEFT_ALONE);
            }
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
