//! Rounds, and the barriers that they serve.

use std::collections::BTreeMap;
use std::time::Duration;

use super::problems::Subject;
use super::schedule::Agenda;
use super::sweep::{Reach, Sweep};
use super::{Engine, Step, Ticket};
use crate::error::Error;
use crate::limits::{BARRIER_RETRIES, MAX_NAME, NAMES_PER_STEP};
use crate::platform::{Platform, WatchMode};
use crate::time::Now;
use crate::tree::DirId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Sweeping what was due, and where rules changed, so that names are judged by the new ones.
    Rules,
    Names,
    /// Sweeping the directories that the names turned up.
    Dirs,
    /// Reading the other names of hard links, trying again after transient errors, and following what those were rules for.
    Stragglers,
}

pub(super) struct Round {
    began: Now,
    /// The CPU time at its start, if it is a sweep whose cost sets the pause before the next.
    cpu_before: Option<Duration>,
    agenda: Agenda,
    publishes: bool,
    stage: Stage,
    names_left: usize,
    retries_left: u8,
    /// It has yet to work off the rules that its own reads put in doubt.
    may_reload_rules: bool,
    /// It read by a path that means nothing once the root is gone.
    must_check_root: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    /// Draining what was queued at the request.
    Fenced,
    /// In the round that works that off.
    Working,
    /// Waiting for the lanes.
    Awaiting,
}

/// Requests that come while one barrier is under way share the next.
#[derive(Default)]
pub(super) struct Barrier {
    phase: Phase,
    requested: u64,
    serving: u64,
    passed: u64,
}

impl Barrier {
    pub(super) fn request(&mut self) -> Ticket {
        self.requested += 1;
        Ticket(self.requested)
    }

    pub(super) fn has_passed(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.passed
    }
}

impl<P: Platform> Engine<P> {
    pub(super) fn raise_fence(&mut self) {
        if self.barrier.phase == Phase::Idle && self.barrier.requested > self.barrier.passed {
            (self.barrier.phase, self.barrier.serving) = (Phase::Fenced, self.barrier.requested);
            self.platform.fence();
        }
    }

    /// Only the first barrier waits for excluded trees to be watched.
    fn is_barrier_owed(&self) -> bool {
        self.background.owes_barrier() || self.git_waits.owes_barrier() || (!self.ready && self.is_arming)
    }

    pub(super) fn start_round_if_due(&mut self) -> Result<bool, Error> {
        let starts_barrier = self.barrier.phase == Phase::Fenced && self.platform.fence_passed();
        let ends_barrier = self.barrier.phase == Phase::Awaiting && !self.is_barrier_owed();
        let has_answers = std::mem::take(&mut self.git_waits.has_answers);
        if !(starts_barrier
            || ends_barrier
            || has_answers
            || self.dirty.is_half_full()
            || self.schedule.is_due(self.now))
        {
            return Ok(false);
        }
        let (mut agenda, publishes) = self.schedule.start_round(self.now, starts_barrier);
        if starts_barrier {
            self.barrier.phase = Phase::Working;
            agenda.sweep_all |= !self.ready || self.watch_map.streamed() > 0;
            agenda.poll = true;
        }
        let cpu_before = (agenda.sweep_all || agenda.poll).then(|| self.platform.cpu_time());
        let retry_all = std::mem::take(&mut self.dirty.retry_problems) || starts_barrier;
        if agenda.sweep_all {
            self.visit(DirId::ROOT, Reach::Deep);
        } else {
            if starts_barrier {
                let changed = self.inputs.changed(&mut self.platform);
                changed.for_each(|owner| self.dirty.mark_rules_stale(&mut self.tree, owner));
                self.check_linked_files();
            }
            if agenda.poll {
                self.queue_polled();
            }
            if agenda.retry || retry_all {
                self.retry_problems(retry_all);
            }
        }
        let must_check_root = self.reload_stale_rules()? || starts_barrier;
        self.order_visits();
        self.round = Some(Round {
            began: self.now,
            cpu_before,
            agenda,
            publishes: publishes || ends_barrier,
            stage: Stage::Rules,
            names_left: self.dirty.claim(),
            retries_left: if starts_barrier { BARRIER_RETRIES } else { 0 },
            may_reload_rules: true,
            must_check_root,
        });
        Ok(true)
    }

