//! Writing to a stream that is shared with other processes, and whose reader may stall.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::clock;
use crate::ipc::wait::{PollFor, await_one, wait};
use crate::ipc::wake::Stop;
use crate::os::files::write_without_waiting;

/// How long, in total, a stalled reader is waited for after a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// A pipe that polls as writable takes this many bytes without blocking.
const PIPE_CHUNK: usize = rustix::pipe::PIPE_BUF;
/// A terminal that polls as writable takes this many bytes without blocking.
const TERMINAL_CHUNK: usize = 256;

/// An unbuffered writer to standard output or error that a stop can interrupt.
///
/// It waits for its reader without limit until the stop, and then for two seconds, after which writes fail with
/// [`io::ErrorKind::TimedOut`]. It never sets `O_NONBLOCK`, which other processes would see.
#[derive(Debug)]
pub struct Output {
    fd: BorrowedFd<'static>,
    /// The most bytes to write after one poll. It is `None` where writes simply block: there is no stop, or the stream
    /// is a file.
    max_chunk: Option<usize>,
    stop: Option<Stop>,
    /// How much longer the reader will be waited for once the stop is raised.
    grace: Duration,
}

impl Output {
    /// Creates a writer to standard output.
    pub fn stdout(stop: Option<Stop>) -> Self {
        Self::new(rustix::stdio::stdout(), stop, STOP_GRACE)
    }

    /// Creates a writer to standard error. After a stop it does not wait, since it may be the very pipe that has
    /// stalled.
    pub fn stderr(stop: Option<Stop>) -> Self {
        Self::new(rustix::stdio::stderr(), stop, Duration::ZERO)
    }

    fn new(fd: BorrowedFd<'static>, stop: Option<Stop>, grace: Duration) -> Self {
        let max_chunk = match rustix::fs::fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            _ if stop.is_none() => None,
            Ok(FileType::Fifo | FileType::Socket) => Some(PIPE_CHUNK),
            _ if rustix::termios::isatty(fd) => Some(TERMINAL_CHUNK),
            _ => None,
        };
        Self { fd, max_chunk, stop, grace }
    }

    /// Waits until the stream is writable, or until the grace period after a stop has run out.
    fn await_writable(&mut self) -> io::Result<()> {
        loop {
            let pending_stop = self.stop.as_ref().filter(|stop| !stop.is_raised());
            let is_stopping = self.stop.is_some() && pending_stop.is_none();
            let requests =
                [(self.fd, PollFor::Room)].into_iter().chain(pending_stop.map(|stop| (stop.as_fd(), PollFor::Input)));
            let began = clock::elapsed();
            let [is_writable, ..] = wait(requests, is_stopping.then(|| began + self.grace))?;
            if is_stopping {
                self.grace = self.grace.saturating_sub(clock::elapsed() - began);
            }
            if is_writable {
                return Ok(());
            }
            if is_stopping && self.grace.is_zero() {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Where the kernel can promise not to wait, a line costs one system call, and a batch is not cut into pieces.
        if self.max_chunk == Some(PIPE_CHUNK)
            && let Some(written) = write_without_waiting(self.fd, bytes)
        {
            return Ok(written);
        }
        let mut must_wait = self.max_chunk.is_some();
        loop {
            if must_wait {
                self.await_writable()?;
            }
            match rustix::io::write(self.fd, &bytes[..bytes.len().min(self.max_chunk.unwrap_or(usize::MAX))]) {
                // Another process that shares the stream may have made it non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => must_wait = true,
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sleeps until the reader of standard output has closed its end. Returns false if that cannot be waited for.
pub fn await_stdout_closed() -> bool {
    await_one((rustix::stdio::stdout(), PollFor::Nothing), None).unwrap_or(false)
}
