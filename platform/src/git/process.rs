//! One run of git, from its start until its whole process group has ended. All of this happens on the job's thread.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use treewake_engine::Printable;
use treewake_engine::platform::{GitAnswers, GitCommand, GitFault, GitJob};

use super::environment::GitVariables;
use super::lifeline::Lifeline;
use super::program;
use crate::clock;

/// Git is given up on after this long without anything on its standard output.
const MAX_SILENCE: Duration = Duration::from_secs(20);
/// The longest sleep between two checks for cancellation. Killing git usually ends the sleep at once, by closing its
/// pipes.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// The first sleep while waiting for git to exit, which it does moments after closing its pipes.
const MIN_SLEEP: Duration = Duration::from_micros(50);
/// The number of bytes that are kept from the end of git's standard error.
const MAX_STDERR: usize = 1024;

/// Lets another thread end a job's git.
#[derive(Default)]
pub(super) struct Canceller {
    is_cancelled: AtomicBool,
    /// Git's process group. It is taken out before git is reaped, after which its number could mean another group.
    group: Mutex<Option<Pid>>,
}

impl Canceller {
    /// Kills git's process group, now or as soon as it exists.
    pub(super) fn cancel(&self) {
        // The lock orders this against the start of git, so the flag needs no ordering of its own.
        self.is_cancelled.store(true, Ordering::Relaxed);
        if let Some(group) = *self.group() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    fn group(&self) -> MutexGuard<'_, Option<Pid>> {
        self.group.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs a job to its end, and returns what it worked out and how its git ended.
pub(super) fn run(
    mut job: GitJob,
    variables: &GitVariables,
    canceller: &Canceller,
) -> (GitAnswers, Result<(), GitFault>) {
    let Some(command) = job.command.take() else { return (job.run(&mut io::sink(), &mut io::empty()), Ok(())) };
    // The lifeline takes descriptors, and a process that is short of them is better off without it than without git.
    let started = Running::start(&command, variables, canceller, true).or_else(|error| match error.raw_os_error() {
        Some(libc::EMFILE) => Running::start(&command, variables, canceller, false),
        _ => Err(error),
    });
    match started {
        Ok((mut git, mut input)) => {
            let answers = job.run(&mut input, &mut git);
            drop(input);
            (answers, git.finish())
        }
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            (GitAnswers::default(), Err(GitFault::Missing))
        }
        Err(error) => (GitAnswers::default(), Err(not_started(&error))),
    }
}

fn not_started(error: &io::Error) -> GitFault {
    GitFault::NotStarted(error.raw_os_error().unwrap_or_default())
}

/// Git's standard input, if it has one. The read end is kept too, so that a write cannot raise SIGPIPE in this process.
struct Input(Option<(PipeReader, PipeWriter)>);

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A git that has been started. Reading it gives its standard output, and dropping it kills its group and reaps it.
struct Running<'a> {
    child: Child,
    canceller: &'a Canceller,
    /// Each of the two pipes is closed at its end.
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
    /// The end of what git has written to its standard error.
    message: Vec<u8>,
    /// Why reading was given up, if it was.
    fault: Option<GitFault>,
    _lifeline: Option<Lifeline>,
}

impl<'a> Running<'a> {
    fn start(
        git: &GitCommand,
        variables: &GitVariables,
        canceller: &'a Canceller,
        has_lifeline: bool,
    ) -> io::Result<(Self, Input)> {
        let mut command = program::command(&git.arguments, variables)?;
        // Git gets a group of its own, so that a Ctrl-C meant for us does not make it fail.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut input = Input(None);
        if git.takes_input {
            let (reader, writer) = io::pipe()?;
            // A git that answers without reading must give an error rather than block this thread.
            rustix::io::ioctl_fionbio(&writer, true)?;
            command.stdin(reader.try_clone()?);
            input = Input(Some((reader, writer)));
        }
        let lifeline = if has_lifeline { Some(Lifeline::attach(&mut command)?) } else { None };
        let mut child = command.spawn()?;
        *canceller.group() = Some(Pid::from_child(&child));
        let stdout = child.stdout.take().map(OwnedFd::from);
        let stderr = child.stderr.take().map(OwnedFd::from);
        Ok((Self { child, canceller, stdout, stderr, message: Vec::new(), fault: None, _lifeline: lifeline }, input))
    }

