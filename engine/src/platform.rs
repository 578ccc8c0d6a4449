//! What a platform must supply.
//!
//! | Part | Supplies |
//! |---|---|
//! | [`Files`] | stat, read and hash, without following a link inside the root |
//! | [`Events`] | watches, and a queue of hints to drain |
//! | [`Tallies`] | counting what happens in excluded trees, where that is wanted |
//! | [`Jobs`] | listing and hashing on every core, and lanes for files that take long |
//! | [`Git`] | the `git` program and its environment |
//!
//! Paths are bytes. One inside the root is relative to it, and the root itself is empty. One outside is absolute, and
//! the filesystem's top is empty.

use std::num::NonZeroU64;
use std::time::Duration;
use std::{fmt, io};

use crate::entry::{Digest, Mode};
use crate::error::Error;
use crate::job::Job;
use crate::rules::Exclusion;

/// Everything that the engine needs from the world.
pub trait Platform: Files + Events + Tallies + Jobs + Git {}

impl<P: Files + Events + Tallies + Jobs + Git> Platform for P {}

/// Why an operation on a path failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing of the wanted kind is there. This is the only fault that can record a removal.
    Absent,
    /// Permissions forbid it.
    Denied,
    /// The path is longer than the system takes.
    TooLong,
    /// Anything else, with the system's error number. It is tried again.
    Transient(i32),
}

impl Fault {
    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::Absent => "check the path",
            Self::Denied => "give this user read access",
            Self::TooLong => "shorten the path",
            Self::Transient(_) => "check the disk and this process's limits (ulimit -a), then try again",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("it does not exist"),
            Self::Denied => f.write_str("permission denied"),
            Self::TooLong => f.write_str("the path is too long"),
            Self::Transient(code) => io::Error::from_raw_os_error(*code).fmt(f),
        }
    }
}

impl From<&io::Error> for Fault {
    /// For an error in the middle of a read, which never means that the file is absent.
    fn from(error: &io::Error) -> Self {
        Self::Transient(error.raw_os_error().unwrap_or_default())
    }
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Something that can be source.
    File(Mode),
    /// A directory.
    Directory,
    /// A FIFO, socket or device, or the file that this process writes its own output to. It is never read.
    Other,
}

/// The parts of a stat that change when a file does, in one word. Stored state holds these, so the mixing is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub NonZeroU64);

impl Fingerprint {
    /// Timestamps are in nanoseconds. The device is left out, because its number can change at boot.
    pub fn of(inode: u64, mode: u32, size: u64, modified_at: i64, changed_at: i64) -> Self {
        // Each step is a bijection, so a difference in a single field always shows.
        let mix = |state: u64, field: u64| {
            let state = (state ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (state ^ state >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
        };
        let mixed = [inode, mode.into(), size, modified_at as u64, changed_at as u64].into_iter().fold(1, mix);
        Self(NonZeroU64::new(mixed).unwrap_or(NonZeroU64::MAX))
    }
}

/// The result of a stat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// What it is.
    pub kind: Kind,
    /// Its length in bytes.
    pub size: u64,
    /// Differs after any change, but for the racy window.
    pub fingerprint: Fingerprint,
    /// The ctime, in nanoseconds since the Unix epoch.
    pub changed_at: i64,
    /// The filesystem's number.
    pub device: u64,
    /// The inode's number.
    pub inode: u64,
    /// Whether it has several hard links.
    pub linked: bool,
}

impl Stat {
    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.kind == Kind::File(Mode::Symlink)
    }
}

/// The result of an attempt to hash a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It held still. The stat is from before the read, with the size that was read.
    Hashed(Stat, Digest),
    /// Its fingerprint is the known one, so it was not opened.
    Unchanged,
    /// It is above the size limit of this attempt.
    Large(Stat),
    /// It changed meanwhile, or the attempt was cancelled.
    Unstable,
    /// It could not be read.
    Failed(Fault),
}

