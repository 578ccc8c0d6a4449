//! Reading one regular file by its path, outside any root.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use treewake_engine::platform::Fault;

use crate::fs::root::READING;
use crate::fs::stat::fault;

/// Opens the regular file at `path` for reading, following links. Returns `None` if nothing or something else is there.
pub fn open_regular_file(path: &Path) -> io::Result<Option<File>> {
    let is_regular = |stat: rustix::fs::Stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
    // Opening a device or a FIFO can have effects, so the kind is checked both before and after.
    let opened = match rustix::fs::stat(path) {
        Ok(stat) if is_regular(stat) => rustix::fs::open(path, READING | OFlags::CLOEXEC, Mode::empty()),
        Ok(_) => return Ok(None),
        Err(errno) => Err(errno),
    };
    match opened {
        Ok(fd) => Ok(is_regular(rustix::fs::fstat(&fd)?).then(|| fd.into())),
        Err(errno) if fault(errno) == Fault::Absent => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
