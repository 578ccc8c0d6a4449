//! Tracing a process tree with ptrace. Its tasks stop only at forks, execs and signals, and go on as they would have.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use libc::{c_int, c_long, c_ulong};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::{Failure, WaitStatus};
use crate::os::procfs;
use crate::process::inspect::name_of;
use crate::process::trace::{Gap, Sink, TraceEvent, TraceMethod};

const OPTIONS: c_int =
    libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
/// Wait options that select only this thread's tracees, so that the rest of the program keeps its children.
const OWN_TRACEES: c_int = libc::__WALL | libc::__WNOTHREAD;

/// Makes a ptrace request whose data is a number. It fails if the task has been killed meanwhile, which a later wait
/// reports.
fn request(request: c_long, task: u32, data: c_int) -> io::Result<()> {
    // SAFETY: these requests take no address, and read and write no memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(task), 0 as c_long, c_long::from(data)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Returns the other task that the current event of `task` is about.
fn event_task(task: u32) -> Option<u32> {
    let request = libc::PTRACE_GETEVENTMSG as c_long;
    let mut message: c_ulong = 0;
    // SAFETY: this request writes one `unsigned long`, which `message` is.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(task), 0 as c_long, &raw mut message) };
    (result == 0).then_some(message as u32)
}

/// Returns whether a task is a process's main thread.
///
/// The kind of ptrace event does not say that, since it goes by the signal that the task ends with.
fn is_main_thread(task: u32) -> bool {
    // SAFETY: the call takes only numbers, and signal zero is none.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, c_long::from(task), c_long::from(task), 0 as c_long) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// Returns whether a process lacks the privileges of its program's setuid or setgid bit, as a traced one does.
fn was_denied_privileges(pid: u32) -> bool {
    let Ok(program) = std::fs::metadata(format!("/proc/{pid}/exe")) else { return false };
    let lacks = |bit, key, id: u32| {
        program.mode() & bit != 0 && procfs::status_numbers(pid, key).get(1).is_some_and(|&has| has != id.into())
    };
    lacks(libc::S_ISUID, "Uid", program.uid()) || lacks(libc::S_ISGID, "Gid", program.gid())
}

/// The state of one ptrace session.
struct Tracer {
    /// The command's own process, until it has ended.
    root: Option<u32>,
    /// The pid of each live task's process, by task id.
    tasks: HashMap<u32, u32>,
    /// The tasks whose first stop came before their parent's fork event.
    early: HashSet<u32>,
}

impl Tracer {
    /// Records a new task, and returns the event for its creation. Without `creator`, that is looked up in `/proc`.
    fn adopt(&mut self, task: u32, creator: Option<u32>) -> TraceEvent {
        let is_process = is_main_thread(task);
        let look_up = |key| procfs::status_numbers(task, key).first().map_or(0, |&pid| pid as u32);
        let creator = creator.unwrap_or_else(|| look_up(if is_process { "PPid" } else { "Tgid" }));
        self.tasks.insert(task, if is_process { task } else { creator });
        if is_process { TraceEvent::Forked { parent: creator, child: task } } else { TraceEvent::ThreadStarted }
    }

    /// Handles one stop or exit of a task, and lets a stopped task go on.
    fn handle(&mut self, waited: &WaitStatus, sink: Sink<'_>) -> ControlFlow<()> {
        let task = waited.task;
        let signal = libc::WSTOPSIG(waited.status);
        let event = waited.status >> 16;
        if !libc::WIFSTOPPED(waited.status) {
            // The kernel reports a main thread's exit only after all other threads have gone.
            if self.tasks.remove(&task) == Some(task) {
                sink(TraceEvent::Ended(task))?;
            }
            if self.root == Some(task) {
                self.root = None;
                sink(TraceEvent::Finished(waited.exit()))?;
            }
            return ControlFlow::Continue(());
        }
        let mut events = arrayvec::ArrayVec::<TraceEvent, 3>::new();
        if !self.tasks.contains_key(&task) {
            self.early.insert(task);
            events.push(self.adopt(task, None));
        }
        let mut how = libc::PTRACE_CONT;
        let mut pass_on = 0;
        match event {
            0 => pass_on = signal,
            // This is a job-control stop. With `PTRACE_LISTEN` the task stays stopped, and a SIGCONT still reaches it.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                how = libc::PTRACE_LISTEN;
                if self.root == Some(task) {
                    events.push(TraceEvent::Stopped);
                }
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                if let Some(new) = event_task(task)
                    && !self.early.remove(&new)
                {
                    events.push(self.adopt(new, self.tasks.get(&task).copied()));
                }
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that execs takes the main thread's id, and no exit is reported for its own.
                if let Some(former) = event_task(task)
                    && former != task
                {
                    self.tasks.remove(&former);
                }
                let name = std::fs::read(format!("/proc/{task}/comm")).unwrap_or_default();
                events.push(TraceEvent::Executed(task, name_of(name.strip_suffix(b"\n").unwrap_or(b"?"))));
                if was_denied_privileges(task) {
                    events.push(TraceEvent::Gap(Gap::Unprivileged(task)));
                }
            }
            _ => {}
        }
        let _ = request(how as c_long, task, pass_on);
        events.into_iter().try_for_each(sink)
    }

    /// Lets the command reach its first exec. If it ends before that, whoever spawned it must be the one to reap it.
    fn await_exec(&mut self, task: u32, spawned: &Receiver<io::Result<()>>) -> io::Result<Option<WaitStatus>> {
        let root = Pid::from_raw(task as i32).ok_or(Errno::SRCH)?;
        let peek = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        let outcome = || spawned.recv().map_err(io::Error::other)?;
        while retry_on_intr(|| waitid(WaitId::Pid(root), peek))
            .is_ok_and(|seen| seen.is_some_and(|seen| seen.trapped()))
        {
            let waited = WaitStatus::for_task(task as i32, OWN_TRACEES)?;
            if waited.status >> 16 == libc::PTRACE_EVENT_EXEC || !libc::WIFSTOPPED(waited.status) {
                return outcome().map(|()| Some(waited));
            }
            let _ = self.handle(&waited, &|_| ControlFlow::Continue(()));
        }
        outcome().map(|()| None)
    }
}

/// Sends this process's pid to the tracer, and waits until it is traced. This runs in the child, before its exec.
fn await_tracer(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut is_traced = [0];
    rustix::io::write(socket, &rustix::process::getpid().as_raw_nonzero().get().to_ne_bytes())?;
    retry_on_intr(|| rustix::io::read(socket, &mut is_traced))?;
    if is_traced == [1] { Ok(()) } else { Err(Errno::CANCELED.into()) }
}

/// Traces a command with ptrace. A second thread spawns it, while this one is the tracer.
pub(super) fn follow(command: &mut Command, sink: Sink<'_>) -> Result<(), Failure> {
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().map_err(Failure::Unstartable)?;
    let our_fd = ours.as_raw_fd();
    let their_fd = theirs.as_raw_fd();
    let before_exec = move || {
        // SAFETY: this is the child's own copy, which nothing there uses. Without it, the tracer's death ends the wait.
        unsafe { rustix::io::close(our_fd) };
        // SAFETY: the spawning thread keeps it open until the spawn has returned, and the command is not used again.
        await_tracer(unsafe { BorrowedFd::borrow_raw(their_fd) })
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(before_exec) };
    std::thread::scope(|scope| {
        let (sender, spawned) = channel();
        let (_alive, over) = channel::<()>();
        // A spawn blocks until the exec. The thread then stays, or a child that asked to die with its parent would.
        let spawn = move || {
            let _ = sender.send(command.spawn().map(drop));
            drop(theirs);
            over.recv()
        };
        std::thread::Builder::new().spawn_scoped(scope, spawn).map_err(Failure::Unstartable)?;
        let mut pid = [0; 4];
        let received = ours.read_exact(&mut pid);
        received.map_err(|error| Failure::Unstartable(spawned.recv().ok().and_then(Result::err).unwrap_or(error)))?;
        let root = u32::from_ne_bytes(pid);
        let seized = request(libc::PTRACE_SEIZE as c_long, root, OPTIONS);
        let _ = ours.write_all(&[seized.is_ok().into()]);
        seized.map_err(Failure::Refused)?;
        let mut tracer = Tracer { root: Some(root), tasks: HashMap::from([(root, root)]), early: HashSet::new() };
        let first = tracer.await_exec(root, &spawned).map_err(Failure::Unstartable)?;
        let _ = sink(TraceEvent::Started(TraceMethod::Ptrace, root));
        let rest = std::iter::from_fn(|| WaitStatus::for_task(-1, OWN_TRACEES).ok());
        for waited in first.into_iter().chain(rest) {
            if tracer.handle(&waited, sink).is_break() {
                break;
            }
        }
        Ok(())
    })
}
