//! All that the overview knows about one worktree, in three parts that are each worked out again only when their own inputs
//! have changed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use treewake::internal::Bytes;
use treewake::{Digest, Result};

use super::ancestry::Ancestry;
use super::cache::{self, Cache};
use super::commit::Staged;
use super::listing::{Checkout, Listing};
use super::stamps::{index_stamp, submodule_stamps, unwatched_stamp};
use super::work::{Look, Work, Workplace};
use crate::command::{Git, fields_and_path, records, text};
use crate::objects::PrivateStore;

const FILE: &str = "snapshot";

/// A path's mode and object id in some tree, with a space between them, unless the tree has no file there.
pub(super) type Version = Option<String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub(super) work: Work,
    pub(super) ancestry: Ancestry,
    pub(super) difference: Difference,
    /// A digest that stands for the disk as git sees it, together with the parents that a commit of it would have.
    pub(super) content: Digest,
    /// The commit that stands for the worktree in a search for merge bases. That is its `HEAD`, which many share, unless it
    /// has none or is merging.
    pub(super) tip: String,
}

/// How a worktree's disk differs from its merge base.
#[derive(Serialize, Deserialize)]
pub(super) struct Difference {
    /// A digest of the two trees, and of the settings that say what a line is.
    inputs: Digest,
    /// The files, sorted by their paths' bytes.
    pub(super) files: Vec<FileDifference>,
    pub(super) insertions: u64,
    pub(super) deletions: u64,
    /// Whether git could count the lines. A partial clone may lack the merge base's files.
    pub(super) has_line_counts: bool,
    /// The latest modification time among the files.
    pub(super) newest: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FileDifference {
    pub(super) path: Bytes,
    pub(super) old: Version,
    pub(super) new: Version,
}

impl Snapshot {
    /// Returns the worktree's snapshot as of now, and keeps it in the cache.
    pub(super) fn refresh(listing: &Listing, checkout: &Checkout, cache: &Cache, look: Look<'_>) -> Result<Self> {
        let store = cache.store_of(checkout);
        let earlier = cache::load(&store.path.join(FILE)).filter(|earlier: &Self| earlier.is_intact(&store));
        let had_index = earlier.as_ref().is_some_and(|earlier| earlier.work.is_private());
        match Self::update(earlier, listing, checkout, &store, look) {
            // The private index may name objects that git has since pruned, and is then made anew.
            Err(_) if had_index => Self::update(None, listing, checkout, &store, look),
            result => result,
        }
    }

    /// Works out again each part of `earlier` that no longer holds.
    fn update(
        earlier: Option<Self>,
        listing: &Listing,
        checkout: &Checkout,
        store: &PrivateStore,
        look: Look<'_>,
    ) -> Result<Self> {
        let git_dir = checkout.git_dir.as_deref().map_err(Clone::clone)?;
        let (root, parents) = (checkout.root.path(), checkout.parents());
        let git = Git::at(root).setting("lfs.storage", store.path.join("lfs"));
        let private = store.attach(git.clone(), [listing.objects()]);

        let settings = listing.shared.stamp_for(root, git_dir);
        let work_inputs =
            key(&(&parents, &settings, index_stamp(&git_dir.join("index")), submodule_stamps(root, git_dir)));
        let ancestry_inputs = Ancestry::inputs(listing, &parents);
        let touched = look(earlier.as_ref().and_then(|earlier| earlier.work.position()));
        let unwatched = touched.as_ref().and_then(|touched| unwatched_stamp(root, touched));
        let is_current = |work: &Work| work.is_current(work_inputs, touched.as_ref(), unwatched);
        let (mut work, ancestry, mut difference) = match earlier {
            Some(earlier) if is_current(&earlier.work) && earlier.ancestry.inputs == ancestry_inputs => {
                return Ok(earlier);
            }
            Some(Self { work, ancestry, difference, .. }) => (Some(work), Some(ancestry), Some(difference)),
            None => (None, None, None),
        };
        // The private index is about to change, so what describes it must not outlive a crash.
        let file = store.path.join(FILE);
        let _ = fs::remove_file(&file);
        Staged::remove(store);
        let work = match work.take_if(|work| is_current(work)) {
            Some(work) => work,
            None => {
                let git = store.attach_objects(git.clone(), [listing.objects()]);
                let place = Workplace { root, git_dir, parents: &parents, git: &git, private: &private, store };
                let work = place.update(work, work_inputs, touched, unwatched, look)?;
                difference.take_if(|_| work.tree.is_none());
                work
            }
        };
        let ancestry = Ancestry::update(ancestry, &git, listing, checkout, ancestry_inputs)?;
        let inputs = key(&(&ancestry.base, &work.tree, &settings));
        difference.take_if(|difference| difference.inputs != inputs);
        let new_difference = || {
            let git = if work.is_private() { &private } else { &git };
            let is_partial = listing.shared.settings.values("remote.", ".promisor").next().is_some();
            Difference::new(git, root, ancestry.base.as_deref(), work.tree.as_deref(), is_partial, inputs)
        };
        let difference = difference.map_or_else(new_difference, Ok)?;
        let content = key(&(&parents, &ancestry.base, &difference.files));
        let tip = match (work.is_private().then(|| Staged::record(store, content, work.tree.clone())), &checkout.head) {
            (Some(_), Some(head)) if checkout.merge_heads.is_empty() => head.clone(),
            (Some(staged), _) => staged.commit(listing, checkout, store)?,
            (None, _) => work.tree.clone().unwrap_or_default(),
        };
        let snapshot = Self { work, ancestry, difference, content, tip };
        cache::save(&file, &snapshot);
        Ok(snapshot)
    }

