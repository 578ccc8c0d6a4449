//! The units of a sweep. The engine fills in the questions, and a platform's worker the answers.

use std::ops::Range;

use crate::platform::{Fault, Fingerprint, Reading};
use crate::tree::{DirId, FileId};

/// Work for any core.
#[derive(Debug)]
pub enum Job {
    /// List a directory.
    List(Listing),
    /// Hash small files.
    Read(Reads),
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: usize,
    end: usize,
}

impl Span {
    fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Self {
        text.extend_from_slice(bytes);
        Self { start: text.len() - bytes.len(), end: text.len() }
    }

    fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// The names in one directory.
#[derive(Debug)]
pub struct Listing {
    pub(crate) dir: DirId,
    pub(crate) deep: bool,
    pub(crate) fault: Option<Fault>,
    path: Vec<u8>,
    text: Vec<u8>,
    files: Vec<Span>,
    dirs: Vec<Span>,
}

impl Listing {
    pub(crate) fn new(dir: DirId, path: &[u8], deep: bool) -> Self {
        Self { dir, deep, fault: None, path: path.to_vec(), text: Vec::new(), files: Vec::new(), dirs: Vec::new() }
    }

    /// The directory, relative to the root.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// Adds a regular file or a symbolic link.
    pub fn add_file(&mut self, name: &[u8]) {
        self.files.push(Span::append(&mut self.text, name));
    }

    /// Adds a directory.
    pub fn add_dir(&mut self, name: &[u8]) {
        self.dirs.push(Span::append(&mut self.text, name));
    }

    /// Ends the listing. Sorting here keeps it off the engine's thread.
    pub fn finish(&mut self, result: Result<(), Fault>) {
        self.fault = result.err();
        let name = |span: &Span| &self.text[span.range()];
        for spans in [&mut self.files, &mut self.dirs] {
            spans.sort_unstable_by_key(name);
            // A name that is removed and made again during a listing can come up twice.
            spans.dedup_by_key(|span| name(span));
        }
    }

    /// In byte order.
    pub(crate) fn files(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.files.iter().map(|span| &self.text[span.range()])
    }

    pub(crate) fn dirs(&self) -> impl Iterator<Item = &[u8]> {
        self.dirs.iter().map(|span| &self.text[span.range()])
    }

    pub(crate) fn has_file(&self, name: &[u8]) -> bool {
        self.holds(&self.files, name)
    }

    pub(crate) fn has_dir(&self, name: &[u8]) -> bool {
        self.holds(&self.dirs, name)
    }

    fn holds(&self, spans: &[Span], name: &[u8]) -> bool {
        spans.binary_search_by(|span| self.text[span.range()].cmp(name)).is_ok()
    }
}

/// What is known of a file before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prior {
    /// A listing just showed a file or a link there, so it can be opened without a stat.
    Listed,
    /// It needs a stat, and no more if the fingerprint is still this one.
    Known(Option<Fingerprint>),
}

/// One file of a [`Reads`] job.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Its directory, relative to the root. Requests for one directory come together.
    pub dir: &'a [u8],
    /// Its name.
    pub name: &'a [u8],
    /// What is known of it.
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

/// Files to hash, from any number of directories.
#[derive(Debug)]
pub struct Reads {
    text: Vec<u8>,
    items: Vec<Item>,
}

impl Reads {
    pub(crate) fn with_capacity(files: usize) -> Self {
        Self { text: Vec::with_capacity(files * 32), items: Vec::with_capacity(files) }
    }

    pub(crate) fn add(&mut self, file: FileId, request: Request<'_>) {
        let same_dir = self.items.last().map(|last| last.dir).filter(|dir| &self.text[dir.range()] == request.dir);
        let dir = same_dir.unwrap_or_else(|| Span::append(&mut self.text, request.dir));
        let name = Span::append(&mut self.text, request.name);
        self.items.push(Item { file, dir, name, prior: request.prior, reading: Reading::Unstable });
    }

    /// The indexes of the requests.
    pub fn indexes(&self) -> Range<usize> {
        0..self.items.len()
    }

    /// One request.
    pub fn request(&self, index: usize) -> Request<'_> {
        let item = &self.items[index];
        Request { dir: &self.text[item.dir.range()], name: &self.text[item.name.range()], prior: item.prior }
    }

    /// Answers one request.
    pub fn answer(&mut self, index: usize, reading: Reading) {
        self.items[index].reading = reading;
    }

    pub(crate) fn answers(&self) -> impl Iterator<Item = (FileId, Reading)> {
        self.items.iter().map(|item| (item.file, item.reading))
    }
}
