//! Changes, problems and tokens.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::{Entry, ProblemKind, ledger};

use crate::api::json::{entry_fields, path_field};

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The kinds of change. A rename is a removal and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// The path is source now, and was not.
    Added,
    /// Its content or mode differs.
    Modified,
    /// It was source, and is not now.
    Removed,
}

impl Op {
    fn between(old: Option<Entry>, new: Option<Entry>) -> Self {
        match (old, new) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ => Self::Modified,
        }
    }
}

/// A net change to one path, by content and mode. A touch or an identical rewrite is none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Relative to the root.
    pub path: PathBuf,
    /// The entry before, unless the path was added.
    pub old: Option<Entry>,
    /// The entry now, unless the path was removed.
    pub new: Option<Entry>,
}

impl Change {
    pub(crate) fn of(ledger::PathChange { path, old, new }: ledger::PathChange) -> Self {
        Self { path: OsString::from_vec(path).into(), old, new }
    }

    /// What kind of change it is.
    pub fn op(&self) -> Op {
        Op::between(self.old, self.new)
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_change(serializer, &self.path, self.old, self.new)
    }
}

pub(crate) fn serialize_change<S: Serializer>(
    serializer: S,
    path: &Path,
    old: Option<Entry>,
    new: Option<Entry>,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("op", &Op::between(old, new))?;
    path_field(&mut map, path)?;
    new.iter().try_for_each(|new| entry_fields(&mut map, new))?;
    old.iter().try_for_each(|old| map.serialize_entry("old", old))?;
    map.end()
}

/// A path that cannot be vouched for. It keeps its last good entries, if it had any: a problem is never a removal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Relative to the root, which is `.`. For a directory, this covers all below it.
    pub path: PathBuf,
    /// What is wrong.
    pub kind: ProblemKind,
    /// The same for a person. It is not part of the JSON form.
    pub detail: String,
}

impl Problem {
    pub(crate) fn of(problem: &treewake_engine::Problem) -> Self {
        Self { path: path_of(&problem.path).to_owned(), kind: problem.kind, detail: problem.detail.clone() }
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        path_field(&mut map, &self.path)?;
        map.serialize_entry("kind", &self.kind)?;
        map.end()
    }
}

/// Names a moment in one root's history. It stays valid across restarts and crashes, and reading never uses it up.
/// Its text is opaque, and has no spaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Token(String);

impl Token {
    /// The text to keep.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn of(token: ledger::Token) -> Self {
        Self(token.to_string())
    }

    /// `None` if no ledger gave it out. A line's end that came with it from a file is no part of it.
    pub(crate) fn parsed(&self) -> Option<ledger::Token> {
        ledger::Token::parse(self.0.trim_start_matches('\u{feff}').trim())
    }
}

impl<T: Into<String>> From<T> for Token {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
