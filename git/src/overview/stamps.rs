//! Telling by stats whether files have changed that bear on a worktree's snapshot, and that no helper vouches for.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use treewake::Digest;
use treewake::internal::{TouchKind, Touched};
use treewake_platform::open_regular_file;

use super::snapshot::key;
use crate::settings::{Settings, path_in_setting, user_dir};

/// The most names that are looked at in the directories without a watch. More would cost as much as asking git.
const MAX_UNWATCHED_NAMES: usize = 5000;

/// What shows that a file has been replaced or written to: its inode, its size, and its ctime's two parts.
pub(super) type Stamp = (u64, u64, i64, i64);

/// Returns a file's stamp, unless it is missing.
pub(super) fn stamp(file: &Path) -> Option<Stamp> {
    // Everyone writes to the null device, which may stand in for a file of settings.
    file.metadata()
        .ok()
        .filter(fs::Metadata::is_file)
        .map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Like [`stamp`], with the checksum at the index's end, since git can replace it twice within one tick of the clock.
pub(super) fn index_stamp(index: &Path) -> Option<impl Serialize> {
    let stamp @ (_, size, ..) = stamp(index)?;
    let mut checksum = [0; 20];
    File::open(index).ok()?.read_exact_at(&mut checksum, size.checked_sub(20)?).ok()?;
    Some((stamp, checksum))
}

/// The settings that all worktrees of a repository share.
pub(super) struct SharedSettings {
    pub(super) settings: Settings,
    /// A digest of those settings, of the rule files in their usual places or named by them, and of what replaces commits.
    pub(super) digest: Digest,
}

impl SharedSettings {
    pub(super) fn read(common_dir: &Path, replacements: Option<Digest>) -> Self {
        let (settings, user) = (Settings::shared(common_dir), user_dir());
        let files = [
            common_dir.join("info/attributes"),
            common_dir.join("info/exclude"),
            user.join("attributes"),
            user.join("ignore"),
            "/etc/gitattributes".into(),
        ];
        let stamps = (files.map(|file| stamp(&file)), named_rule_stamps(&settings, common_dir));
        let digest = key(&(settings.digest(bears_on_overview), stamps, replacements));
        Self { settings, digest }
    }

    /// Returns a digest that changes with all settings of the worktree at `root`, and with the rule files that they name.
    pub(super) fn stamp_for(&self, root: &Path, git_dir: &Path) -> Digest {
        let own = Settings::of_worktree(git_dir);
        let named =
            [&self.settings, &own].map(|settings| (named_rule_stamps(settings, root), settings.deciding_head(git_dir)));
        key(&(self.digest, own.digest(bears_on_overview), named))
    }
}

/// Returns the stamps of the rule files that `settings` name, where a relative path begins at `dir`.
fn named_rule_stamps(settings: &Settings, dir: &Path) -> impl Serialize + use<> {
    let files = settings.values("core.excludesfile", "").chain(settings.values("core.attributesfile", ""));
    files.map(|(_, value)| stamp(&path_in_setting(value, dir))).collect::<Vec<_>>()
}

/// Returns false for the settings that git edits whenever a branch is pushed. A remote's address can choose an include.
fn bears_on_overview(key: &[u8], _value: &[u8]) -> bool {
    !key.starts_with(b"branch.") && (!key.starts_with(b"remote.") || key.ends_with(b".url"))
}

/// Returns a digest of the grafts and the replace refs, which give a commit's id another meaning, if there are any. It
/// misses those in a reftable.
pub(super) fn replacements_stamp(common_dir: &Path) -> Option<Digest> {
    let loose: BTreeSet<_> = children(&common_dir.join("refs/replace")).map(|file| stamp(&file)).collect();
    let packed = open_regular_file(&common_dir.join("packed-refs")).ok().flatten().map(BufReader::new);
    let mut digests = Vec::new();
    if let Some(mut packed) = packed {
        let (finder, mut line) = (memchr::memmem::Finder::new(" refs/replace/"), Vec::new());
        while packed.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            digests.extend(finder.find(&line).map(|_| Digest::of(&line)));
            line.clear();
        }
    }
    let grafts = stamp(&common_dir.join("info/grafts"));
    (!loose.is_empty() || !digests.is_empty() || grafts.is_some()).then(|| key(&(loose, digests, grafts)))
}

/// Returns stamps that change when the `HEAD` or the index of a submodule does, at any depth.
pub(super) fn submodule_stamps(root: &Path, git_dir: &Path) -> impl Serialize {
    let stamps_of =
        |dir: &Path| ["HEAD", "logs/HEAD", "reftable/tables.list", "index"].map(|name| stamp(&dir.join(name)));
    let mut stamps = Vec::new();
    let mut pending = vec![git_dir.join("modules")];
    // A repository that was in its place before it became a submodule keeps its git directory there.
    for (_, path) in Settings::read([root.join(".gitmodules")]).values("submodule.", ".path") {
        let embedded = root.join(OsStr::from_bytes(path)).join(".git");
        stamps.push(stamps_of(&embedded));
        pending.push(embedded.join("modules"));
    }
    while let Some(dir) = pending.pop() {
        // A submodule's name may have slashes, so only a directory with a `HEAD` is a submodule's own.
        for dir in children(&dir).filter(|child| child.is_dir() && !child.is_symlink()) {
            let own = stamps_of(&dir);
            pending.push(if own[0].is_some() { dir.join("modules") } else { dir });
            stamps.push(own);
        }
    }
    stamps
}

/// Returns a digest of the stats in the directories that git looks into and nobody watches. It is `None` if those are not
/// known, or hold too much.
pub(super) fn unwatched_stamp(root: &Path, touched: &Touched) -> Option<Digest> {
    let tops = touched.paths.as_ref()?.iter().filter(|(kind, _)| *kind == TouchKind::Unwatched);
    let mut pending: Vec<_> = tops.map(|(_, path)| root.join(path.as_os_str())).collect();
    let mut stamps = Vec::new();
    while let Some(path) = pending.pop() {
        let Ok(file) = path.symlink_metadata() else { continue };
        stamps.push((file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        if file.is_dir() {
            pending.extend(children(&path).take(MAX_UNWATCHED_NAMES));
        }
        if stamps.len() + pending.len() > MAX_UNWATCHED_NAMES {
            return None;
        }
    }
    Some(key(&stamps))
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
