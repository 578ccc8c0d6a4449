//! The `tenfold` group: history, the hook and the overview at ten times the usual size, each beside the usual size.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::floor::{Names, time_indexing};
use super::git::overview::costs;
use super::git::truth::{items, text};
use super::history::tree::Tree;
use super::hook::Session;
use crate::Rig;
use crate::helper::Helper;
use crate::probe::{Sample, peak_of};
use crate::report::{Row, Unit};
use crate::timing::{Samples, in_turns, percentile, timed_output};
use crate::trees::{self, NARROW, SMALL, disk_usage};

/// The figures of one size, each with its name.
type Figures = Vec<(String, Unit, f64)>;

/// Names the usual size and ten times that.
fn size_names(usual: usize, what: &str) -> [String; 2] {
    [usual, 10 * usual].map(|size| format!("{} {what}", Unit::Count.show(size as f64)))
}

/// Measures the usual size and ten times that, and adds a row for each figure.
fn compare(rig: &Rig, usual: usize, what: &str, mut measure: impl FnMut(usize) -> Result<Figures>) -> Result<()> {
    let [small, large] = size_names(usual, what);
    for ((_, _, at_usual), (name, unit, at_tenfold)) in measure(usual)?.into_iter().zip(measure(10 * usual)?) {
        rig.add(Row::new(format!("{large}: {name}"), unit, at_tenfold).beside(&small, at_usual));
    }
    Ok(())
}

/// Runs a command once, notes its time and its peak RSS, and returns its output.
fn once(rig: &Rig, figures: &mut Figures, name: &str, command: &Command) -> Result<String> {
    rig.show_step(name);
    let began = Instant::now();
    let (peak, output) = peak_of(rig, command)?;
    figures.push((name.into(), Unit::Seconds, began.elapsed().as_secs_f64()));
    figures.push(("its peak RSS".into(), Unit::Bytes, peak));
    Ok(output)
}

/// A tree whose files all differ, in a lab of its own.
struct DistinctTree<'a> {
    rig: &'a Rig<'a>,
    tree: Tree<'a>,
    /// The peak RSS of its latest first checkpoint.
    first_peak: f64,
    /// The seconds that the floor of a manifest took before each first checkpoint.
    floor: Vec<f64>,
}

impl<'a> DistinctTree<'a> {
    fn new(rig: &'a Rig<'a>, files: usize) -> Result<Self> {
        let tree = Tree::open(rig, "the tree", &trees::distinct(rig, files)?)?;
        Ok(Self { rig, tree, first_peak: f64::NAN, floor: Vec::new() })
    }

    /// Deletes all state, and returns the seconds that a checkpoint then takes.
    fn time_first_checkpoint(&mut self) -> Result<f64> {
        let (rig, root) = (self.rig, &self.tree.root);
        rig.show_step("first checkpoint");
        rig.lab.sh_in(&rig.lab.top, "rm -rf state; sync -f .");
        // Both trees are read just before, since only the smaller would otherwise still be in the page cache.
        let names = Names::of(root, &self.tree.source);
        names.time_manifest()?;
        self.floor.push(names.time_manifest()?);
        let began = Instant::now();
        let (peak, point) = peak_of(rig, rig.treewake().args(["checkpoint", "--json"]).arg(root))?;
        let seconds = began.elapsed().as_secs_f64();
        self.first_peak = peak;
        self.tree.check_point(&serde_json::from_str(&point)?).map(|()| seconds)
    }
}

