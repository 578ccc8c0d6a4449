//! The events of a commit observer, and their JSON form.

use std::path::PathBuf;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::Digest;

use crate::api::json::{Sequence, path_field};

/// An event of a [`CommitObserver`](crate::CommitObserver).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitEvent {
    /// The watches are in place, and every commit from here on will be reported.
    #[non_exhaustive]
    Armed {
        /// The number of kernel watches that are held.
        watches: usize,
        /// The files, as they were given.
        paths: Vec<PathBuf>,
    },
    /// A file was closed after writing, or renamed or linked into place. Commits in quick succession may merge.
    #[non_exhaustive]
    Committed {
        /// The file's path, as it was given.
        path: PathBuf,
        /// The file's size in bytes when it was read.
        size: u64,
        /// The BLAKE3 of the bytes that were read.
        hash: Digest,
    },
}

impl Serialize for CommitEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Armed { watches, paths } => {
                map.serialize_entry("type", "armed")?;
                map.serialize_entry("watches", watches)?;
                map.serialize_entry("paths", &Sequence(|| paths.iter().map(|path| path.to_string_lossy())))?;
            }
            Self::Committed { path, size, hash } => {
                map.serialize_entry("type", "committed")?;
                path_field(&mut map, path)?;
                map.serialize_entry("size", size)?;
                map.serialize_entry("hash", hash)?;
            }
        }
        map.end()
    }
}
