//! Promises about bounded steps: no work that grows with the tree is done in one step, and no sweep that a timer starts
//! holds up a change or a query.

use std::time::Duration;

use treewake_engine::{Category, Mode, Settings, Step};

use crate::machine::{Covering, World};
use crate::rig::Rig;
use crate::scripts::{at, holds, millis};
use crate::work::{ROOT, write_index};

const BUDGET: usize = 1000;
const MAX_BATCH: usize = 100;

fn small_steps() -> Settings {
    Settings { step_budget: BUDGET, max_batch: MAX_BATCH, ..Settings::default() }
}

/// Returns a scanned tree with `dirs` directories of `files` files each below `bulk`, and one file `f` beside that.
fn scanned(covering: Covering, settings: Settings, dirs: usize, files: usize) -> Rig {
    let mut rig = Rig::new(World::new(0), covering, settings);
    rig.write("f", "0");
    for index in 0..dirs * files {
        rig.write(&format!("bulk/{}/{}", index / files, index % files), "0");
    }
    rig.pass(millis(5000));
    rig.barrier();
    rig.run_for(millis(0));
    rig.reset_figures();
    rig
}

/// Returns an ignore file whose verdicts cost more than a step's budget, whatever index the rules build over it.
fn slow_patterns() -> String {
    (0..2 * BUDGET)
        .map(|index| format!("**/*[xy]{}*[xy]*\n", "?".repeat(index % 50 + 1)))
        .chain(["*.o".into()])
        .collect()
}

/// Writes a file without the kernel reporting it.
fn write_silently(rig: &Rig, path: &str, content: &str) {
    rig.edit(|disk| {
        disk.write(&at(path), Mode::File, content.as_bytes());
        disk.notices.clear();
    });
}

#[test]
fn slow_rules_are_applied_to_one_name_a_step_and_show_progress() {
    let mut rig = Rig::new(World::new(0), Covering::Watches, small_steps());
    rig.write(".gitignore", &slow_patterns());
    for index in 0..200 {
        rig.write(&format!("file{index}"), "");
        rig.edit(|disk| disk.mkdir_all(&at(&format!("dir{index}.o"))));
    }
    let mut steps_with_progress = 0;
    loop {
        let before = rig.engine.work_done();
        if rig.step() == Step::Settled {
            break;
        }
        steps_with_progress += usize::from(rig.engine.work_done() > before);
    }
    assert!(steps_with_progress > 400, "{steps_with_progress} steps judged 400 names");
    rig.assert_exact();
    rig.run_for(millis(100));
    let idle = rig.engine.work_done();
    rig.run_for(millis(1000));
    assert_eq!(rig.engine.work_done(), idle);
}

#[test]
fn slow_rules_are_applied_to_one_event_a_step_and_a_barrier_waits_for_them_all() {
    let mut rig = scanned(Covering::Watches, small_steps(), 0, 0);
    rig.write(".gitignore", &slow_patterns());
    rig.barrier();
    for index in 0..100 {
        rig.write(&format!("{index}.o"), "");
    }
    rig.write("last", "1");
    let ticket = rig.engine.barrier();
    while !rig.engine.has_passed(ticket) {
        let before = rig.engine.counters().get(Category::Ignored).events;
        rig.step();
        assert!(rig.engine.counters().get(Category::Ignored).events <= before + 1);
    }
    assert!(holds(&rig, "last", "1"));
    assert_eq!(rig.engine.counters().get(Category::Ignored).created, 100);
}

#[test]
fn a_subtree_leaves_and_returns_in_small_steps_and_batches() {
    for (dirs, files) in [(1, 1500), (300, 5)] {
        let mut rig = scanned(Covering::Watches, small_steps(), dirs, files);
        for (from, to, entries) in [(at("bulk"), "/w/away".into(), 1), ("/w/away".into(), at("bulk"), 1501)] {
            rig.edit(|disk| disk.rename(&from, &to));
            rig.barrier();
            assert_eq!(rig.believed().len(), entries);
            rig.assert_exact();
        }
        // A job's results are applied together, and a job has up to 128 files.
        assert!(rig.largest_batch <= MAX_BATCH + 128, "a batch of {}", rig.largest_batch);
        assert!(rig.largest_step <= 4 * BUDGET as u64, "a step of {}", rig.largest_step);
    }
}

