//! Putting a worktree's disk into a private index, as `git add -A` would.
//!
//! `git status` says which paths are dirty, and only those are added to a private copy of the index. After that, as long as
//! the real index stays the same, both commands are limited to *scopes*: the paths that were touched, or the directories
//! around them that git lists as a whole. Plain edits need no `git status` at all (`edits`).

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};
use treewake::internal::{Bytes, TouchKind, TouchPosition, Touched};
use treewake::{Digest, Result};
use treewake_platform::open_regular_file;

use super::edits::Edits;
use super::snapshot::key;
use crate::command::{Git, nul_terminated, records};
use crate::objects::PrivateStore;

/// Git matches each path against each pathspec, so with more of them than this it is quicker without any.
const MAX_PATHSPECS: usize = 100;
/// The private objects are made anew once they take this many bytes more than twice what they first did.
const MAX_GARBAGE: u64 = 4 << 20;
/// A change to a file of one of these names bears on other paths.
const RULE_FILES: [&str; 3] = [".gitignore", ".gitattributes", ".gitmodules"];

/// Asks whoever watches the worktree what was touched since a position. It returns `None` if nobody does.
pub(super) type Look<'a> = &'a mut dyn FnMut(Option<TouchPosition>) -> Option<Touched>;

/// A worktree's disk at one moment, as git sees it.
#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    /// A digest of the heads, the index and the settings at that moment.
    inputs: Digest,
    /// The manifest's digest and the position from just before git looked, if anyone was watching.
    source: Option<(Digest, Option<TouchPosition>)>,
    /// The stamp from just before git looked of the directories that git sees and nobody watches, if they were known.
    unwatched: Option<Digest>,
    /// Whether the source changed while git looked, so that an equal digest proves nothing.
    pub(super) was_disturbed: bool,
    listed: Vec<Entry>,
    /// The tree of the disk, or the commit at `HEAD` if that has it. After an edit it is only in the private index.
    pub(super) tree: Option<String>,
    /// The size of the private objects when they were made anew, or `None` if there are none.
    first_size: Option<u64>,
}

/// One line of `git status`. The path of an untracked directory has no slash at its end.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) path: Bytes,
    /// The letter that says how the disk differs from the index.
    pub(super) disk: char,
    is_unmerged: bool,
}

impl Entry {
    /// Returns the entry of a path that is not unmerged.
    pub(super) fn new(path: &[u8], disk: char) -> Self {
        Self { path: Bytes::of(path), disk, is_unmerged: false }
    }

    pub(super) fn parse(record: &[u8]) -> Option<Self> {
        let (&[staged, disk, _], path) = record.split_first_chunk()?;
        let is_unmerged = matches!((staged, disk), (b'U', _) | (_, b'U') | (b'A', b'A') | (b'D', b'D'));
        Some(Self { path: Bytes::of(path.strip_suffix(b"/").unwrap_or(path)), disk: char::from(disk), is_unmerged })
    }

    pub(super) fn path(&self) -> &Path {
        Path::new(self.path.as_os_str())
    }

    pub(super) fn is_untracked(&self) -> bool {
        self.disk == '?'
    }

    fn is_within(&self, scopes: &BTreeSet<&Path>) -> bool {
        self.path().ancestors().any(|path| scopes.contains(path))
    }
}

impl Work {
    pub(super) fn position(&self) -> Option<TouchPosition> {
        self.source?.1
    }

    pub(super) fn dirty(&self) -> u64 {
        self.listed.len() as u64
    }

    /// Returns whether the disk is in the private index. If not, it is the same as the commit at `HEAD`.
    pub(super) fn is_private(&self) -> bool {
        self.first_size.is_some()
    }

    /// Returns whether the directories without a watch are known to have changed, given their present stamp.
    fn differs_unwatched(&self, now: Option<Digest>) -> bool {
        // The first look of all names no paths. It counts as having found nothing unwatched.
        now.is_some_and(|now| now != self.unwatched.unwrap_or_else(|| key(&[(); 0])))
    }

