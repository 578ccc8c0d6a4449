//! The source as one call has found it, before it is copied into a manifest.

use std::io;
use std::path::Path;

use crate::api::filter::Filter;
use crate::api::manifest::{File, Manifest};
use crate::api::output::Output;
use crate::api::records::{Problem, path_of};
use crate::watch::session::Session;

/// What holds the whole source.
pub(crate) enum Holder {
    /// A session whose scan has ended.
    Session(Box<Session>),
    /// A helper's answer.
    Manifest(Manifest),
}

/// The files and problems of a [`Manifest`], which can be printed without the time and the memory for a copy.
pub struct Scanned<'a> {
    pub(crate) whole: Holder,
    pub(crate) root: &'a Path,
    pub(crate) outputs: &'a [Output],
    pub(crate) filter: &'a Filter,
}

impl Scanned<'_> {
    fn is_output(&self, path: &Path) -> bool {
        self.outputs.iter().any(|output| output.is_in(self.root, path))
    }

    /// Copies the files, and works out their digest if the caller's output was among them.
    pub fn into_manifest(self) -> Manifest {
        let mut manifest = match self.whole {
            Holder::Session(session) => Manifest::of(&session),
            Holder::Manifest(manifest) => manifest,
        };
        if !self.outputs.is_empty() {
            manifest = manifest.without(self.root, self.outputs);
        }
        manifest.narrowed(self.filter)
    }

    /// Returns what [`Manifest::problems`] would.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = match &self.whole {
            Holder::Session(session) => session.problems(),
            Holder::Manifest(manifest) => manifest.problems().to_vec(),
        };
        problems.retain(|problem| !self.is_output(&problem.path));
        problems
    }

    /// Returns whether [`Manifest::files`] would give none.
    pub fn is_empty(&self) -> bool {
        // The error only stops the walk at the first file.
        self.try_for_each_file(&mut |_| Err(io::ErrorKind::Other.into())).is_ok()
    }

    /// Calls `visit` with each file that [`Manifest::files`] would give, until it fails.
    pub fn try_for_each_file(&self, visit: &mut dyn FnMut(File<'_>) -> io::Result<()>) -> io::Result<()> {
        let is_listed = |path: &Path| (self.filter.is_empty() || self.filter.matches(path)) && !self.is_output(path);
        let mut visit = |file: File<'_>| if is_listed(file.path) { visit(file) } else { Ok(()) };
        match &self.whole {
            Holder::Session(session) => {
                session.engine.tree().walk(|path, entry, _| visit(File { path: path_of(path), entry }))
            }
            Holder::Manifest(manifest) => manifest.files().try_for_each(visit),
        }
    }
}
