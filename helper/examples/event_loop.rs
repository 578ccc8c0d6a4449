//! Watches several directories from one thread, with one call to `poll`:
//! `cargo run -p treewake --example event_loop -- DIR...`. A line on standard input ends it.

use std::error::Error;

use rustix::event::{PollFd, PollFlags, poll};
use treewake::{Event, Options, Root, Watcher};

fn main() -> Result<(), Box<dyn Error>> {
    let mut watchers = Vec::new();
    for dir in std::env::args_os().skip(1) {
        let root = Root::new(dir)?;
        watchers.push((Watcher::new(&root, &Options::new())?, root));
    }
    let stdin = std::io::stdin();
    loop {
        // No time-out is needed, since a watcher's descriptor also stands for its timers.
        let mut fds: Vec<_> = watchers.iter().map(|(watcher, _)| PollFd::new(watcher, PollFlags::IN)).collect();
        fds.push(PollFd::new(&stdin, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let mut ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready.pop() == Some(true) {
            return Ok(());
        }
        for ((watcher, root), is_ready) in watchers.iter_mut().zip(ready) {
            if is_ready {
                print_events(watcher, root)?;
            }
        }
    }
}

/// Prints the events that a watcher has now. Each call does a bounded piece of work, so a large tree's first scan does
/// not hold up the other watchers.
fn print_events(watcher: &mut Watcher, root: &Root) -> treewake::Result<()> {
    while let Some(event) = watcher.try_next_event()? {
        match event {
            Event::Ready(source) => println!("{:?} has {} files", root.path(), source.files()),
            Event::Changes(batch) => {
                for change in batch.changes() {
                    println!("{:?} {:?}", change.op(), root.path().join(&change.path));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
