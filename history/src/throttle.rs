//! Decides how often automatic points keep a file that never stops changing, such as a log.

use std::collections::HashMap;
use std::time::Duration;

use treewake_engine::{Digest, Entry};

/// A file has stopped changing once it has stayed the same for this long.
const REST: Duration = Duration::from_secs(30);
/// While a file keeps changing, this many of its versions are kept without delay.
const FREE_VERSIONS: u32 = 20;
/// Fewer versions than that are kept without delay if they add up to this many bytes.
const FREE_BYTES: u64 = 8 << 20;
/// After those, the wait before the next version starts at this, and doubles each time.
const FIRST_DELAY: Duration = Duration::from_secs(20);
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// At most this many files are tracked. A change to more files than that at once is a checkout, and no log.
const MAX_FILES: usize = 4096;

/// One file's run of changes without a rest.
struct Streak {
    /// The hash that it last had, and since when.
    hash: Digest,
    changed_at: Duration,
    versions: u32,
    bytes: u64,
    delay: Duration,
    next_at: Duration,
    /// Whether its present content has been left out.
    is_deferred: bool,
}

/// Remembers the files that have kept changing. Times are on any monotonic clock.
#[derive(Default)]
pub struct Throttle {
    streaks: HashMap<Vec<u8>, Streak>,
}

impl Throttle {
    /// Takes note of a content that is not stored yet, and returns true if an automatic point should keep it now.
    pub fn admit(&mut self, path: &[u8], entry: &Entry, now: Duration) -> bool {
        if self.streaks.len() >= MAX_FILES && !self.streaks.contains_key(path) {
            return true;
        }
        let fresh = || Streak {
            hash: entry.hash,
            changed_at: now,
            versions: 0,
            bytes: 0,
            delay: FIRST_DELAY,
            next_at: now,
            is_deferred: false,
        };
        let streak = self.streaks.entry(path.into()).or_insert_with(fresh);
        if now >= streak.changed_at + REST {
            *streak = fresh();
        } else if streak.hash != entry.hash {
            streak.hash = entry.hash;
            streak.changed_at = now;
        }
        streak.is_deferred = now < streak.next_at;
        if streak.is_deferred {
            return false;
        }
        streak.versions += 1;
        streak.bytes = streak.bytes.saturating_add(entry.size);
        if streak.versions >= FREE_VERSIONS || streak.bytes >= FREE_BYTES {
            streak.next_at = now + streak.delay;
            streak.delay = MAX_DELAY.min(streak.delay * 2);
        }
        true
    }

    /// Forgets the files that have come to rest. Returns the time at which a point should next be made for a content that
    /// was left out, if no change causes one before.
    pub fn next_due(&mut self, now: Duration) -> Option<Duration> {
        self.streaks.retain(|_, streak| now < streak.changed_at + REST);
        if self.streaks.len() > MAX_FILES / 2 {
            self.streaks.retain(|_, streak| streak.versions > 1 || streak.is_deferred);
        }
        self.streaks.shrink_to_fit();
        self.streaks.values().filter(|streak| streak.is_deferred).map(|streak| streak.changed_at + REST).min()
    }
}

#[cfg(test)]
mod tests {
    use treewake_engine::Mode;

    use super::*;

    /// Returns the seconds at which a file that changes every `period` seconds for an hour is kept.
    fn kept_at(throttle: &mut Throttle, period: usize, size: impl Fn(u64) -> u64) -> Vec<u64> {
        let admit = |&second: &u64| {
            let entry = Entry::new(Mode::File, size(second), Digest::of(&second.to_le_bytes()));
            let is_kept = throttle.admit(b"log", &entry, Duration::from_secs(second));
            throttle.next_due(Duration::from_secs(second));
            is_kept
        };
        (0..3600).step_by(period).filter(admit).collect()
    }

    #[test]
    fn a_log_that_grows_for_an_hour_is_kept_less_and_less_often() {
        for (period, size) in [(2, 100), (10, 8000)] {
            let kept = kept_at(&mut Throttle::default(), period, |second| second * size);
            let gaps: Vec<_> = kept.windows(2).map(|pair| pair[1] - pair[0]).collect();
            assert!(gaps.is_sorted() && (10..30).contains(&kept.len()), "{kept:?}");
        }
    }

    #[test]
    fn a_file_that_rests_between_edits_is_always_kept() {
        assert_eq!(kept_at(&mut Throttle::default(), 40, |_| 30 << 20).len(), 90);
    }

    #[test]
    fn the_last_version_is_kept_once_the_file_rests() {
        let mut throttle = Throttle::default();
        kept_at(&mut throttle, 10, |_| 1);
        let due = throttle.next_due(Duration::from_secs(3591)).unwrap();
        assert!(throttle.admit(b"log", &Entry::new(Mode::File, 1, Digest::of(&3590u64.to_le_bytes())), due));
        assert_eq!((due.as_secs(), throttle.next_due(due)), (3620, None));
    }
}
