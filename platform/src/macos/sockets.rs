//! macOS's calls for Unix sockets.

use std::ffi::{OsStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, FdFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use super::kqueue::last_errno;

unsafe extern "C" {
    /// Gives this thread a current directory of its own. With -1 it gets the process's back.
    safe fn pthread_fchdir_np(dir: c_int) -> c_int;
}

/// No flag is needed to suppress SIGPIPE, since an option of the socket does that.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::empty();
/// macOS has no flag that makes a received descriptor close-on-exec.
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

/// Makes a socket close-on-exec and non-blocking, and keeps it from raising SIGPIPE.
fn prepare(socket: OwnedFd) -> Result<OwnedFd, Errno> {
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    // This fails for a connection that has closed already, but that one has inherited the listener's option.
    let _ = net::sockopt::set_socket_nosigpipe(&socket, true);
    Ok(socket)
}

/// Opens a non-blocking stream socket.
pub(crate) fn open() -> Result<OwnedFd, Errno> {
    net::socket(AddressFamily::UNIX, SocketType::STREAM, None).and_then(prepare)
}

/// Accepts a connection as a non-blocking socket.
pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    net::accept(listener).and_then(prepare)
}

/// Calls `attach` with a short address for `name` in the open directory `dir`.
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

/// Returns the peer's pid and user id. The pid is zero once the peer has closed its end.
pub(crate) fn peer(socket: BorrowedFd<'_>) -> Option<(i32, u32)> {
    let (fd, mut pid, mut user, mut group) = (socket.as_raw_fd(), 0_i32, 0, 0);
    let mut len = size_of_val(&pid) as libc::socklen_t;
    // SAFETY: `pid` is writable and `len` its size, and the kernel promises to write no more.
    unsafe { libc::getsockopt(fd, libc::SOL_LOCAL, libc::LOCAL_PEERPID, (&raw mut pid).cast(), &raw mut len) };
    // SAFETY: both pointers are writable and of the right types.
    (unsafe { libc::getpeereid(fd, &raw mut user, &raw mut group) } == 0).then_some((pid, user))
}

/// Does nothing, since launchd takes a running process to be ready.
pub fn notify_supervisor(_: &str) {}
