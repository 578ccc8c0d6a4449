//! Starting from a stored manifest, with the stamps of the directories that were listed before.

use std::time::Duration;

use treewake_engine::{Mode, Settings};
use treewake_testkit::for_seeds;

use crate::disk::Disk;
use crate::machine::{Covering, World};
use crate::rig::Rig;
use crate::work::{self, ROOT};

/// After this long, a stat can be trusted.
const LONG: Duration = Duration::from_secs(10);

/// Returns a rig whose first scan has made stamps, `wait` after `prepare`.
fn scanned(seed: u64, wait: Duration, prepare: impl FnOnce(&Rig)) -> Rig {
    let mut rig = Rig::new(World::new(seed), Covering::Polling, Settings::default());
    prepare(&rig);
    rig.pass(wait);
    rig.engine.use_stamps(Vec::new());
    rig.barrier();
    rig
}

fn three_directories(rig: &Rig) {
    ["a/f", "a/b/f", "c/f"].into_iter().for_each(|path| rig.write(path, "old"));
}

/// Restarts the engine, and returns it with the directories below the root that it has listed by its first barrier.
fn restarted(rig: Rig, is_rescan: bool) -> (Rig, Vec<String>) {
    rig.world().opened.clear();
    let mut rig = rig.restart(Covering::Watches);
    let ticket = if is_rescan { rig.engine.rescan() } else { rig.engine.barrier() };
    rig.pass_barrier(ticket);
    let is_listed = |dir: &&str| rig.world().opened.contains(&format!("{ROOT}/{dir}"));
    let listed = ["a", "a/b", "c"].into_iter().filter(is_listed).map(String::from).collect();
    rig.assert_exact();
    (rig, listed)
}

#[test]
fn only_the_directories_whose_names_have_changed_are_listed() {
    let rig = scanned(0, LONG, three_directories);
    rig.write("a/new", "new");
    rig.write("c/f", "edited");
    let (rig, listed) = restarted(rig, false);
    assert_eq!(listed, ["a"]);
    assert_eq!(rig.believed().len(), 4);
}

#[test]
fn a_rescan_lists_every_directory() {
    assert_eq!(restarted(scanned(0, LONG, three_directories), true).1, ["a", "a/b", "c"]);
}

#[test]
fn a_name_that_comes_within_one_tick_of_a_listing_is_found() {
    let rig = scanned(0, Duration::ZERO, three_directories);
    rig.write("a/b/new", "new");
    assert!(restarted(rig, false).0.believed().contains_key("a/b/new"));
}

#[test]
fn a_name_that_was_excluded_is_found_once_the_rules_let_it_in() {
    let rig = scanned(0, LONG, |rig| {
        three_directories(rig);
        rig.write("a/b/hidden", "x");
        rig.write("c/out/f", "x");
        rig.write(".gitignore", "hidden\nout/");
    });
    rig.edit(|disk| disk.write(&format!("{ROOT}/.gitignore"), Mode::File, b""));
    let (rig, listed) = restarted(rig, false);
    assert_eq!(listed, ["a/b", "c"]);
    assert!(rig.believed().contains_key("a/b/hidden") && rig.believed().contains_key("c/out/f"));
}

#[test]
fn an_ignored_ignore_file_needs_no_listing_and_still_applies() {
    let rig = scanned(0, LONG, |rig| {
        three_directories(rig);
        rig.write("a/.gitignore", ".*");
        rig.write("c/.gitignore", ".*");
    });
    rig.write("a/.gitignore", ".*\nb/");
    rig.write("c/.gitignore", "");
    let (rig, listed) = restarted(rig, false);
    assert_eq!(listed, [""; 0]);
    assert_eq!(Vec::from_iter(rig.believed().keys()), ["a/f", "c/.gitignore", "c/f"]);
}

#[test]
fn a_tracked_file_leaves_at_a_restart_if_the_index_or_the_policy_no_longer_lets_it_in() {
    let track = |rig: &Rig, paths: &[&str]| {
        rig.edit(|disk| work::write_index(disk, ROOT, paths.iter().map(|&path| (path.into(), false)).collect()));
    };
    let rig = scanned(0, LONG, |rig| {
        three_directories(rig);
        ["a/f.o", "c/f.o"].into_iter().for_each(|path| rig.write(path, "built"));
        rig.write(".gitignore", "*.o");
        rig.edit(|disk| work::init_repository(disk, ROOT));
        track(rig, &["a/b/f", "a/f", "a/f.o", "c/f", "c/f.o"]);
    });
    rig.write("c/new.o", "built");
    track(&rig, &["a/b/f", "a/f", "c/f", "c/f.o"]);
    let mut rig = restarted(rig, false).0;
    assert_eq!(Vec::from_iter(rig.believed().keys()), [".gitignore", "a/b/f", "a/f", "c/f", "c/f.o"]);
    rig.settings.policy.exclude(b"c/f").unwrap();
    assert_eq!(Vec::from_iter(restarted(rig, false).0.believed().keys()), [".gitignore", "a/b/f", "a/f", "c/f.o"]);
}

#[test]
fn restarts_are_exact_whatever_happens_between_them() {
    for_seeds(200, |seed| {
        let edit = |rig: &Rig, count| {
            (0..count).for_each(|_| rig.world().edit(work::edit));
            rig.edit(Disk::allow_all);
        };
        let mut rig = scanned(seed, LONG, |rig| edit(rig, 80));
        let mut random = rig.world().random.fork();
        for _ in 0..6 {
            edit(&rig, random.usize(..4));
            // Here the manifest moves on, and the stamps do not.
            if random.bool() {
                rig.barrier();
                edit(&rig, random.usize(..4));
            }
            rig.pass([Duration::ZERO, LONG][random.usize(..2)]);
            rig = rig.restart([Covering::Watches, Covering::Scarce, Covering::Polling][random.usize(..3)]);
            rig.barrier();
            rig.assert_exact();
        }
    });
}
