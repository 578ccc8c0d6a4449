//! Reading the trees and ignore files that a sparse checkout left out, from one `git cat-file --batch`.
//!
//! Having git expand the index instead would cost all that the index was made sparse to save, and would write objects.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use super::index::{self, Index, IndexBuilder};
use super::questions::git_failed;
use crate::error::Error;
use crate::limits::{MAX_NODES, MAX_PATH, MAX_RULE_FILE};
use crate::path::Printable;
use crate::platform::{Answer, GitCommand, GitJob};

/// The most bytes of tree objects that are held at once. One directory of a million files takes about a quarter of
/// this.
const MAX_TREE_BYTES: u64 = 256 << 20;
/// The longest line that git puts before an object: an id, a type and a size.
const MAX_HEADER: u64 = 128;

/// An object to read. Ids are in hex.
#[derive(Clone)]
pub(super) enum Object {
    /// An ignore file, which is answered with its text as a `Vec<u8>`.
    Blob { id: Box<[u8]> },
    /// A sparse directory, whose path ends in a slash. It is answered with an [`Index`] of all files below it.
    Tree { id: Box<[u8]>, dir: Box<[u8]> },
}

impl Object {
    pub(super) fn id(&self) -> &[u8] {
        match self {
            Self::Blob { id } | Self::Tree { id, .. } => id,
        }
    }
}

/// Returns the job that reads these objects, each of which comes with the path that errors name. It answers them in
/// order, until git stops answering.
pub(super) fn job(command: GitCommand, wanted: Vec<(Vec<u8>, Object)>) -> GitJob {
    let work = move |input: &mut dyn Write, output: &mut dyn Read| {
        let mut store = ObjectStore { input, output: BufReader::new(output), blobs: BTreeMap::new() };
        wanted.iter().map_while(|(subject, object)| store.answer(subject, object)).collect()
    };
    GitJob { command: Some(GitCommand { takes_input: true, ..command }), work: Box::new(work) }
}

/// Returns the error for an object that git does not have. A partial clone may lack it, and an observer does not fetch.
pub(super) fn not_fetched(subject: &[u8], message: &str, id: &[u8]) -> Error {
    Error::NotFetched { what: Printable(subject).to_string(), message: message.into(), id: Printable(id).to_string() }
}

enum Failure {
    /// Git has ended or is out of step, so no later object can be read either.
    Broken,
    /// The object with this id is not in the repository.
    Missing(Vec<u8>),
    TooLarge,
    /// The object is not what the index says it is.
    Malformed,
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

/// A tree that is being walked.
struct OpenTree {
    bytes: Vec<u8>,
    /// The offset of the next entry.
    next: usize,
    /// The length of the tree's path, with its slash.
    path_len: usize,
}

struct ObjectStore<'a> {
    input: &'a mut dyn Write,
    output: BufReader<&'a mut dyn Read>,
    /// The ignore files read so far. Many directories often have the same one.
    blobs: BTreeMap<Box<[u8]>, Arc<Vec<u8>>>,
}

