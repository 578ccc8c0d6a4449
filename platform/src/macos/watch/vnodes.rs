//! kqueue's watches on inodes. Each takes a descriptor, and reports what happened to its inode but no name in it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use treewake_engine::platform::WatchId;

use crate::fs::stat::{convert, fault, with_c_path};
use crate::os::kqueue::Kqueue;
use crate::watch::{Shortage, WatchError};

/// The notes for an inode that was moved or removed, or whose volume was unmounted.
pub(super) const DEPARTURE: u32 = libc::NOTE_DELETE | libc::NOTE_RENAME | libc::NOTE_REVOKE;
/// The notes for a file that was written to, or a directory in which a name came or went.
pub(super) const WRITES: u32 = libc::NOTE_WRITE | libc::NOTE_EXTEND;
/// The notes for a change of attributes or of the number of links.
pub(super) const ATTRIBUTES: u32 = libc::NOTE_ATTRIB | libc::NOTE_LINK;

/// One watched inode.
struct Vnode {
    fd: OwnedFd,
    /// The device and inode numbers.
    identity: (u64, u64),
    /// Every note that any holder has asked for.
    notes: u32,
    holders: usize,
}

/// A set of counted watches on one kqueue. One inode has one id for as long as it is watched.
pub(super) struct Vnodes {
    queue: Kqueue,
    vnodes: Slab<Vnode>,
}

impl Vnodes {
    pub(super) fn new() -> Result<Self, Errno> {
        // A process starts with a limit of only 256 descriptors.
        crate::process::raise_descriptor_limit();
        Ok(Self { queue: Kqueue::new()?, vnodes: Slab::new() })
    }

    /// Returns the descriptor of a watched inode.
    pub(super) fn descriptor(&self, WatchId(key): WatchId) -> BorrowedFd<'_> {
        self.vnodes[key as usize].fd.as_fd()
    }

    pub(super) fn len(&self) -> usize {
        self.vnodes.len()
    }

    /// Adds `notes` to what is watched of the inode at an absolute path. With `no_follow`, a symbolic link at the end of
    /// the path is itself watched.
    pub(super) fn watch(&mut self, path: &[u8], no_follow: bool, notes: u32) -> Result<WatchId, Errno> {
        let flags = OFlags::from_bits_retain((libc::O_EVTONLY | if no_follow { libc::O_SYMLINK } else { 0 }) as u32);
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = with_c_path(path, c"/", |path| rustix::fs::open(path, flags, Mode::empty()))?;
        let stat = convert(&rustix::fs::fstat(&fd)?);
        let identity = (stat.device, stat.inode);
        // Watches may use only a quarter of the descriptors, since waiting and reading need some too.
        if self.len() as u64 >= getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4 {
            return Err(Errno::MFILE);
        }
        let key = match self.vnodes.iter().find(|(_, vnode)| vnode.identity == identity) {
            Some((key, _)) => key,
            None => self.vnodes.insert(Vnode { fd, identity, notes: 0, holders: 0 }),
        };
        let vnode = &mut self.vnodes[key];
        vnode.notes |= notes;
        vnode.holders += 1;
        let (id, flags) = (WatchId(key as u32), libc::EV_ADD | libc::EV_CLEAR);
        if let Err(errno) = self.queue.change(vnode.fd.as_raw_fd(), libc::EVFILT_VNODE, flags, vnode.notes, key) {
            self.unwatch(id);
            return Err(errno);
        }
        Ok(id)
    }

    /// Releases one hold on a watch. The last release closes its descriptor.
    pub(super) fn unwatch(&mut self, WatchId(key): WatchId) {
        if let Some(vnode) = self.vnodes.get_mut(key as usize) {
            vnode.holders -= 1;
            if vnode.holders == 0 {
                self.vnodes.remove(key as usize);
            }
        }
    }

    /// Waits for events until `deadline`, and returns some of the watches that fired, each with its notes.
    pub(super) fn take(
        &self,
        deadline: Option<Duration>,
    ) -> Result<impl Iterator<Item = (WatchId, u32)> + use<>, Errno> {
        Ok(self.queue.take(deadline)?.map(|event| (WatchId(event.key as u32), event.notes)))
    }
}

impl AsFd for Vnodes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// Classifies an error of [`Vnodes::watch`].
pub(super) fn watch_error(errno: Errno) -> WatchError {
    match errno {
        Errno::MFILE | Errno::NFILE => WatchError::Refused(Shortage::Descriptors),
        _ => WatchError::Path(fault(errno)),
    }
}
