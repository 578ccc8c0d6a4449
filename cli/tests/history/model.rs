//! Random edits, checkpoints, diffs, undos and thinning, each checked against plain copies of the tree.

use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;
use serde_json::Value;
use treewake_testkit::{Lab, Source, digest, for_seeds, path_of, replay};

use crate::copy::{Files, spell};
use crate::edits::{BLOB, Editor};
use crate::support::{Site, list, paths, text};

/// These seeds have each mix of a helper and a tight limit, and one has a wide directory.
const SEEDS: u32 = 6;
const ROUNDS: usize = 16;

/// The tree at one moment.
struct State {
    /// All that is in the root, git's files too.
    disk: Files,
    /// What git says is source.
    manifest: Source,
    /// The copies of those files.
    source: Files,
}

#[derive(Clone)]
struct Point {
    id: String,
    name: Option<&'static str>,
    kind: &'static str,
    state: Rc<State>,
}

/// The flags of a filter, and the paths that it stands for.
#[derive(Clone, Copy)]
struct Glob(&'static [&'static str], fn(&[u8]) -> bool);

const EVERYTHING: Glob = Glob(&[], |_| true);
const GLOBS: [Glob; 3] = [
    Glob(&["--glob", "a*"], |path| path.split(|&byte| byte == b'/').any(|name| name.starts_with(b"a"))),
    Glob(&["--glob", "!/sub/", "--glob", "!/a/"], |path| !path.starts_with(b"sub/") && !path.starts_with(b"a/")),
    Glob(&["--glob", "!.gitignore"], |path| !path.ends_with(b".gitignore")),
];

/// How often each thing happened, to show that the test does what it claims.
#[derive(Debug, Default)]
struct Tally {
    seeds: u32,
    patches: u32,
    undos: u32,
    refusals: u32,
    reversals: u32,
    thinned: u32,
}

struct Model<'a> {
    site: &'a Site,
    rng: Rng,
    has_helper: bool,
    is_tight: bool,
    now: Rc<State>,
    /// The points that should be there, oldest first.
    points: Vec<Point>,
    tally: &'a mut Tally,
}

#[test]
fn history_agrees_with_plain_copies() {
    let mut tally = Tally::default();
    for_seeds(SEEDS.into(), |seed| run(seed, &mut tally));
    eprintln!("{tally:?}");
    // A single seed that is replayed need not meet everything.
    if tally.seeds >= SEEDS {
        assert!(tally.undos > 2 * tally.refusals, "too many undos were refused: {tally:?}");
        assert!(tally.patches.min(tally.undos).min(tally.reversals) > tally.seeds && tally.thinned > 0, "{tally:?}");
    }
}

fn run(seed: u64, tally: &mut Tally) {
    let (has_helper, is_tight, is_wide) = (seed % 2 == 1, seed % 3 == 1, seed % 12 == 5 || seed % 12 == 8);
    let mut site = Site::of(Lab::empty());
    if is_tight {
        site.variables.push(("TREEWAKE_HISTORY_MAX", "1MiB"));
    }
    let mut rng = Rng::with_seed(seed);
    let mut editor = Editor { lab: &site, rng: rng.fork() };
    editor.plant(if is_wide { 2000 } else { 0 });
    let outside = Files::read(&site.top.join("work/outside"));
    site.ask(if has_helper { "start" } else { "prepare" }, &["--history"]);
    tally.seeds += 1;
    let mut model = Model { site: &site, rng, has_helper, is_tight, now: look(&site), points: Vec::new(), tally };
    model.checkpoint();
    for _ in 0..if is_wide { ROUNDS / 4 } else { ROUNDS } {
        for _ in 0..model.rng.u8(1..7) {
            editor.edit(&model.now.disk);
        }
        if is_tight {
            editor.write_blob(100_000);
        }
        model.now = look(&site);
        model.check_diff();
        match model.rng.u8(..10) {
            0..3 => model.checkpoint(),
            3 if model.points.len() > 2 => model.forget(),
            _ => model.undo_at_random(),
        }
    }
    site.run("stop", &[]).exits(0);
    model.check_listing();
    model.points.iter().for_each(|point| check_export(&site, point));
    outside.assert_untouched(&Files::read(&site.top.join("work/outside")));
}

fn look(site: &Site) -> Rc<State> {
    let (disk, manifest) = (site.everything(), site.source());
    Rc::new(State { source: disk.of_source(&manifest), disk, manifest })
}

fn check_export(site: &Site, point: &Point) {
    let answer = site.ask("export", &["--at", &point.id, "--to", &point.id]);
    assert_eq!(answer["digest"], digest(&point.state.manifest));
    assert_eq!(answer["files"], point.state.manifest.len());
    Files::read(&site.top.join(&point.id)).assert_same(&point.state.source);
}

