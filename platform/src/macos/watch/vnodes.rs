//! kqueue's watches. Each takes a descriptor, and says what happened to its inode but names nothing in it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use treewake_engine::Error;
use treewake_engine::platform::{WatchFault, WatchId};

use crate::fs::stat::{convert, fault, with_c_path};
use crate::os::kqueue::Kqueue;

/// It was moved or removed, or its volume was.
pub(super) const DEPARTURE: u32 = libc::NOTE_DELETE | libc::NOTE_RENAME | libc::NOTE_REVOKE;
/// A file was written to, or a name came or went in a directory.
pub(super) const WRITES: u32 = libc::NOTE_WRITE | libc::NOTE_EXTEND;
pub(super) const ATTRIBUTES: u32 = libc::NOTE_ATTRIB | libc::NOTE_LINK;

struct Vnode {
    fd: OwnedFd,
    identity: (u64, u64),
    what: u32,
    holders: usize,
}

pub(super) struct Vnodes {
    queue: Kqueue,
    vnodes: Slab<Vnode>,
}

impl Vnodes {
    pub(super) fn new() -> Result<Self, Errno> {
        // A process begins with 256.
        crate::process::raise_descriptor_limit();
        Ok(Self { queue: Kqueue::new()?, vnodes: Slab::new() })
    }

    pub(super) fn descriptor(&self, WatchId(key): WatchId) -> BorrowedFd<'_> {
        self.vnodes[key as usize].fd.as_fd()
    }

    pub(super) fn len(&self) -> usize {
        self.vnodes.len()
    }

    /// Adds to what is watched of the inode at an absolute path. With `is_link`, a link at its end is not followed.
    pub(super) fn watch(&mut self, path: &[u8], is_link: bool, what: u32) -> Result<WatchId, Errno> {
        let flags = OFlags::from_bits_retain((libc::O_EVTONLY | if is_link { libc::O_SYMLINK } else { 0 }) as u32);
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = with_c_path(path, c"/", |path| rustix::fs::open(path, flags, Mode::empty()))?;
        let identity = rustix::fs::fstat(&fd).map(|raw| convert(&raw)).map(|stat| (stat.device, stat.inode))?;
        // Waiting takes a descriptor too, and reading takes more.
        if self.len() as u64 >= getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4 {
            return Err(Errno::MFILE);
        }
        let known = self.vnodes.iter().find(|(_, vnode)| vnode.identity == identity).map(|(key, _)| key);
        let key = known.unwrap_or_else(|| self.vnodes.insert(Vnode { fd, identity, what: 0, holders: 0 }));
        let (vnode, id) = (&mut self.vnodes[key], WatchId(key as u32));
        (vnode.what, vnode.holders) = (vnode.what | what, vnode.holders + 1);
        let added =
            self.queue.change(vnode.fd.as_raw_fd(), libc::EVFILT_VNODE, libc::EV_ADD | libc::EV_CLEAR, vnode.what, key);
        added.map(|()| id).inspect_err(|_| self.unwatch(id))
    }

    pub(super) fn unwatch(&mut self, WatchId(key): WatchId) {
        if let Some(vnode) = self.vnodes.get_mut(key as usize) {
            vnode.holders -= 1;
            if vnode.holders == 0 {
                self.vnodes.remove(key as usize);
            }
        }
    }

    /// Some of the watches that have been hit by `deadline`, and by what.
    pub(super) fn take(
        &self,
        deadline: Option<Duration>,
    ) -> Result<impl Iterator<Item = (WatchId, u32)> + use<>, Errno> {
        Ok(self.queue.take(deadline)?.map(|note| (WatchId(note.key as u32), note.what)))
    }
}

impl AsFd for Vnodes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// For a caller that cannot poll instead.
pub(super) fn refusal(errno: Errno) -> WatchFault {
    match errno {
        Errno::MFILE | Errno::NFILE => WatchFault::Fatal(Error::WatchBudget(format!(
            "cannot watch: {errno}; each watch takes a descriptor, so raise `ulimit -n`"
        ))),
        _ => WatchFault::Path(fault(errno)),
    }
}