    /// Sleeps until a pipe is ready or `sleep` has passed, and takes what there is on standard error. Returns whether
    /// standard output is ready. It fails once the job is cancelled or `deadline` has passed.
    fn poll(&mut self, sleep: Duration, deadline: Duration) -> Result<bool, GitFault> {
        if self.canceller.is_cancelled() {
            return Err(GitFault::Failed("it was cancelled".into()));
        }
        if clock::elapsed() >= deadline {
            return Err(GitFault::Failed(format!("it gave no answer in {} seconds", MAX_SILENCE.as_secs())));
        }
        let mut fds: Vec<_> = self.stdout.iter().chain(&self.stderr).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        match poll(&mut fds, clock::timeout(Some(clock::elapsed() + sleep)).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(not_started(&errno.into())),
        }
        let is_ready = |fd: Option<&PollFd<'_>>| fd.is_some_and(|fd| !fd.revents().is_empty());
        let has_output = self.stdout.is_some() && is_ready(fds.first());
        if let Some(stderr) = &self.stderr
            && is_ready(fds.last())
        {
            // This is as much as a pipe holds, so one read after git's exit takes its last words.
            let mut buffer = vec![0; 64 << 10];
            match rustix::io::retry_on_intr(|| rustix::io::read(stderr, &mut buffer[..])) {
                Ok(0) | Err(_) => self.stderr = None,
                Ok(count) => self.message.extend_from_slice(&buffer[..count]),
            }
            self.message.drain(..self.message.len().saturating_sub(MAX_STDERR));
        }
        Ok(has_output)
    }

    fn read_output(&mut self, buffer: &mut [u8]) -> Result<usize, GitFault> {
        let deadline = clock::elapsed() + MAX_SILENCE;
        while self.stdout.is_some() && !self.poll(MAX_SLEEP, deadline)? {}
        let Some(stdout) = &self.stdout else { return Ok(0) };
        let read = rustix::io::retry_on_intr(|| rustix::io::read(stdout, &mut *buffer));
        let count = read.map_err(|errno| not_started(&errno.into()))?;
        if count == 0 {
            self.stdout = None;
        }
        Ok(count)
    }

    /// Waits for git to exit, once the job has read all that it wants, and says how that went.
    fn finish(mut self) -> Result<(), GitFault> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        // A job stops before the end only if it has found fault with the output, and then its own error says so.
        if self.read_output(&mut [0])? > 0 {
            return Ok(());
        }
        let deadline = clock::elapsed() + MAX_SILENCE;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let mut sleep = MIN_SLEEP;
        let exit = loop {
            match waitid(WaitId::Pid(Pid::from_child(&self.child)), options) {
                Ok(Some(exit)) => break Some(exit),
                Ok(None) | Err(Errno::INTR) => _ = self.poll(sleep, deadline)?,
                // Where SIGCHLD is ignored, the kernel has reaped git and there is no status to be had.
                Err(_) => {
                    *self.canceller.group() = None;
                    break None;
                }
            }
            sleep = MAX_SLEEP.min(sleep * 2);
        };
        self.poll(Duration::ZERO, Duration::MAX)?;
        if exit.map_or(self.message.is_empty(), |exit| exit.exit_status() == Some(0)) {
            return Ok(());
        }
        let last_line = self.message.trim_ascii().rsplit(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
        Err(GitFault::Failed(Printable(last_line.unwrap_or(b"it failed without a message")).to_string()))
    }
}

impl Read for Running<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fault.is_none() && !buffer.is_empty() {
            match self.read_output(buffer) {
                Ok(count) => return Ok(count),
                Err(fault) => self.fault = Some(fault),
            }
        }
        if self.fault.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(0) }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let group = self.canceller.group().take();
        if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
            // Git itself is killed too in case it has left its group, since the wait would then never end.
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
