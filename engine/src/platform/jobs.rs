//! Workers and lanes.

use std::time::Duration;

use super::Reading;
use crate::job::Job;

/// Work off the engine's thread.
pub trait Jobs {
    /// How many jobs run at once.
    fn workers(&self) -> usize;

    /// The CPU time used so far, by the engine's thread and the workers together.
    fn cpu_time(&self) -> Duration;

    /// Queues a job.
    fn submit(&mut self, job: Job);

    /// Returns a finished job, in any order, or `None` if none finished yet. It may work or wait for as long as one job
    /// takes. It is only called while a job is outstanding.
    fn complete(&mut self) -> Option<Job>;

    /// Says that a round is over, so that threads, buffers and unwanted watches can go.
    fn rest(&mut self);

    /// How many files can be hashed aside at once.
    fn hash_threads(&self) -> usize;

    /// Starts hashing a file of any size on a free lane.
    fn start_hash(&mut self, slot: usize, path: &[u8]);

    /// Asks a lane to give up. It still reports.
    fn cancel_hash(&mut self, slot: usize);

    /// Takes a lane's report, which frees the lane. A report that is not yet there ends the platform's next wait.
    fn finish_hash(&mut self) -> Option<(usize, Reading)>;
}
