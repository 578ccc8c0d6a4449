//! Telling what `git status` would say of a few edited files, which saves its process for most edits.
//!
//! Git itself stores the files in the private index. A file is then modified if it has another size than the real index
//! recorded and another version there, and untracked if only the private index has it. Every other case, and every doubt,
//! is left to `git status`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use treewake_engine::{IndexEntry, read_index};

use super::work::Entry;

/// Each entry of an index is compared with each path, so with more paths than this git is quicker.
const MAX_EDITS: usize = 16;

/// What an index holds at one path, and around it.
#[derive(Clone, Default)]
struct Lookup {
    /// The mode and the object id at the path.
    version: Option<(u32, Vec<u8>)>,
    /// The size that is recorded with that version.
    size: u32,
    /// The length, with its slash, of the deepest directory above the path that has an entry below it.
    tracked_len: usize,
    /// Whether the path is unmerged, is a directory, lies below an entry, or is spelled in another case there.
    is_unusual: bool,
}

impl Lookup {
    /// Takes note of one entry of the index, in a search for `path`.
    fn note(&mut self, path: &[u8], entry: &[u8], version: (u32, &[u8]), size: u32) {
        let shared = path.iter().zip(entry).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
        // A directory that a sparse index has in place of its files ends in a slash.
        let is_sparse_dir = shared == entry.len() && entry.ends_with(b"/");
        if is_sparse_dir || [path, entry].iter().all(|text| matches!(text.get(shared), None | Some(b'/'))) {
            self.is_unusual |= path != entry || self.version.replace((version.0, version.1.into())).is_some();
            self.size = size;
        } else if let Some(slash) = path[..shared].iter().rposition(|&byte| byte == b'/') {
            self.is_unusual |= path[..slash] != entry[..slash];
            self.tracked_len = self.tracked_len.max(slash + 1);
        }
    }

    /// Looks `paths` up in an index whose object ids have `id_len` bytes, unless only git can read that.
    fn all(index: &Path, id_len: usize, paths: &[&Path]) -> Option<Vec<Self>> {
        let (file, mut lookups) = (File::open(index).ok()?, vec![Self::default(); paths.len()]);
        let visit = |entry: IndexEntry<'_>| {
            for (lookup, path) in lookups.iter_mut().zip(paths) {
                lookup.note(path.as_os_str().as_bytes(), entry.path, (entry.mode, entry.id), entry.size);
            }
        };
        let is_read = read_index(&file, file.metadata().ok()?.len(), id_len, visit);
        (is_read && !lookups.iter().any(|lookup| lookup.is_unusual)).then_some(lookups)
    }

    /// Returns whether git lists a file of this size without reading it, unless it ignores the file.
    fn differs_by_size(&self, size: u64) -> bool {
        self.version.is_none() || (self.size != 0 && self.size != size as u32)
    }

    /// Returns what `git status` lists for an untracked file: the outermost directory with nothing tracked, or the file.
    fn untracked_top<'p>(&self, path: &'p Path) -> &'p [u8] {
        let path = path.as_os_str().as_bytes();
        memchr::memchr(b'/', &path[self.tracked_len..]).map_or(path, |slash| &path[..self.tracked_len + slash])
    }
}

/// A few regular files that were written to, and what the real index holds of each.
pub(super) struct Edits<'a> {
    pub(super) paths: Vec<&'a Path>,
    indexed: Vec<Lookup>,
    id_len: usize,
}

impl<'a> Edits<'a> {
    /// Returns the edits among the `touched` paths, if nothing else has happened since git listed `earlier`. A temporary
    /// file that came and went is nothing.
    pub(super) fn among(
        root: &Path,
        index: &Path,
        id_len: usize,
        earlier: &[Entry],
        touched: &[&'a Path],
    ) -> Option<Self> {
        let is_in_repository = |path: &Path| {
            path.ancestors().any(|dir| dir != OsStr::new("") && root.join(dir).join(".git").symlink_metadata().is_ok())
        };
        // On macOS the index may spell a name that is not ASCII otherwise than the disk does.
        let is_plain = |path: &&Path| path.as_os_str().is_ascii() && !is_in_repository(path);
        if !(1..=MAX_EDITS).contains(&touched.len()) || !touched.iter().all(is_plain) {
            return None;
        }
        let mut edits = Self { paths: Vec::new(), indexed: Vec::new(), id_len };
        for (&path, lookup) in touched.iter().zip(Lookup::all(index, id_len, touched)?) {
            let is_listed = || earlier.iter().any(|entry| path.starts_with(entry.path()));
            match root.join(path).symlink_metadata() {
                Ok(file) if file.is_file() && lookup.differs_by_size(file.len()) => {
                    edits.paths.push(path);
                    edits.indexed.push(lookup);
                }
                Err(_) if lookup.version.is_none() && !is_listed() => {}
                _ => return None,
            }
        }
        (!edits.paths.is_empty()).then_some(edits)
    }

    /// Returns all that `git status` would list now, given what it listed `earlier` and the `private` index to which the
    /// files have been added.
    pub(super) fn status(&self, private: &Path, earlier: &[Entry]) -> Option<Vec<Entry>> {
        let (mut listed, added) = (earlier.to_vec(), Lookup::all(private, self.id_len, &self.paths)?);
        for ((path, indexed), added) in self.paths.iter().zip(&self.indexed).zip(added) {
            // Git may have been told to ignore the file, or to overlook its changes.
            if added.version.is_none() || added.version == indexed.version {
                return None;
            }
            let entry = match indexed.version {
                Some(_) => Entry::new(path.as_os_str().as_bytes(), 'M'),
                None => Entry::new(indexed.untracked_top(path), '?'),
            };
            listed.retain(|other| other.path != entry.path || other.is_untracked() != entry.is_untracked());
            listed.push(entry);
        }
        Some(listed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(path: &str, entries: &[&str]) -> Lookup {
        let mut lookup = Lookup::default();
        entries.iter().for_each(|entry| lookup.note(path.as_bytes(), entry.as_bytes(), (0o100_644, b"id"), 1));
        lookup
    }

    #[test]
    fn an_untracked_file_is_listed_by_its_outermost_directory_without_an_entry() {
        for (path, top) in
            [("new", "new"), ("a/new", "a/new"), ("a/b/c/new", "a/b/c"), ("ab/new", "ab"), ("a/b2/f", "a/b2")]
        {
            let lookup = look_up(path, &["a.txt", "a/b/f", "a/new.txt", "abc/f"]);
            assert!(!lookup.is_unusual && lookup.version.is_none(), "{path}");
            assert_eq!(lookup.untracked_top(Path::new(path)), top.as_bytes());
        }
    }

    #[test]
    fn whatever_is_not_one_plain_entry_is_left_to_git() {
        assert!(look_up("a/b", &["a/a", "a/b", "a/b.c"]).version.is_some());
        for entries in [&["a/b", "a/b"][..], &["a"], &["a/"], &["a/b/c"], &["a/b/"], &["a/B"], &["A/c"]] {
            assert!(look_up("a/b", entries).is_unusual, "{entries:?}");
        }
    }
}
