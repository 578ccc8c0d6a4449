//! The descriptors behind a waker, which on macOS is a pipe.

use std::io;
use std::os::fd::OwnedFd;

/// Returns a non-blocking descriptor to read, and the one to write if that is another.
pub(crate) fn open() -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true).and_then(|()| rustix::io::ioctl_fionbio(&writer, true))?;
    Ok((reader.into(), Some(writer.into())))
}
