//! What is kept of an index: its paths, and the ignore files that exist only there.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::sync::Arc;

use super::index_file::{IndexFault, parse};
use super::sparse::{Listing, SparseDirs};
use super::tracked::{Tracked, TrackedBuilder};
use super::{Layout, ask};
use crate::entry::Digest;
use crate::error::Error;
use crate::hasher::hash_stream;
use crate::inputs::{Care, Tracer};
use crate::limits::READ_BUFFER;
use crate::path::{Printable, file_name, join};
use crate::platform::{Fault, Fingerprint, Kind, Place, Platform};

const TYPE_MASK: u32 = 0o170_000;
const DIRECTORY: u32 = 0o040_000;
const SUBMODULE: u32 = 0o160_000;

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) tracked: Tracked,
    /// The object id, in hex, of each ignore file that is marked as left out of the worktree.
    pub(crate) absent_ignores: BTreeMap<Box<[u8]>, Box<[u8]>>,
    sparse_dirs: SparseDirs,
    /// `None` if an equal stat would prove nothing.
    fingerprint: Option<Fingerprint>,
    /// The file's hash, if git had to be asked, so that it is not asked twice about the same bytes.
    content: Option<Digest>,
}

impl Index {
    pub(super) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        layout: &Layout,
        id_len: usize,
        prefix: &[u8],
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Error> {
        let path = join(&layout.git_dir, b"index");
        let Some(seen) = tracer.look(&path, Care::Always)? else { return Ok(Arc::default()) };
        if let Some(previous) = previous.filter(|previous| previous.fingerprint == Some(seen.fingerprint))
            && previous.sparse_dirs.suffice(tracer, layout)?
        {
            return Ok(Arc::clone(previous));
        }
        let unreadable = |fault| Error::unreadable(&path, fault);
        let corrupt = |why| Error::CorruptIndex { path: Printable(&path).to_string(), why };
        let (stat, reader) = match tracer.platform.open(Place::Outside(&path)) {
            Err(Fault::Absent) if !matches!(seen.kind, Kind::File(_)) => {
                return Err(corrupt("it is not a regular file"));
            }
            // It went just now, which its watch will tell.
            Err(Fault::Absent) => return Ok(Arc::default()),
            opened => opened.map_err(unreadable)?,
        };
        let (mut builder, mut listed) = (Builder::new(prefix), Ok(()));
        let parsed = parse(BufReader::with_capacity(READ_BUFFER, reader), stat.size, id_len, |entry| {
            let hex_id = || entry.id.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect();
            match entry.path.strip_suffix(b"/").filter(|_| entry.mode & TYPE_MASK == DIRECTORY) {
                Some(dir) if listed.is_ok() => listed = builder.add_sparse(tracer, layout, (dir, hex_id()), previous),
                Some(_) => {}
                None => builder.add(entry.path, entry.mode, entry.skip_worktree, hex_id),
            }
        });
        match parsed {
            Ok(()) => listed?,
            Err(IndexFault::Corrupt(why)) => return Err(corrupt(why)),
            Err(IndexFault::Read(fault)) => return Err(unreadable(fault)),
            Err(IndexFault::NeedsGit) => {
                let content = hash_of(tracer.platform, &path).map_err(unreadable)?;
                if let Some(previous) = previous.filter(|previous| previous.content == Some(content)) {
                    return Ok(Arc::clone(previous));
                }
                builder = Builder::new(prefix);
                builder.index.content = Some(content);
                builder.ask_git(tracer.platform, layout, &path)?;
            }
        }
        if !builder.in_order {
            return Err(corrupt("its entries are out of order"));
        }
        let fingerprint = (!tracer.now.is_racy(stat.changed_at)).then_some(stat.fingerprint);
        Ok(Arc::new(Self { tracked: builder.tracked.finish(), fingerprint, ..builder.index }))
    }

    /// Stands for [`Self::absent_ignores`].
    pub(crate) fn absent_ignores_digest(&self) -> Digest {
        let fields = self.absent_ignores.iter().flat_map(|(path, id)| [path, &b"\0"[..], id]);
        Digest::of(&fields.collect::<Vec<_>>().concat())
    }
}

fn hash_of(platform: &mut impl Platform, path: &[u8]) -> Result<Digest, Fault> {
    let (_, reader) = platform.open(Place::Outside(path))?;
    hash_stream(reader).map(|(_, hash)| hash).map_err(|error| Fault::from(&error))
}

/// Whether `path` is `dir` or lies below it.
fn is_within(path: &[u8], dir: &[u8]) -> bool {
    path.strip_prefix(dir).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

struct Builder<'a> {
    prefix: &'a [u8],
    tracked: TrackedBuilder,
    index: Index,
    in_order: bool,
}

impl<'a> Builder<'a> {
    fn new(prefix: &'a [u8]) -> Self {
        Self { prefix, tracked: TrackedBuilder::default(), index: Index::default(), in_order: true }
    }

    fn add(&mut self, path: &[u8], mode: u32, skip_worktree: bool, hex_id: impl FnOnce() -> Box<[u8]>) {
        if skip_worktree && file_name(path) == b".gitignore" {
            self.index.absent_ignores.insert(path.into(), hex_id());
        }
        if self.prefix.is_empty() || path.strip_prefix(self.prefix).is_some_and(|rest| rest.starts_with(b"/")) {
            self.in_order &= self.tracked.add(path, mode & TYPE_MASK == SUBMODULE);
        }
    }

    fn add_sparse(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        layout: &Layout,
        (dir, id): (&[u8], Box<[u8]>),
        previous: Option<&Arc<Index>>,
    ) -> Result<(), Error> {
        if self.prefix.is_empty() || is_within(dir, self.prefix) || is_within(self.prefix, dir) {
            let listing =
                self.index.sparse_dirs.add(tracer, layout, (dir, id), previous.map(|index| &index.sparse_dirs))?;
            for (rest, mode, id) in listing.iter().flat_map(Listing::files) {
                self.add(&[dir, b"/", rest].concat(), mode, true, || id.as_bytes().into());
            }
        }
        Ok(())
    }

    fn ask_git(&mut self, platform: &mut impl Platform, layout: &Layout, index_path: &[u8]) -> Result<(), Error> {
        let mut record = Vec::new();
        ask(platform, layout, index_path, &[b"ls-files", b"-z", b"-t", b"--stage"], &mut |output| {
            for piece in output.split_inclusive(|&byte| byte == 0) {
                record.extend_from_slice(piece);
                if let Some(whole) = record.strip_suffix(b"\0") {
                    self.in_order &= self.add_listed(whole).is_some();
                    record.clear();
                }
            }
        })
    }

    /// Reads `TAG SP MODE SP ID SP STAGE TAB PATH`.
    fn add_listed(&mut self, record: &[u8]) -> Option<()> {
        let tab = memchr::memchr(b'\t', record)?;
        let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
        let (tag, mode, id) = (fields.next()?, u32::from_str_radix(fields.next()?, 8).ok()?, fields.next()?);
        self.add(&record[tab + 1..], mode, tag == "S", || id.as_bytes().into());
        Some(())
    }
}
