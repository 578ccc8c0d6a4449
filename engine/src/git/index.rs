//! What is kept of an index: its paths, and the ignore files that exist only there.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::sync::Arc;

use super::index_file::{IndexFault, parse};
use super::tracked::{Tracked, TrackedBuilder};
use super::{Layout, ask};
use crate::entry::Digest;
use crate::error::Error;
use crate::hasher::hash_stream;
use crate::inputs::{Tracer, WatchWhen};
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
    /// The tree's id, in hex, of each directory that a sparse index has in place of its files. Each path ends in a slash.
    pub(super) sparse_dirs: BTreeMap<Box<[u8]>, Box<[u8]>>,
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
        let Some(seen) = tracer.look(&path, WatchWhen::Always)? else { return Ok(Arc::default()) };
        if let Some(previous) = previous.filter(|previous| previous.fingerprint == Some(seen.fingerprint)) {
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
        let mut builder = Builder::new(prefix);
        let parsed = parse(BufReader::with_capacity(READ_BUFFER, reader), stat.size, id_len, |entry| {
            builder.add(entry.path, entry.mode, entry.skip_worktree, || {
                entry.id.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect()
            });
        });
        match parsed {
            Ok(()) => {}
            Err(IndexFault::Corrupt(why)) => return Err(corrupt(why)),
            Err(IndexFault::Read(fault)) => return Err(unreadable(fault)),
            Err(IndexFault::NeedsGit) => {
                let content = hash_of(tracer.platform, &path).map_err(unreadable)?;
                if let Some(previous) = previous.filter(|previous| previous.content == Some(content)) {
                    return Ok(Arc::clone(previous));
                }
                builder = Builder::new(prefix);
                builder.index.content = Some(content);
                let list: [&[u8]; _] = [b"ls-files", b"-z", b"-t", b"--stage"];
                builder.ask_git(tracer.platform, layout, &path, &list, |builder, [tag, mode, id], path| {
                    builder.add(path, u32::from_str_radix(mode, 8).ok()?, tag == "S", || id.as_bytes().into());
                    Some(())
                })?;
            }
        }
        if !builder.in_order {
            return Err(corrupt("its entries are out of order"));
        }
        let fingerprint = (!tracer.now.is_racy(stat.changed_at)).then_some(stat.fingerprint);
        Ok(Arc::new(Self { tracked: builder.tracked.finish(), fingerprint, ..builder.index }))
    }

    /// The files of one sparse directory. Having git expand the whole index would cost what that was made sparse to save,
    /// and writes objects.
    pub(super) fn of_tree(platform: &mut impl Platform, layout: &Layout, dir: &[u8], id: &[u8]) -> Result<Self, Error> {
        let (mut builder, what) = (Builder::new(b""), join(&layout.top, dir));
        builder.ask_git(platform, layout, &what, &[b"ls-tree", b"-r", b"-z", id], |builder, [mode, _, id], rest| {
            builder.add(&[dir, rest].concat(), u32::from_str_radix(mode, 8).ok()?, true, || id.as_bytes().into());
            Some(())
        })?;
        if !builder.in_order {
            return Err(Error::GitFailed {
                what: Printable(&what).to_string(),
                message: "its tree is out of order".into(),
            });
        }
        Ok(Self { tracked: builder.tracked.finish(), ..builder.index })
    }

    /// Visits each path that is in only one of the two or differs in kind, and each sparse directory that differs.
    pub(crate) fn differences(&self, other: &Self, mut visit: impl FnMut(&[u8])) {
        let mut visit = |path: &[u8]| visit(path.strip_suffix(b"/").unwrap_or(path));
        self.tracked.differences(&other.tracked, &mut visit);
        let is_changed = |(dir, id): &(_, _)| self.sparse_dirs.get::<Box<[u8]>>(*dir).is_some_and(|old| old != *id);
        other.sparse_dirs.iter().filter(is_changed).for_each(|(dir, _)| visit(dir));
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
        if mode & TYPE_MASK == DIRECTORY {
            let within = [self.prefix, b"/"].concat();
            let bears_on_root = self.prefix.is_empty() || path.starts_with(&within) || within.starts_with(path);
            self.index.sparse_dirs.extend(bears_on_root.then(|| (path.into(), hex_id())));
        } else if skip_worktree && file_name(path) == b".gitignore" {
            self.index.absent_ignores.insert(path.into(), hex_id());
        }
        if self.prefix.is_empty() || path.strip_prefix(self.prefix).is_some_and(|rest| rest.starts_with(b"/")) {
            self.in_order &= self.tracked.add(path, mode & TYPE_MASK == SUBMODULE);
        }
    }

    /// Runs a command that prints three fields or more, a tab, a path and a NUL for each file.
    fn ask_git(
        &mut self,
        platform: &mut impl Platform,
        layout: &Layout,
        what: &[u8],
        command: &[&[u8]],
        add: impl Fn(&mut Self, [&str; 3], &[u8]) -> Option<()>,
    ) -> Result<(), Error> {
        let mut record = Vec::new();
        ask(platform, layout, what, command, &mut |output| {
            for piece in output.split_inclusive(|&byte| byte == 0) {
                record.extend_from_slice(piece);
                if let Some(whole) = record.strip_suffix(b"\0") {
                    let is_sound = split_record(whole).and_then(|(fields, path)| add(self, fields, path)).is_some();
                    self.in_order &= is_sound;
                    record.clear();
                }
            }
        })
    }
}

fn split_record(record: &[u8]) -> Option<([&str; 3], &[u8])> {
    let tab = memchr::memchr(b'\t', record)?;
    let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
    Some(([fields.next()?, fields.next()?, fields.next()?], &record[tab + 1..]))
}
