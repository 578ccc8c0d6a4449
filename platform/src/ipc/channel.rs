//! Unix sockets and pipes: connecting under a path of any length, identifying the peer, passing a descriptor, and
//! reading lines with a deadline.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::{Errno, FdFlags};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage, SocketAddrUnix,
};

use crate::clock;
use crate::ipc::wait::{PollFor, await_one};
use crate::os::sockets as os;
pub use crate::os::sockets::notify_supervisor;

/// Reads from `source` until `is_whole` accepts the bytes so far, the input ends, or `time` has passed.
pub fn read_until(source: impl AsFd, time: Duration, is_whole: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    const MAX_LEN: usize = 16 << 20;
    let deadline = clock::elapsed() + time;
    let mut bytes = Vec::new();
    let mut chunk = [0; 16 << 10];
    while clock::elapsed() < deadline
        && bytes.len() < MAX_LEN
        && !is_whole(&bytes)
        && await_one((source.as_fd(), PollFor::Input), Some(deadline)).unwrap_or(false)
    {
        let Ok(count @ 1..) = rustix::io::read(&source, &mut chunk) else { break };
        bytes.extend_from_slice(&chunk[..count]);
    }
    bytes
}

/// The outcome of [`Lines::next`].
#[derive(Debug, PartialEq, Eq)]
pub enum LineRead {
    /// A whole line was read. It does not include the newline.
    Line(Vec<u8>),
    /// The peer has closed its end.
    End,
    /// No whole line arrived before the deadline.
    Nothing,
}

/// A reader of lines from a socket or a pipe, which never waits past a deadline.
#[derive(Debug)]
pub struct Lines<F> {
    source: F,
    unread: Vec<u8>,
    /// How many bytes of `unread` are known to hold no newline.
    searched: usize,
    accepts_fd: bool,
    received_fd: Option<OwnedFd>,
}

impl<F: AsFd> Lines<F> {
    /// Creates a reader of `source`. The kernel closes any descriptor that the peer sends.
    pub fn new(source: F) -> Self {
        Self { source, unread: Vec::new(), searched: 0, accepts_fd: false, received_fd: None }
    }

    /// Creates a reader of the socket `source` that keeps the latest descriptor sent with [`Socket::send_with_fd`].
    pub fn accepting_fd(source: F) -> Self {
        Self { accepts_fd: true, ..Self::new(source) }
    }

    /// Returns the socket or pipe that is being read.
    pub fn source(&self) -> &F {
        &self.source
    }

    /// Takes the descriptor that arrived with the bytes read so far, if one did. It is close-on-exec.
    pub fn take_fd(&mut self) -> Option<OwnedFd> {
        self.received_fd.take()
    }

