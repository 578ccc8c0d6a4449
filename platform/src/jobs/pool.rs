//! The workers of a sweep. Threads start only when there is a backlog, and end with the sweep.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use treewake_engine::job::Job;

use crate::fs::read::Worker;
use crate::fs::root::Root;

/// A sweep of no more jobs than this is over before a thread would have paid for itself.
const JOBS_WITHOUT_THREADS: usize = 8;
/// With more workers than this, the engine's thread has enough to do in feeding them.
const MOST_WORKERS_TO_HELP: usize = 4;
/// The engine gets its thread back this often, whatever the disk does.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
pub(crate) const THREAD_STACK: usize = 256 << 10;

#[derive(Default)]
struct Queues {
    queued: VecDeque<Job>,
    done: VecDeque<Job>,
    /// A notification is a system call, so each side says when it needs one.
    idle_threads: usize,
    engine_waits: bool,
    closing: bool,
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    job_queued: Condvar,
    job_done: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut worker: Worker) {
        let mut queues = self.lock();
        while !queues.closing {
            if let Some(mut job) = queues.queued.pop_front() {
                drop(queues);
                worker.run(&mut job);
                queues = self.lock();
                queues.done.push_back(job);
                if queues.engine_waits {
                    self.job_done.notify_one();
                }
            } else {
                queues.idle_threads += 1;
                queues = self.job_queued.wait(queues).unwrap_or_else(PoisonError::into_inner);
                queues.idle_threads -= 1;
            }
        }
    }
}

/// One sweep's workers. The engine's thread is one of them where cores are few.
pub(crate) struct Pool {
    root: Arc<Root>,
    descriptors_each: usize,
    shared: Arc<Shared>,
    own_worker: Worker,
    threads: Vec<JoinHandle<()>>,
    most_threads: usize,
    engine_helps: bool,
    submitted: usize,
}

impl Pool {
    pub(crate) fn new(root: &Arc<Root>, workers: usize, descriptors_each: usize) -> Self {
        let engine_helps = workers <= MOST_WORKERS_TO_HELP;
        Self {
            root: Arc::clone(root),
            descriptors_each,
            shared: Arc::default(),
            own_worker: Worker::new(Arc::clone(root), descriptors_each),
            threads: Vec::new(),
            most_threads: workers - usize::from(engine_helps),
            engine_helps,
            submitted: 0,
        }
    }

    pub(crate) fn submit(&mut self, job: Job) {
        let mut queues = self.shared.lock();
        queues.queued.push_back(job);
        let (has_idle, backlog) = (queues.idle_threads > 0, queues.queued.len());
        drop(queues);
        self.submitted += 1;
        if has_idle {
            self.shared.job_queued.notify_one();
        } else if backlog > 1 && self.submitted > JOBS_WITHOUT_THREADS && self.threads.len() < self.most_threads {
            let (shared, worker) =
                (Arc::clone(&self.shared), Worker::new(Arc::clone(&self.root), self.descriptors_each));
            let builder = thread::Builder::new().name("treewake-scan".into()).stack_size(THREAD_STACK);
            match builder.spawn(move || shared.serve(worker)) {
                Ok(thread) => self.threads.push(thread),
                // On a host that is out of tasks the sweep is only slower.
                Err(_) => self.most_threads = self.threads.len(),
            }
        }
    }

    pub(crate) fn complete(&mut self) -> Option<Job> {
        let mut queues = self.shared.lock();
        if queues.done.is_empty() {
            if let Some(mut job) =
                (self.engine_helps || self.threads.is_empty()).then(|| queues.queued.pop_front()).flatten()
            {
                drop(queues);
                self.own_worker.run(&mut job);
                return Some(job);
            }
            queues.engine_waits = true;
            queues = self.shared.job_done.wait_timeout(queues, LONGEST_WAIT).unwrap_or_else(PoisonError::into_inner).0;
            queues.engine_waits = false;
        }
        queues.done.pop_front()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.lock().closing = true;
        self.shared.job_queued.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
