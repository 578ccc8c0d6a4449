//! The questions that loading rules puts to git, and their answers.
//!
//! Loading never waits. Where it needs an answer that is not there, it starts a job and gives [`Error::GitPending`].
//! Once the job has ended, the load starts over from the beginning, and this time finds the answer.
//!
//! A question is known by a *key*, which is a digest of what is asked and of the state of every file that the answer
//! depends on. A load that starts over reads those files again, so if one has changed it comes up with another key, and
//! the stale answer is never found.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use super::objects::{self, Object};
use crate::entry::Digest;
use crate::error::Error;
use crate::inputs::Tracer;
use crate::path::Printable;
use crate::platform::{Answer, Fault, FinishedGit, Git, GitCommand, GitFault, GitJob, GitJobId, Platform};
use crate::time::Now;
use crate::tree::DirId;

/// A load gives up once this many answers in a row were stale, if that has also gone on for [`MAX_STALE_TIME`].
const MIN_STALE_ANSWERS: u32 = 3;
const MAX_STALE_TIME: Duration = Duration::from_secs(2);
/// A load gives up after this many stale answers however little time they took.
const MAX_STALE_ANSWERS: u32 = 100;

/// Returns the key of the question that these fields describe.
pub(crate) fn key_of(fields: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for field in fields {
        hasher.update(&field.len().to_le_bytes()).update(field);
    }
    Digest::from_bytes(hasher.finalize().into())
}

/// One question of one directory.
struct Question {
    dir: DirId,
    key: Digest,
    /// The file that the question is about, which errors name.
    subject: Vec<u8>,
}

/// An answer that has come in.
struct Stored {
    key: Digest,
    answer: Answer,
    /// Whether any load has found it. One that the next load does not find was stale.
    was_used: bool,
    /// Whether it outlives the current load, because the next would otherwise have to work it out again.
    is_kept: bool,
}

/// One directory's load, from its first question until it gives a result.
#[derive(Default)]
struct Load {
    answers: Vec<Stored>,
    /// The key of the question that has not been answered yet. A directory has one at a time.
    open: Option<Digest>,
    /// The job that serves the open question alone.
    job: Option<GitJobId>,
    stale_answers: u32,
    first_stale_at: Duration,
}

impl Load {
    /// Drops a stale answer, and returns whether there have been too many to ask again.
    fn gives_up(&mut self, now: Now) -> bool {
        if self.answers.pop_if(|stored| !stored.was_used).is_none() {
            return false;
        }
        if self.stale_answers == 0 {
            self.first_stale_at = now.elapsed;
        }
        self.stale_answers = self.stale_answers.saturating_add(1);
        let has_taken_long = now.elapsed.saturating_sub(self.first_stale_at) >= MAX_STALE_TIME;
        self.stale_answers >= if has_taken_long { MIN_STALE_ANSWERS } else { MAX_STALE_ANSWERS }
    }
}

/// The objects that one git is to read from one repository.
struct Batch {
    command: GitCommand,
    requests: Vec<(Question, Object)>,
}

enum Running {
    Single(Question),
    Batch(Batch),
}

/// All questions under one root. It holds no job while no directory waits.
#[derive(Default)]
pub(crate) struct Questions {
    loads: BTreeMap<DirId, Load>,
    running: BTreeMap<GitJobId, Running>,
    /// The batches that have not been started, keyed by their commands' arguments, which name the repository.
    gathering: BTreeMap<Vec<Vec<u8>>, Batch>,
    /// The jobs that nobody waits for any more, which are cancelled at the next chance.
    abandoned: Vec<GitJobId>,
}

