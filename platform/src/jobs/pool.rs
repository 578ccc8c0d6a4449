//! The workers of a sweep. Threads start only when there is a backlog or a long job, and end with the sweep.
//!
//! Where cores are few, the engine's own thread is one of the workers. It works for a few milliseconds at a time, and
//! hands a job to a thread as soon as that turns out to be long or to need the disk.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use treewake_engine::job::Job;

use crate::clock;
use crate::fs::read::{Limit, Outcome, Task, Worker};
use crate::fs::root::Root;

/// A sweep of no more jobs than this is over before a thread would have paid for itself.
const JOBS_WITHOUT_THREADS: usize = 8;
/// With more workers than this, the engine's thread has enough to do in feeding them.
const MAX_WORKERS_TO_HELP: usize = 4;
/// The longest that the engine's thread works on a job, or waits for one, in one call.
const TIME_SLICE: Duration = Duration::from_millis(4);
/// Reading a thread's CPU time is a system call, so while there is a backlog it is done once for this many jobs.
const JOBS_PER_TIMING: usize = 32;
/// The most directories that wait, open, to be listed. Linux's table of descriptors starts with 64 entries, and
/// enlarging it holds up a process that has threads for milliseconds.
const MAX_OPEN_DIRS: usize = 24;
/// The stack size of every thread that lists or hashes.
pub(crate) const THREAD_STACK: usize = 256 << 10;

#[derive(Default)]
struct Queues {
    /// The jobs that any worker may take.
    queued: VecDeque<Task>,
    /// The jobs that the engine's thread has left to the others.
    handed_over: VecDeque<Task>,
    done: VecDeque<Job>,
    /// The CPU time that the threads have used for the jobs that they have finished.
    cpu_time: Duration,
    /// How many threads wait for a job. A notification is a system call, so it is made only if somebody waits.
    idle_threads: usize,
    /// Whether the engine's thread waits for a result.
    engine_waits: bool,
}

