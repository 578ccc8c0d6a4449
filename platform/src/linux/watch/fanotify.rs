//! Unprivileged fanotify: placing marks on inodes, identifying inodes by file handle, and parsing events in place.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use treewake_engine::platform::Hint;

use super::{Malformed, Mask, records, until_nul};

/// The size of an event's fixed part, in bytes.
pub(super) const HEADER: usize = 24;
const MAX_HANDLE: usize = libc::MAX_HANDLE_SZ as usize;
/// The size of an identity's fixed part: a filesystem's id, and a handle's length and type.
const IDENTITY_HEADER: usize = 16;

/// An inode as events name it: the filesystem's id and then a `file_handle`, byte for byte.
pub(super) type Identity = ArrayVec<u8, { IDENTITY_HEADER + MAX_HANDLE }>;

/// One event, borrowed from the buffer. The kernel may have merged several into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// The `FAN_*` bits that say what happened.
    pub mask: u64,
    /// The identity of the directory in which the event happened.
    pub dir: Option<&'a [u8]>,
    /// The name in that directory. It is empty if the event is about the directory itself.
    pub name: &'a [u8],
    /// The identity of the file that the event is about, where the kernel knows it.
    pub file: Option<&'a [u8]>,
}

impl Record<'_> {
    /// Translates the event's mask into the engine's hint.
    pub(super) fn hint(&self) -> Hint {
        let mut hint = if self.mask & libc::FAN_ONDIR != 0 { Hint::DIRECTORY } else { Hint::FILE };
        hint.set(Hint::CREATED, self.mask & (libc::FAN_CREATE | libc::FAN_MOVED_TO) != 0);
        hint.set(Hint::REMOVED, self.mask & (libc::FAN_DELETE | libc::FAN_MOVED_FROM) != 0);
        hint.set(Hint::RENAMED, self.mask & libc::FAN_MOVED_TO != 0);
        hint.set(Hint::WRITTEN, self.mask & libc::FAN_MODIFY != 0);
        hint.set(Hint::CLOSED, self.mask & libc::FAN_CLOSE_WRITE != 0);
        hint
    }

    pub(super) fn is_overflow(&self) -> bool {
        self.mask & libc::FAN_Q_OVERFLOW != 0
    }

    /// Returns whether the inode is gone, and its mark with it.
    pub(super) fn ends_mark(&self) -> bool {
        self.mask & libc::FAN_DELETE_SELF != 0
    }
}

/// Parses the bytes that one read returned. The iteration ends after an error.
pub fn parse(buffer: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    records(buffer, split_record)
}

/// Returns the `N` bytes at offset `at`, if there are that many.
fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Parses the first event in `buffer`, and returns it with the remaining bytes.
fn split_record(buffer: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (event, rest) = buffer.split_at_checked(u32::from_ne_bytes(field(buffer, 0)?) as usize)?;
    let header_len = usize::from(u16::from_ne_bytes(field(event, 6)?));
    if field(event, 4)? != [libc::FANOTIFY_METADATA_VERSION] || header_len < HEADER {
        return None;
    }
    let mut record = Record { mask: u64::from_ne_bytes(field(event, 8)?), ..Record::default() };
    let mut infos = event.get(header_len..)?;
    while let Some(&kind) = infos.first() {
        let len = usize::from(u16::from_ne_bytes(field(infos, 2)?));
        let body = infos.split_off(..len)?.get(4..)?;
        let identity =
            || body.split_at_checked(IDENTITY_HEADER.checked_add(u32::from_ne_bytes(field(body, 8)?) as usize)?);
        match kind {
            libc::FAN_EVENT_INFO_TYPE_FID => record.file = Some(identity()?.0),
            libc::FAN_EVENT_INFO_TYPE_DFID => record.dir = Some(identity()?.0),
            libc::FAN_EVENT_INFO_TYPE_DFID_NAME => {
                let (dir, name) = identity()?;
                record.dir = Some(dir);
                record.name = match until_nul(name) {
                    b"." => b"",
                    name => name,
                };
            }
            _ => {}
        }
    }
    Some((record, rest))
}

