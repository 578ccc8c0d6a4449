//! Merging every CPU's perf records into one stream of trace events.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::record::Body;
use super::ring::{MAX_RECORD_SIZE, Ring, Target};
use super::{Failure, WaitStatus};
use crate::clock;
use crate::ipc::wake::Stop;
use crate::os::procfs;
use crate::process::inspect::name_of;
use crate::process::trace::{ExitInfo, Gap, Sink, TraceEvent, TraceMethod};

fn online_cpus() -> io::Result<Vec<u16>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
    list.and_then(|list| procfs::parse_cpus(&list)).ok_or_else(|| io::Error::other("/sys does not list the CPUs"))
}

/// The perf rings of all CPUs, and the state that is needed to interpret their records.
struct Reader {
    cpus: Vec<u16>,
    rings: Vec<Ring>,
    /// Whether each ring's event has lost its last task.
    hung_up: Vec<bool>,
    /// The processes that were seen to start and have not ended yet.
    live: HashMap<u32, LiveProcess>,
    target: Target,
}

impl Reader {
    fn open(target: Target, low_latency: bool) -> io::Result<Self> {
        let cpus = online_cpus()?;
        let rings = cpus.iter().map(|&cpu| Ring::open(target, low_latency, cpu)).collect::<io::Result<_>>()?;
        Ok(Self { hung_up: vec![false; cpus.len()], cpus, rings, live: HashMap::new(), target })
    }

    /// Sleeps until a ring has records or hangs up, `other` is readable, or `deadline` comes.
    fn wait(&mut self, other: Option<BorrowedFd<'_>>, deadline: Option<Duration>) {
        let open = self.rings.iter().zip(&self.hung_up).filter(|(_, hung_up)| !**hung_up).map(|(ring, _)| ring.as_fd());
        let mut fds: Vec<_> = open.chain(other).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // A failure acts as a spurious wake-up: the caller checks and waits again.
        let _ = poll(&mut fds, clock::timeout(deadline).as_ref());
        for (hung_up, fd) in self.hung_up.iter_mut().filter(|hung_up| !**hung_up).zip(fds) {
            *hung_up = fd.revents().intersects(PollFlags::HUP | PollFlags::ERR);
        }
    }

    /// Delivers every record that was written before the call, oldest first.
    fn drain(&mut self, sink: Sink<'_>) -> ControlFlow<()> {
        // The heads are read twice. Whatever caused a record before `due` was written earlier, so it lies before
        // `heads` on any CPU, and is delivered first.
        let due: Vec<_> = self.rings.iter().map(Ring::head).collect();
        let heads: Vec<_> = self.rings.iter().map(Ring::head).collect();
        let mut spare = [0; MAX_RECORD_SIZE];
        while self.rings.iter().zip(&due).any(|(ring, &due)| ring.tail() < due) {
            let time =
                |index: usize| Some((self.rings[index].peek(heads[index], &mut spare)?.map_or(0, |r| r.time), index));
            let Some((_, index)) = (0..heads.len()).filter_map(time).min() else { break };
            let ring = &mut self.rings[index];
            let (size, body) = match ring.peek(heads[index], &mut spare) {
                Some(Ok(record)) => (record.size as u64, record.body),
                _ => (heads[index] - ring.tail(), Body::Lost),
            };
            if let Some(event) = translate(body, &mut self.live, self.target) {
                sink(event)?;
            }
            ring.skip(size);
        }
        let mut was_full = false;
        for ring in &mut self.rings {
            was_full |= ring.release();
        }
        if was_full { sink(TraceEvent::Gap(Gap::LostRecords)) } else { ControlFlow::Continue(()) }
    }

    /// Reports a gap if the set of CPUs has changed, since a new CPU has no ring.
    fn check_cpus(&self, sink: Sink<'_>) -> ControlFlow<()> {
        let are_same = online_cpus().is_ok_and(|cpus| cpus == self.cpus);
        if are_same { ControlFlow::Continue(()) } else { sink(TraceEvent::Gap(Gap::CpusChanged)) }
    }
}

/// What is known of a process that has not ended.
#[derive(Clone, Copy)]
struct LiveProcess {
    threads: u32,
    /// An exec that gains privileges leaves the same record as an exit, but before the new program is mapped.
    is_mapped: bool,
}

/// The state of a process that has just been forked.
const NEW: LiveProcess = LiveProcess { threads: 1, is_mapped: true };

