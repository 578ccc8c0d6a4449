//! Linux's calls for Unix sockets, and systemd's notification protocol.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// With these flags, sending to a closed peer gives an error and no SIGPIPE.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
/// These flags make a received descriptor close-on-exec from the start.
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// Opens a non-blocking stream socket.
pub(crate) fn open() -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)
}

/// Accepts a connection as a non-blocking socket.
pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    net::accept_with(listener, FLAGS)
}

/// Calls `attach` with a short address for `name` in the open directory `dir`.
pub(crate) fn within(
    dir: BorrowedFd<'_>,
    name: &OsStr,
    attach: impl FnOnce(&SocketAddrUnix) -> Result<(), Errno>,
) -> Result<(), Errno> {
    attach(&SocketAddrUnix::new(Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))?)
}

/// Returns the peer's pid and user id. This uses libc because rustix cannot express the pid of zero that a peer in
/// another namespace has.
pub(crate) fn peer(socket: BorrowedFd<'_>) -> Option<(i32, u32)> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` is a writable `ucred` and `len` its size, and the kernel promises to write no more.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut len) };
    (result == 0).then_some((peer.pid, peer.uid))
}

/// Sends `state` to systemd in `sd_notify`'s protocol, if it is listening.
pub fn notify_supervisor(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = name
        .as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddrUnix::new(&name), SocketAddrUnix::new_abstract_name);
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None);
    // A failure is ignored, since a supervisor that hears nothing acts on that by itself.
    let _ = socket.and_then(|socket| net::sendto(&socket, state.as_bytes(), SEND_FLAGS, &address?));
}
