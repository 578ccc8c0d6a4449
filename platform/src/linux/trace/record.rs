//! Parsing perf's records in place.

use crate::os::parsers::Malformed;

/// The size of a record's header. The constants below it are those of perf_event_open(2).
pub(super) const HEADER: usize = 8;
const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const COMM_EXEC: u16 = 1 << 13;

/// The content of a perf record. A task whose `tid` equals its `pid` is its process's main thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of perf_event_open(2)")]
pub enum Body<'a> {
    Fork { pid: u32, tid: u32, ppid: u32 },
    Exit { pid: u32, tid: u32 },
    Exec { pid: u32, comm: &'a [u8] },
    Mmap { pid: u32 },
    Lost,
    Other,
}

/// One record, borrowed from the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The record's length in the ring.
    pub size: usize,
    /// When the record was written, in nanoseconds.
    pub time: u64,
    /// The record's content.
    pub body: Body<'a>,
}

/// Returns the length of the record that begins with this header.
pub(super) fn size(header: &[u8; HEADER]) -> usize {
    u16::from_ne_bytes([header[6], header[7]]).into()
}

/// Parses the record at the start of `bytes`. Every record ends with its timestamp.
pub fn parse(bytes: &[u8]) -> Result<Record<'_>, Malformed> {
    let header = bytes.first_chunk::<HEADER>().ok_or(Malformed)?;
    let (fields, time) = bytes.get(HEADER..size(header)).and_then(<[u8]>::split_last_chunk).ok_or(Malformed)?;
    let word = |index: usize| fields.as_chunks().0.get(index).copied().map(u32::from_ne_bytes).ok_or(Malformed);
    let body = match u32::from_ne_bytes(header.as_chunks().0[0]) {
        FORK => Body::Fork { pid: word(0)?, ppid: word(1)?, tid: word(2)? },
        EXIT => Body::Exit { pid: word(0)?, tid: word(2)? },
        COMM if u16::from_ne_bytes(header.as_chunks().0[2]) & COMM_EXEC != 0 => {
            Body::Exec { pid: word(0)?, comm: fields.get(8..).ok_or(Malformed)? }
        }
        MMAP => Body::Mmap { pid: word(0)? },
        LOST => Body::Lost,
        _ => Body::Other,
    };
    Ok(Record { size: size(header), time: u64::from_ne_bytes(*time), body })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn encode(kind: u32, misc: u16, words: &[u32]) -> Vec<u8> {
        let size = (HEADER + 4 * words.len() + 8) as u16;
        let words: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        [&kind.to_ne_bytes()[..], &misc.to_ne_bytes(), &size.to_ne_bytes(), &words, &9u64.to_ne_bytes()].concat()
    }

    #[test]
    fn records_read_back_and_a_cut_is_an_error() {
        let cases = [
            (encode(FORK, 0, &[1, 2, 3, 4, 0, 0]), Body::Fork { pid: 1, ppid: 2, tid: 3 }),
            (encode(EXIT, 0, &[1, 2, 3, 4, 0, 0]), Body::Exit { pid: 1, tid: 3 }),
            (encode(COMM, COMM_EXEC, &[1, 1, u32::from_ne_bytes(*b"sh\0\0")]), Body::Exec { pid: 1, comm: b"sh\0\0" }),
            (encode(COMM, 0, &[1, 1, 0]), Body::Other),
            (encode(MMAP, 0, &[1; 10]), Body::Mmap { pid: 1 }),
            (encode(LOST, 0, &[0; 4]), Body::Lost),
        ];
        for (bytes, body) in &cases {
            assert_eq!(parse(bytes), Ok(Record { size: bytes.len(), time: 9, body: *body }));
            assert!((0..bytes.len()).all(|len| parse(&bytes[..len]).is_err()));
        }
    }

    proptest! {
        #[test]
        fn any_bytes_give_a_record_within_them_or_an_error(bytes in vec(prop_oneof![Just(0), 0..40u8], 0..80)) {
            prop_assert!(parse(&bytes).map_or(true, |record| (16..=bytes.len()).contains(&record.size)));
        }
    }
}
