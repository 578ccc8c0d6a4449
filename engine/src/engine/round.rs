//! Rounds: when one starts, what it takes on, and the order in which it works that off.

use std::mem;
use std::time::Duration;

use super::barrier::Phase;
use super::batch::Cause;
use super::file_pass::Purpose;
use super::schedule::Agenda;
use super::sweep::Reach;
use super::{Engine, Step};
use crate::error::Error;
use crate::limits::{BARRIER_RETRIES, MAX_NAME};
use crate::platform::Platform;
use crate::time::Now;
use crate::tree::DirId;

/// The stages of a round, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It loads the rules that may have changed and sweeps what was due, so that names are judged by the new rules.
    Rules,
    /// It works off the dirty names.
    Names,
    /// It sweeps the directories that the names turned up.
    Dirs,
    /// It reads the other names of hard links, tries again after transient errors, and loads the rules that those reads
    /// touched.
    FollowUp,
}

/// Why a round's work stopped for this step.
enum Pause {
    BudgetSpent,
    BatchFull,
    Ended,
}

/// A round that is under way.
pub(super) struct Round {
    /// Every read of the round begins after this.
    began: Now,
    agenda: Agenda,
    /// Whether its changes are published when it ends. If not, they join those of a later round.
    publishes: bool,
    /// Whether it takes a slice of the periodic sweep, other than the last.
    is_periodic: bool,
    /// The CPU time that it has taken, if it is a sweep whose cost sets the pause before the next.
    cost: Duration,
    stage: Stage,
    names_left: usize,
    retries_left: u8,
    /// Whether it may still load the rules that its own reads have marked as stale. It does that once.
    may_reload_rules: bool,
    /// Whether it has read by a path that means nothing once the root is gone.
    must_check_root: bool,
}

impl Round {
    fn new(began: Now, agenda: Agenda, publishes: bool) -> Self {
        Self {
            began,
            agenda,
            publishes,
            is_periodic: false,
            cost: Duration::ZERO,
            stage: Stage::Rules,
            names_left: 0,
            retries_left: 0,
            may_reload_rules: true,
            must_check_root: false,
        }
    }
}

impl<P: Platform> Engine<P> {
    /// Starts a round if anything is due. Ordinary rounds and those of a periodic sweep take turns.
    pub(super) fn start_round_if_due(&mut self) -> Option<Round> {
        self.start_periodic_sweep_if_due();
        let is_due = self.can_start_barrier()
            || self.can_pass_barrier()
            || self.git_waits.has_answers
            || self.dirty.is_half_full()
            || self.schedule.is_round_due(self.now);
        let is_periodic = self.periodic.as_mut().is_some_and(|periodic| periodic.takes_turn(is_due));
        let round = if is_periodic {
            self.start_periodic_round()
        } else if is_due {
            self.start_ordinary_round()
        } else {
            return None;
        };
        self.queue_stale_rules();
        self.sweep.order_visits();
        Some(round)
    }

    /// Starts a round that takes one slice of the periodic sweep, and no dirty name.
    fn start_periodic_round(&mut self) -> Round {
        let Some(done) = self.queue_periodic_slice() else {
            // What the sweep finds is published together at its end, unless an ordinary round takes it along sooner.
            return Round { is_periodic: true, ..Round::new(self.now, Agenda::default(), false) };
        };
        let cost = self.periodic.take().map_or(Duration::ZERO, |periodic| periodic.cost);
        Round { cost, ..Round::new(self.now, done, !self.schedule.has_burst()) }
    }

    fn start_ordinary_round(&mut self) -> Round {
        let is_barrier = self.can_start_barrier();
        let (mut agenda, publishes) = self.schedule.start_round(self.now, is_barrier);
        if is_barrier {
            self.barrier.phase = Phase::Working;
            agenda.sweep_all |= !self.ready || self.watch_map.streamed() > 0;
            agenda.poll = true;
        }
        self.git_waits.has_answers = false;
        self.periodic.take_if(|periodic| periodic.is_covered_by(agenda));
        let retry_all = mem::take(&mut self.dirty.retry_problems) || is_barrier;
        if agenda.sweep_all {
            if mem::take(&mut self.wants_reread) {
                self.start_file_pass(Purpose::Reread);
            }
            self.visit(DirId::ROOT, Reach::Deep);
        } else {
            if is_barrier {
                self.queue_what_events_miss();
            }
            if agenda.retry || retry_all {
                self.retry_problems(retry_all);
            }
        }
        Round {
            names_left: self.dirty.claim(),
            retries_left: if is_barrier { BARRIER_RETRIES } else { 0 },
            must_check_root: is_barrier,
            ..Round::new(self.now, agenda, publishes)
        }
    }

