//! Formatting numbers, digests and paths for people.

use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use treewake::{Churn, Digest, Identity, Printable};

/// Shows a path with its control characters escaped.
pub(crate) fn path(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_bytes())
}

/// Shows the first twelve digits of a digest.
pub(crate) fn short(digest: Digest) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{digest:.12}"))
}

/// Formats a size in binary units.
pub(crate) fn bytes(count: u64) -> String {
    let step = count.checked_ilog(1024).unwrap_or(0);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step as usize];
    format!("{:.*} {unit}", if step == 0 { 0 } else { 2 }, count as f64 / 1024_u64.pow(step) as f64)
}

/// Formats a number with thousands separators.
pub(crate) fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// Formats a count and its noun, which is made plural unless the count is one.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let (stem, ending) = match noun.strip_suffix('y') {
        _ if count == 1 => (noun, ""),
        Some(stem) => (stem, "ies"),
        None => (noun, if noun.ends_with("ch") || noun.ends_with('s') { "es" } else { "s" }),
    };
    format!("{} {stem}{ending}", grouped(count))
}

/// Formats a path as git prints it: as it is, or else in double quotes with C's escapes.
pub(crate) fn git_quoted(name: &Path) -> String {
    let shown = path(name).to_string();
    if !shown.contains(['\\', '"']) {
        return shown;
    }
    let escaped = name.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub(crate) fn ago(time: SystemTime) -> String {
    span(time.elapsed().unwrap_or_default()) + " ago"
}

/// Formats a duration in its largest unit alone, such as `3h`.
pub(crate) fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    let (size, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

pub(crate) fn identity(identity: &Identity) -> String {
    let ids = identity
        .ids()
        .iter()
        .map(|(key, value)| format!("{}={} ", Printable(key.as_bytes()), Printable(value.as_bytes())));
    format!("{}epoch {}", ids.collect::<String>(), identity.current_epoch())
}

/// Lists the excluded events by category. Returns `None` if there were none.
pub(crate) fn excluded_events(churn: &Churn) -> Option<String> {
    let seen = churn.categories.iter().filter(|(_, counts)| counts.events > 0);
    let seen: Vec<_> =
        seen.map(|(category, counts)| format!("{} ({})", counted(counts.events, "event"), category.as_str())).collect();
    (!seen.is_empty()).then(|| seen.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(bytes), ["0 B", "1023 B", "1.50 KiB", "16.00 EiB"]);
        assert_eq!([999, 1000, 12_003_040].map(grouped), ["999", "1,000", "12,003,040"]);
    }
}