/// Measures history and the hook on a tree whose files all differ.
pub(super) fn files(rig: &Rig) -> Result<()> {
    let (usual, rigs) = (rig.scaled(80_000).max(NARROW), [(); 2].map(|()| rig.apart(rig.program)));
    let (mut small, mut large) = (DistinctTree::new(&rigs[0], usual)?, DistinctTree::new(&rigs[1], 10 * usual)?);
    let [at_usual, at_tenfold] =
        in_turns(rig.scaled(7), [&mut || small.time_first_checkpoint(), &mut || large.time_first_checkpoint()])?;
    let [usual_name, tenfold_name] = size_names(usual, "files");
    let [floor_at_usual, floor_at_tenfold] = [&small, &large].map(|tree| Samples(tree.floor.clone()));
    let [index_at_usual, index_at_tenfold] =
        in_turns(rig.scaled(7), [&mut || time_indexing(usual), &mut || time_indexing(10 * usual)])?;
    for (name, at_usual, at_tenfold) in [
        ("only reading and hashing them", floor_at_usual, floor_at_tenfold),
        ("only putting their hashes in an SQLite index", index_at_usual, index_at_tenfold),
        ("first checkpoint", at_usual, at_tenfold),
    ] {
        rig.add(Row::new(format!("{tenfold_name}: {name}"), Unit::Seconds, at_tenfold).beside(&usual_name, at_usual));
    }
    compare(rig, usual, "files", |count| {
        let DistinctTree { rig, tree, first_peak, .. } = if count == usual { &mut small } else { &mut large };
        let state = Helper::unstarted(rig, &tree.root);
        let mut figures = vec![
            ("its peak RSS".into(), Unit::Bytes, *first_peak),
            ("disk for it".into(), Unit::Bytes, disk_usage(&rig.lab.top.join("state"))?),
        ];

        let session = Session::start(rig, &tree.root)?;
        let [unchanged] = in_turns(21, [&mut || session.call("PreToolUse")])?;
        // One check at the end does for all, because a digest of this many files takes the rig long.
        let [edited] = in_turns(11, [&mut || tree.edit(1).and_then(|_| session.call("PreToolUse"))])?;
        session.call_after_edit(tree)?;
        let mut checkpoint = || tree.edit(1).and_then(|_| Ok(timed_output(&mut state.command("checkpoint", &[]))?.0));
        let [checkpoint] = in_turns(11, [&mut checkpoint])?;
        figures.push(("`hook`, nothing changed".into(), Unit::Seconds, unchanged.median()));
        figures.push(("`hook` after one edit".into(), Unit::Seconds, edited.median()));
        figures.push(("checkpoint after one edit".into(), Unit::Seconds, checkpoint.median()));

        let edits = tree.edit(10)?;
        let diff = once(rig, &mut figures, "`diff` of ten files", &state.command("diff", &[]))?;
        let diff: Value = serde_json::from_str(&diff)?;
        let paths = items(&diff["changes"]).iter().map(|change| text(&change["path"]).as_bytes());
        ensure!(paths.eq(edits.keys().map(Vec::as_slice)), "the diff is not of the edited files");
        once(rig, &mut figures, "`undo` of ten files", &state.command("undo", &["--since", "last"]))?;
        tree.check_undone(edits)?;
        once(rig, &mut figures, "`history`", rig.treewake().arg("history").arg(&tree.root))?;
        tree.check_point(&state.ask("checkpoint", &[])?)?;
        figures.push(("the helper's RSS".into(), Unit::Bytes, Sample::of(session.0.pid).rss));
        Ok(figures)
    })
}

/// Measures one root's history as it grows, by checkpoints of one edit each.
pub(super) fn points(rig: &Rig) -> Result<()> {
    let mut tree = Tree::open(rig, "the tree", &trees::fresh(rig, SMALL)?)?;
    let helper = Helper::start(rig, &tree.root, &[])?;
    let (first, at_first) = (helper.ask("checkpoint", &[])?, tree.source.clone());
    let mut samples = Vec::new();
    compare(rig, rig.scaled(1000).max(10), "points", |count| {
        rig.show_step(&format!("making {count} points"));
        while samples.len() + 1 < count {
            tree.edit(1)?;
            samples.push(timed_output(&mut helper.command("checkpoint", &[]))?.0);
        }
        let latest = percentile(&samples[samples.len().saturating_sub(100)..], 50);
        let mut figures = vec![
            ("one more checkpoint".into(), Unit::Seconds, latest),
            ("disk".into(), Unit::Bytes, disk_usage(&rig.lab.top.join("state"))?),
            ("the helper's RSS".into(), Unit::Bytes, Sample::of(helper.pid).rss),
        ];
        once(rig, &mut figures, "`history`", rig.treewake().arg("history").arg(&tree.root))?;
        ensure!(helper.points(&[])?.len() == count, "`history` does not list every checkpoint");
        let glob = ["--glob", &trees::path(0, NARROW)];
        once(rig, &mut figures, "`history` of one file", &helper.command("history", &glob))?;
        let since_first = helper.command("diff", &["--since", text(&first["point"])]);
        let diff = once(rig, &mut figures, "`diff` since the first", &since_first)?;
        let mut replayed = at_first.clone();
        treewake_testkit::replay(&mut replayed, &serde_json::from_str(&diff)?).map_err(anyhow::Error::msg)?;
        ensure!(replayed == tree.source, "the diff since the first checkpoint misses a change");
        Ok(figures)
    })
}

/// Measures the overview of small worktrees with helpers.
pub(super) fn worktrees(rig: &Rig) -> Result<()> {
    compare(rig, rig.scaled(50).max(4), "worktrees", |count| {
        let costs = costs(&rig.apart(rig.program), count, 10 * NARROW, rig.scaled(3))?;
        Ok(vec![
            ("`overview` at first".into(), Unit::Seconds, costs.first_seconds),
            ("nothing changed".into(), Unit::Seconds, costs.seconds[0].median()),
            ("its peak RSS".into(), Unit::Bytes, costs.peak_rss),
            ("after one edit".into(), Unit::Seconds, costs.seconds[1].median()),
            ("its processes".into(), Unit::Count, costs.processes[1]),
        ])
    })
}