    /// Reads the next line. A line of more than `max_len` bytes is an error.
    pub fn next(&mut self, deadline: Option<Duration>, max_len: usize) -> io::Result<LineRead> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[self.searched..]) {
                let rest = self.unread.split_off(std::mem::take(&mut self.searched) + end + 1);
                self.unread.pop();
                return Ok(LineRead::Line(std::mem::replace(&mut self.unread, rest)));
            }
            self.searched = self.unread.len();
            if self.unread.len() > max_len {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if !await_one((self.source.as_fd(), PollFor::Input), deadline)? {
                return Ok(LineRead::Nothing);
            }
            let mut chunk = [0; 4096];
            match self.read(&mut chunk[..max_len.saturating_add(1).min(4096)]) {
                Ok(0) | Err(Errno::CONNRESET) => return Ok(LineRead::End),
                Ok(count) => self.unread.extend_from_slice(&chunk[..count]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Errno> {
        if !self.accepts_fd {
            return rustix::io::read(&self.source, buffer);
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = net::recvmsg(&self.source, &mut [IoSliceMut::new(buffer)], &mut control, os::RECEIVE_FLAGS)?;
        for message in control.drain() {
            let RecvAncillaryMessage::ScmRights(fds) = message else { continue };
            for fd in fds {
                // macOS has no flag that sets this on arrival.
                rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
                self.received_fd = Some(fd);
            }
        }
        Ok(received.bytes)
    }
}

/// A non-blocking Unix stream socket.
#[derive(Debug)]
pub struct Socket(OwnedFd);

impl Socket {
    /// Opens a socket and lets `attach` bind or connect it to `path`. An address holds about a hundred bytes, so a
    /// longer path is reached through its open directory.
    fn at(path: &Path, attach: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> Result<(), Errno>) -> io::Result<Self> {
        let socket = os::open()?;
        match (SocketAddrUnix::new(path), path.parent().zip(path.file_name())) {
            (Err(_), Some((dir, name))) => {
                os::within(File::open(dir)?.as_fd(), name, |address| attach(&socket, address))?
            }
            (address, _) => attach(&socket, &address?)?,
        }
        Ok(Self(socket))
    }

    /// Listens at `path`, which must not exist.
    pub fn listen(path: &Path) -> io::Result<Self> {
        Self::at(path, |socket, address| net::bind(socket, address).and_then(|()| net::listen(socket, 4096)))
    }

    /// Connects to `path`. A listener whose backlog is full gives [`io::ErrorKind::WouldBlock`].
    pub fn connect(path: &Path) -> io::Result<Self> {
        Self::at(path, |socket, address| net::connect(socket, address))
    }

    /// Accepts a connection, or gives [`io::ErrorKind::WouldBlock`] if none is waiting.
    pub fn accept(&self) -> io::Result<Self> {
        Ok(Self(os::accept(self.0.as_fd())?))
    }

    /// Sends as many bytes as fit, and returns their count. A closed peer gives an error and no SIGPIPE.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, os::SEND_FLAGS)?)
    }

    /// Sends like [`Self::send`], and passes a copy of `fd` with the first byte. `bytes` must not be empty.
    pub fn send_with_fd(&self, bytes: &[u8], fd: BorrowedFd<'_>) -> io::Result<usize> {
        let fds = [fd];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        Ok(net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, os::SEND_FLAGS)?)
    }

    /// Returns whether the peer still has its end open.
    pub fn is_open(&self) -> bool {
        await_one((self.as_fd(), PollFor::Nothing), Some(Duration::ZERO)).is_ok_and(|has_closed| !has_closed)
    }

    /// Returns the peer's pid, if it has one in this process's namespace.
    pub fn peer_pid(&self) -> Option<u32> {
        os::peer(self.as_fd()).and_then(|(pid, _)| u32::try_from(pid).ok()).filter(|&pid| pid != 0)
    }

    /// Returns whether the peer runs as the same user as this process.
    pub fn is_own_user(&self) -> bool {
        os::peer(self.as_fd()).is_some_and(|(_, user)| user == rustix::process::geteuid().as_raw())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipc::wait::readable;
    use crate::ipc::wake::Waker;

    #[test]
    fn a_descriptor_arrives_with_its_line() {
        let dir = tempfile::tempdir().unwrap();
        let listener = Socket::listen(&dir.path().join("socket")).unwrap();
        let mut lines = Lines::accepting_fd(Socket::connect(&dir.path().join("socket")).unwrap());
        let server = listener.accept().unwrap();
        let waker = Waker::new().unwrap();
        server.send_with_fd(b"one\n", waker.as_fd()).unwrap();

        assert_eq!(lines.next(None, 100).unwrap(), LineRead::Line(b"one".into()));
        let copy = lines.take_fd().unwrap();
        assert!(lines.take_fd().is_none());
        assert_eq!(rustix::io::fcntl_getfd(&copy), Ok(FdFlags::CLOEXEC));
        let ready = || readable([Some(server.as_fd()), None, Some(copy.as_fd())], Some(Duration::ZERO)).unwrap();
        assert_eq!(ready(), [false, false, false]);
        waker.wake();
        assert_eq!(ready(), [false, false, true]);
    }
}
