//! The jobs of a sweep. The engine fills in the questions, and one of the platform's workers the answers.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use crate::entry::Digest;
use crate::limits::MAX_NAME;
use crate::platform::{Fault, Fingerprint, Kind, Reading, Stat};
use crate::rules::{IGNORE_FILE, Markers};
use crate::tree::{DirId, FileId};

/// The room that is made for each name of a job, in bytes.
const USUAL_NAME: usize = 32;
/// The number of names for which a listing has room from the start, if no file of its directory is known.
const USUAL_LISTING: usize = 32;

/// A piece of work that any thread can do.
#[derive(Debug)]
pub enum Job {
    /// The job lists a directory.
    List(Listing),
    /// The job hashes small files.
    Read(Reads),
}

/// Where a name or a path lies in a job's text: its start in the high bits, and its length in the low sixteen.
#[derive(Clone, Copy, Debug)]
struct Span(u64);

impl Span {
    /// Appends a name of at most [`MAX_NAME`] bytes, or a path of such names that is not much over the limit for one.
    #[inline]
    fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Self {
        debug_assert!(bytes.len() <= u16::MAX.into());
        let span = Self((text.len() as u64) << 16 | bytes.len() as u64);
        text.extend_from_slice(bytes);
        span
    }

    #[inline]
    fn range(self) -> Range<usize> {
        let start = (self.0 >> 16) as usize;
        start..start + usize::from(self.0 as u16)
    }
}

fn sort_names(spans: &mut Vec<Span>, text: &[u8]) {
    let name = |span: &Span| &text[span.range()];
    // Most names differ in their first byte, which is compared without a call.
    spans.sort_unstable_by_key(|span| (name(span).first().copied(), name(span)));
    // A name that is removed and made again during a listing can come up twice.
    spans.dedup_by_key(|span| name(span));
}

/// How much of a directory a visit sweeps. Each reach includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// It sweeps the directory's own files, and those subdirectories whose verdict has changed.
    Shallow,
    /// It also leaves the other subdirectories to later rounds of the periodic sweep.
    Periodic,
    /// It sweeps everything below the directory in this round.
    Deep,
}

/// A job that finds the names in one directory. It may also stat the files, which saves opening the directory again.
#[derive(Debug)]
pub struct Listing {
    pub(crate) dir: DirId,
    pub(crate) reach: Reach,
    /// Whether a name was left out because it is longer than [`MAX_NAME`].
    pub(crate) had_long_name: bool,
    pub(crate) fault: Option<Fault>,
    /// Which of the names that rules come from are among those so far.
    pub(crate) markers: Markers,
    path: Vec<u8>,
    text: Vec<u8>,
    files: Vec<Span>,
    dirs: Vec<Span>,
    /// How many files are expected, each of which would need a stat and probably no read.
    known_files: usize,
    /// The fingerprints of the first files, in their order. `None` says nothing about a file.
    fingerprints: Vec<Option<Fingerprint>>,
    wants_stamp: bool,
    /// The stamps that could confirm the names, while those are only expected.
    known_stamps: Option<Arc<HashSet<u64>>>,
    /// The stamp of the finished listing, and the directory's ctime.
    pub(crate) stamp: Option<(u64, i64)>,
}

impl Listing {
    pub(crate) fn new(dir: DirId, path: &[u8], reach: Reach, known_files: usize) -> Self {
        let room = if known_files == 0 { USUAL_LISTING } else { known_files };
        Self {
            dir,
            reach,
            had_long_name: false,
            fault: None,
            markers: Markers::default(),
            path: path.to_vec(),
            text: Vec::with_capacity(room * USUAL_NAME),
            files: Vec::with_capacity(room),
            dirs: Vec::new(),
            known_files,
            fingerprints: Vec::with_capacity(known_files),
            wants_stamp: false,
            known_stamps: None,
            stamp: None,
        }
    }

    /// Returns the directory's path, relative to the root.
    #[inline]
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    pub(crate) fn ask_for_stamp(&mut self) {
        self.wants_stamp = true;
    }

    /// Notes that the names so far are only expected, and are right if their stamp is among `known`.
    pub(crate) fn expect_stamp_among(&mut self, known: &Arc<HashSet<u64>>) {
        self.known_stamps = Some(Arc::clone(known));
    }