impl ObjectStore<'_> {
    /// Reads one object, or returns `None` if git has stopped answering.
    fn answer(&mut self, subject: &[u8], object: &Object) -> Option<Answer> {
        let read = match object {
            Object::Blob { id } => self.blob(id).map(|text| text as _),
            Object::Tree { id, dir } => self.tree(id, dir).map(|index| Arc::new(index) as _),
        };
        Some(Err(match (read, object) {
            (Ok(answer), _) => return Some(Ok(answer)),
            (Err(Failure::Broken), _) => return None,
            (Err(Failure::Missing(id)), _) => not_fetched(subject, "the object is missing", &id),
            (Err(Failure::TooLarge), Object::Blob { .. }) => Error::rule_file_too_large(subject),
            (Err(Failure::TooLarge), Object::Tree { .. }) => git_failed(subject, "its tree is too large"),
            (Err(Failure::Malformed), _) => git_failed(subject, "its object is malformed"),
        }))
    }

    fn blob(&mut self, id: &[u8]) -> Result<Arc<Vec<u8>>, Failure> {
        if !self.blobs.contains_key(id) {
            let text = self.read(id, "blob", MAX_RULE_FILE)?;
            self.blobs.insert(id.into(), Arc::new(text));
        }
        Ok(Arc::clone(&self.blobs[id]))
    }

    /// Walks a tree depth first, which yields its files in the index's order.
    fn tree(&mut self, id: &[u8], dir: &[u8]) -> Result<Index, Failure> {
        let mut builder = IndexBuilder::default();
        let mut path = dir.to_vec();
        let mut open = vec![OpenTree { bytes: self.read(id, "tree", MAX_TREE_BYTES)?, next: 0, path_len: path.len() }];
        for _ in 0..MAX_NODES {
            let Some(tree) = open.last_mut() else { return builder.finish().ok_or(Failure::Malformed) };
            let mut rest = &tree.bytes[tree.next..];
            if rest.is_empty() {
                open.pop();
                continue;
            }
            let (mode, name, child) = take_entry(&mut rest, id.len() / 2).ok_or(Failure::Malformed)?;
            tree.next = tree.bytes.len() - rest.len();
            path.truncate(tree.path_len);
            path.extend_from_slice(name);
            if !index::is_directory(mode) {
                builder.add(&path, mode, true, || index::hex(child));
            } else if path.len() <= 2 * MAX_PATH {
                // Nothing deeper can be source, even under a root that is itself far below the worktree's top.
                path.push(b'/');
                let child = index::hex(child);
                let held: u64 = open.iter().map(|tree| tree.bytes.len() as u64).sum();
                let bytes = self.read(&child, "tree", MAX_TREE_BYTES - held)?;
                open.push(OpenTree { bytes, next: 0, path_len: path.len() });
            }
        }
        Err(Failure::TooLarge)
    }

    /// Asks for one object and reads the reply, which is `ID SP TYPE SP SIZE LF BYTES LF` or `ID SP missing LF`.
    fn read(&mut self, id: &[u8], kind: &str, limit: u64) -> Result<Vec<u8>, Failure> {
        self.input.write_all(&[id, b"\n"].concat())?;
        let mut header = String::new();
        self.output.by_ref().take(MAX_HEADER).read_line(&mut header)?;
        let reply = header.strip_suffix('\n').and_then(|line| line.split_once(' '));
        let (found_kind, size) = match reply.filter(|(echo, _)| echo.as_bytes() == id).ok_or(Failure::Broken)? {
            (_, "missing") => return Err(Failure::Missing(id.to_vec())),
            (_, description) => description.split_once(' ').ok_or(Failure::Broken)?,
        };
        let size: u64 = size.parse().map_err(|_| Failure::Broken)?;
        let mut bytes = Vec::new();
        let mut body = self.output.by_ref().take(size);
        if size > limit {
            io::copy(&mut body, &mut io::sink())?;
        } else {
            body.read_to_end(&mut bytes)?;
        }
        // This takes the newline, and fails if the body was cut short.
        self.output.read_exact(&mut [0])?;
        if size > limit {
            Err(Failure::TooLarge)
        } else if found_kind != kind {
            Err(Failure::Malformed)
        } else {
            Ok(bytes)
        }
    }
}

/// Takes one `MODE SP NAME NUL ID` entry from a tree object.
fn take_entry<'a>(tree: &mut &'a [u8], id_len: usize) -> Option<(u32, &'a [u8], &'a [u8])> {
    let text = tree.split_off(..=memchr::memchr(0, tree)?)?;
    let (mode, name) = text.split_at(memchr::memchr(b' ', text)?);
    let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
    Some((mode, &name[1..name.len() - 1], tree.split_off(..id_len)?))
}
