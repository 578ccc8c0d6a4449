//! Numbers, digests and paths for people.

use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use indicatif::{HumanBytes, HumanCount};
use treewake::Digest;
use treewake_engine::Printable;

pub(crate) fn path(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_bytes())
}

pub(crate) fn short(digest: Digest) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{digest:.12}"))
}

pub(crate) fn bytes(count: u64) -> impl Display {
    HumanBytes(count)
}

/// With thousands separators.
pub(crate) fn grouped(count: u64) -> impl Display {
    HumanCount(count)
}

/// A count and its noun, in the right number.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let (stem, ending) = match noun.strip_suffix('y') {
        _ if count == 1 => (noun, ""),
        Some(stem) => (stem, "ies"),
        None => (noun, if noun.ends_with("ch") { "es" } else { "s" }),
    };
    format!("{} {stem}{ending}", grouped(count))
}
