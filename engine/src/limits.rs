//! Every limit and fixed capacity of the engine.

use std::time::Duration;

/// The longest path below the root, in bytes. A longer one is a `too_long` problem. This also bounds depth, to 2,048.
pub const MAX_PATH: usize = 4095;
/// The longest name. Linux's own filesystems stop at 255 bytes; those that count UTF-16 units reach 765.
pub const MAX_NAME: usize = 1024;
/// The most source files and directories in one root.
pub const MAX_NODES: usize = 50_000_000;
/// The largest ignore file or git configuration file.
pub const MAX_RULE_FILE: u64 = 32 << 20;

/// Files above this size are hashed in the background.
pub const LARGE_FILE: u64 = 1 << 20;
/// The size of each buffer that files are read through.
pub const READ_BUFFER: usize = 64 << 10;
/// A file read this soon after its last change may change again under the same timestamps.
pub const RACY_WINDOW: Duration = Duration::from_secs(2);

/// The most bytes of kernel events that one drain reads from one queue.
pub const EVENT_BUFFER: usize = 8 << 10;
/// The size of the ring of dirty names. Draining pauses while it is half full, and a drain adds less than the other
/// half.
pub const DIRTY_RING: usize = 64 << 10;
/// A round that has made this many changes publishes them before it goes on, which bounds the time and the memory that
/// a batch takes. The change log has room for as many without allocating.
pub(crate) const MAX_BATCH: usize = 16 << 10;
/// While a directory is being removed, a batch is this many times smaller.
pub(crate) const REMOVAL_BATCH_DIVISOR: usize = 8;
/// The most files in one job.
pub(crate) const FILES_PER_JOB: usize = 128;
/// The most files that the job which lists their directory also stats.
pub(crate) const MAX_STATS_PER_LISTING: usize = 256;
/// The most names of a directory that one step copies or looks up. A larger directory is listed even if it has a stamp, and
/// its files are judged one by one.
pub(crate) const MAX_NAMES_AT_ONCE: usize = 4096;
/// The work that each part of a step may do, in units of about 100 ns. The parts are giving memory back, ingress, and
/// the round.
pub(crate) const STEP_BUDGET: usize = 20_000;

/// The size of each of the two segments of the log of touched paths. One holds about 3,000 paths.
pub(crate) const TOUCH_SEGMENT: usize = 128 << 10;
/// The most directories without a watch that are named to git. Beyond that, it is told that anything may have changed.
pub(crate) const MAX_UNWATCHED: usize = 4096;

/// The least size of a closed segment of the journal, which is about 17,000 changes. One closed segment is retained.
pub const JOURNAL_SEGMENT: u64 = 2 << 20;

/// Steady writing delays a batch by at most this many settle times.
pub(crate) const SETTLE_CEILING: u32 = 10;
/// After events, the next ones are left to gather for a quarter of the settle time, and at most for this long.
pub(crate) const MAX_COALESCE: Duration = Duration::from_millis(5);
/// A file that changes under this many reads in a row is `unstable`.
pub(crate) const UNSTABLE_AFTER: u8 = 3;
/// How often a barrier tries again after transient errors before it reports them as problems.
pub(crate) const BARRIER_RETRIES: u8 = 2;
/// The first wait of every back-off.
pub(crate) const MIN_BACKOFF: Duration = Duration::from_millis(20);
/// The longest wait before a restless or large file is read again, and between rescans.
pub(crate) const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// The longest wait before a transient error is tried again.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// Polling sleeps at least this many times as long as its sweep took of CPU time, which holds it to 5% of a core.
pub(crate) const POLL_REST_FACTOR: u32 = 20;
