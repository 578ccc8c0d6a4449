//! Local sockets and pipes: reaching them under any path, knowing who is there, and reading lines in time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use crate::clock;
use crate::ipc::wait::{PollFor, await_one};
use crate::os::sockets as os;
pub use crate::os::sockets::notify_supervisor;

/// Reads until `is_whole` holds, the input ends or `time` has gone by.
pub fn read_until(source: impl AsFd, time: Duration, is_whole: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    const LONGEST: usize = 16 << 20;
    let (deadline, mut bytes, mut piece) = (clock::elapsed() + time, Vec::new(), [0; 16 << 10]);
    while clock::elapsed() < deadline
        && bytes.len() < LONGEST
        && !is_whole(&bytes)
        && await_one((source.as_fd(), PollFor::Input), Some(deadline)).unwrap_or(false)
    {
        let Ok(count @ 1..) = rustix::io::read(&source, &mut piece) else { break };
        bytes.extend_from_slice(&piece[..count]);
    }
    bytes
}

/// What came from a descriptor.
#[derive(Debug, PartialEq, Eq)]
pub enum LineRead {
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
    pub fn next(&mut self, deadline: Option<Duration>, longest: usize) -> io::Result<LineRead> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[self.searched..]) {
                let rest = self.unread.split_off(std::mem::take(&mut self.searched) + end + 1);
                self.unread.pop();
                return Ok(LineRead::Line(std::mem::replace(&mut self.unread, rest)));
            }
            self.searched = self.unread.len();
            if self.unread.len() > longest {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if !await_one((self.source.as_fd(), PollFor::Input), deadline)? {
                return Ok(LineRead::Nothing);
            }
            let mut piece = [0; 4096];
            match rustix::io::read(&self.source, &mut piece[..longest.saturating_add(1).min(4096)]) {
                Ok(0) | Err(Errno::CONNRESET) => return Ok(LineRead::End),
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

impl Socket {
    /// An address holds about a hundred bytes, so a longer path is reached through its open directory.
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
        Ok(Self(os::accept(self.0.as_fd())?))
    }

    /// Sends what fits. A peer that has gone is an error, and no signal.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, os::SEND_FLAGS)?)
    }

    /// Whether the other end is still there.
    pub fn is_open(&self) -> bool {
        await_one((self.as_fd(), PollFor::Nothing), Some(Duration::ZERO)).is_ok_and(|has_gone| !has_gone)
    }

    /// The pid at the other end, if our namespace has one for it.
    pub fn peer_pid(&self) -> Option<u32> {
        os::peer(self.as_fd()).and_then(|(pid, _)| u32::try_from(pid).ok()).filter(|&pid| pid != 0)
    }

    /// Whether the other end is this user's.
    pub fn is_own_user(&self) -> bool {
        os::peer(self.as_fd()).is_some_and(|(_, user)| user == rustix::process::geteuid().as_raw())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
