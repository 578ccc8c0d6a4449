//! Finding the paths that two worktrees have both changed since they diverged.
//!
//! There are many more pairs than worktrees, so each question goes to git in batches, only once for equal pairs, and is
//! remembered for the next call.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use treewake::internal::Bytes;
use treewake::{Digest, Error, ErrorKind, Result};

use super::cache::{self, Cache};
use super::listing::{Checkout, Listing};
use super::merges::{self, Merge};
use super::model::{Overlap, OverlapPath};
use super::parallel;
use super::snapshot::{Snapshot, Version, key};
use crate::command::{Git, fields_and_path, records, text};

const FILE: &str = "pairs";
/// The most paths in all overlaps together. 150 worktrees that each change the same 400 files stay below it.
const MAX_OVERLAPPING_PATHS: usize = 5_000_000;
/// The most revisions or paths on one command line.
const ARGUMENTS_AT_ONCE: usize = 200;

/// A worktree that could be read.
pub(super) type Side<'a> = (&'a Checkout, &'a Snapshot);

/// The answers that git has given about pairs, by a digest of each question.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Answers(BTreeMap<String, String>);

/// The answers of the last call, and those that this call has needed, which are all that the next one gets.
struct Memo {
    earlier: Answers,
    needed: Answers,
}

impl Memo {
    fn get(&mut self, question: Digest) -> Option<String> {
        let question = format!("{question:.32}");
        let answer = self.needed.0.get(&question).or_else(|| self.earlier.0.get(&question))?.clone();
        self.needed.0.insert(question, answer.clone());
        Some(answer)
    }

    fn set(&mut self, question: Digest, answer: String) {
        self.needed.0.insert(format!("{question:.32}"), answer);
    }
}

/// Two worktrees, by their places in the list, and the paths that they hold in different versions.
struct Pair<'a> {
    places: [usize; 2],
    paths: Vec<&'a OsStr>,
    /// Their merge bases. There is none if they are unrelated, and more than one after merges that cross.
    bases: Vec<String>,
}

/// Returns the overlaps of all pairs.
pub(super) fn find(listing: &Listing, cache: &Cache, sides: &[Side<'_>]) -> Result<Vec<Overlap>> {
    let mut pairs = candidates(sides)?;
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let file = cache.shared(FILE);
    let mut memo = Memo { earlier: cache::load(&file).unwrap_or_default(), needed: Answers::default() };
    // Each answer is about commits, and so holds only while the same ones are replaced.
    let replacements = key(&listing.replacements);
    if memo.get(replacements).is_none() {
        memo.earlier = Answers::default();
        memo.set(replacements, String::new());
    }
    let mut finder = Finder { listing, cache, sides, memo };
    finder.find_bases(&mut pairs)?;
    finder.look_up_base_versions(&pairs)?;
    for pair in &mut pairs {
        let mut paths = std::mem::take(&mut pair.paths);
        paths.retain(|path| {
            finder.base_version(pair, path).is_none_or(|base| !finder.versions(pair, path).contains(&&base))
        });
        pair.paths = paths;
    }
    pairs.retain(|pair| !pair.paths.is_empty());
    let overlaps = finder.judge(&pairs);
    if finder.memo.needed != finder.memo.earlier {
        cache::save(&file, &finder.memo.needed);
    }
    Ok(overlaps)
}

/// Returns each pair that has different versions of a path which both have changed.
fn candidates<'a>(sides: &[Side<'a>]) -> Result<Vec<Pair<'a>>> {
    let mut holders: BTreeMap<&OsStr, BTreeMap<&Version, Vec<usize>>> = BTreeMap::new();
    for (place, (_, snapshot)) in sides.iter().enumerate() {
        for file in &snapshot.difference.files {
            holders.entry(file.path.as_os_str()).or_default().entry(&file.new).or_default().push(place);
        }
    }
    let mut pairs: BTreeMap<[usize; 2], Vec<&OsStr>> = BTreeMap::new();
    let mut count = 0;
    for (path, by_version) in holders {
        let mut others: Vec<usize> = Vec::new();
        for places in by_version.into_values() {
            count += places.len() * others.len();
            if count > MAX_OVERLAPPING_PATHS {
                let message =
                    "the worktrees overlap in over 5,000,000 paths; give --against a revision that is nearer to them";
                return Err(Error::new(ErrorKind::LimitExceeded, message));
            }
            for (&a, &b) in places.iter().flat_map(|a| others.iter().map(move |b| (a, b))) {
                pairs.entry([a.min(b), a.max(b)]).or_default().push(path);
            }
            others.extend(places);
        }
    }
    Ok(pairs.into_iter().map(|(places, paths)| Pair { places, paths, bases: Vec::new() }).collect())
}

