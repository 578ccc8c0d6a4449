//! Loading an index, and what is kept of it: its paths, and the ignore files that exist only there.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use super::Layout;
use super::index_file::{IndexFault, MAX_INDEX_PATH, parse};
use super::questions::{Asker, git_failed, key_of};
use super::tracked::{Tracked, TrackedBuilder};
use crate::entry::Digest;
use crate::error::Error;
use crate::hasher::hash_stream;
use crate::inputs::{Tracer, WatchWhen};
use crate::limits::{MAX_NODES, READ_BUFFER};
use crate::path::{file_name, join};
use crate::platform::{Fault, Fingerprint, Kind, Place, Platform};

const TYPE_MASK: u32 = 0o170_000;
const DIRECTORY: u32 = 0o040_000;
const SUBMODULE: u32 = 0o160_000;
/// An index above this size, which is about 160,000 paths and 30 ms of work, is parsed on another thread.
const LARGE_INDEX: u64 = 16 << 20;
/// At its first load, so is one above this size, since the stored manifest can be read meanwhile.
const LARGE_FIRST_INDEX: u64 = 1 << 20;
const OUT_OF_ORDER: &str = "its entries are out of order";

/// What the rules need from one index, or from the tree of one sparse directory.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) tracked: Tracked,
    /// The path of each submodule.
    pub(super) submodules: Vec<Box<[u8]>>,
    /// The object id, in hex, of each ignore file that is marked as left out of the worktree.
    pub(super) absent_ignores: BTreeMap<Box<[u8]>, Box<[u8]>>,
    /// The tree's id, in hex, of each directory that a sparse index has in place of its files. Each path ends in a
    /// slash.
    pub(super) sparse_dirs: BTreeMap<Box<[u8]>, Box<[u8]>>,
    /// A digest of the entries whose changes cannot be followed path by path, so that any change to them needs a sweep.
    pub(crate) sweep_digest: Option<Digest>,
    origin: Option<Origin>,
}

/// The file that an index was read from, by which the next load tells whether it has changed.
#[derive(Clone, Copy)]
struct Origin {
    fingerprint: Fingerprint,
    /// Whether the file had changed so recently that an equal fingerprint proves nothing.
    was_racy: bool,
    /// The file's hash, if git had to list it, so that git is not asked twice about the same bytes.
    content: Option<Digest>,
}

/// How an index is read.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct IndexOptions {
    /// The number of bytes in an object id.
    pub(super) id_len: usize,
    /// Only the entries on the way to this directory and below it are kept.
    pub(super) prefix: Vec<u8>,
    /// Whether the disk may spell a path that is not ASCII otherwise than the index does.
    pub(super) is_precomposed: bool,
}

impl Index {
    /// Reads a worktree's index, unless it is still the `previous` one, which must have been read with the same
    /// options.
    pub(super) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        asker: &mut Asker<'_>,
        layout: &Layout,
        options: &IndexOptions,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Error> {
        let path = join(&layout.git_dir, b"index");
        let Some(seen) = tracer.look(&path, WatchWhen::Always)? else { return Ok(Arc::default()) };
        let previous = previous.and_then(|previous| Some((previous, previous.origin?)));
        // A large index takes too long to write to be replaced within one tick of the clock. So it is not read again on
        // every load while it is racy, but once afterwards.
        let defers_check = seen.size > LARGE_INDEX && tracer.now.is_racy(seen.changed_at);
        if let Some((previous, origin)) = previous
            && origin.fingerprint == seen.fingerprint
            && (!origin.was_racy || defers_check)
        {
            return Ok(Arc::clone(previous));
        }
        let (stat, reader) = match tracer.platform.open(Place::Outside(&path)) {
            Ok(opened) => opened,
            Err(Fault::Absent) if !matches!(seen.kind, Kind::File(_)) => {
                return Err(Error::corrupt_index(&path, "it is not a regular file"));
            }
            // The index was removed just now, which its watch will report.
            Err(Fault::Absent) => return Ok(Arc::default()),
            Err(fault) => return Err(Error::unreadable(&path, fault)),
        };
        // Git writes a new index for most `git status` calls under our hook, and the next call must not wait for a second parse.
        let was_racy = tracer.now.is_replacement_racy(stat.changed_at);
        let origin = Origin { fingerprint: stat.fingerprint, was_racy, content: None };
        let key = |question: &[u8], content: &[u8]| {
            let settings = [options.id_len as u8, options.is_precomposed.into()];
            key_of(&[question, &path, &stat.fingerprint.0.get().to_le_bytes(), content, &settings, &options.prefix])
        };

        let builder = IndexBuilder::new(options, origin);
        let parsed = if stat.size > if previous.is_some() { LARGE_INDEX } else { LARGE_FIRST_INDEX } {
            let owned_path = path.clone();
            let work = move || builder.read_file(&owned_path, reader, stat.size);
            Option::clone(&*asker.compute(tracer, key(b"parse", b""), &path, work)?)
        } else {
            builder.read_file(&path, reader, stat.size)?
        };
        if let Some(index) = parsed {
            return Ok(index);
        }

        let content = hash_of(tracer.platform, &path).map_err(|fault| Error::unreadable(&path, fault))?;
        if let Some((previous, origin)) = previous
            && origin.content == Some(content)
        {
            return Ok(Arc::clone(previous));
        }
        let builder = IndexBuilder::new(options, Origin { content: Some(content), ..origin });
        let command = layout.command(&path, &[b"ls-files", b"-z", b"-t", b"--stage"])?;
        let owned_path = path.clone();
        let read = move |output: &mut dyn Read| builder.read_listing(&owned_path, output);
        asker.run(tracer, key(b"list", content.as_bytes()), &path, command, read)
    }

