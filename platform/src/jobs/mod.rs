//! Work that runs off the engine's thread: the jobs of a sweep, and the hashing of large files.

pub(crate) mod hash_threads;
pub(crate) mod pool;

use std::time::Duration;

use treewake_engine::job::Job;
use treewake_engine::platform::{Jobs, Reading};

use self::pool::Pool;
use crate::system::System;
use crate::{clock, memory};

impl Jobs for System {
    fn workers(&self) -> usize {
        self.workers
    }

    fn cpu_time(&self) -> Duration {
        clock::thread_cpu_time() + self.pool.as_ref().map_or(Duration::ZERO, Pool::cpu_time)
    }

    fn submit(&mut self, job: Job) {
        let dir = match (&job, &mut self.watch_manager) {
            (Job::List(listing), Some(manager)) => manager.take_open_dir(listing.path()),
            _ => None,
        };
        self.pool.get_or_insert_with(|| Pool::new(&self.root, self.workers, self.descriptors_each)).submit(job, dir);
    }

    fn complete(&mut self) -> (Option<Job>, Duration) {
        let began = clock::elapsed();
        (self.pool.as_mut().and_then(Pool::complete), clock::elapsed() - began)
    }

    fn rest(&mut self) {
        self.pool = None;
        self.hash_threads.rest();
        if let Some(watch_manager) = &mut self.watch_manager {
            watch_manager.rest();
        }
        memory::trim();
    }

    fn hash_threads(&self) -> usize {
        self.hash_threads.count()
    }

    fn start_hash(&mut self, slot: usize, path: &[u8]) {
        self.hash_threads.start(slot, path, self.pool.is_some());
    }

    fn cancel_hash(&mut self, slot: usize) {
        self.hash_threads.cancel(slot);
    }

    fn finish_hash(&mut self) -> Option<(usize, Reading)> {
        self.hash_threads.finish()
    }
}