#[test]
fn a_file_that_replaces_a_large_directory_is_never_in_a_batch_beside_it() {
    let mut rig = scanned(Covering::Watches, small_steps(), 1, 500);
    rig.edit(|disk| disk.rename(&at("bulk"), "/w/away"));
    rig.write("bulk", "1");
    rig.barrier();
    assert!(rig.batches > 2 && holds(&rig, "bulk", "1"));
    rig.assert_exact();
}

#[test]
fn index_changes_link_checks_and_rereads_take_small_steps() {
    let mut rig = scanned(Covering::Watches, small_steps(), 10, 500);
    rig.edit(|disk| disk.link(&at("bulk/9/499"), "/w/outside"));
    rig.write("bulk/9/499", "1");
    rig.barrier();
    let tracked = rig.believed().keys().map(|path| (path.clone(), false)).collect();
    rig.edit(|disk| write_index(disk, ROOT, tracked));
    rig.edit(|disk| disk.write("/w/outside", Mode::File, b"2"));
    rig.barrier();
    assert!(holds(&rig, "bulk/9/499", "2"));
    rig.world().opened.clear();
    rig.engine.reread();
    rig.barrier();
    assert!(rig.world().opened.len() > 5000);
    assert!(rig.largest_step <= 4 * BUDGET as u64, "a step of {}", rig.largest_step);
}

#[test]
fn changes_and_barriers_do_not_wait_for_an_audit() {
    for (dirs, files) in [(1, 1000), (100, 10)] {
        let mut rig = scanned(Covering::Watches, Settings { settle: Duration::ZERO, ..small_steps() }, dirs, files);
        let unreported = ["bulk/0/0".to_owned(), format!("bulk/{}/{}", dirs - 1, files - 1)];
        for path in &unreported {
            write_silently(&rig, path, "1");
        }
        rig.pass(millis(600_000));
        let mut edits = 0;
        // The edits never pause, so this also shows that they cannot starve the audit.
        while !unreported.iter().all(|path| holds(&rig, path, "1")) {
            edits += 1;
            let content = edits.to_string();
            rig.write("f", &content);
            let checked = rig.world().files_checked;
            let ticket = (edits % 2 == 0).then(|| rig.engine.barrier());
            while !holds(&rig, "f", &content) || ticket.is_some_and(|ticket| !rig.engine.has_passed(ticket)) {
                rig.step();
            }
            assert!(rig.world().files_checked - checked < 500, "an edit waited for much of the audit");
            assert!(edits < 1000, "the audit does not advance");
        }
        assert!(edits > 5);
        assert_eq!(rig.run_for(millis(0)), Some(millis(1_205_000)), "the audit did not end");
        rig.assert_exact();
    }
}

#[test]
fn a_poll_runs_in_small_rounds_and_publishes_what_it_finds_together() {
    let mut rig = scanned(Covering::Polling, small_steps(), 50, 10);
    rig.edit(|disk| disk.rename(&at("bulk/0/0"), &at("bulk/49/moved")));
    rig.run_for(millis(2000));
    assert_eq!((rig.batches, rig.largest_batch), (1, 2));
    rig.assert_exact();
}

#[test]
fn polling_rests_twenty_times_as_long_as_all_its_rounds_took() {
    let mut rig = scanned(Covering::Polling, Settings { poll_interval: millis(1), ..small_steps() }, 50, 10);
    let due = rig.run_for(millis(0)).expect("a poll");
    rig.pass(due - rig.elapsed);
    let before = rig.engine.platform().cpu_time;
    // An embedder's own work between two steps is not the sweep's.
    let (mut deadline, mut foreign) = (None, Duration::ZERO);
    while deadline.is_none() {
        if let Step::Idle(until) = rig.step() {
            deadline = until;
        }
        rig.engine.platform_mut().cpu_time += millis(1000);
        foreign += millis(1000);
    }
    let cost = rig.engine.platform().cpu_time - before - foreign;
    assert!(cost > millis(5));
    assert_eq!(deadline, Some(due + 20 * cost));
}