    /// Returns false if its private index has been deleted, or now holds other work.
    pub(super) fn is_intact(&self, store: &PrivateStore) -> bool {
        !self.work.is_private() || Staged::load(store, self.content).is_some()
    }

    /// Returns a commit of the disk, unless git cannot make one.
    pub(super) fn commit(&self, listing: &Listing, checkout: &Checkout, store: &PrivateStore) -> Option<String> {
        if !self.work.is_private() {
            return Some(self.tip.clone());
        }
        Staged::load(store, self.content)?.commit(listing, checkout, store).ok()
    }

    /// Returns the file at `path`, if it differs from the merge base.
    pub(super) fn file(&self, path: &OsStr) -> Option<&FileDifference> {
        let files = &self.difference.files;
        files.get(files.binary_search_by_key(&path, |file| file.path.as_os_str()).ok()?)
    }
}

impl Difference {
    /// Compares `base` with `tree` or, without one, with the index that `git` has.
    fn new(
        git: &Git,
        root: &Path,
        base: Option<&str>,
        tree: Option<&str>,
        is_partial: bool,
        inputs: Digest,
    ) -> Result<Self> {
        let base = base.map_or_else(|| git.empty_tree(), |base| Ok(base.into()))?;
        let (command, sides) = match tree {
            Some(tree) if tree == base => return Ok(Self::parse(&[], inputs)),
            Some(tree) => ("diff-tree", &[&base, tree][..]),
            // A tree has no entry for a file that is only meant to be added.
            None => ("diff-index", &["--cached", "--ita-invisible-in-index", &base][..]),
        };
        let options = [command, "-r", "-z", "--no-renames", "--ignore-submodules=none", "--raw"];
        let compare = |more: &[&str]| git.read(&[&options[..], more, sides, &["--"]].concat());
        let difference = match compare(&["--numstat"]) {
            Ok(output) => Self::parse(&output, inputs),
            Err(_) if is_partial => Self { has_line_counts: false, ..Self::parse(&compare(&[])?, inputs) },
            Err(error) => return Err(error),
        };
        let modified =
            |file: &FileDifference| root.join(file.path.as_os_str()).symlink_metadata().ok()?.modified().ok();
        let newest = difference.files.iter().filter_map(modified).filter(|time| is_plausible(*time)).max();
        Ok(Self { newest, ..difference })
    }

    /// Reads the output of `git diff-tree` or `git diff-index`, which has no times.
    pub(super) fn parse(output: &[u8], inputs: Digest) -> Self {
        let mut difference =
            Self { inputs, files: Vec::new(), insertions: 0, deletions: 0, has_line_counts: true, newest: None };
        let mut records = records(output);
        while let Some(record) = records.next() {
            if let Some(header) = record.strip_prefix(b":") {
                let (header, path) = (text(header), records.next().unwrap_or_default());
                let [old_mode, new_mode, old_id, new_id, ..] = header.split(' ').collect::<Vec<_>>()[..] else {
                    continue;
                };
                let version = |mode: &str, id: &str| (mode != "000000").then(|| format!("{mode} {id}"));
                let (old, new) = (version(old_mode, old_id), version(new_mode, new_id));
                difference.files.push(FileDifference { path: Bytes::of(path), old, new });
            } else if let Some(([insertions], rest)) = fields_and_path(record)
                && let Some(([deletions], _)) = fields_and_path(rest.as_bytes())
            {
                // A binary file has dashes here.
                difference.insertions = difference.insertions.saturating_add(insertions.parse().unwrap_or(0));
                difference.deletions = difference.deletions.saturating_add(deletions.parse().unwrap_or(0));
            }
        }
        difference.files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        difference
    }
}

/// Returns whether a file's time can be that of its last change. Archives and `touch` leave others.
fn is_plausible(time: SystemTime) -> bool {
    (SystemTime::UNIX_EPOCH..=SystemTime::now()).contains(&time)
}

/// Returns a digest of some values, which stands for them in the cache.
pub(super) fn key(inputs: &impl Serialize) -> Digest {
    Digest::of(&serde_json::to_vec(inputs).unwrap_or_default())
}
