//! Prints each path below the current directory that notify reports. It cannot leave a directory unwatched, so
//! `target` and `.git` are filtered afterwards.

use notify::{Event, RecursiveMode, Watcher};

fn main() -> notify::Result<()> {
    if std::env::args().len() > 1 {
        println!(
            "{}",
            include_str!("../Cargo.toml").split_once("notify = ").unwrap_or_default().1.replace(['"', '='], "")
        );
        return Ok(());
    }
    let root = std::env::current_dir()?;
    let (sender, events) = std::sync::mpsc::channel::<notify::Result<Event>>();
    let mut watcher = notify::recommended_watcher(sender)?;
    watcher.watch(&root, RecursiveMode::Recursive)?;
    println!("ready");
    for event in events {
        match event {
            Ok(event) if event.kind.is_access() => {}
            Ok(event) if !event.need_rescan() => {
                let paths = event.paths.iter().filter_map(|path| path.strip_prefix(&root).ok());
                for path in paths.filter(|path| !path.starts_with("target") && !path.starts_with(".git")) {
                    println!("path {}", path.display());
                }
            }
            _ => println!("lost"),
        }
    }
    Ok(())
}