    pub(crate) fn has_submodules(&self) -> bool {
        !self.submodules.is_empty()
    }

    /// Visits each path that is in only one of the two or differs in kind, and each sparse directory that differs.
    pub(crate) fn differences(&self, other: &Self, mut visit: impl FnMut(&[u8])) {
        let mut visit = |path: &[u8]| visit(path.strip_suffix(b"/").unwrap_or(path));
        self.tracked.differences(&other.tracked, &mut visit);
        for (dir, id) in &other.sparse_dirs {
            if self.sparse_dirs.get(dir).is_some_and(|old| old != id) {
                visit(dir);
            }
        }
    }
}

fn hash_of(platform: &mut impl Platform, path: &[u8]) -> Result<Digest, Fault> {
    let (_, reader) = platform.open(Place::Outside(path))?;
    hash_stream(reader).map(|(_, hash)| hash).map_err(|error| Fault::from(&error))
}

pub(super) fn is_directory(mode: u32) -> bool {
    mode & TYPE_MASK == DIRECTORY
}

pub(super) fn hex(id: &[u8]) -> Box<[u8]> {
    id.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)]).collect()
}

/// Builds an [`Index`] from entries that come in order. The default keeps them all.
#[derive(Default)]
pub(super) struct IndexBuilder {
    options: IndexOptions,
    tracked: TrackedBuilder,
    index: Index,
    sweep_hasher: Box<blake3::Hasher>,
    is_out_of_order: bool,
}

impl IndexBuilder {
    fn new(options: &IndexOptions, origin: Origin) -> Self {
        Self { options: options.clone(), index: Index { origin: Some(origin), ..Index::default() }, ..Self::default() }
    }

    pub(super) fn add(&mut self, path: &[u8], mode: u32, skip_worktree: bool, hex_id: impl Fn() -> Box<[u8]>) {
        let prefix = &self.options.prefix[..];
        let is_below = prefix.is_empty() || path.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(b"/"));
        let is_absent_ignore = skip_worktree && file_name(path) == b".gitignore";
        if is_directory(mode) && (is_below || prefix.starts_with(path)) {
            self.index.sparse_dirs.insert(path.into(), hex_id());
        } else if is_absent_ignore {
            self.index.absent_ignores.insert(path.into(), hex_id());
        }
        // A path that the disk spells otherwise cannot be found in the tree, so its change cannot be followed there.
        if is_absent_ignore || (self.options.is_precomposed && !path.is_ascii()) {
            self.sweep_hasher.update(path).update(b"\0").update(&(mode & TYPE_MASK).to_le_bytes());
            if is_absent_ignore || is_directory(mode) {
                self.sweep_hasher.update(&hex_id());
            }
        }
        if is_below {
            let is_submodule = mode & TYPE_MASK == SUBMODULE;
            self.is_out_of_order |= !self.tracked.add(path, is_submodule);
            if is_submodule {
                self.index.submodules.push(path.into());
            }
        }
    }

    /// Returns the index, or `None` if the entries were out of order.
    pub(super) fn finish(self) -> Option<Index> {
        if self.is_out_of_order {
            return None;
        }
        let sweep_digest =
            (self.sweep_hasher.count() > 0).then(|| Digest::from_bytes(self.sweep_hasher.finalize().into()));
        Some(Index { tracked: self.tracked.finish(), sweep_digest, ..self.index })
    }

    /// Parses an index file of `len` bytes. Returns `None` if only git can list it.
    fn read_file(mut self, path: &[u8], reader: impl Read, len: u64) -> Result<Option<Arc<Index>>, Error> {
        let parsed = parse(BufReader::with_capacity(READ_BUFFER, reader), len, self.options.id_len, |entry| {
            self.add(entry.path, entry.mode, entry.skip_worktree, || hex(entry.id));
        });
        match parsed {
            Ok(()) => Ok(Some(Arc::new(self.finish().ok_or_else(|| Error::corrupt_index(path, OUT_OF_ORDER))?))),
            Err(IndexFault::NeedsGit) => Ok(None),
            Err(IndexFault::Corrupt(why)) => Err(Error::corrupt_index(path, why)),
            Err(IndexFault::Read(fault)) => Err(Error::unreadable(path, fault)),
        }
    }

    /// Parses the output of `git ls-files -z -t --stage` for the index at `path`.
    fn read_listing(mut self, path: &[u8], output: &mut dyn Read) -> Result<Index, Error> {
        let mut output = BufReader::new(output);
        let mut record = Vec::new();
        for _ in 0..MAX_NODES {
            record.clear();
            let read = output.by_ref().take(MAX_INDEX_PATH as u64).read_until(0, &mut record);
            if read.map_err(|error| Error::unreadable(path, Fault::from(&error)))? == 0 {
                return self.finish().ok_or_else(|| Error::corrupt_index(path, OUT_OF_ORDER));
            }
            self.add_record(&record).ok_or_else(|| git_failed(path, "its list of files is garbled"))?;
        }
        Err(Error::TooManyFiles)
    }

    /// Adds one `TAG SP MODE SP ID SP STAGE TAB PATH NUL` record, or returns `None` if it is not one.
    fn add_record(&mut self, record: &[u8]) -> Option<()> {
        let (fields, path) = record.split_at(memchr::memchr(b'\t', record)?);
        let mut fields = str::from_utf8(fields).ok()?.split(' ');
        let [tag, mode, id] = [fields.next()?, fields.next()?, fields.next()?];
        let mode = u32::from_str_radix(mode, 8).ok()?;
        self.add(path[1..].strip_suffix(b"\0")?, mode, tag == "S", || id.as_bytes().into());
        Some(())
    }
}
