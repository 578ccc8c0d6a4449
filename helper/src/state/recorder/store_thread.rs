//! Runs one of the ledger's jobs on a thread that exists only for that job, so an idle helper has none.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use treewake_engine::ledger::{JobResult, StoreJob};
use treewake_platform::{Folder, Waker};

const STACK_SIZE: usize = 256 << 10;

/// The job until the thread takes it, and then its result until the caller takes that.
#[derive(Default)]
struct Slot {
    job: Option<StoreJob<Folder>>,
    result: Option<thread::Result<JobResult>>,
}

/// A job that has been started. Dropping it waits for its end, so that no job outlives the lock that allows it to write.
pub(super) struct RunningJob {
    slot: Arc<Mutex<Slot>>,
    thread: Option<JoinHandle<()>>,
}

impl RunningJob {
    /// Starts a job. The waker is woken when it has ended.
    pub(super) fn start(job: StoreJob<Folder>, waker: &Arc<Waker>) -> Self {
        let slot = Arc::new(Mutex::new(Slot { job: Some(job), result: None }));
        let (shared, waker) = (Arc::clone(&slot), Arc::clone(waker));
        let run = move || {
            let job = lock(&shared).job.take();
            // Where panics unwind, one that ended only this thread would leave the caller waiting for ever.
            let result = job.map(|job| catch_unwind(AssertUnwindSafe(|| job.run())));
            lock(&shared).result = result;
            waker.wake();
        };
        let thread =
            thread::Builder::new().name("treewake-store".into()).stack_size(STACK_SIZE).spawn(run.clone()).ok();
        // On a host that is out of tasks, waiting for the disk here is better than failing.
        if thread.is_none() {
            run();
        }
        Self { slot, thread }
    }

    /// Returns the job's result once it has ended. If the job panicked, the panic goes on here.
    pub(super) fn take_result(&self) -> Option<JobResult> {
        let result = lock(&self.slot).result.take()?;
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn lock(slot: &Mutex<Slot>) -> MutexGuard<'_, Slot> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}