impl Questions {
    /// Begins, or begins again, the load of one directory's rules.
    pub(crate) fn begin(&mut self, dir: DirId) -> Asker<'_> {
        if let Some(load) = self.loads.get_mut(&dir) {
            for stored in &mut load.answers {
                stored.is_kept = false;
            }
        }
        Asker { questions: self, dir }
    }

    /// Ends a load that gave `error`, or succeeded. Unless it is to start over, its answers are dropped.
    pub(crate) fn end(&mut self, dir: DirId, error: Option<&Error>) {
        if matches!(error, Some(Error::GitPending | Error::RulesUnstable { .. })) {
            return;
        }
        let Some(mut load) = self.loads.remove(&dir) else { return };
        self.abandoned.extend(load.job);
        load.answers.retain(|stored| stored.is_kept);
        if !load.answers.is_empty() {
            self.loads.insert(dir, Load { answers: load.answers, ..Load::default() });
        }
    }

    /// Drops all that a directory has asked.
    pub(crate) fn forget(&mut self, dir: DirId) {
        if let Some(Load { job: Some(job), .. }) = self.loads.remove(&dir) {
            self.abandoned.push(job);
        }
    }

    /// Returns whether a directory has a question that has not been answered yet.
    pub(crate) fn is_open(&self, dir: DirId) -> bool {
        self.loads.get(&dir).is_some_and(|load| load.open.is_some())
    }

    /// Starts one git for each repository from which objects have been requested.
    pub(crate) fn start_batches(&mut self, git: &mut impl Git) {
        while let Some((_, batch)) = self.gathering.pop_first() {
            self.start_batch(git, batch);
        }
    }

    fn start_batch(&mut self, git: &mut impl Git, mut batch: Batch) {
        batch.requests.retain(|(question, _)| self.awaiting(question).is_some());
        if !batch.requests.is_empty() {
            let wanted = batch.requests.iter().map(|(question, object)| (question.subject.clone(), object.clone()));
            let id = git.start_git(objects::job(batch.command.clone(), wanted.collect()));
            self.running.insert(id, Running::Batch(batch));
        }
    }

    /// Stores the answers of the jobs that have ended, and returns whether there were any.
    pub(crate) fn collect(&mut self, git: &mut impl Git) -> bool {
        while let Some(id) = self.abandoned.pop() {
            self.running.remove(&id);
            git.cancel_git(id);
        }
        let mut any = false;
        while let Some(FinishedGit { id, answers, status }) = git.finished_git() {
            any = true;
            let mut answers = answers.0;
            match self.running.remove(&id) {
                Some(Running::Single(question)) => {
                    let answer = match (answers.pop(), &status) {
                        (Some(answer), Ok(())) => answer,
                        _ => Err(failure(&question.subject, &status)),
                    };
                    self.store(&question, answer);
                }
                Some(Running::Batch(batch)) => self.finish_batch(git, batch, answers, &status),
                None => {}
            }
        }
        any
    }

    /// Stores a batch's answers. Each object is read whole or not at all, so those before a failure stand.
    fn finish_batch(&mut self, git: &mut impl Git, batch: Batch, answers: Vec<Answer>, status: &Result<(), GitFault>) {
        let mut requests = batch.requests.into_iter();
        for (answer, (question, _)) in answers.into_iter().zip(&mut requests) {
            self.store(&question, answer);
        }
        // Before 2.45, git dies at the first object that a partial clone lacks, which says nothing about the others.
        if let Err(GitFault::Failed(message)) = status
            && message.contains("promisor")
            && let Some((question, object)) = requests.next()
        {
            self.store(&question, Err(objects::not_fetched(&question.subject, message, object.id())));
            return self.start_batch(git, Batch { command: batch.command, requests: requests.collect() });
        }
        for (question, _) in requests {
            self.store(&question, Err(failure(&question.subject, status)));
        }
    }

    /// Returns the load that waits for this very question, if one still does.
    fn awaiting(&mut self, question: &Question) -> Option<&mut Load> {
        self.loads.get_mut(&question.dir).filter(|load| load.open == Some(question.key))
    }

    fn store(&mut self, question: &Question, answer: Answer) {
        if let Some(load) = self.awaiting(question) {
            load.open = None;
            load.job = None;
            load.answers.push(Stored { key: question.key, answer, was_used: false, is_kept: false });
        }
    }
}

/// Returns the error for a question about `subject` that git ended without answering.
fn failure(subject: &[u8], status: &Result<(), GitFault>) -> Error {
    match status {
        Ok(()) => git_failed(subject, "its answer was cut short or garbled"),
        Err(GitFault::Missing) => Error::GitMissing { what: Printable(subject).to_string() },
        Err(GitFault::NotStarted(code)) => Error::unreadable(subject, Fault::Transient(*code)),
        Err(GitFault::Failed(message)) => git_failed(subject, message),
    }
}

