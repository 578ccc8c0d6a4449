//! Pieces that several JSON forms share.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::Entry;

/// Serializes as a string, without building one.
struct Text<T>(T);

impl<T: fmt::Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// Writes a path under `key`. One that is not UTF-8 is lossy there, and exact under `hex_key`.
pub(crate) fn bytes_field<M: SerializeMap>(
    map: &mut M,
    [key, hex_key]: [&str; 2],
    bytes: &[u8],
) -> Result<(), M::Error> {
    if let Ok(text) = str::from_utf8(bytes) {
        return map.serialize_entry(key, text);
    }
    let lossy = fmt::from_fn(|f| {
        bytes.utf8_chunks().try_for_each(|chunk| {
            f.write_str(chunk.valid())?;
            if chunk.invalid().is_empty() { Ok(()) } else { f.write_char(char::REPLACEMENT_CHARACTER) }
        })
    });
    map.serialize_entry(key, &Text(lossy))?;
    map.serialize_entry(hex_key, &hex(bytes))
}

pub(crate) fn path_field<M: SerializeMap>(map: &mut M, path: &Path) -> Result<(), M::Error> {
    bytes_field(map, ["path", "path_hex"], path.as_os_str().as_bytes())
}

pub(crate) fn entry_fields<M: SerializeMap>(map: &mut M, entry: &Entry) -> Result<(), M::Error> {
    map.serialize_entry("mode", &entry.mode)?;
    map.serialize_entry("size", &entry.size)?;
    map.serialize_entry("hash", &entry.hash)
}

/// Serializes as the sequence that a closure makes.
pub(crate) struct Sequence<F>(pub(crate) F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Sequence<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// Bytes that are stored or sent: as text where they are that, and otherwise as numbers.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub(crate) enum Bytes {
    Text(String),
    Raw(Vec<u8>),
}

impl Bytes {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Raw(bytes.into()), |text| Self::Text(text.into()))
    }

    pub(crate) fn as_os_str(&self) -> &OsStr {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Raw(bytes) => OsStr::from_bytes(bytes),
        }
    }
}

/// Nanoseconds since the Unix epoch, as a time.
pub(crate) fn time_of(nanoseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds.max(0) as u64)
}

pub(crate) fn rfc3339(time: SystemTime) -> impl Serialize {
    Text(humantime::format_rfc3339_millis(time))
}

pub(crate) fn hex(bytes: &[u8]) -> impl Serialize {
    Text(fmt::from_fn(move |f| bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))))
}
