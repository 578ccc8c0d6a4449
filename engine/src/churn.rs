//! Counting excluded events. Three counters for each category are all that is kept of them.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::platform::Hint;

/// Why a path is not source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Category {
    /// A build tool's output directory.
    Build,
    /// Installed packages.
    Dependencies,
    /// A tool's cache.
    Cache,
    /// An editor's backup, swap or lock file.
    Temporary,
    /// A path that an `--exclude` glob matches.
    Generated,
    /// A path that git ignores.
    Ignored,
    /// Another repository, or a submodule that is not checked out.
    Nested,
    /// A version control system's own files, or treewake's.
    Control,
}

impl Category {
    /// Every category.
    pub const ALL: &'static [Self] = &[
        Self::Build,
        Self::Dependencies,
        Self::Cache,
        Self::Temporary,
        Self::Generated,
        Self::Ignored,
        Self::Nested,
        Self::Control,
    ];

    /// Returns the name that JSON uses.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Build => "build",
            Self::Dependencies => "dependencies",
            Self::Cache => "cache",
            Self::Temporary => "temporary",
            Self::Generated => "generated",
            Self::Ignored => "ignored",
            Self::Nested => "nested",
            Self::Control => "control",
        }
    }
}

/// The excluded activity seen in one category.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// How many kernel events there were. The number that one operation gives depends on the backend.
    pub events: u64,
    /// How many names appeared.
    pub created: u64,
    /// How many names went away.
    pub removed: u64,
}

#[derive(Debug, Default)]
struct Row {
    events: AtomicU64,
    created: AtomicU64,
    removed: AtomicU64,
}

/// Live counters that any thread may add to or read. They order nothing else, so every access is relaxed.
#[derive(Debug, Default)]
pub struct Counters([Row; Category::ALL.len()]);

impl Counters {
    /// Counts one excluded event.
    pub fn count(&self, category: Category, hint: Hint) {
        let row = &self.0[category as usize];
        row.events.fetch_add(1, Ordering::Relaxed);
        if hint.contains(Hint::CREATED) {
            row.created.fetch_add(1, Ordering::Relaxed);
        }
        if hint.contains(Hint::REMOVED) {
            row.removed.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Returns one category's counts so far.
    pub fn get(&self, category: Category) -> Counts {
        let row = &self.0[category as usize];
        Counts {
            events: row.events.load(Ordering::Relaxed),
            created: row.created.load(Ordering::Relaxed),
            removed: row.removed.load(Ordering::Relaxed),
        }
    }
}
