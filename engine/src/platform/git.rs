//! The `git` program, and the other slow work of loading rules, as jobs that the engine never waits for.

use std::any::Any;
use std::io::{Read, Write};
use std::sync::Arc;

use super::Fault;
use crate::error::Error;

/// What git would take from the caller's environment. Every path is absolute.
#[derive(Clone, Debug, Default)]
pub struct GitEnvironment {
    /// The directory that `~` stands for.
    pub home: Option<Vec<u8>>,
    /// The ignore file that applies when `core.excludesFile` is not set.
    pub default_excludes: Option<Vec<u8>>,
    /// The system's configuration file.
    pub system_config: Option<Vec<u8>>,
    /// The user's configuration files, weakest first.
    pub user_configs: Vec<Vec<u8>>,
    /// The keys and values that the environment sets, which override those of every file.
    pub settings: Vec<(Vec<u8>, Vec<u8>)>,
    /// The directories that the search for a repository does not climb into.
    pub ceilings: Vec<Vec<u8>>,
    /// Whether that search goes on past the top of a filesystem.
    pub crosses_filesystems: bool,
    /// The path by which the caller reached the root, if that leads through a symbolic link.
    pub root_spelling: Option<Vec<u8>>,
    /// The directory where the caller found a repository whose `core.worktree` names the root.
    pub repository_dir: Option<Vec<u8>>,
    /// How characters are composed, on a system whose git honours `core.precomposeUnicode`.
    pub composer: Option<Composer>,
}

/// Combines a character and the one after it into one character, if Unicode has one for the pair.
#[derive(Clone, Copy, Debug)]
pub struct Composer(pub fn(char, char) -> Option<char>);

/// Why git gave no answer.
#[derive(Clone, Debug)]
pub enum GitFault {
    /// Git is not installed.
    Missing,
    /// Git could not be started, for the reason with this error number.
    NotStarted(i32),
    /// Git failed with this message.
    Failed(String),
}

/// Names one job that was started. A platform never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitJobId(pub u64);

/// One run of git.
#[derive(Clone, Debug)]
pub struct GitCommand {
    /// The arguments after the program's name.
    pub arguments: Vec<Vec<u8>>,
    /// Whether the job writes to git's standard input. It writes one short line at a time, and then reads the reply.
    pub takes_input: bool,
}

/// The result of a job, whose type only the code that made the job knows.
pub(crate) type Answer = Result<Arc<dyn Any + Send + Sync>, Error>;

type Work = Box<dyn FnOnce(&mut dyn Write, &mut dyn Read) -> Vec<Answer> + Send>;

/// Work for another thread. It parses git's output as that comes, so the output is never held whole.
pub struct GitJob {
    /// The git to run. A job without one only parses a large file that it already holds.
    pub command: Option<GitCommand>,
    pub(crate) work: Work,
}

impl GitJob {
    /// Does the work, given git's standard input and output. It may return before the output has ended.
    pub fn run(self, input: &mut dyn Write, output: &mut dyn Read) -> GitAnswers {
        GitAnswers((self.work)(input, output))
    }
}

/// What a job worked out. The default is that of a job which never ran.
#[derive(Default)]
pub struct GitAnswers(pub(crate) Vec<Answer>);

/// A job that has ended.
pub struct FinishedGit {
    /// The id that the job was given at its start.
    pub id: GitJobId,
    /// What the job worked out before it ended.
    pub answers: GitAnswers,
    /// How git ended.
    pub status: Result<(), GitFault>,
}

/// Running git. That happens at the start and when git's own files change, never for an event in the source.
pub trait Git {
    /// Returns what git would take from the caller's environment.
    fn git_environment(&self) -> &GitEnvironment;

    /// Resolves every symbolic link and `..` in an absolute path, as git does before it compares paths.
    fn physical_path(&mut self, path: &[u8]) -> Result<Vec<u8>, Fault>;

    /// Returns whether git would count a file as this user's own. A link at the end is not followed.
    fn is_owned_by_user(&mut self, path: &[u8]) -> Result<bool, Fault>;

    /// Starts a job, or queues it if too many are running. Its end also ends the platform's wait.
    fn start_git(&mut self, job: GitJob) -> GitJobId;

    /// Takes a job that has ended, if one has. Jobs end in any order. This must not allocate while no job is under way.
    fn finished_git(&mut self) -> Option<FinishedGit>;

    /// Ends a job and its git without waiting. The job is then never reported as finished.
    fn cancel_git(&mut self, id: GitJobId);

    /// Blocks until a job has ended, unless none is under way. Only a caller that has no loop to keep going uses this.
    fn wait_for_git(&mut self);
}
