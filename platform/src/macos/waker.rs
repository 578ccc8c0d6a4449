//! A pipe.

use std::io;
use std::os::fd::OwnedFd;

/// The end to read, and the end to write if that is another. Neither blocks.
pub(crate) fn open() -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true).and_then(|()| rustix::io::ioctl_fionbio(&writer, true))?;
    Ok((reader.into(), Some(writer.into())))
}
