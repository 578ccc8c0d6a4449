//! Shows an orchestrator's whole cycle around one agent: `cargo run --example orchestrate -- TREEWAKE DIR`, where
//! TREEWAKE is the binary that the helper runs as. The stand-in for the agent writes `notes.txt` in DIR.

use std::error::Error;
use std::time::Duration;

use treewake::{Identity, Options, Query, Root, StartOptions, Worktree};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (program, dir) = arguments.next().zip(arguments.next()).ok_or("usage: orchestrate TREEWAKE DIR")?;
    let worktree = Worktree::new(Root::new(dir)?).identity(Identity::new().id("task", "example")?.epoch(1));

    // The baseline comes before the agent's first write, and the helper cannot outlive us.
    worktree.prepare(&Options::new())?;
    worktree.start(&StartOptions::new().program(program).owner_pid(std::process::id()))?;
    let notes = worktree.root().path().join("notes.txt");
    let agent = std::thread::spawn(|| std::fs::write(notes, "done\n"));

    // A cursor reports a change until it is acknowledged, so a crash between these two steps loses nothing.
    let answer = worktree.changes(&Query::cursor("review").wait(Duration::from_secs(60)))?;
    for change in &answer.changes {
        println!("{:?} {:?}", change.op(), change.path);
    }
    worktree.ack("review", &answer.token)?;

    agent.join().map_err(|_| "the agent failed")??;
    let sealing = worktree.seal(None)?;
    if let Some(why) = sealing.unsealed {
        return Err(why.to_string().into());
    }
    println!("sealed {}, verified: {}", sealing.digest, worktree.verify()?.ok);
    worktree.stop()?;
    Ok(())
}