    /// Everything below a polled directory is swept, watched or not: it may have been swapped with its parent.
    fn queue_polled(&mut self) {
        self.inputs.polled().for_each(|owner| self.dirty.mark_rules_stale(&mut self.tree, owner));
        if self.watch_map.polled() > 0 {
            let is_polled = |dir| self.tree.state(dir).watch_mode() == Some(WatchMode::Poll);
            let is_topmost = |id, parent| is_polled(id) && (id == DirId::ROOT || !is_polled(parent));
            let tops = self.tree.live_dirs().filter(|(id, dir)| is_topmost(*id, dir.parent())).map(|(id, _)| id);
            tops.collect::<Vec<_>>().into_iter().for_each(|dir| self.visit(dir, Reach::Deep));
        }
    }

    pub(super) fn advance_round(&mut self) -> Result<Step, Error> {
        let Some(mut round) = self.round.take() else { return Ok(Step::Busy) };
        loop {
            if round.stage != Stage::Names && self.sweep.is_busy() {
                round.must_check_root = true;
                self.advance_sweep(round.began)?;
                break;
            }
            match round.stage {
                Stage::Rules => round.stage = Stage::Names,
                Stage::Names => {
                    self.take_names(&mut round.names_left)?;
                    if round.names_left > 0 {
                        break;
                    }
                    self.order_visits();
                    round.stage = Stage::Dirs;
                }
                Stage::Dirs => {
                    self.check_other_names();
                    if round.agenda.sweep_all {
                        // After source has taken its watches. The round's end checks the root.
                        self.place_anchors();
                    }
                    if round.agenda.poll {
                        self.move_watches();
                    }
                    round.stage = Stage::Stragglers;
                }
                Stage::Stragglers if round.retries_left > 0 && self.problems.need_retry() => {
                    round.retries_left -= 1;
                    self.retry_problems(false);
                }
                Stage::Stragglers if self.dirty.has_read_rules && std::mem::take(&mut round.may_reload_rules) => {
                    round.must_check_root |= self.reload_stale_rules()?;
                    self.order_visits();
                }
                Stage::Stragglers => return self.end_round(&round),
            }
        }
        self.round = Some(round);
        Ok(Step::Busy)
    }

    fn take_names(&mut self, left: &mut usize) -> Result<(), Error> {
        let mut buffer = [0; MAX_NAME];
        for _ in 0..NAMES_PER_STEP.min(*left) {
            *left -= 1;
            if let Some((dir, name)) = self.dirty.pop(&mut buffer) {
                self.reconcile_name(dir, name)?;
            }
        }
        Ok(())
    }

    fn end_round(&mut self, round: &Round) -> Result<Step, Error> {
        if round.must_check_root {
            self.check_root()?;
        }
        self.links.end_round();
        let cost = round.cpu_before.map_or(Duration::ZERO, |before| self.platform.cpu_time().saturating_sub(before));
        let needs_poll = self.watch_map.polled() > 0 || self.inputs.need_polling();
        self.schedule.end_round(self.now, round.agenda, cost, needs_poll, self.problems.need_retry());
        self.rules.start_git_batches(&mut self.platform);
        if self.git_waits.end_round() {
            // The rules that git's answer completed may have let in large files.
            self.background.owe_barrier();
        }
        if self.barrier.phase == Phase::Working {
            self.background.owe_barrier();
            self.git_waits.owe_barrier();
            self.barrier.phase = Phase::Awaiting;
        }
        let passes = self.barrier.phase == Phase::Awaiting && !self.is_barrier_owed();
        if passes {
            (self.barrier.phase, self.barrier.passed, self.ready) = (Phase::Idle, self.barrier.serving, true);
        }
        if !self.ready || !(round.publishes || passes) {
            return Ok(Step::Busy);
        }
        self.tree.settle();
        self.publish_problems();
        self.published = true;
        Ok(if passes || self.has_news() { Step::Settled } else { Step::Busy })
    }

    /// Forgets the published changes and gives memory back. It comes after the caller's output, off the latency path.
    pub(super) fn commit(&mut self) {
        self.tree.commit();
        let is_sparse = self.tree.is_sparse();
        if is_sparse {
            let mut moves = BTreeMap::new();
            self.tree.compact(|old, new| {
                if self.background.has(old) || self.problems.has(Subject::File(old)) {
                    moves.insert(old, new);
                }
            });
            self.background.renumber(&moves);
            self.problems.renumber(&moves);
        }
        if is_sparse || self.sweep.needs_rest {
            self.sweep = Sweep::default();
            self.platform.rest();
        }
    }
}
