//! Plans an undo. This is a pure function of two comparisons and of what [`Surroundings`] says, and changes nothing.

use std::collections::BTreeSet;

use treewake_engine::ledger::PathChange;
use treewake_engine::{Category, Entry};

use super::{Left, LeftKind};
use crate::disk::split;
use crate::store::{Gap, GapKind};
use crate::tree::Comparison;

/// What is to be undone.
pub struct Request<'a> {
    /// The changes to take back.
    pub span: &'a Comparison,
    /// The changes from the span's end to the present.
    pub later: &'a Comparison,
    /// The paths about which the span's start, its end or the present may be wrong.
    pub gaps: &'a [Gap],
    /// Whether a path is restored even if it has changed again since the span's end.
    pub force: bool,
}

/// What is at a path on the disk. Links are never followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing is there.
    Nothing,
    /// A directory with these names is there.
    Directory(Vec<Vec<u8>>),
    /// Something else is there, or the path cannot be examined.
    Other,
}

/// What a plan needs to know besides the comparisons.
pub trait Surroundings {
    /// The error of a question that cannot be answered.
    type Error;

    /// Says what is at a path. With `lists` false, a directory's names may be left out.
    fn look(&mut self, path: &[u8], lists: bool) -> Found;

    /// Returns true if the file at a path has this entry.
    fn holds(&mut self, path: &[u8], entry: &Entry) -> bool;

    /// Returns the reason why a content could not be written back, if there is one. `is_present` says that the path holds it.
    fn check_kept(&mut self, path: &[u8], entry: &Entry, is_present: bool) -> Result<Option<LeftKind>, Self::Error>;

    /// Returns the category that excludes each path, if any does, under the rules that hold once `steps` are done.
    fn exclusions(&mut self, steps: &[PathChange], paths: &[&[u8]]) -> Result<Vec<Option<Category>>, Self::Error>;
}

/// What an undo will do.
#[derive(Debug, Default)]
pub struct Plan {
    /// The changes to make, in path order. Each goes from the present entry to the restored one.
    pub steps: Vec<PathChange>,
    /// The paths that stay as they are, in path order.
    pub left: Vec<Left>,
}

/// The reason why an undo is refused, with the paths in question.
#[derive(Debug, PartialEq, Eq)]
pub enum Conflict {
    /// These paths have changed again since the span's end.
    ChangedAgain(Vec<Vec<u8>>),
    /// These paths stand where something has to be restored, and are not the undo's to remove.
    InTheWay(Vec<Vec<u8>>),
}

/// Returns true if a file of this path bears on what is source.
pub fn is_rules_file(path: &[u8]) -> bool {
    treewake_engine::is_rules_file(split(path).1)
}

/// Works out what an undo does, or why it must do nothing.
pub fn plan<S: Surroundings>(request: &Request<'_>, disk: &mut S) -> Result<Result<Plan, Conflict>, S::Error> {
    let (mut plan, mut changed_again) = (Plan::default(), Vec::new());
    let unknown = request.span.unknown_paths().chain(request.later.unknown_paths());
    plan.left.extend(unknown.map(|path| (path.to_vec(), LeftKind::Missing)));
    for change in &request.span.changes {
        let later = request.later.change_at(&change.path);
        let step =
            PathChange { path: change.path.clone(), old: later.map_or(change.new, |later| later.new), new: change.old };
        // A path that is back already needs nothing, which is how a second run finishes an undo that was killed.
        if step.old == step.new || request.later.unknown.iter().any(|prefix| step.path.starts_with(prefix)) {
            continue;
        }
        if later.is_some() && !request.force {
            changed_again.push(step.path);
        } else if let Some(kind) = reason_to_leave(&step, request.gaps, disk)? {
            plan.left.push((step.path, kind));
        } else {
            plan.steps.push(step);
        }
    }
    if !changed_again.is_empty() {
        return Ok(Err(Conflict::ChangedAgain(changed_again)));
    }
    let mut obstacles = apply_restored_rules(&mut plan, disk)?;
    obstacles.extend(find_obstacles(&plan.steps, disk));
    if !obstacles.is_empty() {
        return Ok(Err(Conflict::InTheWay(obstacles.into_iter().collect())));
    }
    plan.left.sort_unstable();
    plan.left.dedup();
    Ok(Ok(plan))
}