pub(super) fn git_failed(subject: &[u8], message: &str) -> Error {
    Error::GitFailed { what: Printable(subject).to_string(), message: message.into() }
}

/// Asks questions on behalf of one directory. Each method gives [`Error::GitPending`] until the answer is in.
pub(crate) struct Asker<'a> {
    questions: &'a mut Questions,
    dir: DirId,
}

impl Asker<'_> {
    /// Runs git, and has `parse` read its output on another thread.
    pub(super) fn run<T: Any + Send + Sync>(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        key: Digest,
        subject: &[u8],
        command: GitCommand,
        parse: impl FnOnce(&mut dyn Read) -> Result<T, Error> + Send + 'static,
    ) -> Result<Arc<T>, Error> {
        match self.find(key, subject, tracer.now)? {
            Some(answer) => Ok(answer),
            None => Err(self.start(tracer.platform, key, subject, Some(command), parse)),
        }
    }

    /// Does slow work that needs no git on another thread. If its input will not hold still, the work is done here.
    pub(crate) fn compute<T: Any + Send + Sync>(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        key: Digest,
        subject: &[u8],
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<Arc<T>, Error> {
        match self.find(key, subject, tracer.now) {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err(self.start(tracer.platform, key, subject, None, |_| work())),
            Err(Error::RulesUnstable { .. }) => work().map(Arc::new),
            Err(error) => Err(error),
        }
    }

    /// Keeps the answer under `key` for this directory's next load.
    pub(crate) fn keep(&mut self, key: Digest) {
        if let Some(stored) = self.load().answers.iter_mut().find(|stored| stored.key == key) {
            stored.is_kept = true;
        }
    }

    /// Reads an object, together with all the others that are requested before the next batch starts.
    pub(super) fn read_object<T: Any + Send + Sync>(
        &mut self,
        now: Now,
        subject: &[u8],
        command: GitCommand,
        object: Object,
    ) -> Result<Arc<T>, Error> {
        let key = key_of(&[b"object", subject, object.id()]);
        if let Some(answer) = self.find(key, subject, now)? {
            return Ok(answer);
        }
        self.load().open = Some(key);
        let batch = self.questions.gathering.entry(command.arguments.clone());
        let batch = batch.or_insert_with(|| Batch { command, requests: Vec::new() });
        batch.requests.push((Question { dir: self.dir, key, subject: subject.to_vec() }, object));
        Err(Error::GitPending)
    }

    fn load(&mut self) -> &mut Load {
        self.questions.loads.entry(self.dir).or_default()
    }

    /// Returns the answer under `key`, or `None` if the question is to be asked now.
    fn find<T: Any + Send + Sync>(&mut self, key: Digest, subject: &[u8], now: Now) -> Result<Option<Arc<T>>, Error> {
        let load = self.load();
        if let Some(stored) = load.answers.iter_mut().find(|stored| stored.key == key) {
            stored.was_used = true;
            return Ok(Some(stored.answer.clone()?.downcast().expect("a key names one kind of question")));
        }
        // A job whose question has gone stale is left to end, so that a burst of edits costs one more git, not one
        // each.
        if load.open.is_some() {
            return Err(Error::GitPending);
        }
        if load.gives_up(now) {
            return Err(Error::RulesUnstable { path: Printable(subject).to_string() });
        }
        Ok(None)
    }

    /// Starts a job for one question, and returns [`Error::GitPending`].
    fn start<T: Any + Send + Sync>(
        &mut self,
        git: &mut impl Git,
        key: Digest,
        subject: &[u8],
        command: Option<GitCommand>,
        parse: impl FnOnce(&mut dyn Read) -> Result<T, Error> + Send + 'static,
    ) -> Error {
        let work = |_: &mut dyn io::Write, output: &mut dyn Read| vec![parse(output).map(|value| Arc::new(value) as _)];
        let id = git.start_git(GitJob { command, work: Box::new(work) });
        self.questions.running.insert(id, Running::Single(Question { dir: self.dir, key, subject: subject.to_vec() }));
        let load = self.load();
        load.open = Some(key);
        load.job = Some(id);
        Error::GitPending
    }
}