/// Updates `live` with one record, and returns the event that the record stands for, if any.
fn translate(body: Body<'_>, live: &mut HashMap<u32, LiveProcess>, target: Target) -> Option<TraceEvent> {
    match body {
        // A process of another pid namespace has no number here.
        Body::Fork { pid: 0, .. } | Body::Exit { pid: 0, .. } | Body::Exec { pid: 0, .. } | Body::Other => None,
        Body::Fork { pid, tid, ppid } if pid == tid => {
            live.insert(pid, NEW);
            Some(TraceEvent::Forked { parent: ppid, child: pid })
        }
        Body::Fork { pid, .. } => {
            live.entry(pid).and_modify(|process| process.threads += 1);
            Some(TraceEvent::ThreadStarted)
        }
        Body::Exec { pid, comm } => {
            live.insert(pid, LiveProcess { is_mapped: target == Target::Host, ..NEW });
            Some(TraceEvent::Executed(pid, name_of(comm)))
        }
        Body::Mmap { pid } => {
            live.entry(pid).and_modify(|process| process.is_mapped = true);
            None
        }
        Body::Exit { pid, tid } => match live.get_mut(&pid) {
            Some(LiveProcess { threads: threads @ 2.., .. }) => {
                *threads -= 1;
                None
            }
            Some(_) => live
                .remove(&pid)
                .map(|last| if last.is_mapped { TraceEvent::Ended(pid) } else { TraceEvent::Gap(Gap::Detached(pid)) }),
            None => (pid == tid).then_some(TraceEvent::Ended(pid)),
        },
        Body::Lost => Some(TraceEvent::Gap(Gap::LostRecords)),
    }
}

/// What the starting thread hands to the reading thread: the rings, and the command's pid.
type Started = Result<(Reader, u32), Failure>;

/// Opens the rings, spawns the command, and waits for it to end.
///
/// The command inherits this thread's perf events. They hang up once this thread and the whole tree have ended.
fn start(command: &mut Command, low_latency: bool, started: &Sender<Started>, sink: Sink<'_>) -> Option<ExitInfo> {
    let reader = Reader::open(Target::Descendants, low_latency).map_err(Failure::Refused);
    let result = reader.and_then(|reader| Ok((reader, command.spawn().map_err(Failure::Unstartable)?.id())));
    let pid = result.as_ref().ok().map(|(_, pid)| *pid);
    started.send(result).ok()?;
    loop {
        let waited = WaitStatus::for_task(pid? as i32, libc::WUNTRACED).ok()?;
        if !libc::WIFSTOPPED(waited.status) {
            return Some(waited.exit());
        }
        let _ = sink(TraceEvent::Stopped);
    }
}

/// Traces a command with perf. A second thread starts it and waits for it, while this one reads the rings.
pub(super) fn follow(command: &mut Command, low_latency: bool, sink: Sink<'_>) -> Result<(), Failure> {
    let finished = Stop::new().map_err(Failure::Unstartable)?;
    let (sender, started) = channel();
    std::thread::scope(|scope| {
        let start = || {
            let exit = start(command, low_latency, &sender, sink);
            finished.raise();
            exit
        };
        let starter = std::thread::Builder::new().spawn_scoped(scope, start).map_err(Failure::Unstartable)?;
        let (mut reader, pid) = started.recv().map_err(|error| Failure::Unstartable(io::Error::other(error)))??;
        reader.live.insert(pid, NEW);
        let deliver = || {
            sink(TraceEvent::Started(TraceMethod::Perf, pid))?;
            while !finished.is_raised() {
                reader.wait(Some(finished.as_fd()), None);
                reader.drain(sink)?;
            }
            reader.drain(sink)?;
            reader.check_cpus(sink)?;
            if let Ok(Some(exit)) = starter.join() {
                sink(TraceEvent::Finished(exit))?;
            }
            while reader.hung_up.contains(&false) {
                reader.wait(None, None);
                reader.drain(sink)?;
            }
            reader.check_cpus(sink)
        };
        let _ = deliver();
        Ok(())
    })
}

/// Passes the events of every process on the host to `sink` until `deadline`. Without privileges this fails at once.
pub fn follow_host(deadline: Duration, sink: Sink<'_>) -> io::Result<()> {
    let mut reader = Reader::open(Target::Host, true)?;
    while clock::elapsed() < deadline {
        reader.wait(None, Some(deadline));
        if reader.drain(sink).is_break() {
            break;
        }
    }
    Ok(())
}
