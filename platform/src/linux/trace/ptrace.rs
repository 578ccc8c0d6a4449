//! Following a tree with ptrace. Its tasks stop only at forks, execs and signals, and go on as they would have.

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

use super::{Failure, Waited};
use crate::os::procfs;
use crate::process::inspect::name_of;
use crate::process::trace::{Doubt, Means, Sink, Step};

const OPTIONS: c_int =
    libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
/// Only this thread's tracees, so that the rest of the program keeps its children.
const OWN_TRACEES: c_int = libc::__WALL | libc::__WNOTHREAD;

/// For the requests whose data is a number. They fail when the task has been killed meanwhile, which a wait then tells.
fn request(request: c_long, task: u32, data: c_int) -> io::Result<()> {
    // SAFETY: these requests take no address, and read and write no memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(task), 0 as c_long, c_long::from(data)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The other task that an event is about.
fn event_task(task: u32) -> Option<u32> {
    let (request, mut message) = (libc::PTRACE_GETEVENTMSG as c_long, 0 as c_ulong);
    // SAFETY: this request writes one `unsigned long`, which `message` is.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(task), 0 as c_long, &raw mut message) };
    (result == 0).then_some(message as u32)
}

/// The event does not tell, since it goes by the signal that a task ends with.
fn leads_process(task: u32) -> bool {
    // SAFETY: the call takes only numbers, and signal zero is none.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, c_long::from(task), c_long::from(task), 0 as c_long) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// The kernel does not give a traced program the privileges of its setuid or setgid bit.
fn was_denied_privileges(pid: u32) -> bool {
    let Ok(program) = std::fs::metadata(format!("/proc/{pid}/exe")) else { return false };
    let lacks = |bit, key, id: u32| {
        program.mode() & bit != 0 && procfs::status_numbers(pid, key).get(1).is_some_and(|&has| has != id.into())
    };
    lacks(libc::S_ISUID, "Uid", program.uid()) || lacks(libc::S_ISGID, "Gid", program.gid())
}

struct Tracer {
    /// The command's own process, until it has ended.
    root: Option<u32>,
    /// Each live task's process.
    tasks: HashMap<u32, u32>,
    /// Tasks that showed up before their parents told of them.
    early: HashSet<u32>,
}

impl Tracer {
    fn adopt(&mut self, task: u32, creator: Option<u32>) -> Step {
        let is_process = leads_process(task);
        let look_up = |key| procfs::status_numbers(task, key).first().map_or(0, |&pid| pid as u32);
        let creator = creator.unwrap_or_else(|| look_up(if is_process { "PPid" } else { "Tgid" }));
        self.tasks.insert(task, if is_process { task } else { creator });
        if is_process { Step::Forked { parent: creator, child: task } } else { Step::Threaded }
    }

    fn handle(&mut self, waited: &Waited, sink: Sink<'_>) -> ControlFlow<()> {
        let (task, signal, event) = (waited.task, libc::WSTOPSIG(waited.status), waited.status >> 16);
        if !libc::WIFSTOPPED(waited.status) {
            // A leader's end is told after that of its last thread.
            if self.tasks.remove(&task) == Some(task) {
                sink(Step::Ended(task))?;
            }
            let finished = self.root.take_if(|root| *root == task).map(|_| Step::Finished(waited.ending()));
            return finished.into_iter().try_for_each(sink);
        }
        let mut steps = arrayvec::ArrayVec::<Step, 3>::new();
        if !self.tasks.contains_key(&task) {
            self.early.insert(task);
            steps.push(self.adopt(task, None));
        }
        let (mut how, mut pass_on) = (libc::PTRACE_CONT, 0);
        match event {
            0 => pass_on = signal,
            // Job control: it stays stopped, and a SIGCONT reaches it.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                how = libc::PTRACE_LISTEN;
                steps.extend((self.root == Some(task)).then_some(Step::Stopped));
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                let new = event_task(task).filter(|new| !self.early.remove(new));
                steps.extend(new.map(|new| self.adopt(new, self.tasks.get(&task).copied())));
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that execs takes its leader's id, and its own goes without a word.
                event_task(task).filter(|&former| former != task).and_then(|former| self.tasks.remove(&former));
                let name = std::fs::read(format!("/proc/{task}/comm")).unwrap_or_default();
                steps.push(Step::Executed(task, name_of(name.strip_suffix(b"\n").unwrap_or(b"?"))));
                steps.extend(was_denied_privileges(task).then_some(Step::Doubt(Doubt::Unprivileged(task))));
            }
            _ => {}
        }
        let _ = request(how as c_long, task, pass_on);
        steps.into_iter().try_for_each(sink)
    }

    /// Lets the command reach its first exec. If it ends before that, whoever spawned it must be the one to reap it.
    fn await_exec(&mut self, task: u32, spawned: &Receiver<io::Result<()>>) -> io::Result<Option<Waited>> {
        let root = Pid::from_raw(task as i32).ok_or(Errno::SRCH)?;
        let peek = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        let outcome = || spawned.recv().map_err(io::Error::other)?;
        while retry_on_intr(|| waitid(WaitId::Pid(root), peek))
            .is_ok_and(|seen| seen.is_some_and(|seen| seen.trapped()))
        {
            let waited = Waited::for_task(task as i32, OWN_TRACEES)?;
            if waited.status >> 16 == libc::PTRACE_EVENT_EXEC || !libc::WIFSTOPPED(waited.status) {
                return outcome().map(|()| Some(waited));
            }
            let _ = self.handle(&waited, &|_| ControlFlow::Continue(()));
        }
        outcome().map(|()| None)
    }
}

/// In the child, before its exec: says who it is, and waits to hear that it is traced.
fn await_tracer(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut is_traced = [0];
    rustix::io::write(socket, &rustix::process::getpid().as_raw_nonzero().get().to_ne_bytes())?;
    retry_on_intr(|| rustix::io::read(socket, &mut is_traced))?;
    if is_traced == [1] { Ok(()) } else { Err(Errno::CANCELED.into()) }
}

pub(super) fn follow(command: &mut Command, sink: Sink<'_>) -> Result<(), Failure> {
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().map_err(Failure::Unstartable)?;
    let (our_fd, their_fd) = (ours.as_raw_fd(), theirs.as_raw_fd());
    let before_exec = move || {
        // SAFETY: this is the child's own copy, which nothing there uses. Without it, the tracer's death ends the wait.
        unsafe { rustix::io::close(our_fd) };
        // SAFETY: the spawning thread keeps it open until the spawn has returned, and the command is not used again.
        await_tracer(unsafe { BorrowedFd::borrow_raw(their_fd) })
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(before_exec) };
    std::thread::scope(|scope| {
        let ((sender, spawned), (_alive, over)) = (channel(), channel::<()>());
        // A spawn blocks until the exec. The thread then stays, or a child that asked to die with its parent would.
        let spawn = move || {
            let _ = sender.send(command.spawn().map(drop));
            drop(theirs);
            over.recv()
        };
        std::thread::Builder::new().spawn_scoped(scope, spawn).map_err(Failure::Unstartable)?;
        let mut pid = [0; 4];
        let heard = ours.read_exact(&mut pid);
        heard.map_err(|error| Failure::Unstartable(spawned.recv().ok().and_then(Result::err).unwrap_or(error)))?;
        let root = u32::from_ne_bytes(pid);
        let seized = request(libc::PTRACE_SEIZE as c_long, root, OPTIONS);
        let _ = ours.write_all(&[seized.is_ok().into()]);
        seized.map_err(Failure::Refused)?;
        let mut tracer = Tracer { root: Some(root), tasks: HashMap::from([(root, root)]), early: HashSet::new() };
        let first = tracer.await_exec(root, &spawned).map_err(Failure::Unstartable)?;
        let _ = sink(Step::Began(Means::Ptrace, root));
        let rest = std::iter::from_fn(|| Waited::for_task(-1, OWN_TRACEES).ok());
        let _ = first.into_iter().chain(rest).try_for_each(|waited| tracer.handle(&waited, sink));
        Ok(())
    })
}