/// Where a path is, and how links on the way are treated.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// Inside the root. A link at the end is not followed.
    Inside(&'a [u8]),
    /// Anywhere. Links are followed.
    Outside(&'a [u8]),
    /// Anywhere. A link at the end is not followed.
    OutsideLink(&'a [u8]),
}

/// Reading single paths, on the engine's own thread. `stat` and `hash` must not allocate.
pub trait Files {
    /// An open regular file.
    type Reader: io::Read;

    /// Says what is at a path.
    fn stat(&mut self, place: Place<'_>) -> Result<Stat, Fault>;

    /// Opens a regular file that holds rules. Any other kind is [`Fault::Absent`].
    fn open(&mut self, place: Place<'_>) -> Result<(Stat, Self::Reader), Fault>;

    /// Hashes the file inside the root that `seen` was just taken of, unless it is large.
    fn hash(&mut self, path: &[u8], seen: &Stat) -> Reading;

    /// Whether the root's path still leads to the directory that was opened. In doubt, it does.
    fn root_is_intact(&mut self) -> bool;
}

/// A kernel watch. Ids are small and dense, and one inode has one id at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u32);

/// How changes in a directory come to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    /// Through [`Event::Watched`]. What finished before a fence is queued before it.
    Watch(WatchId),
    /// Through [`Event::Path`], from one stream for the whole root. A fence does not vouch for it, so barriers sweep.
    Stream,
    /// Only by looking.
    Poll,
}

/// What an auxiliary watch is for. Each asks the kernel for as little as it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// A file being changed, moved or removed; a directory being moved or removed. Links are followed.
    Itself,
    /// A symbolic link being replaced or removed.
    Link,
    /// Names appearing in a directory.
    Arrivals,
    /// Names being removed from a directory.
    Removals,
}

/// Why a directory is not covered.
#[derive(Clone, Debug)]
pub enum WatchFault {
    /// The directory itself is the reason.
    Path(Fault),
    /// There is no watch to be had, and polling is not allowed.
    Fatal(Error),
}

bitflags::bitflags! {
    /// What an event claims. It steers counting and early dropping; what changed is decided by stat and read.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Hint: u8 {
        /// The name may be a directory's.
        const DIRECTORY = 1;
        /// The name may be that of something other than a directory.
        const FILE = 2;
        /// The name appeared.
        const CREATED = 4;
        /// The name went away.
        const REMOVED = 8;
        /// It appeared by a rename.
        const RENAMED = 16;
        /// The file was written to.
        const WRITTEN = 32;
        /// The file was closed after writing.
        const CLOSED = 64;
        /// The filesystem also finds the name in other spellings, so only a listing tells what it is called now.
        const RESPELT = 128;
    }
}

/// One hint from the kernel, borrowed from the buffer that it was read into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Something happened to a name in a watched directory or, if the name is empty, to the watched inode itself.
    Watched(WatchId, &'a [u8], Hint),
    /// Something happened at or below a path inside the root.
    Path(&'a [u8], Hint),
    /// The attributes of a directory without a watch changed, and the kernel does not say where it is.
    Unplaced,
    /// Events were lost.
    Overflow,
    /// The watches can no longer be trusted, and must all be placed again.
    Rewatch,
}

/// Learning that something may have changed. Watches are counted: each one given out is given back by `unwatch`.
pub trait Events {
    /// Covers a directory inside the root. Unless it `was_watched`, a platform that is out of watches need not look at it.
    fn watch(&mut self, path: &[u8], was_watched: bool) -> Result<Cover, WatchFault>;

    /// Watches a path that the rules or the root's identity depend on. `None` means that it must be polled.
    fn watch_outside(&mut self, path: &[u8], interest: Interest) -> Result<Option<WatchId>, Fault>;

    /// Gives a watch back. `last_seen` is where its inode was, since fanotify removes marks only by path.
    fn unwatch(&mut self, watch: WatchId, last_seen: Place<'_>);

    /// Hands over at most [`crate::limits::EVENT_BUFFER`] bytes of events from each queue, without blocking or
    /// allocating. Returns whether more may be queued.
    fn drain(&mut self, sink: impl FnMut(Event<'_>)) -> bool;

    /// Notes how much is queued now.
    fn fence(&mut self);

    /// Whether all that was queued at the last fence has been drained.
    fn fence_passed(&self) -> bool;
}

/// What is left for [`Tallies::tally`] to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct TallyWork {
    /// Some directories are not yet watched.
    pub is_arming: bool,
    /// When to call again, unless an event comes first.
    pub deadline: Option<Duration>,
}

/// Counting what happens in excluded trees, on a queue of its own and never at source's expense. The engine only names the
/// trees, and only if its settings say so. A platform that cannot count leaves all this as it is.
pub trait Tallies {
    /// Counts below an excluded directory from now on, or makes sure that it is still the same one.
    fn start_tally(&mut self, _path: &[u8], _exclusion: Exclusion, _is_new: bool) {}

    /// Counts there no more.
    fn end_tally(&mut self, _path: &[u8]) {}

    /// Does a bounded piece of the work. It places watches only if it `may_arm`.
    fn tally(&mut self, _now: Duration, _may_arm: bool) -> TallyWork {
        TallyWork::default()
    }
}

/// Work off the engine's thread.
pub trait Jobs {
    /// How many jobs run at once.
    fn workers(&self) -> usize;

    /// The CPU time used so far, by the engine's thread and the workers together.
    fn cpu_time(&self) -> Duration;

    /// Queues a job.
    fn submit(&mut self, job: Job);

    /// Returns a finished job, in any order, or `None` if none finished yet. It may work or wait for as long as one job
    /// takes. It is only called while a job is outstanding.
    fn complete(&mut self) -> Option<Job>;

    /// Says that a round is over, so that threads, buffers and unwanted watches can go.
    fn rest(&mut self);

    /// How many files can be hashed aside at once.
    fn lanes(&self) -> usize;

    /// Starts hashing a file of any size on a free lane.
    fn start_aside(&mut self, lane: usize, path: &[u8]);

    /// Asks a lane to give up. It still reports.
    fn cancel_aside(&mut self, lane: usize);

    /// Takes a lane's report, which frees the lane. A report that is not yet there ends the platform's next wait.
    fn finish_aside(&mut self) -> Option<(usize, Reading)>;
}

/// Where git looks for a user's configuration.
#[derive(Clone, Debug, Default)]
pub struct GitEnvironment {
    /// What `~` stands for.
    pub home: Option<Vec<u8>>,
    /// The ignore file that applies when `core.excludesFile` is not set.
    pub default_excludes: Option<Vec<u8>>,
    /// The system's configuration file.
    pub system_config: Option<Vec<u8>>,
    /// The user's configuration files, weakest first.
    pub user_configs: Vec<Vec<u8>>,
}

/// Why git gave no answer.
#[derive(Clone, Debug)]
pub enum GitFault {
    /// It is not installed.
    Missing,
    /// It could not be started, with the system's error number.
    NotStarted(i32),
    /// It failed, saying this.
    Failed(String),
}

/// Asking git. This happens at the start and when git's own files change, never for an event in the source.
pub trait Git {
    /// Where git looks for a user's configuration.
    fn git_environment(&self) -> &GitEnvironment;

    /// Runs git to its end, within a deadline, and hands its output to `sink` piece by piece.
    fn git(&mut self, arguments: &[&[u8]], sink: &mut dyn FnMut(&[u8])) -> Result<(), GitFault>;
}