struct Finder<'a> {
    listing: &'a Listing,
    cache: &'a Cache,
    sides: &'a [Side<'a>],
    memo: Memo,
}

impl<'a> Finder<'a> {
    fn tip(&self, place: usize) -> &'a str {
        &self.sides[place].1.tip
    }

    /// Returns a git that reads the repository, and the private objects that any tip is among.
    fn git(&self) -> Git {
        let is_tip_private = |&place: &usize| Some(self.tip(place)) != self.sides[place].0.head.as_deref();
        let stores = (0..self.sides.len()).filter(is_tip_private).map(|place| self.cache.store_of(self.sides[place].0));
        let stores: Vec<_> = stores.collect();
        let git = Git::at(self.sides[0].0.root.path());
        match stores.split_first() {
            Some((first, rest)) => {
                first.attach(git, rest.iter().map(|store| store.objects()).chain([self.listing.objects()]))
            }
            None => git,
        }
    }

    fn find_bases(&mut self, pairs: &mut [Pair<'_>]) -> Result<()> {
        let shallow = crate::dirs::read_small(&self.listing.common_dir.join("shallow")).map(|ids| Digest::of(&ids));
        let question = |[a, b]: [&str; 2]| key(&("bases", a, b, shallow));
        let tips: Vec<_> = pairs.iter().map(|pair| pair.places.map(|place| self.tip(place))).collect();
        for (pair, &both) in pairs.iter().zip(&tips) {
            // A worktree without commits of its own is often at the other's merge base, which is then theirs too.
            let is_base_of = |tip: &str, place: usize| self.sides[place].1.ancestry.base.as_deref() == Some(tip);
            let others = [pair.places[1], pair.places[0]];
            if let Some((base, _)) = both.into_iter().zip(others).find(|&(tip, other)| is_base_of(tip, other)) {
                self.memo.set(question(both), base.into());
            }
        }
        let open: BTreeSet<_> =
            tips.iter().filter(|&&[a, b]| a != b && self.memo.get(question([a, b])).is_none()).collect();
        let (open, git) = (Vec::from_iter(open), self.git());
        let outputs = parallel::map(open.chunks(ARGUMENTS_AT_ONCE), |chunk| {
            let ranges = chunk.iter().map(|[a, b]| format!("{a}...{b}"));
            git.read(&["rev-parse".into()].into_iter().chain(ranges).collect::<Vec<String>>())
        });
        let output = text(&outputs.into_iter().collect::<Result<Vec<_>>>()?.concat());
        // For each range git prints its two ends, and then each merge base with a caret before it.
        let mut lines = output.lines().peekable();
        for &tips in open {
            lines.nth(1);
            let bases = std::iter::from_fn(|| lines.next_if(|line| line.starts_with('^')));
            self.memo.set(question(tips), bases.map(|base| &base[1..]).collect::<Vec<_>>().join(" "));
        }
        for (pair, [a, b]) in pairs.iter_mut().zip(tips) {
            let bases = if a == b { a.into() } else { self.memo.get(question([a, b])).unwrap_or_default() };
            pair.bases = bases.split_ascii_whitespace().map(String::from).collect();
        }
        Ok(())
    }

    /// Returns the versions that the two worktrees have of a path.
    fn versions(&self, pair: &Pair<'_>, path: &OsStr) -> [&'a Version; 2] {
        pair.places.map(|place| self.sides[place].1.file(path).map_or(&None, |file| &file.new))
    }

    /// Returns a path's version where the pair diverged, unless its merge bases have different ones. The version is itself
    /// `None` if there was no such file.
    fn base_version(&mut self, pair: &Pair<'_>, path: &OsStr) -> Option<Version> {
        let mut versions = pair.bases.iter().map(|base| self.version_at(base, pair, path));
        let Some(first) = versions.next() else { return Some(None) };
        versions.all(|version| version == first).then_some(first)?
    }

    /// Returns a path's version at one of the pair's merge bases, or `None` if git has yet to be asked.
    fn version_at(&mut self, base: &String, pair: &Pair<'_>, path: &OsStr) -> Option<Version> {
        // Unless one branch is stacked on the other, they diverge where one of them left the revision compared with.
        let snapshots = pair.places.map(|place| self.sides[place].1);
        if let Some(snapshot) = snapshots.iter().find(|snapshot| snapshot.ancestry.base.as_ref() == Some(base)) {
            return Some(snapshot.file(path)?.old.clone());
        }
        let version = self.memo.get(version_question(base, path))?;
        Some(Some(version).filter(|version| !version.is_empty()))
    }

    /// Asks git for each version that [`Self::version_at`] lacks.
    fn look_up_base_versions(&mut self, pairs: &[Pair<'_>]) -> Result<()> {
        let mut open: BTreeMap<&str, BTreeSet<&OsStr>> = BTreeMap::new();
        for (pair, &path) in pairs.iter().flat_map(|pair| pair.paths.iter().map(move |path| (pair, path))) {
            for base in pair.bases.iter().filter(|base| self.version_at(base, pair, path).is_none()) {
                open.entry(base).or_default().insert(path);
            }
        }
        let git = self.git();
        let outputs = parallel::map(open.iter(), |(base, paths)| {
            let named = paths.iter().copied().filter(|_| paths.len() <= ARGUMENTS_AT_ONCE);
            git.read(&["ls-tree", "-r", "-z", base, "--"].map(OsStr::new).into_iter().chain(named).collect::<Vec<_>>())
        });
        for ((base, paths), output) in open.iter().zip(outputs) {
            let output = output?;
            let found = records(&output).filter_map(fields_and_path).filter(|(_, path)| paths.contains(path));
            let found: BTreeMap<_, _> = found.map(|([mode, _, id], path)| (path, format!("{mode} {id}"))).collect();
            for path in paths {
                self.memo.set(version_question(base, path), found.get(path).cloned().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Says for each path of each pair whether it conflicts.
    fn judge(&mut self, pairs: &[Pair<'a>]) -> Vec<Overlap> {
        let paths = pairs.iter().flat_map(|pair| pair.paths.iter().copied());
        let attributes = merges::attribute_files(self.sides[0].0.root.path(), paths);
        let files =
            key(&attributes.iter().map(|(path, text)| (path_key(path.as_ref()), Digest::of(text))).collect::<Vec<_>>());
        let rules = key(&(files, self.listing.shared.stamp_for(self.sides[0].0.root.path(), &self.listing.common_dir)));
        let questions: Vec<_> = pairs.iter().map(|pair| self.merge_question(pair, rules)).collect();
        let mut open = BTreeMap::new();
        for (pair, &question) in pairs.iter().zip(&questions) {
            // A driver that was missing may be there now.
            if self.memo.get(question).is_none_or(|verdict| verdict.contains('?')) {
                let paths = || pair.paths.iter().map(|&path| (path, self.versions(pair, path))).collect();
                open.entry(question).or_insert_with(|| Merge { places: pair.places, paths: paths() });
            }
        }
        let merges: Vec<_> = open.values().collect();
        let verdicts = merges::try_all(self.listing, self.cache, self.sides, &attributes, &merges);
        for (&question, verdict) in open.keys().zip(verdicts) {
            if let Some(conflicts) = verdict {
                let digit = |conflict: Option<bool>| conflict.map_or('?', |conflict| if conflict { '1' } else { '0' });
                self.memo.set(question, conflicts.into_iter().map(digit).collect());
            }
        }
        let overlap = |(pair, question): (&Pair<'_>, Digest)| {
            let verdict = self.memo.get(question).unwrap_or_default();
            let conflict = |index: usize| {
                verdict.as_bytes().get(index).filter(|&&digit| digit != b'?').map(|&digit| digit == b'1')
            };
            let paths = pair.paths.iter().enumerate();
            Overlap {
                roots: pair.places.map(|place| PathBuf::from(self.sides[place].0.root.path())),
                paths: paths
                    .map(|(index, path)| OverlapPath { path: path.into(), conflict: conflict(index) })
                    .collect(),
            }
        };
        pairs.iter().zip(questions).map(overlap).collect()
    }

    /// Returns a digest of all that the merge of a pair's paths depends on. Pairs with the same one share a merge.
    fn merge_question(&mut self, pair: &Pair<'_>, rules: Digest) -> Digest {
        let mut files = Vec::new();
        for path in &pair.paths {
            files.push((path_key(path), self.base_version(pair, path), self.versions(pair, path)));
        }
        // A path that the base or one side lacks may have been renamed, and then the rest of both trees has a say.
        let is_plain = pair.bases.len() == 1
            && files.iter().all(|(_, base, versions)| matches!(base, Some(Some(_))) && !versions.contains(&&None));
        let context = (!is_plain).then(|| (&pair.bases, pair.places.map(|place| self.sides[place].1.content)));
        key(&("merge", rules, files, context))
    }
}

fn path_key(path: &OsStr) -> Bytes {
    Bytes::of(path.as_encoded_bytes())
}

fn version_question(commit: &str, path: &OsStr) -> Digest {
    key(&("version", commit, path_key(path)))
}
