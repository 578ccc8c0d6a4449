//! The in-process watcher.

mod event;
pub(crate) mod session;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use treewake_engine::{Step, Ticket};
use treewake_platform::process::signals;
use treewake_platform::{Readiness, Stop, SystemOptions, clock};

pub use self::event::{Event, Summary, View};
use self::session::Session;
use crate::api::error::{Error, Result};
use crate::api::figures::{Churn, Progress};
use crate::api::options::Options;
use crate::api::root::Root;
use crate::state::StateHome;

/// Stops a [`Watcher`] from another thread.
#[derive(Clone, Debug)]
pub struct StopHandle(Stop);

impl StopHandle {
    /// Makes the watcher report what is pending, and then [`Event::Stopped`].
    pub fn stop(&self) {
        self.0.raise();
    }

    /// Whether the watcher has been asked to stop.
    pub fn is_stopped(&self) -> bool {
        self.0.is_raised()
    }
}

enum Phase {
    Scanning,
    Watching,
    /// Working off what finished before the stop.
    Stopping(Ticket),
    Stopped {
        scanned: bool,
    },
    Failed(Error),
}

/// What the next event is, before it borrows the watcher.
enum Next {
    Scanning(Progress),
    Ready,
    Changes,
    Synced,
    Stopped { scanned: bool },
}

/// A stream of the changes under one root. It keeps no state on disk.
///
/// All work happens inside [`Watcher::next_event`]. Between calls the kernel holds the events, so a slow caller costs
/// no memory and loses nothing: it gets the net change when it comes back.
pub struct Watcher {
    session: Session,
    phase: Phase,
    stop: Stop,
    is_foreground: bool,
    sync: Option<Ticket>,
    seq: u64,
}

impl Watcher {
    /// Opens a root. The first scan begins with the first call for an event.
    pub fn new(root: &Root, options: &Options) -> Result<Self> {
        Self::with_home(root, options, StateHome::from_env().ok().as_ref())
    }

    pub(crate) fn with_home(root: &Root, options: &Options, home: Option<&StateHome>) -> Result<Self> {
        Self::open(root, options, home, Stop::new(), false)
    }

    /// A watcher for a program whose job is to print its events. SIGINT, SIGTERM and SIGHUP stop it, and so does the
    /// closing of standard output. A file that standard output or error goes to is not source.
    pub fn foreground(root: &Root, options: &Options) -> Result<Self> {
        Self::open(root, options, StateHome::from_env().ok().as_ref(), signals::stop_on_termination(), true)
    }

    fn open(
        root: &Root,
        options: &Options,
        home: Option<&StateHome>,
        stop: std::io::Result<Stop>,
        is_foreground: bool,
    ) -> Result<Self> {
        let stop = stop.map_err(|error| Error::io("prepare to be stopped", &error))?;
        let system =
            SystemOptions { hide_own_output: is_foreground, git: options.git.clone(), ..options.tuning.system()? };
        let settings = options.tuning.settings(session::settings(options.policy.clone().unwrap_or_default(), home));
        let session = Session::open(root, &system, settings)?;
        Ok(Self { session, phase: Phase::Scanning, stop, is_foreground, sync: None, seq: 0 })
    }