fn is_at_or_below(path: &[u8], top: &[u8]) -> bool {
    path.strip_prefix(top).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Spells paths as an error's JSON may, which is lossy.
fn lossy<'a>(paths: impl IntoIterator<Item = &'a Vec<u8>>) -> BTreeSet<Vec<u8>> {
    paths.into_iter().map(|path| String::from_utf8_lossy(path).as_bytes().into()).collect()
}

impl Model<'_> {
    fn is_protected(&self, point: &Point) -> bool {
        point.name.is_some()
            || self.points.iter().rfind(|other| other.kind == point.kind).is_some_and(|newest| newest.id == point.id)
    }

    /// Picks a point, most often a recent one. A helper may thin at any moment, so then it is one that cannot go.
    fn pick(&mut self) -> Point {
        let may_go = self.is_tight && self.has_helper;
        let sure: Vec<_> = self.points.iter().rev().filter(|point| !may_go || self.is_protected(point)).collect();
        let reach = if self.rng.bool() { sure.len() } else { sure.len().min(2) };
        sure[self.rng.usize(..reach)].clone()
    }

    fn checkpoint(&mut self) {
        let name = self.rng.choice([Some("good"), Some("better"), None, None, None]).flatten();
        let answer = self.site.ask("checkpoint", &name.map_or(vec![], |name| vec!["--name", name]));
        eprintln!("checkpoint: {answer}");
        assert_eq!(answer["digest"], digest(&self.now.manifest));
        assert!(list(&answer["skipped"]).is_empty());
        self.points.iter_mut().filter(|point| point.name == name).for_each(|point| point.name = None);
        self.points.push(Point {
            id: text(&answer, "point").into(),
            name,
            kind: "checkpoint",
            state: self.now.clone(),
        });
        self.check_listing();
    }

    fn forget(&mut self) {
        let Point { id, .. } = self.pick();
        eprintln!("forget {id}");
        self.site.run("forget", &["--point", &id]).exits(0);
        self.points.retain(|point| point.id != id);
        self.checkpoint();
    }

    /// Compares `history` with the model, from which it first drops what thinning was allowed to take.
    fn check_listing(&mut self) {
        let listed = self.site.history(&[]);
        let is_listed = |point: &Point| listed.iter().any(|line| line["point"] == point.id);
        for point in self.points.iter().filter(|point| !is_listed(point)) {
            assert!(self.is_tight && !self.is_protected(point), "{} is gone", point.id);
            self.tally.thinned += 1;
        }
        self.points.retain(is_listed);
        let describe = |line: &'_ Value| ["point", "name", "kind", "digest"].map(|key| line[key].clone());
        let expect = |point: &Point| -> [Value; 4] {
            [point.id.clone().into(), point.name.into(), point.kind.into(), digest(&point.state.manifest).into()]
        };
        assert_eq!(Vec::from_iter(listed.iter().map(describe)), Vec::from_iter(self.points.iter().rev().map(expect)));
    }

    fn check_diff(&mut self) {
        let (since, until) = (self.pick(), (self.rng.u8(..3) == 0).then(|| self.pick()));
        let mut arguments = vec!["--since", since.name.unwrap_or(&since.id)];
        arguments.extend(until.iter().flat_map(|until| ["--until", &until.id]));
        eprintln!("diff {arguments:?}");
        let (old, new) = (&since.state, until.as_ref().map_or(&self.now, |until| &until.state));
        let (answer, mut replayed) = (self.site.ask("diff", &arguments), old.manifest.clone());
        assert_eq!(replay(&mut replayed, &answer), Ok(()));
        assert!(replayed == new.manifest && answer["digest"] == digest(&replayed), "{answer}");

        let not_blob = format!("!{BLOB}");
        let patch = self.site.plain("diff", &[&arguments[..], &["--glob", &not_blob]].concat()).exits(0).out;
        let mut changed = old.source.differences(&new.source);
        changed.remove(BLOB.as_bytes());
        assert_eq!(patch.is_empty(), changed.is_empty());
        if !patch.is_empty() {
            let [old, new] = [old, new].map(|state| state.source.only(|path| changed.contains(path)));
            old.patched(self.site, &patch).assert_same(&new);
            self.tally.patches += 1;
        }
    }

    fn undo_at_random(&mut self) {
        let (since, until) = (self.pick(), (self.rng.u8(..3) == 0).then(|| self.pick()));
        let until = until.filter(|until| until.id != since.id);
        let glob = self.rng.choice(GLOBS).filter(|_| self.rng.u8(..3) == 0).unwrap_or(EVERYTHING);
        let (is_forced, before) = (self.rng.bool(), self.now.clone());
        let Ok(saved) = self.undo(&since, until.as_ref(), glob, is_forced) else { return self.tally.refusals += 1 };
        let touched = before.disk.touched(&self.now.disk);
        self.tally.undos += u32::from(!touched.is_empty());
        let Some(saved) = saved.filter(|_| self.rng.u8(..3) > 0) else { return };

        // An undo can bring back a file that some rules exclude. No undo removes such a file, even to make room.
        let made: BTreeSet<_> = touched.into_iter().filter(|path| before.disk.get(path).is_none()).collect();
        match self.undo(&saved, None, EVERYTHING, false) {
            Ok(_) => {
                before.disk.assert_same(&self.now.disk.only(|path| !made.contains(path)));
                self.tally.reversals += 1;
            }
            Err(obstacles) => {
                assert!(obstacles.is_subset(&lossy(&made)), "the undo cannot be undone: {:?}", spell(&obstacles));
                self.tally.refusals += 1;
            }
        }
    }

    /// Runs an undo and checks all that it did. Returns the point that it saved, or the paths for which it was refused.
    fn undo(
        &mut self,
        since: &Point,
        until: Option<&Point>,
        Glob(globs, matches): Glob,
        is_forced: bool,
    ) -> Result<Option<Point>, BTreeSet<Vec<u8>>> {
        let mut arguments = [&["--since", &since.id], globs].concat();
        arguments.extend(until.iter().flat_map(|until| ["--until", &until.id]).chain(is_forced.then_some("--force")));
        let before = self.now.clone();
        let (start, end) = (&since.state.source, &until.map_or(&before, |until| &until.state).source);
        let mut wanted = start.differences(end);
        wanted.retain(|path| matches(path) && before.source.get(path) != start.get(path));
        let changed_again = lossy(wanted.iter().filter(|path| !is_forced && before.source.get(path) != end.get(path)));

        let ran = self.site.run("undo", &arguments);
        eprintln!("undo {arguments:?}: {}", ran.text());
        self.now = look(self.site);
        let (after, answer) = (self.now.clone(), ran.json());
        if ran.code == Some(3) {
            assert_eq!(answer["error"]["code"], "conflict");
            before.disk.assert_untouched(&after.disk);
            let named = lossy(&paths(&answer["error"]["paths"]));
            if changed_again.is_empty() {
                check_obstacles(&named, &wanted, start, &before);
            } else {
                assert_eq!(spell(&named), spell(&changed_again));
            }
            self.check_listing();
            return Err(named);
        }
        ran.exits(0);
        assert_eq!(spell(&changed_again), [""; 0], "later work was overwritten");
        assert_eq!(answer["digest"], digest(&after.manifest));
        for left in list(&answer["left"]) {
            let path = path_of(left);
            assert!(left["kind"] == "excluded" && wanted.remove(&path) && after.source.get(&path).is_none(), "{left}");
        }
        // A file that only stopped being source needs nothing.
        wanted.retain(|path| before.disk.get(path) != start.get(path));
        assert_eq!(spell(&before.disk.touched(&after.disk)), spell(&wanted), "the touched paths, and the right ones");
        assert_eq!(spell(&paths(&answer["changes"])), spell(&wanted), "the reported paths, and the right ones");
        for path in &wanted {
            assert_eq!(after.disk.get(path), start.get(path), "{}", path.escape_ascii());
            assert_eq!(before.disk.get(path), before.source.get(path), "{} was not source", path.escape_ascii());
        }
        let saved = Point { id: text(&answer, "saved").into(), name: None, kind: "undo", state: before };
        self.points.push(saved.clone());
        self.check_listing();
        Ok((!wanted.is_empty()).then_some(saved))
    }
}

/// Asserts that each path for which an undo was refused does stand in the way of a file that it had to make.
fn check_obstacles(named: &BTreeSet<Vec<u8>>, wanted: &BTreeSet<Vec<u8>>, start: &Files, now: &State) {
    let to_make = lossy(wanted.iter().filter(|path| start.get(path).is_some() && now.source.get(path).is_none()));
    let (on_disk, is_nested) = (lossy(now.disk.0.keys()), now.disk.get(b"nest/.git/HEAD").is_some());
    assert!(!named.is_empty());
    for path in named {
        let is_near = to_make.iter().any(|file| is_at_or_below(file, path) || is_at_or_below(path, file));
        let is_taken = on_disk.contains(path) || is_nested && is_at_or_below(path, b"nest");
        assert!(is_near && is_taken, "{} is in nobody's way", path.escape_ascii());
    }
}
