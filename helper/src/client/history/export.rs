//! Writes a point's source into another directory.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use treewake_engine::Digest;
use treewake_history::{Disk, Export};

use super::checkpoint::ProgressReporter;
use super::path_buf;
use super::resolve::Revision;
use crate::Filter;
use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::json::serialize_paths;
use crate::client::Worktree;
use crate::client::ledger::retry;
use crate::state::StateFolder;

/// The outcome of [`Worktree::export`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The digest of the point's whole source, whatever the filter.
    pub digest: Digest,
    /// The number of files that were written.
    pub files: u64,
    /// The files and directories that were not kept, or are damaged.
    #[serde(serialize_with = "serialize_paths")]
    pub missing: Vec<PathBuf>,
}

impl Worktree {
    /// Writes the source of the POINT `at` into a new or empty directory. This needs neither a helper nor the root.
    pub fn export(&self, at: &str, to: &Path, filter: &Filter) -> Result<Exported> {
        let folder = self.folder()?;
        let points = self.points(&folder)?;
        let revision = points.resolve(at)?;
        let store = points.store.as_ref().ok_or_else(|| points.unknown(at))?;
        let (files, digest) = match &revision {
            Revision::Stored(point) => (Vec::new(), point.digest),
            Revision::Token(_) => retry(|| points.files_at(&revision))?,
        };
        let mut missing: Vec<_> = points.gaps(&revision)?.into_iter().map(|gap| gap.path).collect();
        missing.retain(|path| filter.matches_bytes(path));

        let mut export = Export::new(store, open_destination(&folder, to)?);
        let mut reporter = ProgressReporter::new(self, 0);
        let mut wants = |path: &[u8], export: &Export<'_>| {
            reporter.report(export.files, export.bytes);
            filter.matches_bytes(path)
        };
        if matches!(revision, Revision::Stored(_)) {
            points.worded(export.add_tree(digest, &mut wants))?;
        }
        for file in files {
            if let Some(entry) = file.new
                && wants(&file.path, &export)
            {
                points.worded(export.add_file(&file.path, &entry))?;
            }
        }
        missing.append(&mut export.missing);
        missing.sort_unstable();
        missing.dedup();
        Ok(Exported { digest, files: export.files, missing: missing.into_iter().map(path_buf).collect() })
    }
}

/// Makes the directory if need be, and refuses one that holds anything.
fn open_destination(folder: &StateFolder, path: &Path) -> Result<Disk> {
    if path.as_os_str().is_empty() {
        return Err(Error::new(ErrorKind::Usage, "the directory to export to is empty text; name a new or empty one"));
    }
    let is_empty = match std::fs::create_dir_all(path).and_then(|()| std::fs::read_dir(path)) {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        Err(error) => return Err(folder.history_error(treewake_history::Error::File(path.into(), error))),
    };
    if !is_empty {
        let message = format!("{} is not an empty directory; name a new or empty one", shown(path));
        return Err(Error::new(ErrorKind::Conflict, message).with_path(path).with_paths(vec![path.into()]));
    }
    Disk::open(path).map_err(|error| folder.history_error(error))
}
