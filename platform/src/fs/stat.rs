//! Translating paths, stats and error numbers between the kernel and the engine.

use std::ffi::CStr;

use arrayvec::ArrayVec;
use rustix::fs::FileType;
use rustix::io::Errno;
use treewake_engine::Mode;
use treewake_engine::limits::MAX_PATH;
use treewake_engine::platform::{Fault, Fingerprint, Kind, Stat};

use crate::clock::nanoseconds;

/// Calls `call` with `path` as a C string, or with `if_empty` if the path is empty. The string is built on the stack,
/// since rustix would allocate for a long one.
pub(crate) fn with_c_path<T>(
    path: &[u8],
    if_empty: &CStr,
    call: impl FnOnce(&CStr) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if path.is_empty() {
        return call(if_empty);
    }
    let mut text = ArrayVec::<u8, { MAX_PATH + 1 }>::new();
    text.try_extend_from_slice(path).and_then(|()| text.try_extend_from_slice(&[0])).map_err(|_| Errno::NAMETOOLONG)?;
    // No file has a NUL in its name.
    call(CStr::from_bytes_with_nul(&text).map_err(|_| Errno::NOENT)?)
}

/// Classifies an error from looking up a path.
pub(crate) fn fault(errno: Errno) -> Fault {
    match errno {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP => Fault::Absent,
        Errno::ACCESS | Errno::PERM => Fault::Denied,
        Errno::NAMETOOLONG => Fault::TooLong,
        _ => transient(errno),
    }
}

/// Returns the system error that `fault` stands for. Where several give one fault, it is the usual one: `ENOENT` for
/// [`Fault::Absent`], and `EACCES` for [`Fault::Denied`].
pub fn io_error(fault: Fault) -> std::io::Error {
    match fault {
        Fault::Absent => Errno::NOENT.into(),
        Fault::Denied => Errno::ACCESS.into(),
        Fault::TooLong => Errno::NAMETOOLONG.into(),
        Fault::Transient(0) => std::io::ErrorKind::Other.into(),
        Fault::Transient(code) => std::io::Error::from_raw_os_error(code),
    }
}

/// Classifies an error on an open file, which never means that the file is absent.
pub(crate) fn transient(errno: Errno) -> Fault {
    Fault::Transient(errno.raw_os_error())
}

/// Converts the kernel's stat into the engine's.
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
pub(crate) fn convert(raw: &rustix::fs::Stat) -> Stat {
    let kind = match FileType::from_raw_mode(raw.st_mode) {
        FileType::RegularFile if raw.st_mode & 0o100 != 0 => Kind::File(Mode::Executable),
        FileType::RegularFile => Kind::File(Mode::File),
        FileType::Symlink => Kind::File(Mode::Symlink),
        FileType::Directory => Kind::Directory,
        _ => Kind::Other,
    };
    let (inode, size) = (raw.st_ino as u64, raw.st_size as u64);
    let modified_at = nanoseconds(raw.st_mtime as i64, raw.st_mtime_nsec as i64);
    let changed_at = nanoseconds(raw.st_ctime as i64, raw.st_ctime_nsec as i64);
    let fingerprint = Fingerprint::of(inode, raw.st_mode as u32, size, modified_at, changed_at);
    Stat { kind, size, fingerprint, changed_at, device: raw.st_dev as u64, inode, linked: raw.st_nlink > 1 }
}