    /// A handle that stops this watcher.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.stop.clone())
    }

    /// Asks for an [`Event::Synced`], which comes once every write that finished before this call has been reported.
    /// It does not wait for the settle time.
    pub fn request_sync(&mut self) {
        self.sync = Some(self.session.engine.barrier());
    }

    /// Waits for the next event. After [`Event::Stopped`] or an error, every call gives that again.
    pub fn next_event(&mut self) -> Result<Event<'_>> {
        loop {
            if let Some(next) = self.next(None, None)? {
                return Ok(self.event(&next));
            }
        }
    }

    /// Like [`Self::next_event`], but gives `None` if there is no event in time.
    pub fn next_event_timeout(&mut self, timeout: Duration) -> Result<Option<Event<'_>>> {
        Ok(self.next(Some(clock::elapsed().saturating_add(timeout)), None)?.map(|next| self.event(&next)))
    }

    /// Like [`Self::next_event`], but gives `None` if `other` is readable while there is no event.
    pub fn next_event_or(&mut self, other: impl AsFd) -> Result<Option<Event<'_>>> {
        Ok(self.next(None, Some(other.as_fd()))?.map(|next| self.event(&next)))
    }

    fn next(&mut self, deadline: Option<Duration>, other: Option<BorrowedFd<'_>>) -> Result<Option<Next>> {
        let mut other_is_ready = false;
        loop {
            let next = self.advance(deadline, other, &mut other_is_ready);
            let next = next.inspect_err(|error| self.phase = Phase::Failed(error.clone()))?;
            if next.is_some() || other_is_ready || deadline.is_some_and(|deadline| clock::elapsed() >= deadline) {
                return Ok(next);
            }
        }
    }

    fn event(&mut self, next: &Next) -> Event<'_> {
        match *next {
            Next::Scanning(progress) => Event::Scanning(progress),
            Next::Ready => Event::Ready(View::new(&self.session, self.seq)),
            Next::Changes => Event::Changes(View::new(&self.session, self.seq)),
            Next::Synced => Event::Synced(View::new(&self.session, self.seq).without_changes()),
            Next::Stopped { scanned } => {
                let (churn, engine) = (Churn::of(&mut self.session), &self.session.engine);
                let (digest, overflows) = (scanned.then(|| engine.tree().digest()), engine.statistics().overflows);
                Event::Stopped(Summary { digest, batches: self.seq, churn, overflows })
            }
        }
    }

    /// Does one step, or one wait.
    fn advance(
        &mut self,
        deadline: Option<Duration>,
        other: Option<BorrowedFd<'_>>,
        other_is_ready: &mut bool,
    ) -> Result<Option<Next>> {
        let engine = &mut self.session.engine;
        if self.sync.take_if(|ticket| engine.has_passed(*ticket)).is_some() {
            return Ok(Some(Next::Synced));
        }
        match self.phase {
            Phase::Failed(ref error) => return Err(error.clone()),
            Phase::Stopped { scanned } => return Ok(Some(Next::Stopped { scanned })),
            Phase::Scanning if self.stop.is_raised() => self.phase = Phase::Stopped { scanned: false },
            Phase::Scanning => {
                let progress = self.session.scan_some()?;
                self.phase = progress.map_or(Phase::Watching, |_| Phase::Scanning);
                return Ok(Some(progress.map_or(Next::Ready, Next::Scanning)));
            }
            Phase::Watching if self.stop.is_raised() => self.phase = Phase::Stopping(engine.barrier()),
            Phase::Stopping(ticket) if engine.has_passed(ticket) => self.phase = Phase::Stopped { scanned: true },
            Phase::Watching | Phase::Stopping(_) => match self.session.step()? {
                Step::Settled if self.session.engine.has_news() => {
                    self.seq += 1;
                    return Ok(Some(Next::Changes));
                }
                Step::Busy | Step::Settled => {}
                Step::Idle(until) => *other_is_ready = self.sleep([until, deadline], other)?,
            },
        }
        Ok(None)
    }

    /// Returns whether `other` is readable.
    fn sleep(&mut self, deadlines: [Option<Duration>; 2], other: Option<BorrowedFd<'_>>) -> Result<bool> {
        let may_stop = matches!(self.phase, Phase::Watching);
        let stop = may_stop.then(|| Readiness::Readable(self.stop.as_fd()));
        let hangup = (may_stop && self.is_foreground).then_some(Readiness::StdoutClosed);
        let [_, hung_up, is_ready] = self.session.wait(&deadlines, [stop, hangup, other.map(Readiness::Readable)])?;
        if hung_up {
            self.stop.raise();
        }
        Ok(is_ready)
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").field("seq", &self.seq).finish_non_exhaustive()
    }
}
