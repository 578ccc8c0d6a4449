//! The paths whose entries cannot be vouched for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::sweep::Reach;
use crate::error::Error;
use crate::limits::MAX_PATH;
use crate::platform::{Fault, Platform};
use crate::tree::{DirId, FileId};

/// Why a path's entries cannot be vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// It could not be read.
    Unreadable,
    /// It kept changing while it was read.
    Unstable,
    /// Its path is longer than the system takes.
    TooLong,
}

impl ProblemKind {
    /// The name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Unstable => "unstable",
            Self::TooLong => "too_long",
        }
    }
}

/// A path that keeps its last good entries, if it had any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// Relative to the root, which is `.`.
    pub path: Vec<u8>,
    /// What is wrong.
    pub kind: ProblemKind,
    /// The same for a person.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    File(FileId),
    Dir(DirId),
    /// The rules that a directory loads.
    Rules(DirId),
}

#[derive(PartialEq)]
struct Record {
    kind: ProblemKind,
    detail: String,
    /// No event may come when it is mended.
    needs_retry: bool,
}

#[derive(Default)]
pub(super) struct Problems {
    records: BTreeMap<Subject, Record>,
    touched: bool,
    published: Vec<Problem>,
    are_news: bool,
}

impl Problems {
    fn set(&mut self, subject: Subject, kind: ProblemKind, detail: String, needs_retry: bool) {
        self.records.insert(subject, Record { kind, detail, needs_retry });
        self.touched = true;
    }

    pub(super) fn set_fault(&mut self, subject: Subject, fault: Fault) {
        match fault {
            Fault::TooLong => self.set(subject, ProblemKind::TooLong, format!("over {MAX_PATH} bytes"), false),
            _ => self.set(subject, ProblemKind::Unreadable, fault.to_string(), matches!(fault, Fault::Transient(_))),
        }
    }

    pub(super) fn set_error(&mut self, subject: Subject, error: &Error) {
        self.set(subject, ProblemKind::Unreadable, error.to_string(), matches!(error, Error::Unreadable { .. }));
    }

    pub(super) fn set_unstable(&mut self, subject: Subject) {
        if self.records.get(&subject).is_none_or(|record| record.kind != ProblemKind::Unstable) {
            self.set(subject, ProblemKind::Unstable, "it keeps changing while it is read".into(), false);
        }
    }

    pub(super) fn clear(&mut self, subject: Subject) {
        self.touched |= self.records.remove(&subject).is_some();
    }

    pub(super) fn has(&self, subject: Subject) -> bool {
        self.records.contains_key(&subject)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn need_retry(&self) -> bool {
        self.records.values().any(|record| record.needs_retry)
    }

    pub(super) fn published(&self) -> &[Problem] {
        &self.published
    }

    pub(super) fn are_news(&self) -> bool {
        self.are_news
    }

    pub(super) fn renumber(&mut self, moves: &BTreeMap<FileId, FileId>) {
        let renumbered = |(subject, record)| match subject {
            Subject::File(file) => (Subject::File(moves[&file]), record),
            _ => (subject, record),
        };
        self.records = std::mem::take(&mut self.records).into_iter().map(renumbered).collect();
    }
}

impl<P: Platform> Engine<P> {
    /// Queues another try at what is unreadable: all of it, or only where no event would tell of a mending.
    pub(super) fn retry_problems(&mut self, all: bool) {
        let is_due = |record: &Record| record.kind == ProblemKind::Unreadable && (all || record.needs_retry);
        let due = self.problems.records.iter().filter(|(_, record)| is_due(record)).map(|(&subject, _)| subject);
        for subject in due.collect::<Vec<_>>() {
            match subject {
                Subject::File(file) => self.sweep.files.push_back(file),
                Subject::Dir(dir) => self.visit(dir, Reach::Deep),
                // The parent's rules may have changed while these could not be worked out.
                Subject::Rules(dir) => self.visit(dir, Reach::Shallow),
            }
        }
    }

    pub(super) fn publish_problems(&mut self) {
        self.problems.are_news = false;
        if !std::mem::take(&mut self.problems.touched) {
            return;
        }
        let mut problems = Vec::with_capacity(self.problems.records.len());
        for (&subject, record) in &self.problems.records {
            let path = match subject {
                Subject::File(file) => self.paths.file(&self.tree, file),
                Subject::Dir(dir) | Subject::Rules(dir) => self.paths.dir(&self.tree, dir),
            };
            let path = if path.is_root() { b"." } else { path.relative() };
            problems.push(Problem { path: path.to_vec(), kind: record.kind, detail: record.detail.clone() });
        }
        problems.sort_unstable();
        problems.dedup_by(|a, b| a.path == b.path && a.kind == b.kind);
        let key = |problem: &Problem| (problem.path.clone(), problem.kind);
        self.problems.are_news = !problems.iter().map(key).eq(self.problems.published.iter().map(key));
        self.problems.published = problems;
    }
}