impl Queues {
    /// Takes the job that the engine's thread does next. Listings go first: they are short and lead to more jobs, so a
    /// thread that is left with only those runs dry while the engine's thread reads. It takes the newest, whose directory it
    /// has just watched and still has in its cache.
    fn take_for_engine(&mut self) -> Option<Task> {
        let listing = self.queued.iter().rposition(|task| matches!(task.job, Job::List(_)));
        self.queued.remove(listing.unwrap_or(0))
    }
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    job_queued: Condvar,
    job_done: Condvar,
    /// Whether the pool is being dropped. It is set under the lock, so no thread sleeps through it, and guards no data.
    closing: AtomicBool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs jobs on a thread of the pool until that closes.
    fn serve(&self, mut worker: Worker) {
        let (mut reported, mut untimed_jobs) = (Duration::ZERO, 0);
        let mut queues = self.lock();
        while !self.closing.load(Ordering::Relaxed) {
            if let Some(mut task) = queues.handed_over.pop_front().or_else(|| queues.queued.pop_front()) {
                drop(queues);
                if worker.run(&mut task, Limit::Cancellation(&self.closing)) != Outcome::Done {
                    return;
                }
                queues = self.lock();
                untimed_jobs += 1;
                if untimed_jobs >= JOBS_PER_TIMING || queues.queued.is_empty() {
                    let used = clock::thread_cpu_time();
                    queues.cpu_time += used.saturating_sub(std::mem::replace(&mut reported, used));
                    untimed_jobs = 0;
                }
                queues.done.push_back(task.job);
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

/// The workers of one sweep.
pub(crate) struct Pool {
    root: Arc<Root>,
    descriptors_each: usize,
    shared: Arc<Shared>,
    /// The worker that runs on the engine's thread.
    own_worker: Worker,
    threads: Vec<JoinHandle<()>>,
    /// How many jobs may run at once, the one on the engine's thread included.
    workers: usize,
    /// Whether the engine's thread takes jobs even though there are other threads.
    engine_helps: bool,
    /// Whether a thread could not be started. On a host that is out of tasks the sweep is only slower.
    is_out_of_threads: bool,
    submitted: usize,
    cpu_time: Duration,
    time_slice: Duration,
}

impl Pool {
    pub(crate) fn new(root: &Arc<Root>, workers: usize, descriptors_each: usize) -> Self {
        Self {
            root: Arc::clone(root),
            descriptors_each,
            shared: Arc::default(),
            own_worker: Worker::new(Arc::clone(root), workers, descriptors_each),
            threads: Vec::new(),
            workers,
            engine_helps: workers <= MAX_WORKERS_TO_HELP,
            is_out_of_threads: false,
            submitted: 0,
            cpu_time: Duration::ZERO,
            time_slice: TIME_SLICE,
        }
    }

    /// Returns the CPU time that the pool's threads had used when [`Self::complete`] last looked.
    pub(crate) fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    /// Queues a job. A listing may come with its directory, which is closed here if too many are open.
    pub(crate) fn submit(&mut self, job: Job, dir: Option<OwnedFd>) {
        let mut queues = self.shared.lock();
        let has_room = queues.queued.len() < MAX_OPEN_DIRS.min(self.descriptors_each / 4);
        queues.queued.push_back(Task { job, dir: dir.filter(|_| has_room) });
        let (has_idle, backlog) = (queues.idle_threads > 0, queues.queued.len());
        drop(queues);
        self.submitted += 1;
        if has_idle {
            self.shared.job_queued.notify_one();
        } else if backlog > 1 && self.submitted > JOBS_WITHOUT_THREADS && self.has_room_for_thread() {
            self.start_thread();
        }
    }

    /// Returns a finished job, unless there is none after one time slice of working or waiting.
    pub(crate) fn complete(&mut self) -> Option<Job> {
        let mut queues = self.shared.lock();
        if queues.done.is_empty() {
            if (self.engine_helps || self.threads.is_empty())
                && let Some(task) = queues.take_for_engine()
            {
                drop(queues);
                return self.work_on(task);
            }
            queues.engine_waits = true;
            let waited = self.shared.job_done.wait_timeout(queues, self.time_slice);
            queues = waited.unwrap_or_else(PoisonError::into_inner).0;
            queues.engine_waits = false;
        }
        self.cpu_time = queues.cpu_time;
        queues.done.pop_front()
    }

    /// Works on a job on the engine's thread, and returns it if that finishes it.
    fn work_on(&mut self, mut task: Task) -> Option<Job> {
        match self.own_worker.run(&mut task, Limit::Deadline(clock::elapsed_coarse() + self.time_slice)) {
            Outcome::Done => Some(task.job),
            Outcome::Paused => {
                self.shared.lock().queued.push_front(task);
                None
            }
            Outcome::Abandoned => self.hand_over(task),
            Outcome::NeedsDisk => {
                // The files that follow are likely to need it too, so a thread takes this one's place for good.
                self.engine_helps = false;
                self.hand_over(task)
            }
        }
    }

    /// Leaves a job to the pool's threads. If none can be started, does it here after all and returns it.
    fn hand_over(&mut self, mut task: Task) -> Option<Job> {
        if self.threads.is_empty() || self.has_room_for_thread() {
            self.start_thread();
        }
        if self.threads.is_empty() {
            self.own_worker.run(&mut task, Limit::Cancellation(&self.shared.closing));
            return Some(task.job);
        }
        self.shared.lock().handed_over.push_back(task);
        self.shared.job_queued.notify_all();
        None
    }

    fn has_room_for_thread(&self) -> bool {
        self.threads.len() + usize::from(self.engine_helps) < self.workers
    }

    fn start_thread(&mut self) {
        if self.is_out_of_threads {
            return;
        }
        let shared = Arc::clone(&self.shared);
        let worker = Worker::new(Arc::clone(&self.root), self.workers, self.descriptors_each);
        let builder = thread::Builder::new().name("treewake-scan".into()).stack_size(THREAD_STACK);
        match builder.spawn(move || shared.serve(worker)) {
            Ok(thread) => self.threads.push(thread),
            Err(_) => self.is_out_of_threads = true,
        }
    }
}

impl Drop for Pool {
    /// Ends the threads. After a sweep they are idle, and in the middle of one they give up at the next file.
    fn drop(&mut self) {
        let queues = self.shared.lock();
        self.shared.closing.store(true, Ordering::Relaxed);
        drop(queues);
        self.shared.job_queued.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use treewake_engine::{Engine, Settings, Step};

    use super::*;
    use crate::{System, SystemOptions};

    /// Scans a directory with a pool of one worker, and returns the engine before that has rested.
    fn scan(dir: &std::path::Path, time_slice: Duration) -> Engine<System> {
        let root = dir.as_os_str().as_bytes();
        let mut system = System::open(root, &SystemOptions::default()).unwrap();
        let mut pool = Pool::new(&system.root, 1, 8);
        pool.time_slice = time_slice;
        system.pool = Some(pool);
        let mut engine = Engine::new(system, root, Settings::default());
        while engine.step(clock::now()).unwrap() != Step::Settled {}
        engine
    }

    #[test]
    fn jobs_that_outlast_the_time_slice_are_paused_or_handed_over_and_lose_nothing() {
        let dir = tempfile::tempdir().unwrap();
        for index in 0..1000 {
            std::fs::write(dir.path().join(index.to_string()), index.to_string()).unwrap();
        }
        let (whole, sliced) = (scan(dir.path(), Duration::from_secs(60)), scan(dir.path(), Duration::ZERO));
        assert_eq!((sliced.tree().entries(), sliced.tree().digest()), (1000, whole.tree().digest()));
        assert_eq!(sliced.platform().progress(), whole.platform().progress());
        let pool = sliced.platform().pool.as_ref().unwrap();
        assert!(pool.threads.len() == 1 && pool.cpu_time() > Duration::ZERO);
    }

    #[test]
    fn the_cost_of_a_sweep_leaves_out_the_other_threads_of_the_process() {
        use treewake_engine::platform::Jobs;

        let dir = tempfile::tempdir().unwrap();
        let system = System::open(dir.path().as_os_str().as_bytes(), &SystemOptions::default()).unwrap();
        let (before, burnt) = (system.cpu_time(), Duration::from_millis(100));
        thread::spawn(move || while clock::thread_cpu_time() < burnt {}).join().unwrap();
        assert!(system.cpu_time() - before < burnt);
    }
}
