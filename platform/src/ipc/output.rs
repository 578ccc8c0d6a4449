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

/// How long, in all, a stalled reader is waited for after a stop.
const PATIENCE: Duration = Duration::from_secs(2);
/// A pipe that polls as writable takes this much without blocking.
const PIPE_PIECE: usize = rustix::pipe::PIPE_BUF;
/// A terminal that polls as writable takes this much.
const TERMINAL_PIECE: usize = 256;

/// Standard output or error, unbuffered. It waits for its reader without limit until a stop, and then for two seconds,
/// after which writes fail with [`io::ErrorKind::TimedOut`]. It never sets `O_NONBLOCK`, which other processes would see.
#[derive(Debug)]
pub struct Output {
    fd: BorrowedFd<'static>,
    /// `None` where a write cannot wait for a reader.
    piece: Option<usize>,
    stop: Option<Stop>,
    patience: Duration,
}

impl Output {
    /// Standard output.
    pub fn stdout(stop: Option<Stop>) -> Self {
        Self::new(rustix::stdio::stdout(), stop, PATIENCE)
    }

    /// Standard error. After a stop it does not wait, since it may be the very pipe that has stalled.
    pub fn stderr(stop: Option<Stop>) -> Self {
        Self::new(rustix::stdio::stderr(), stop, Duration::ZERO)
    }

    fn new(fd: BorrowedFd<'static>, stop: Option<Stop>, patience: Duration) -> Self {
        let piece = stop.as_ref().and_then(|_| match FileType::from_raw_mode(rustix::fs::fstat(fd).ok()?.st_mode) {
            FileType::Fifo | FileType::Socket => Some(PIPE_PIECE),
            _ => rustix::termios::isatty(fd).then_some(TERMINAL_PIECE),
        });
        Self { fd, piece, stop, patience }
    }

    fn await_room(&mut self) -> io::Result<()> {
        loop {
            let pending_stop = self.stop.as_ref().filter(|stop| !stop.is_raised());
            let is_stopping = self.stop.is_some() && pending_stop.is_none();
            let requests =
                [(self.fd, PollFor::Room)].into_iter().chain(pending_stop.map(|stop| (stop.as_fd(), PollFor::Input)));
            let began = clock::elapsed();
            let [has_room, ..] = wait(requests, is_stopping.then(|| began + self.patience))?;
            if is_stopping {
                self.patience = self.patience.saturating_sub(clock::elapsed() - began);
            }
            if has_room {
                return Ok(());
            }
            if is_stopping && self.patience.is_zero() {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Where the kernel can promise not to wait, a line costs one system call, and a batch is not cut into pieces.
        if self.piece == Some(PIPE_PIECE)
            && let Some(written) = write_without_waiting(self.fd, bytes)
        {
            return Ok(written);
        }
        let mut must_wait = self.piece.is_some();
        loop {
            if must_wait {
                self.await_room()?;
            }
            match rustix::io::write(self.fd, &bytes[..bytes.len().min(self.piece.unwrap_or(usize::MAX))]) {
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

/// Sleeps until nobody reads standard output any more. Returns false if that cannot be waited for.
pub fn await_stdout_closed() -> bool {
    await_one((rustix::stdio::stdout(), PollFor::Nothing), None).unwrap_or(false)
}