    /// Returns whether the listing comes with the names that it expects, until [`Self::try_confirm`] has checked them.
    pub fn expects_names(&self) -> bool {
        self.known_stamps.is_some()
    }

    /// Finishes the listing and returns true if a stamp confirms the names that it came with. Otherwise it forgets them.
    ///
    /// A worker calls this before it adds a name. `dir_stat` takes the directory's stat, but must give `None` unless the
    /// filesystem surely changes that with every name that comes or goes.
    pub fn try_confirm(&mut self, dir_stat: impl FnOnce() -> Option<Stat>) -> bool {
        if let Some(known) = self.known_stamps.take() {
            // The expected files come sorted by name, and the directories as if each name ended in a slash.
            sort_names(&mut self.dirs, &self.text);
            let stat = dir_stat();
            let is_known = |listing: &mut Self| {
                listing.add_stamp(|| stat);
                listing.stamp.is_some_and(|(stamp, _)| known.contains(&stamp))
            };
            let is_confirmed = is_known(self) || (self.expect_ignore_file() && is_known(self));
            if !is_confirmed {
                self.stamp = None;
                self.clear();
            } else if self.known_files > 0 {
                // An added `.gitignore` must not count as a file too many, which would leave out the stats.
                self.known_files = self.files.len();
            }
        }
        self.stamp.is_some()
    }

    /// Adds `.gitignore` to the expected files, and returns false if it is among them. The manifest lacks one that a
    /// pattern such as `.*` ignores.
    fn expect_ignore_file(&mut self) -> bool {
        let Err(index) = self.files.binary_search_by(|span| self.text[span.range()].cmp(IGNORE_FILE)) else {
            return false;
        };
        self.add_file(IGNORE_FILE);
        self.files[index..].rotate_right(1);
        true
    }

    /// Makes the stamp of a finished listing, if one is wanted. `dir_stat` is as for [`Self::try_confirm`]. It comes after
    /// the names, so that a change among them shows as a recent ctime.
    pub fn add_stamp(&mut self, dir_stat: impl FnOnce() -> Option<Stat>) {
        let is_whole = self.fault.is_none() && !self.had_long_name;
        let Some(stat) = (self.wants_stamp && is_whole).then(dir_stat).flatten() else { return };
        let mut bytes = Vec::with_capacity(self.text.len() + self.files.len() + self.dirs.len() + size_of::<u64>());
        bytes.extend(stat.fingerprint.0.get().to_le_bytes());
        for (spans, end) in [(&self.files, 0), (&self.dirs, b'/')] {
            for span in spans {
                bytes.extend_from_slice(&self.text[span.range()]);
                bytes.push(end);
            }
        }
        self.stamp =
            Digest::of(&bytes).as_bytes().first_chunk().map(|&stamp| (u64::from_le_bytes(stamp), stat.changed_at));
    }

    /// Adds a regular file or a symbolic link.
    #[inline]
    pub fn add_file(&mut self, name: &[u8]) {
        if self.admits(name) {
            self.markers.note_file(name);
            self.files.push(Span::append(&mut self.text, name));
        }
    }

    /// Adds a directory.
    pub fn add_dir(&mut self, name: &[u8]) {
        if self.admits(name) {
            self.markers.note_dir(name);
            self.dirs.push(Span::append(&mut self.text, name));
        }
    }

    fn admits(&mut self, name: &[u8]) -> bool {
        self.had_long_name |= name.len() > MAX_NAME;
        name.len() <= MAX_NAME
    }

    /// Forgets the names so far, so that another worker can start again.
    pub fn clear(&mut self) {
        // The buffers are kept. glibc grows one in the arena that it came from, and can trim only the main thread's.
        self.text.clear();
        self.files.clear();
        self.dirs.clear();
        self.had_long_name = false;
        self.markers = Markers::default();
    }

    /// Ends the listing and sorts it, which is done here to keep it off the engine's thread.
    pub fn finish(&mut self, result: Result<(), Fault>) {
        self.fault = result.err();
        sort_names(&mut self.files, &self.text);
        sort_names(&mut self.dirs, &self.text);
    }