/// Returns the reason why a step could not be done, or could not be undone in turn.
fn reason_to_leave<S: Surroundings>(
    step: &PathChange,
    gaps: &[Gap],
    disk: &mut S,
) -> Result<Option<LeftKind>, S::Error> {
    if let Some(gap) = gaps.iter().find(|gap| gap.covers(&step.path)) {
        return Ok(Some(match gap.kind {
            GapKind::TooLarge => LeftKind::TooLarge,
            GapKind::Unreadable => LeftKind::Unreadable,
            GapKind::Unstable => LeftKind::Missing,
        }));
    }
    for (entry, is_present) in [(step.old, true), (step.new, false)] {
        if let Some(entry) = entry
            && let Some(kind) = disk.check_kept(&step.path, &entry, is_present)?
        {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

/// Drops the steps that would touch something which is not source. Returns the paths for which that refuses the undo.
fn apply_restored_rules<S: Surroundings>(plan: &mut Plan, disk: &mut S) -> Result<BTreeSet<Vec<u8>>, S::Error> {
    // A file that is replaced is source now, so only other rules can exclude it. No later undo could then bring it back.
    let rules_change = plan.steps.iter().any(|step| is_rules_file(&step.path));
    let is_in_doubt = |step: &PathChange| rules_change || step.old.is_none() || step.new.is_none();
    let paths: Vec<_> = plan.steps.iter().filter(|step| is_in_doubt(step)).map(|step| &step.path[..]).collect();
    let mut exclusions = if paths.is_empty() { Vec::new() } else { disk.exclusions(&plan.steps, &paths)? }.into_iter();
    let mut obstacles = BTreeSet::new();
    for step in std::mem::take(&mut plan.steps) {
        let exclusion = if is_in_doubt(&step) { exclusions.next().flatten() } else { None };
        match (step.old, step.new, exclusion) {
            (Some(_), _, Some(_)) => plan.left.push((step.path, LeftKind::Excluded)),
            // The file never left the disk. It only stopped being source.
            (None, Some(entry), _) if disk.holds(&step.path, &entry) => {}
            (None, Some(_), Some(Category::Nested | Category::Control)) => _ = obstacles.insert(step.path),
            _ => plan.steps.push(step),
        }
    }
    Ok(obstacles)
}

/// Returns what stands where a file is to be made, or where a directory above one is, and is not removed by a step.
fn find_obstacles(steps: &[PathChange], disk: &mut impl Surroundings) -> BTreeSet<Vec<u8>> {
    let removed: BTreeSet<_> = steps.iter().filter(|step| step.new.is_none()).map(|step| &step.path[..]).collect();
    let (mut obstacles, mut clear) = (BTreeSet::new(), BTreeSet::new());
    'steps: for PathChange { path, .. } in steps.iter().filter(|step| step.old.is_none()) {
        for ancestor in memchr::memchr_iter(b'/', path).map(|slash| &path[..slash]) {
            if removed.contains(ancestor) {
                continue 'steps;
            }
            if !clear.contains(ancestor) && disk.look(ancestor, false) == Found::Other {
                obstacles.insert(ancestor.to_vec());
                continue 'steps;
            }
            clear.insert(ancestor);
        }
        // A directory in the file's place can go if the steps empty it.
        let mut pending = vec![path.clone()];
        while let Some(path) = pending.pop() {
            match disk.look(&path, true) {
                Found::Nothing => {}
                Found::Directory(names) => {
                    let children = names.iter().map(|name| [&path[..], b"/", name].concat());
                    pending.extend(children.filter(|child| !removed.contains(&child[..])));
                }
                Found::Other => _ = obstacles.insert(path),
            }
        }
    }
    obstacles
}