    /// Returns whether this still holds, given the present inputs, source and stamp of what has no watch.
    pub(super) fn is_current(&self, inputs: Digest, now: Option<&Touched>, unwatched: Option<Digest>) -> bool {
        let is_same_source = self.source.zip(now).is_some_and(|((digest, _), now)| digest == now.digest);
        let touches_excluded = now
            .and_then(|now| now.paths.as_ref())
            .is_some_and(|paths| paths.iter().any(|(kind, _)| *kind == TouchKind::Excluded));
        let is_same_outside = !touches_excluded && !self.differs_unwatched(unwatched);
        self.inputs == inputs && is_same_source && is_same_outside && !self.was_disturbed
    }
}

/// A worktree, and the means to run git in it.
pub(super) struct Workplace<'a> {
    pub(super) root: &'a Path,
    pub(super) git_dir: &'a Path,
    pub(super) parents: &'a [String],
    /// A git that reads the real index, and writes its objects in `store`.
    pub(super) git: &'a Git,
    /// A git that works in `store`.
    pub(super) private: &'a Git,
    pub(super) store: &'a PrivateStore,
}

impl Workplace<'_> {
    /// Returns the work as of now. `touched` is a look from just before, since the position of `earlier`.
    pub(super) fn update(
        &self,
        earlier: Option<Work>,
        inputs: Digest,
        touched: Option<Touched>,
        unwatched: Option<Digest>,
        look: Look<'_>,
    ) -> Result<Work> {
        let source = touched.as_ref().map(|touched| (touched.digest, touched.position));
        let paths = touched.and_then(|touched| touched.paths);
        let earlier = earlier.filter(|earlier| earlier.inputs == inputs);
        let narrowed = earlier.as_ref().zip(paths.as_deref()).and_then(|(earlier, paths)| {
            let mut scopes = self.scopes(earlier, paths)?;
            if !earlier.differs_unwatched(unwatched)
                && let Some((listed, first_size)) = self.add_edits(earlier, paths)
            {
                return Some((listed, Some(first_size)));
            }
            let listed = self.status_within(&earlier.listed, &mut scopes).ok()?;
            // A directory that has moved, or has changed unwatched, may have brought ignore rules with it.
            let only_files =
                paths.iter().all(|(kind, _)| *kind != TouchKind::Directory) && !earlier.differs_unwatched(unwatched);
            let first_size = if only_files { self.add_again(earlier, &listed, &scopes) } else { None };
            Some((listed, first_size))
        });
        let is_narrowed = narrowed.is_some();
        let (listed, first_size) = narrowed.map_or_else(|| Result::Ok((self.status(&BTreeSet::new())?, None)), Ok)?;
        let (tree, first_size) = match self.parents {
            [head] if listed.is_empty() => self.store.remove().map(|()| (Some(head.clone()), None))?,
            _ => {
                let first_size = first_size.map_or_else(|| self.add_anew(&listed), Ok)?;
                // The tree's id tells whether anything has changed, which after an edit is known. Git also refuses to
                // write it if a conflict could not be added.
                let needs_tree = !is_narrowed || listed.iter().any(|entry| entry.is_unmerged);
                (needs_tree.then(|| self.private.line(&["write-tree"])).transpose()?, Some(first_size))
            }
        };
        let was_disturbed = source.is_some_and(|(digest, position)| {
            let touches_source =
                |after: &Touched| after.paths.iter().flatten().any(|(kind, _)| *kind == TouchKind::File);
            look(position).is_none_or(|after| after.digest != digest || touches_source(&after))
        });
        Ok(Work { inputs, source, unwatched, was_disturbed, listed, tree, first_size })
    }

    /// Returns the paths that git must be asked about after these were touched, unless it must be asked about all.
    fn scopes<'p>(&self, earlier: &Work, touched: &'p [(TouchKind, Bytes)]) -> Option<BTreeSet<&'p Path>> {
        let untracked: BTreeSet<_> =
            earlier.listed.iter().filter(|entry| entry.is_untracked()).map(Entry::path).collect();
        let mut scopes = BTreeSet::new();
        for path in touched.iter().map(|(_, path)| Path::new(path.as_os_str())) {
            if RULE_FILES.iter().any(|name| path.ends_with(name)) || scopes.len() == MAX_PATHSPECS {
                return None;
            }
            // Git lists an untracked directory or another repository as a whole.
            let is_listed_whole = |dir: &&Path| untracked.contains(dir) || self.root.join(dir).join(".git").exists();
            let outermost = path.ancestors().filter(|dir| !dir.as_os_str().is_empty()).filter(is_listed_whole).last();
            scopes.insert(outermost.unwrap_or(path));
        }
        Some(scopes)
    }

    /// Adds the touched paths to the private index if they are plain edits. Returns all that `git status` would list, and
    /// the first size of the private objects.
    fn add_edits(&self, earlier: &Work, touched: &[(TouchKind, Bytes)]) -> Option<(Vec<Entry>, u64)> {
        let is_simple = !earlier.was_disturbed && !earlier.listed.iter().any(|entry| entry.is_unmerged);
        let first_size = earlier.first_size.filter(|&first_size| self.is_reusable(first_size));
        if !is_simple || first_size != earlier.first_size {
            return None;
        }
        let paths = touched.iter().map(|(kind, path)| (*kind == TouchKind::File).then(|| Path::new(path.as_os_str())));
        let paths = paths.collect::<Option<BTreeSet<_>>>().filter(|paths| !self.has_drifted(earlier, paths))?;
        let paths = Vec::from_iter(paths);
        let id_len = self.parents.first()?.len() / 2;
        let edits = Edits::among(self.root, &self.git_dir.join("index"), id_len, &earlier.listed, &paths)?;
        if first_size.is_none() {
            self.copy_index().ok()?;
        }
        self.add(&edits.paths.iter().copied().collect()).ok()?;
        Some((edits.status(&self.store.index(), &earlier.listed)?, first_size.unwrap_or_else(|| self.size())))
    }

    /// Returns all that `git status` would list now, by asking it only about `scopes`, which may grow.
    fn status_within(&self, earlier: &[Entry], scopes: &mut BTreeSet<&Path>) -> Result<Vec<Entry>> {
        if scopes.is_empty() {
            return Ok(earlier.into());
        }
        let mut listed = self.status(scopes)?;
        // Asked about a path inside a new directory, git lists that path. Asked from the top, it lists the directory.
        let is_new = |entry: &&Entry| !earlier.iter().any(|known| known.is_untracked() && known.path == entry.path);
        let new: BTreeSet<_> =
            listed.iter().filter(|entry| entry.is_untracked()).filter(is_new).map(Entry::path).collect();
        let tops: Vec<_> =
            scopes.iter().filter(|scope| new.contains(**scope)).filter_map(|scope| scope.iter().next()).collect();
        let count = scopes.len();
        scopes.extend(tops.into_iter().map(Path::new));
        if scopes.len() > count {
            let given = scopes.clone();
            scopes.retain(|scope| !scope.ancestors().skip(1).any(|dir| given.contains(dir)));
            listed = self.status(scopes)?;
        }
        listed.extend(earlier.iter().filter(|entry| !entry.is_within(scopes)).cloned());
        Ok(listed)
    }

    /// Runs `git status` on the real index, for `scopes` or, if there are none, for everything.
    fn status(&self, scopes: &BTreeSet<&Path>) -> Result<Vec<Entry>> {
        let options = ["status", "--porcelain=v1", "-z", "--no-renames", "--untracked-files=normal", "--"];
        let outermost = scopes.iter().filter(|scope| !scope.ancestors().skip(1).any(|dir| scopes.contains(dir)));
        let arguments: Vec<_> =
            options.iter().map(OsStr::new).chain(outermost.map(|scope| scope.as_os_str())).collect();
        // To expand a sparse index, git writes trees.
        self.store.create()?;
        Ok(records(&self.git.read(&arguments)?).filter_map(Entry::parse).collect())
    }

    /// Brings the private index of `earlier` up to date within `scopes`, and returns its first size. It returns `None` if
    /// the index must be made anew instead.
    fn add_again(&self, earlier: &Work, listed: &[Entry], scopes: &BTreeSet<&Path>) -> Option<u64> {
        let first_size = earlier.first_size.filter(|_| !earlier.was_disturbed && !listed.is_empty())?;
        if self.has_drifted(earlier, scopes) || !self.is_reusable(first_size) {
            return None;
        }
        // Git refuses a pathspec that matches nothing, so a path that has gone is covered by a directory above it.
        let exists = |path: &&Path| self.root.join(path).symlink_metadata().is_ok();
        let entries = earlier.listed.iter().chain(listed).filter(|entry| entry.is_within(scopes));
        let paths: BTreeSet<_> = entries.filter_map(|entry| entry.path().ancestors().find(exists)).collect();
        self.add(&paths).ok().map(|()| first_size)
    }

    /// Returns whether `git add` could store anything else within `scopes` in the private index than in the real one. It goes
    /// by what the index holds already.
    fn has_drifted(&self, earlier: &Work, scopes: &BTreeSet<&Path>) -> bool {
        earlier.listed.iter().any(|entry| match entry.disk {
            // Git reads a missing attribute file from the index, and adds an ignored file only if that has it.
            'D' => entry.is_within(scopes) || entry.path().ends_with(".gitattributes"),
            // Under `core.fileMode=false`, a file's mode comes from the index.
            'T' => entry.is_within(scopes),
            // Git leaves line endings alone if the version in the index has CRLF.
            'M' => entry.is_within(scopes) && may_have_crlf(&self.root.join(entry.path())),
            _ => false,
        })
    }

    /// Returns whether the private index is still there, and its objects have not outgrown their first size.
    fn is_reusable(&self, first_size: u64) -> bool {
        self.store.index().exists() && self.size() <= first_size.saturating_mul(2) + MAX_GARBAGE
    }

    /// Makes the private index a copy of the real one, with no objects of its own.
    fn copy_index(&self) -> Result<()> {
        self.store.reset().and_then(|()| self.store.copy_index(&self.git_dir.join("index")))
    }

    /// Makes the private index anew, adds what differs on the disk, and returns the objects' size.
    fn add_anew(&self, listed: &[Entry]) -> Result<u64> {
        self.copy_index()?;
        let paths = listed.iter().filter(|entry| entry.disk != ' ').map(Entry::path).collect();
        // One of the paths may have gone by now.
        self.add(&paths).or_else(|_| self.add(&[Path::new("")].into())).map(|()| self.size())
    }

    /// Runs `git add -A` for `paths`, of which the empty one stands for everything.
    fn add(&self, paths: &BTreeSet<&Path>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let is_whole = paths.len() > MAX_PATHSPECS || paths.contains(Path::new(""));
        let input = if is_whole { nul_terminated(["."]) } else { nul_terminated(paths) };
        let arguments = ["add", "-A", "--sparse", "--ignore-errors", "--pathspec-from-file=-", "--pathspec-file-nul"];
        let output = self.private.output(&arguments, &input)?;
        // Git exits 1 after it has passed over an ignored path, or a nested repository that has no commit yet.
        let is_harmless = |line: &[u8]| !line.starts_with(b"error:") || line.windows(2).any(|pair| pair == b"/'");
        match output.status.code() {
            Some(0) => Ok(()),
            Some(1) if output.stderr.split(|&byte| byte == b'\n').all(is_harmless) => Ok(()),
            _ => Err(self.private.failure(&arguments, &output)),
        }
    }

    /// Returns how many bytes of disk the private objects take.
    fn size(&self) -> u64 {
        let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let files = entries(&self.store.objects()).flat_map(|dir| entries(&dir.path()));
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len().next_multiple_of(4096)).sum()
    }
}

/// Returns whether a regular file has a carriage return before its last byte.
fn may_have_crlf(file: &Path) -> bool {
    let Ok(Some(file)) = open_regular_file(file) else { return false };
    let mut reader = BufReader::new(file);
    reader.skip_until(b'\r').is_ok() && reader.fill_buf().is_ok_and(|rest| !rest.is_empty())
}
