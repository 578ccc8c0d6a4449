//! Local sockets and pipes: reaching them under any path, knowing who is there, and reading lines in time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::clock;

/// Returns false if `deadline` comes first.
pub(crate) fn await_readable(fd: BorrowedFd<'_>, deadline: Option<Duration>) -> io::Result<bool> {
    Ok(retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], clock::timeout(deadline).as_ref()))? > 0)
}

/// Sleeps until one of `fds` is readable, a signal comes, or `deadline`.
pub fn await_any<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, deadline: Option<Duration>) {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    // After a failure the caller looks, and comes back.
    let _ = poll(&mut fds, clock::timeout(deadline).as_ref());
}

/// Reads until `is_whole` holds, the input ends or `time` has gone by.
pub fn read_until(source: impl AsFd, time: Duration, is_whole: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    const LONGEST: usize = 16 << 20;
    let (deadline, mut bytes, mut piece) = (clock::elapsed() + time, Vec::new(), [0; 16 << 10]);
    while clock::elapsed() < deadline
        && bytes.len() < LONGEST
        && !is_whole(&bytes)
        && await_readable(source.as_fd(), Some(deadline)).unwrap_or(false)
    {
        let Ok(count @ 1..) = rustix::io::read(&source, &mut piece) else { break };
        bytes.extend_from_slice(&piece[..count]);
    }
    bytes
}

/// What came from a descriptor.
#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    /// A whole line, without its end.
    Line(Vec<u8>),
    /// The other side has gone.
    End,
    /// Nothing whole, in the time given.
    Nothing,
}

/// Reads lines from a socket or a pipe, never past a deadline.
#[derive(Debug)]
pub struct Lines<F> {
    source: F,
    unread: Vec<u8>,
    searched: usize,
}

impl<F: AsFd> Lines<F> {
    /// Starts reading.
    pub fn new(source: F) -> Self {
        Self { source, unread: Vec::new(), searched: 0 }
    }

    /// The descriptor.
    pub fn source(&self) -> &F {
        &self.source
    }

    /// The next line. One that is longer than `longest` is an error.
    pub fn next(&mut self, deadline: Option<Duration>, longest: usize) -> io::Result<Heard> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[self.searched..]) {
                let rest = self.unread.split_off(std::mem::take(&mut self.searched) + end + 1);
                self.unread.pop();
                return Ok(Heard::Line(std::mem::replace(&mut self.unread, rest)));
            }
            self.searched = self.unread.len();
            if self.unread.len() > longest {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if !await_readable(self.source.as_fd(), deadline)? {
                return Ok(Heard::Nothing);
            }
            let mut piece = [0; 4096];
            match rustix::io::read(&self.source, &mut piece[..longest.saturating_add(1).min(4096)]) {
                Ok(0) | Err(Errno::CONNRESET) => return Ok(Heard::End),
                Ok(count) => self.unread.extend_from_slice(&piece[..count]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

/// A local stream socket that never blocks.
#[derive(Debug)]
pub struct Socket(OwnedFd);

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

impl Socket {
    /// An address holds about a hundred bytes, so a longer path is reached through its open directory.
    fn at(path: &Path, attach: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> Result<(), Errno>) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        match (SocketAddrUnix::new(path), path.parent().zip(path.file_name())) {
            (Err(_), Some((dir, name))) => {
                let dir = File::open(dir)?;
                attach(
                    &socket,
                    &SocketAddrUnix::new(Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))?,
                )?;
            }
            (address, _) => attach(&socket, &address?)?,
        }
        Ok(Self(socket))
    }

    /// Listens at a path where there is nothing.
    pub fn listen(path: &Path) -> io::Result<Self> {
        Self::at(path, |socket, address| net::bind(socket, address).and_then(|()| net::listen(socket, 4096)))
    }

    /// Connects. A listener whose backlog is full gives [`io::ErrorKind::WouldBlock`].
    pub fn connect(path: &Path) -> io::Result<Self> {
        Self::at(path, |socket, address| net::connect(socket, address))
    }

    /// Takes a connection, or gives [`io::ErrorKind::WouldBlock`].
    pub fn accept(&self) -> io::Result<Self> {
        Ok(Self(net::accept_with(&self.0, FLAGS)?))
    }

    /// Sends what fits. A peer that has gone is an error, and no signal.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    /// Whether the other end is still there.
    pub fn is_open(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::empty())], clock::timeout(Some(Duration::ZERO)).as_ref()) == Ok(0)
    }

    /// The pid at the other end, if our namespace has one for it.
    pub fn peer_pid(&self) -> Option<u32> {
        self.peer().and_then(|peer| u32::try_from(peer.pid).ok()).filter(|&pid| pid != 0)
    }

    /// Whether the other end is this user's.
    pub fn is_own_user(&self) -> bool {
        self.peer().is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
    }

    /// rustix cannot express the pid of zero that a peer in another namespace has.
    fn peer(&self) -> Option<libc::ucred> {
        let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
        let (fd, value) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `value` is a writable `ucred` and `len` its size, and the kernel promises to write no more.
        (unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut len) } == 0).then_some(peer)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Tells systemd, if it is listening, in `sd_notify`'s protocol.
pub fn notify_supervisor(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = name
        .as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddrUnix::new(&name), SocketAddrUnix::new_abstract_name);
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None);
    // A supervisor that hears nothing acts on that by itself.
    let _ = socket.and_then(|socket| net::sendto(&socket, state.as_bytes(), SendFlags::NOSIGNAL, &address?));
}
