//! Prints each change under a directory until Ctrl-C: `cargo run -p treewake --example watch -- DIR`.

use treewake::{Event, Options, Policy, Root, Watcher};

fn main() -> treewake::Result<()> {
    let root = std::env::args_os().nth(1).map_or_else(Root::enclosing, Root::new)?;
    let options = Options::new().policy(Policy::new().exclude("*.log")?);
    let mut watcher = Watcher::foreground(&root, &options)?;
    loop {
        match watcher.next_event()? {
            Event::Ready(source) => println!("{} files, digest {}", source.files(), source.digest()),
            Event::Changes(batch) => {
                for change in batch.changes() {
                    println!("{:?} {:?}", change.op(), change.path);
                }
                for problem in batch.problems() {
                    eprintln!("{:?} may be out of date: {}", problem.path, problem.detail);
                }
            }
            Event::Stopped(_) => return Ok(()),
            _ => {}
        }
    }
}