/// Turns a negative result of a libc call into its errno.
fn checked(result: c_int) -> Result<c_int, Errno> {
    if result < 0 {
        Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

/// Opens a non-blocking group whose events name directories and files by their handles.
pub(super) fn open() -> Result<OwnedFd, Errno> {
    // Without REPORT_FID, a marked file's own removal would not be reported.
    let flags = libc::FAN_CLASS_NOTIF
        | libc::FAN_CLOEXEC
        | libc::FAN_NONBLOCK
        | libc::FAN_REPORT_DFID_NAME
        | libc::FAN_REPORT_FID;
    // SAFETY: the call takes no pointer.
    let fd = checked(unsafe { libc::fanotify_init(flags, libc::O_RDONLY as u32) })?;
    // SAFETY: the result was checked, and the kernel promises a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn mark(group: BorrowedFd<'_>, action: u32, mask: u64, dir: BorrowedFd<'_>, path: &CStr) -> Result<(), Errno> {
    // SAFETY: both descriptors are borrowed and `path` is a C string, all for the whole call.
    checked(unsafe { libc::fanotify_mark(group.as_raw_fd(), action, mask, dir.as_raw_fd(), path.as_ptr()) }).map(drop)
}

const DEPARTURE: u64 = libc::FAN_MOVE_SELF | libc::FAN_DELETE_SELF;
const WRITES: u64 = libc::FAN_MODIFY | libc::FAN_CLOSE_WRITE | libc::FAN_ATTRIB;
const NAMES: u64 = libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_MOVE;
const CHILDREN: u64 = libc::FAN_ONDIR | libc::FAN_EVENT_ON_CHILD;

/// Marks the inode at `path` in `dir`. The events of `mask` are added to any that it is marked for already.
pub(super) fn add(group: BorrowedFd<'_>, dir: BorrowedFd<'_>, path: &CStr, mask: Mask) -> Result<(), Errno> {
    let mask = match mask {
        Mask::Source => WRITES | NAMES | CHILDREN | libc::FAN_DELETE_SELF,
        Mask::Names => NAMES | libc::FAN_ONDIR | libc::FAN_DELETE_SELF,
        Mask::Commits => {
            DEPARTURE | CHILDREN | libc::FAN_CREATE | libc::FAN_MOVED_TO | libc::FAN_MODIFY | libc::FAN_CLOSE_WRITE
        }
        Mask::File => DEPARTURE | WRITES,
        Mask::Departure => DEPARTURE | libc::FAN_ONDIR,
        Mask::Attributes => DEPARTURE | libc::FAN_ONDIR | libc::FAN_ATTRIB,
        Mask::Arrivals => DEPARTURE | libc::FAN_ONDIR | libc::FAN_CREATE | libc::FAN_MOVED_TO,
        Mask::Removals => DEPARTURE | libc::FAN_ONDIR | libc::FAN_DELETE | libc::FAN_MOVED_TO,
    };
    mark(group, libc::FAN_MARK_ADD, mask, dir, path)
}

/// Removes the mark of the inode at `path` in `dir`.
pub(super) fn remove(group: BorrowedFd<'_>, dir: BorrowedFd<'_>, path: &CStr) -> Result<(), Errno> {
    mark(group, libc::FAN_MARK_REMOVE, DEPARTURE | WRITES | NAMES | CHILDREN, dir, path)
}

/// Fails unless the inode at `path` has a mark. The probe removes an event that is never asked for, so it changes
/// nothing.
pub(super) fn check_mark(group: BorrowedFd<'_>, path: &CStr) -> Result<(), Errno> {
    mark(group, libc::FAN_MARK_REMOVE, libc::FAN_ACCESS, rustix::fs::CWD, path)
}

/// Removes all of a group's marks. This is the only way to be rid of a mark on an inode that has moved out of reach.
pub(super) fn remove_all(group: BorrowedFd<'_>) -> Result<(), Errno> {
    mark(group, libc::FAN_MARK_FLUSH, 0, rustix::fs::CWD, c"/")
}

/// Returns the id by which events name the filesystem of an open inode.
pub(super) fn filesystem_id(inode: BorrowedFd<'_>) -> Result<u64, Errno> {
    rustix::fs::fstatvfs(inode).map(|stat| stat.f_fsid)
}

/// Returns the identity by which events will name an open inode. Its filesystem's id is looked up unless it is given.
pub(super) fn identify(inode: BorrowedFd<'_>, filesystem: Option<u64>) -> Result<Identity, Errno> {
    #[repr(C)]
    struct Handle {
        len: u32,
        kind: c_int,
        bytes: [u8; MAX_HANDLE],
    }
    let handle_with = |flags: c_int| {
        let (mut handle, mut mount): (_, c_int) = (Handle { len: MAX_HANDLE as u32, kind: 0, bytes: [0; _] }, 0);
        let (fd, flags) = (inode.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
        // SAFETY: `Handle` is `struct file_handle` followed by the room that its `len` declares, the kernel promises to
        // write no more than that, and the path is a C string.
        let result = unsafe {
            libc::syscall(libc::SYS_name_to_handle_at, fd, c"".as_ptr(), &raw mut handle, &raw mut mount, flags)
        };
        checked(result as c_int).map(|_| handle)
    };
    // Before Linux 6.5 there is no flag to ask for a handle that only identifies, and an ordinary handle serves.
    let handle = handle_with(libc::AT_HANDLE_FID)
        .or_else(|errno| if errno == Errno::INVAL { handle_with(0) } else { Err(errno) })?;
    let filesystem = filesystem.map_or_else(|| filesystem_id(inode), Ok)?;
    let words = [filesystem as u32, (filesystem >> 32) as u32, handle.len, handle.kind as u32];
    let bytes = handle.bytes.get(..handle.len as usize).ok_or(Errno::OVERFLOW)?;
    Ok(words.into_iter().flat_map(u32::to_ne_bytes).chain(bytes.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn identity(handle: &[u8]) -> Vec<u8> {
        [&[7; 8][..], &(handle.len() as u32).to_ne_bytes(), &[1; 4], handle].concat()
    }

    fn info(kind: u8, body: &[u8]) -> Vec<u8> {
        let len = (4 + body.len()).next_multiple_of(4);
        let mut info = [&[kind, 0][..], &(len as u16).to_ne_bytes(), body].concat();
        info.resize(len, 0);
        info
    }

    fn encode(mask: u64, handle: &[u8], name: &str) -> Vec<u8> {
        let named = info(libc::FAN_EVENT_INFO_TYPE_DFID_NAME, &[&identity(handle), name.as_bytes(), b"\0"].concat());
        let infos = [named, info(200, b"unknown"), info(libc::FAN_EVENT_INFO_TYPE_FID, &identity(b"file"))].concat();
        let (len, header_len) = (((HEADER + infos.len()) as u32).to_ne_bytes(), (HEADER as u16).to_ne_bytes());
        [&len[..], &[libc::FANOTIFY_METADATA_VERSION, 0], &header_len, &mask.to_ne_bytes(), &[0; 8], &infos].concat()
    }

    #[test]
    fn a_dot_is_the_directory_itself() {
        assert_eq!(parse(&encode(1, b"dir", ".")).next().unwrap().unwrap().name, b"");
    }

    proptest! {
        #[test]
        fn events_read_back_and_a_cut_is_an_error(
            events in vec((any::<u64>(), vec(any::<u8>(), 0..40), "[a-z]{1,40}"), 1..9),
            cut in 1..HEADER,
        ) {
            let buffer: Vec<u8> = events.iter().flat_map(|(mask, handle, name)| encode(*mask, handle, name)).collect();
            prop_assert_eq!(parse(&buffer).count(), events.len());
            for (record, (mask, handle, name)) in parse(&buffer).zip(&events) {
                let (dir, file) = (identity(handle), identity(b"file"));
                prop_assert_eq!(record, Ok(Record { mask: *mask, dir: Some(&dir), name: name.as_bytes(), file: Some(&file) }));
            }
            prop_assert_eq!(parse(&buffer[..buffer.len() - cut]).last(), Some(Err(Malformed)));
        }

        #[test]
        fn any_damage_gives_events_or_one_error(damage in vec(any::<(usize, u8)>(), 1..20), noise in vec(any::<u8>(), 0..60)) {
            let mut buffer = [encode(1, b"handle", "name"), encode(2, b"", "other"), noise].concat();
            let len = buffer.len();
            for (at, byte) in damage {
                buffer[at % len] = byte;
            }
            let results: Vec<_> = parse(&buffer).collect();
            prop_assert!(results.len() <= len.div_ceil(HEADER));
            prop_assert!(results.iter().rev().skip(1).all(Result::is_ok));
        }
    }
}
