//! A restart, which does not list the directories whose stamps it knows.

use std::path::PathBuf;
use std::time::Instant;

use treewake_testkit::{DEADLINE, skip};

use crate::helpers::{Site, ops};

/// Returns a site with a hundred directories, and its file of stamps once that has them all.
fn stamped() -> Option<(Site, PathBuf)> {
    let site = Site::new();
    let filesystem = String::from_utf8_lossy(&site.sh("stat -fc %T .")).trim().to_owned();
    if !["ext2/ext3", "xfs", "btrfs", "tmpfs"].contains(&&*filesystem) {
        skip(&format!("directories on {filesystem} get no stamps"));
        return None;
    }
    site.sh("for n in $(seq 100); do mkdir d$n; echo $n >d$n/f; done; echo x >d7/hidden; echo hidden >>.gitignore");
    let deadline = Instant::now() + DEADLINE;
    site.ask("prepare", &[]);
    let file = site.state_dir().join("listings");
    // A directory gets a stamp once its times are old enough to be trusted.
    while !file.metadata().is_ok_and(|file| file.len() > 800) {
        assert!(Instant::now() < deadline, "no stamps were stored");
        let _ = std::fs::remove_file(&file);
        site.ask("prepare", &[]);
    }
    Some((site, file))
}

/// Each of these changes a directory's names, and then puts its modification time back.
const EDITS: &str = "touch -r d1 ../time; echo new >d1/new; rm d2/f; mv d3/f d3/g; mkdir d4/sub; echo new >d4/sub/f
    mv d5 ../d5; mv d6 d5; mv ../d5 d6; sed -i /hidden/d .gitignore; touch -r ../time d1 d2 d3 d4 d5 d6";
const CHANGES: [&str; 8] = [
    "added d1/new",
    "removed d2/f",
    "removed d3/f",
    "added d3/g",
    "added d4/sub/f",
    "modified d5/f",
    "modified d6/f",
    "added d7/hidden",
];

fn changes_in_directories(site: &Site) -> Vec<String> {
    ops(&site.ask("changes", &[])).into_iter().filter(|change| change.contains('/')).collect()
}

#[test]
fn names_that_came_or_went_meanwhile_are_found_with_a_helper_and_without() {
    for has_helper in [false, true] {
        let Some((site, _)) = stamped() else { return };
        site.sh(EDITS);
        if has_helper {
            site.ask("start", &[]);
        }
        assert_eq!(changes_in_directories(&site), CHANGES);
    }
}

#[test]
fn damaged_stamps_change_no_answer() {
    let Some((site, file)) = stamped() else { return };
    site.sh(EDITS);
    let sound = std::fs::read(&file).expect("the stamps");
    let flipped = sound.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index > 20 && index % 3 == 0)).collect();
    for bytes in [Vec::new(), sound[..99].to_vec(), flipped, b"treewake listings 2\n".to_vec()] {
        std::fs::write(&file, bytes).expect("damage");
        assert_eq!(changes_in_directories(&site), CHANGES);
    }
}
