//! Turning every CPU's perf records into one stream of steps.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::record::Body;
use super::ring::{LONGEST_RECORD, Ring, Subject};
use super::{Failure, Waited};
use crate::clock;
use crate::ipc::wake::Stop;
use crate::os::procfs;
use crate::process::inspect::name_of;
use crate::process::trace::{Doubt, Ending, Means, Sink, Step};

fn online_cpus() -> io::Result<Vec<u16>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
    list.and_then(|list| procfs::parse_cpus(&list)).ok_or_else(|| io::Error::other("/sys does not list the CPUs"))
}

struct Reader {
    cpus: Vec<u16>,
    rings: Vec<Ring>,
    /// Whether each ring's event has lost its last task.
    hung_up: Vec<bool>,
    /// Each process that was seen to start, and not yet to end.
    live: HashMap<u32, Live>,
    subject: Subject,
}

impl Reader {
    fn open(subject: Subject, is_prompt: bool) -> io::Result<Self> {
        let cpus = online_cpus()?;
        let rings = cpus.iter().map(|&cpu| Ring::open(subject, is_prompt, cpu)).collect::<io::Result<_>>()?;
        Ok(Self { hung_up: vec![false; cpus.len()], cpus, rings, live: HashMap::new(), subject })
    }

    fn wait(&mut self, other: Option<BorrowedFd<'_>>, deadline: Option<Duration>) {
        let open = self.rings.iter().zip(&self.hung_up).filter(|(_, hung_up)| !**hung_up).map(|(ring, _)| ring.as_fd());
        let mut fds: Vec<_> = open.chain(other).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // After a failure the caller looks, and comes back.
        let _ = poll(&mut fds, clock::timeout(deadline).as_ref());
        for (hung_up, fd) in self.hung_up.iter_mut().filter(|hung_up| !**hung_up).zip(fds) {
            *hung_up = fd.revents().intersects(PollFlags::HUP | PollFlags::ERR);
        }
    }

    /// Tells all that was written before the call, oldest first.
    fn drain(&mut self, sink: Sink<'_>) -> ControlFlow<()> {
        // What led to a record that is within `owed` was written before it, and so is within `heads`, on any CPU.
        let [owed, heads] = [(); 2].map(|()| self.rings.iter().map(Ring::head).collect::<Vec<_>>());
        let mut spare = [0; LONGEST_RECORD];
        while self.rings.iter().zip(&owed).any(|(ring, &owed)| ring.tail() < owed) {
            let time =
                |index: usize| Some((self.rings[index].peek(heads[index], &mut spare)?.map_or(0, |r| r.time), index));
            let Some((_, index)) = (0..heads.len()).filter_map(time).min() else { break };
            let ring = &mut self.rings[index];
            let (size, body) = match ring.peek(heads[index], &mut spare) {
                Some(Ok(record)) => (record.size as u64, record.body),
                _ => (heads[index] - ring.tail(), Body::Lost),
            };
            if let Some(step) = translate(body, &mut self.live, self.subject) {
                sink(step)?;
            }
            ring.skip(size);
        }
        match self.rings.iter_mut().map(Ring::release).fold(false, |any, was_full| any | was_full) {
            true => sink(Step::Doubt(Doubt::LostRecords)),
            false => ControlFlow::Continue(()),
        }
    }

    fn check_cpus(&self, sink: Sink<'_>) -> ControlFlow<()> {
        let are_same = online_cpus().is_ok_and(|cpus| cpus == self.cpus);
        if are_same { ControlFlow::Continue(()) } else { sink(Step::Doubt(Doubt::CpusChanged)) }
    }
}

#[derive(Clone, Copy)]
struct Live {
    threads: u32,
    /// An exec that gains privileges leaves the same record as an exit, but before the new program is mapped.
    is_mapped: bool,
}

const NEW: Live = Live { threads: 1, is_mapped: true };