    /// Queues what a barrier must look at because it can change without an event.
    fn queue_what_events_miss(&mut self) {
        for owner in self.inputs.changed(&mut self.platform) {
            self.dirty.mark_rules_stale(&mut self.tree, owner);
        }
        self.check_linked_files();
        for dir in self.start_poll() {
            self.visit(dir, Reach::Deep);
        }
    }

    /// Takes a round as far as the budget allows, and puts it back unless it ends.
    pub(super) fn advance_round(&mut self, mut round: Round) -> Result<Step, Error> {
        // Only the steps are timed, since between them the thread may do an embedder's work, or be another one. Reading
        // the clock is a system call, so it is left out where no pause will depend on it.
        let is_timed = round.agenda.sweeps() || round.is_periodic;
        let cpu_before =
            (is_timed && (self.needs_poll() || self.schedule.is_rescanning())).then(|| self.platform.cpu_time());
        let pause = self.work_on_round(&mut round)?;
        if let Some(before) = cpu_before {
            round.cost += self.platform.cpu_time().saturating_sub(before);
        }
        match pause {
            Pause::BudgetSpent => {
                self.round = Some(round);
                Ok(Step::Busy)
            }
            Pause::BatchFull => {
                self.round = Some(round);
                self.check_root()?;
                Ok(self.start_batch(Cause::Full))
            }
            Pause::Ended => self.end_round(&round),
        }
    }

    fn work_on_round(&mut self, round: &mut Round) -> Result<Pause, Error> {
        loop {
            if self.is_batch_full() {
                return Ok(Pause::BatchFull);
            }
            if self.budget.is_spent() {
                return Ok(Pause::BudgetSpent);
            }
            if self.is_removing() {
                self.advance_removal();
                continue;
            }
            if round.stage != Stage::Names && self.sweep.is_busy() {
                round.must_check_root = true;
                self.advance_sweep(round.began)?;
                continue;
            }
            match round.stage {
                Stage::Rules => round.stage = Stage::Names,
                Stage::Names if round.names_left > 0 => {
                    round.names_left -= 1;
                    if let Some((dir, name)) = self.dirty.pop(&mut [0; MAX_NAME]) {
                        self.reconcile_name(dir, name)?;
                    }
                }
                Stage::Names => {
                    self.sweep.order_visits();
                    round.stage = Stage::Dirs;
                }
                Stage::Dirs => {
                    self.check_other_names();
                    if round.agenda.sweep_all {
                        // Source has taken its watches by now. The root may have moved before these were in place.
                        self.place_anchors();
                        round.must_check_root = true;
                    }
                    if round.agenda.poll {
                        self.move_watches();
                    }
                    round.stage = Stage::FollowUp;
                }
                Stage::FollowUp if round.retries_left > 0 && self.problems.need_retry() => {
                    round.retries_left -= 1;
                    self.retry_problems(false);
                }
                Stage::FollowUp if self.dirty.has_read_rules && round.may_reload_rules => {
                    round.may_reload_rules = false;
                    self.queue_stale_rules();
                    self.sweep.order_visits();
                }
                Stage::FollowUp => return Ok(Pause::Ended),
            }
        }
    }

    fn end_round(&mut self, round: &Round) -> Result<Step, Error> {
        if round.must_check_root {
            self.check_root()?;
        }
        self.links.end_round();
        self.rules.start_git_batches(&mut self.platform);
        if round.is_periodic
            && let Some(periodic) = &mut self.periodic
        {
            periodic.cost += round.cost;
        }
        self.schedule.end_round(self.now, round.agenda, round.cost, self.needs_poll(), self.problems.need_retry());
        self.end_barrier_round();
        if self.can_pass_barrier() {
            Ok(self.start_batch(Cause::BarrierPassed))
        } else if self.ready && round.publishes {
            Ok(self.start_batch(Cause::RoundEnded))
        } else {
            Ok(Step::Busy)
        }
    }
}
