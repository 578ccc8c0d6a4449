//! Shows a turn that is checked, and taken back because it went wrong: `cargo run --example undo -- DIR`. The stand-in
//! for the agent writes `mistake.txt` in DIR. No helper and no binary are needed.

use std::error::Error;
use std::ops::ControlFlow;

use treewake::{CheckpointOptions, DiffQuery, Printable, Root, UndoOptions, Worktree};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args_os().nth(1).ok_or("usage: undo DIR")?;
    let worktree = Worktree::new(Root::new(dir)?);

    let before = worktree.checkpoint(&CheckpointOptions::new().note("before the turn"))?;
    std::fs::write(worktree.root().path().join("mistake.txt"), "oops\n")?;
    let after = worktree.checkpoint(&CheckpointOptions::new().note("after the turn"))?;

    worktree.diff(&DiffQuery::new().since(&before.point).until(&after.point))?.for_each_line(|line| {
        println!("{}{}", line.marker, Printable(line.text));
        ControlFlow::Continue(())
    })?;

    // With an end, only the turn is taken back, and whatever was written since stays.
    let undone = worktree.undo(&UndoOptions::since(&before.point).until(&after.point))?;
    for change in &undone.changes {
        println!("{:?} {:?}", change.op(), change.path);
    }
    for left in &undone.left {
        println!("left {:?}: {}", left.path, left.kind.as_str());
    }
    if let Some(reverse) = &undone.reverse {
        println!("to reverse this: {reverse}");
    }
    if undone.is_complete() { Ok(()) } else { Err("some of the turn could not be taken back".into()) }
}
