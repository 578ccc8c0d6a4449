//! Plain copies of a tree, in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use treewake_testkit::{Lab, Source};

/// A regular file or a link. Two are equal if they would be as source.
#[derive(Clone, Debug)]
pub(crate) struct File {
    pub(crate) mode: u32,
    pub(crate) bytes: Vec<u8>,
    /// The inode, all permission bits and the mtime, which show that a file was not even written again.
    stamp: (u64, u32, i64, i64),
}

const LINK: u32 = 0o120000;

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, &self.bytes) == (other.mode, &other.bytes)
    }
}

/// Files by their paths.
#[derive(Clone, Debug, Default)]
pub(crate) struct Files(pub(crate) BTreeMap<Vec<u8>, File>);

pub(crate) fn join(top: &Path, path: &[u8]) -> PathBuf {
    top.join(OsStr::from_bytes(path))
}

/// Spells paths for a failure's message.
pub(crate) fn spell<'a>(paths: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<String> {
    paths.into_iter().map(|path| path.escape_ascii().to_string()).collect()
}

impl Files {
    /// Copies every regular file and link below `top`, if that is there.
    pub(crate) fn read(top: &Path) -> Self {
        let (mut files, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
        while let Some(dir) = pending.pop() {
            for path in fs::read_dir(dir).into_iter().flatten().map(|entry| entry.expect("an entry").path()) {
                let Ok(metadata) = path.symlink_metadata() else { continue };
                let (mode, bytes) = if metadata.is_symlink() {
                    (LINK, path.read_link().expect("a link").into_os_string().into_vec())
                } else if metadata.is_file() {
                    (if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 }, fs::read(&path).unwrap_or_default())
                } else {
                    pending.push(path);
                    continue;
                };
                let stamp = (metadata.ino(), metadata.mode(), metadata.mtime(), metadata.mtime_nsec());
                let name = path.strip_prefix(top).expect("a path below the top").as_os_str().as_bytes();
                files.insert(name.to_vec(), File { mode, bytes, stamp });
            }
        }
        Self(files)
    }

    pub(crate) fn get(&self, path: &[u8]) -> Option<&File> {
        self.0.get(path)
    }

    /// Returns the files whose paths `keeps` accepts.
    pub(crate) fn only(&self, keeps: impl Fn(&[u8]) -> bool) -> Self {
        Self(self.0.iter().filter(|(path, _)| keeps(path)).map(|(path, file)| (path.clone(), file.clone())).collect())
    }

    /// Returns the files that are in a manifest.
    pub(crate) fn of_source(&self, source: &Source) -> Self {
        self.only(|path| source.contains_key(path))
    }

    /// Returns the paths at which two copies differ as source.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<Vec<u8>> {
        self.0.keys().chain(other.0.keys()).filter(|path| self.get(path) != other.get(path)).cloned().collect()
    }

    /// Returns the paths that differ, or were written again, in a later copy of the same tree.
    pub(crate) fn touched(&self, later: &Self) -> BTreeSet<Vec<u8>> {
        let stamp = |files: &Self, path: &[u8]| files.get(path).map(|file| file.stamp);
        let mut paths = self.differences(later);
        paths.extend(self.0.keys().filter(|path| stamp(self, path) != stamp(later, path)).cloned());
        paths
    }

    #[track_caller]
    pub(crate) fn assert_same(&self, other: &Self) {
        assert_eq!(spell(&self.differences(other)), [""; 0], "these paths differ");
    }

    #[track_caller]
    pub(crate) fn assert_untouched(&self, later: &Self) {
        assert_eq!(spell(&self.touched(later)), [""; 0], "these paths were touched");
    }

    /// Writes these files into a new directory, has git apply a patch there, and returns the result.
    #[track_caller]
    pub(crate) fn patched(&self, lab: &Lab, patch: &[u8]) -> Self {
        let scratch = tempfile::tempdir_in(&lab.top).expect("a scratch folder");
        let top = scratch.path().join("tree");
        fs::create_dir(&top).and_then(|()| fs::write(scratch.path().join("patch"), patch)).expect("the patch");
        for (path, File { mode, bytes, .. }) in &self.0 {
            let path = join(&top, path);
            fs::create_dir_all(path.parent().expect("a parent")).expect("its directory");
            let written = match *mode {
                LINK => symlink(OsStr::from_bytes(bytes), &path),
                mode => {
                    fs::write(&path, bytes).and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(mode)))
                }
            };
            written.expect("a copy");
        }
        let mut git = lab.command("git");
        git.args(["apply", "--whitespace=nowarn", "../patch"]).env("GIT_CEILING_DIRECTORIES", &lab.top);
        let output = git.current_dir(&top).output().expect("git");
        let [why, patch] = [&output.stderr[..], patch].map(String::from_utf8_lossy);
        assert!(output.status.success() && why.is_empty(), "{why}\n{patch}");
        Self::read(&top)
    }
}
