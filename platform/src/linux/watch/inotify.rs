//! inotify: adding watches, and parsing events in place.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use treewake_engine::platform::Hint;

use super::{Malformed, Mask, records, until_nul};

/// The size of an event's fixed part, in bytes.
pub(super) const HEADER: usize = 16;

/// One event, borrowed from the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The descriptor of the watch that reported the event.
    pub descriptor: i32,
    /// The `IN_*` bits that say what happened.
    pub flags: ReadFlags,
    /// The name in the watched directory. It is empty if the event is about the watched inode itself.
    pub name: &'a [u8],
}

impl Record<'_> {
    /// Translates the event's flags into the engine's hint.
    pub(super) fn hint(&self) -> Hint {
        let mut hint = if self.flags.contains(ReadFlags::ISDIR) { Hint::DIRECTORY } else { Hint::FILE };
        hint.set(Hint::CREATED, self.flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO));
        hint.set(Hint::REMOVED, self.flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM));
        hint.set(Hint::RENAMED, self.flags.contains(ReadFlags::MOVED_TO));
        hint.set(Hint::WRITTEN, self.flags.contains(ReadFlags::MODIFY));
        hint.set(Hint::CLOSED, self.flags.contains(ReadFlags::CLOSE_WRITE));
        hint
    }
}

/// Parses the bytes that one read returned. The iteration ends after an error.
pub fn parse(buffer: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    records(buffer, split_record)
}

/// Parses the first event in `buffer`, and returns it with the remaining bytes.
fn split_record(buffer: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (header, rest) = buffer.split_first_chunk::<HEADER>()?;
    let [descriptor, flags, _cookie, name_len] =
        std::array::from_fn(|index| u32::from_ne_bytes(header.as_chunks().0[index]));
    let (name, rest) = rest.split_at_checked(name_len as usize)?;
    let record =
        Record { descriptor: descriptor as i32, flags: ReadFlags::from_bits_retain(flags), name: until_nul(name) };
    Some((record, rest))
}

/// Opens a non-blocking instance.
pub(super) fn open() -> Result<OwnedFd, Errno> {
    inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
}

/// Watches the inode at `path`, and returns the watch's descriptor. The events of `mask` are added to any that it is
/// watched for already, since it may be watched for two reasons.
pub(super) fn add(instance: BorrowedFd<'_>, path: &CStr, mask: Mask) -> Result<i32, Errno> {
    use WatchFlags as In;
    let departure = In::MOVE_SELF | In::DELETE_SELF;
    let writes = In::MODIFY | In::CLOSE_WRITE | In::ATTRIB;
    let flags = match mask {
        Mask::Source => writes | In::CREATE | In::DELETE | In::MOVE | In::DELETE_SELF,
        Mask::Names => In::CREATE | In::DELETE | In::MOVE,
        Mask::Commits => departure | In::CREATE | In::MOVED_TO | In::MODIFY | In::CLOSE_WRITE,
        Mask::File => departure | writes,
        Mask::Departure => departure,
        Mask::Attributes => departure | In::ATTRIB,
        Mask::Arrivals => departure | In::CREATE | In::MOVED_TO,
        Mask::Removals => departure | In::DELETE | In::MOVED_TO,
    };
    inotify::add_watch(instance, path, flags | In::MASK_ADD)
}

/// Returns the descriptor of the watch on the inode at `path`, and creates a watch if there was none. It asks only for
/// unmounts, which every watch reports anyway.
pub(super) fn descriptor_of(instance: BorrowedFd<'_>, path: &CStr) -> Result<i32, Errno> {
    inotify::add_watch(instance, path, WatchFlags::from_bits_retain(libc::IN_UNMOUNT) | WatchFlags::MASK_ADD)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn encode(descriptor: i32, flags: u32, name: &str) -> Vec<u8> {
        let padded = if name.is_empty() { 0 } else { (name.len() + 1).next_multiple_of(HEADER) };
        let mut bytes = [descriptor as u32, flags, 0, padded as u32].map(u32::to_ne_bytes).concat();
        bytes.extend(name.bytes().chain(std::iter::repeat(0)).take(padded));
        bytes
    }

    proptest! {
        #[test]
        fn events_read_back_and_a_cut_is_an_error(events in vec((any::<i32>(), any::<u32>(), "[a-z]{0,40}"), 1..9), cut in 1..HEADER) {
            let buffer: Vec<u8> = events.iter().flat_map(|(descriptor, flags, name)| encode(*descriptor, *flags, name)).collect();
            let expected = events.iter().map(|(descriptor, flags, name)| {
                Ok(Record { descriptor: *descriptor, flags: ReadFlags::from_bits_retain(*flags), name: name.as_bytes() })
            });
            prop_assert!(parse(&buffer).eq(expected));
            prop_assert_eq!(parse(&buffer[..buffer.len() - cut]).last(), Some(Err(Malformed)));
        }

        #[test]
        fn any_bytes_give_events_or_one_error(buffer in vec(prop_oneof![4 => Just(0), 2 => 0..20u8, 1 => any::<u8>()], 0..200)) {
            let results: Vec<_> = parse(&buffer).collect();
            prop_assert!(results.len() <= buffer.len().div_ceil(HEADER));
            prop_assert!(results.iter().rev().skip(1).all(Result::is_ok));
        }
    }
}