    /// Returns the name of the next file that is worth a stat, once the listing is finished. A worker may stop at any
    /// one, since the engine asks again about the rest.
    #[inline]
    pub fn next_to_stat(&self) -> Option<&[u8]> {
        // More files than expected are usually build products, which must cost nothing.
        let is_as_expected = self.fault.is_none() && self.files.len() <= self.known_files;
        self.file(self.fingerprints.len()).filter(|_| is_as_expected)
    }

    /// Records the stat of the file that [`Self::next_to_stat`] named, or that it failed.
    #[inline]
    pub fn add_stat(&mut self, stat: Option<Stat>) {
        self.fingerprints.push(stat.filter(|stat| matches!(stat.kind, Kind::File(_))).map(|stat| stat.fingerprint));
    }

    /// Returns whether a stat showed the file with this index to have the fingerprint `known`.
    #[inline]
    pub(crate) fn confirms(&self, index: usize, known: Option<Fingerprint>) -> bool {
        known.is_some() && self.fingerprints.get(index) == Some(&known)
    }

    pub(crate) fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Returns the name of a file, counting in byte order.
    #[inline]
    pub(crate) fn file(&self, index: usize) -> Option<&[u8]> {
        self.files.get(index).map(|span| &self.text[span.range()])
    }

    /// Returns the name of a subdirectory, counting in byte order.
    pub(crate) fn subdir(&self, index: usize) -> Option<&[u8]> {
        self.dirs.get(index).map(|span| &self.text[span.range()])
    }

    pub(crate) fn has_dir(&self, name: &[u8]) -> bool {
        self.dirs.binary_search_by(|span| self.text[span.range()].cmp(name)).is_ok()
    }
}

/// What is known of a file before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prior {
    /// A listing just showed a file or a link there, so it can be opened without a stat.
    Listed,
    /// The file needs a stat, and nothing more if its fingerprint is still this one.
    Known(Option<Fingerprint>),
}

/// One file of a [`Reads`] job.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The file's directory, relative to the root. Requests for one directory come together.
    pub dir: &'a [u8],
    /// The file's name.
    pub name: &'a [u8],
    /// What is known of the file.
    pub prior: Prior,
}

#[derive(Debug)]
struct Item {
    file: FileId,
    dir: Span,
    name: Span,
    prior: Prior,
    reading: Reading,
}

/// A job that hashes files from any number of directories.
#[derive(Debug)]
pub struct Reads {
    text: Vec<u8>,
    items: Vec<Item>,
    /// The first request that has yet to be worked on.
    next: usize,
}

impl Reads {
    pub(crate) fn with_capacity(files: usize) -> Self {
        Self { text: Vec::with_capacity(files * USUAL_NAME), items: Vec::with_capacity(files), next: 0 }
    }

    pub(crate) fn add(&mut self, file: FileId, request: Request<'_>) {
        let same_dir = self.items.last().map(|last| last.dir).filter(|dir| &self.text[dir.range()] == request.dir);
        let dir = same_dir.unwrap_or_else(|| Span::append(&mut self.text, request.dir));
        let name = Span::append(&mut self.text, request.name);
        self.items.push(Item { file, dir, name, prior: request.prior, reading: Reading::Unstable });
    }

    /// Returns the indexes of the requests that have yet to be worked on.
    pub fn indexes(&self) -> Range<usize> {
        self.next..self.items.len()
    }

    /// Sets the first request that has yet to be worked on. Once those before it are answered, any worker can go on.
    pub fn set_next(&mut self, index: usize) {
        self.next = index;
    }

    /// Returns one request.
    #[inline]
    pub fn request(&self, index: usize) -> Request<'_> {
        let item = &self.items[index];
        Request { dir: &self.text[item.dir.range()], name: &self.text[item.name.range()], prior: item.prior }
    }

    /// Answers one request.
    #[inline]
    pub fn answer(&mut self, index: usize, reading: Reading) {
        self.items[index].reading = reading;
    }

    pub(crate) fn answers(&self) -> impl Iterator<Item = (FileId, Reading)> {
        self.items.iter().map(|item| (item.file, item.reading))
    }
}