fn translate(body: Body<'_>, live: &mut HashMap<u32, Live>, subject: Subject) -> Option<Step> {
    match body {
        // A process of another pid namespace has no number here.
        Body::Fork { pid: 0, .. } | Body::Exit { pid: 0, .. } | Body::Exec { pid: 0, .. } | Body::Other => None,
        Body::Fork { pid, tid, ppid } if pid == tid => {
            live.insert(pid, NEW);
            Some(Step::Forked { parent: ppid, child: pid })
        }
        Body::Fork { pid, .. } => {
            live.entry(pid).and_modify(|process| process.threads += 1);
            Some(Step::Threaded)
        }
        Body::Exec { pid, comm } => {
            live.insert(pid, Live { is_mapped: subject == Subject::Host, ..NEW });
            Some(Step::Executed(pid, name_of(comm)))
        }
        Body::Mmap { pid } => {
            live.entry(pid).and_modify(|process| process.is_mapped = true);
            None
        }
        Body::Exit { pid, tid } => match live.get_mut(&pid) {
            Some(Live { threads: threads @ 2.., .. }) => {
                *threads -= 1;
                None
            }
            Some(_) => live
                .remove(&pid)
                .map(|last| if last.is_mapped { Step::Ended(pid) } else { Step::Doubt(Doubt::Detached(pid)) }),
            None => (pid == tid).then_some(Step::Ended(pid)),
        },
        Body::Lost => Some(Step::Doubt(Doubt::LostRecords)),
    }
}

type Started = Result<(Reader, u32), Failure>;

/// The command inherits this thread's events. They hang up once the thread and the whole tree have ended.
fn start(command: &mut Command, is_prompt: bool, started: &Sender<Started>, sink: Sink<'_>) -> Option<Ending> {
    let reader = Reader::open(Subject::Offspring, is_prompt).map_err(Failure::Refused);
    let result = reader.and_then(|reader| Ok((reader, command.spawn().map_err(Failure::Unstartable)?.id())));
    let pid = result.as_ref().ok().map(|(_, pid)| *pid);
    started.send(result).ok()?;
    loop {
        let waited = Waited::for_task(pid? as i32, libc::WUNTRACED).ok()?;
        if !libc::WIFSTOPPED(waited.status) {
            return Some(waited.ending());
        }
        let _ = sink(Step::Stopped);
    }
}

pub(super) fn follow(command: &mut Command, is_prompt: bool, sink: Sink<'_>) -> Result<(), Failure> {
    let (finished, (sender, started)) = (Stop::new().map_err(Failure::Unstartable)?, channel());
    std::thread::scope(|scope| {
        let start = || (start(command, is_prompt, &sender, sink), finished.raise()).0;
        let starter = std::thread::Builder::new().spawn_scoped(scope, start).map_err(Failure::Unstartable)?;
        let (mut reader, pid) = started.recv().map_err(|error| Failure::Unstartable(io::Error::other(error)))??;
        reader.live.insert(pid, NEW);
        let tell = || {
            sink(Step::Began(Means::Perf, pid))?;
            while !finished.is_raised() {
                reader.wait(Some(finished.as_fd()), None);
                reader.drain(sink)?;
            }
            reader.drain(sink)?;
            reader.check_cpus(sink)?;
            starter.join().ok().flatten().into_iter().try_for_each(|ending| sink(Step::Finished(ending)))?;
            while reader.hung_up.contains(&false) {
                reader.wait(None, None);
                reader.drain(sink)?;
            }
            reader.check_cpus(sink)
        };
        let _ = tell();
        Ok(())
    })
}

/// Tells the steps of every process on the host until `deadline`. Without privileges it fails at once.
pub fn follow_host(deadline: Duration, sink: Sink<'_>) -> io::Result<()> {
    let mut reader = Reader::open(Subject::Host, true)?;
    while clock::elapsed() < deadline {
        reader.wait(None, Some(deadline));
        if reader.drain(sink).is_break() {
            break;
        }
    }
    Ok(())
}
