//! Local sockets.

use std::ffi::{OsStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, FdFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use super::kqueue::last_errno;

unsafe extern "C" {
    /// Gives this thread a current directory of its own, or with -1 the process's again.
    safe fn pthread_fchdir_np(dir: c_int) -> c_int;
}

/// A peer that has gone is no signal, by an option of the socket.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::empty();
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

fn prepare(socket: OwnedFd) -> Result<OwnedFd, Errno> {
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    // It fails for a connection that has closed already, which has the listener's option.
    let _ = net::sockopt::set_socket_nosigpipe(&socket, true);
    Ok(socket)
}

/// It never blocks.
pub(crate) fn open() -> Result<OwnedFd, Errno> {
    net::socket(AddressFamily::UNIX, SocketType::STREAM, None).and_then(prepare)
}

pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    net::accept(listener).and_then(prepare)
}

/// Gives `attach` a short address for a name in an open directory.
pub(crate) fn within(
    dir: BorrowedFd<'_>,
    name: &OsStr,
    attach: impl FnOnce(&SocketAddrUnix) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let address = SocketAddrUnix::new(name)?;
    if pthread_fchdir_np(dir.as_raw_fd()) != 0 {
        return Err(last_errno());
    }
    let attached = attach(&address);
    pthread_fchdir_np(-1);
    attached
}

/// The pid and the user at the other end. The pid is zero once that has closed.
pub(crate) fn peer(socket: BorrowedFd<'_>) -> Option<(i32, u32)> {
    let (fd, mut pid, mut user, mut group) = (socket.as_raw_fd(), 0_i32, 0, 0);
    let mut len = size_of_val(&pid) as libc::socklen_t;
    // SAFETY: `pid` is writable and `len` its size, and the kernel promises to write no more.
    unsafe { libc::getsockopt(fd, libc::SOL_LOCAL, libc::LOCAL_PEERPID, (&raw mut pid).cast(), &raw mut len) };
    // SAFETY: both pointers are writable and of the right types.
    (unsafe { libc::getpeereid(fd, &raw mut user, &raw mut group) } == 0).then_some((pid, user))
}

/// launchd takes a running process for a ready one, and is told nothing.
pub fn notify_supervisor(_: &str) {}
