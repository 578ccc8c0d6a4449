//! The engine on a simulated platform. `TREEWAKE_SEED` replays one seed, and `TREEWAKE_SEEDS` sets how many run.

mod disk;
mod fsevents;
mod git;
mod kernel;
mod machine;
mod restarts;
mod rig;
mod scripts;
mod slices;
mod touches;
mod work;

use std::time::Duration;

use treewake_engine::{Policy, Settings};
use treewake_testkit::for_seeds;

use crate::machine::{Covering, World};
use crate::rig::Rig;

/// Edits a tree at random under races and faults, and checks after each stretch that the stream is exact.
///
/// With `loses_events`, the kernel reports nothing during some stretches, so only an audit can find their edits.
fn simulate(covering: Covering, seed: u64, loses_events: bool) {
    let mut world = World::new(seed);
    let mut random = world.random.fork();
    world.kernel.capacity = [4, 30, 1000][random.usize(..3)];
    world.disk.folds_case = covering == Covering::Fsevents;
    let mut policy = Policy::default();
    policy.builtin = random.u8(..4) > 0;
    policy.gitignore = random.u8(..8) > 0;
    if random.u8(..4) == 0 {
        policy.exclude(b"/b/a").and(policy.force_include(b"*/out/a")).expect("good globs");
    }
    let settle = Duration::from_millis(random.u64(..3) * 10);
    let audit = (loses_events || random.u8(..4) == 0).then_some(Duration::from_secs(3));
    let settings = Settings {
        policy,
        settle,
        audit,
        step_budget: [1, 30, 500, 20_000][random.usize(..4)],
        max_batch: [1, 3, 1000][random.usize(..3)],
        counts_churn: seed.is_multiple_of(3),
        ring_bytes: 64 << random.u8(..8),
        ..Settings::default()
    };
    for _ in 0..random.usize(..40) {
        world.edit(work::edit);
    }
    world.edit(|disk, _| disk.allow_all());
    // Small budgets need more steps to get as far.
    let steps = if settings.step_budget < 100 { 100 } else { 20 };
    let mut rig = Rig::new(world, covering, settings);
    rig.barrier();
    for _ in 0..12 {
        rig.world().race_odds = [0, 30, 200][random.usize(..3)];
        rig.world().fault_odds = [0, 10, 100][random.usize(..3)];
        let is_silent = loses_events && random.bool();
        rig.world().kernel.is_silent = is_silent;
        for _ in 0..random.usize(1..30) {
            for _ in 0..random.usize(..4) {
                rig.world().edit(work::edit);
            }
            for _ in 0..random.usize(..steps) {
                rig.step();
            }
            rig.pass(Duration::from_millis([0, 0, 1, 15, 3000][random.usize(..5)]));
            if random.u8(..20) == 0 {
                rig.engine.barrier();
            }
        }
        rig.world().race_odds = 0;
        rig.world().fault_odds = 0;
        rig.edit(disk::Disk::allow_all);
        if !is_silent && random.bool() {
            rig.barrier();
        } else {
            let deadline = rig.run_for(Duration::from_secs(40));
            assert!(
                deadline.is_none() || audit.is_some() || covering != Covering::Watches,
                "an idle engine kept a timer"
            );
        }
        rig.assert_exact();
    }
}

#[test]
fn watched_trees_stay_exact() {
    for_seeds(300, |seed| simulate(Covering::Watches, seed, false));
}

#[test]
fn audits_find_every_edit_that_is_not_reported() {
    for_seeds(60, |seed| simulate(Covering::Watches, seed, true));
}

#[test]
fn trees_with_scarce_watches_stay_exact() {
    for_seeds(100, |seed| simulate(Covering::Scarce, seed, false));
}

#[test]
fn polled_trees_stay_exact() {
    for_seeds(40, |seed| simulate(Covering::Polling, seed, false));
}

#[test]
fn trees_under_one_coarse_stream_stay_exact() {
    for_seeds(100, |seed| simulate(Covering::Stream, seed, false));
}

#[test]
fn trees_under_fsevents_stay_exact_on_a_disk_that_ignores_case() {
    use treewake_engine::platform::Hint;
    use treewake_shims::Claim;
    assert!(
        Claim::all()
            .iter_names()
            .all(|(name, claim)| Hint::from_name(name).map(|hint| hint.bits()) == Some(claim.bits()))
    );
    for_seeds(200, |seed| simulate(Covering::Fsevents, seed, false));
}
