//! Listing and explaining the source, under the stored policy unless one is given. Neither makes any state.

use std::os::fd::AsFd;
use std::path::Path;

use treewake_engine::Settings;
use treewake_engine::ledger::LedgerReader;
use treewake_platform::{GitVariables, SystemOptions};

use super::Worktree;
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::explain::{Explanation, explain};
use crate::api::filter::Filter;
use crate::api::manifest::Manifest;
use crate::api::output::Output;
use crate::api::policy::{Policy, StoredPolicy};
use crate::api::scanned::{Holder, Scanned};
use crate::state::{Metadata, StateFolder};
use crate::watch::session::{self, Session};
use crate::wire::ScanDepth;

/// How a manifest is taken.
#[derive(Clone, Debug, Default)]
pub struct ManifestOptions {
    policy: Option<Policy>,
    cold: bool,
    filter: Filter,
    outputs: Vec<Output>,
}

impl ManifestOptions {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what is source, in place of the stored policy.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Reads every file, whatever the helper or the stored state knows of it.
    #[must_use]
    pub fn cold(self, cold: bool) -> Self {
        Self { cold, ..self }
    }

    /// Lists only the files that pass `filter`. The digest and the problems stay those of the whole source.
    #[must_use]
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Excludes the regular file that `output` writes to, so that a list which is written into the root does not list
    /// itself. The digest is that of the other files. A terminal or a pipe changes nothing.
    #[must_use]
    pub fn exclude_output(mut self, output: impl AsFd) -> Self {
        if let Some(output) = Output::of(output.as_fd()) {
            self.outputs.push(output);
        }
        self
    }
}

impl Worktree {
    /// Lists the source with its hashes, from the helper or the stored state where there is any.
    pub fn manifest(&self, options: &ManifestOptions) -> Result<Manifest> {
        self.scan(options).map(Scanned::into_manifest)
    }

    /// Does the work of [`Self::manifest`] without copying the files into a manifest.
    #[doc(hidden)]
    pub fn scan<'a>(&'a self, options: &'a ManifestOptions) -> Result<Scanned<'a>> {
        let ManifestOptions { outputs, filter, .. } = options;
        Ok(Scanned { whole: self.whole_source(options)?, root: self.root.path(), outputs, filter })
    }

    /// Lists the source as a helper sees it, which knows nothing of this caller's output.
    fn whole_source(&self, options: &ManifestOptions) -> Result<Holder> {
        let stored = self.stored_under(options.policy.as_ref(), options.cold)?;
        let (system, settings) = self.set_up(options.policy.as_ref(), stored.as_ref())?;
        let open = || Session::open(&self.root, &system, settings.clone());
        let mut session = None;
        if !options.cold
            && let Some((folder, metadata)) = stored
        {
            // Whatever is wrong with the helper or the state, the tree itself still has the answer.
            if folder.has_helper()?
                && let Ok(manifest) = self.manifest_from_helper(&folder, &metadata)
            {
                return Ok(Holder::Manifest(manifest));
            }
            if folder.root_loss(&metadata)?.is_none() {
                let mut restored = open()?;
                let read = restored.engine.restore(treewake_platform::clock::now(), |restore| {
                    LedgerReader(&folder.store(&metadata)).restore(restore)
                });
                session = read.map_err(Error::engine)?.is_ok().then_some(restored);
            }
        }
        let mut session = session.map_or_else(open, Ok)?;
        session.scan(&*self.on_progress)?;
        Ok(Holder::Session(Box::new(session)))
    }

    fn manifest_from_helper(&self, folder: &StateFolder, metadata: &Metadata) -> Result<Manifest> {
        let mut client = self.helper_client(folder, metadata.clone());
        let ledger_state = client.sync(ScanDepth::Events)?;
        let mut manifest = Manifest::new(ledger_state.head.digest, ledger_state.problems());
        client.read(|reader| {
            reader.manifest(&ledger_state.head, |path, entry, _| {
                manifest.add(path, entry);
                Ok(())
            })
        })?;
        Ok(manifest)
    }

    /// Says why each path is source or not. A relative path starts at the root. One that does not exist is taken for a
    /// file, or for a directory if it ends in a slash.
    pub fn explain(
        &self,
        policy: Option<&Policy>,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Vec<Explanation>> {
        self.explain_with(&ManifestOptions { policy: policy.cloned(), ..ManifestOptions::new() }, paths)
    }

    /// Says why each path is or is not in the manifest that `options` would give. Paths are as for [`Self::explain`].
    pub fn explain_with(
        &self,
        options: &ManifestOptions,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Vec<Explanation>> {
        let policy = options.policy.as_ref();
        explain(&self.root, self.set_up(policy, self.stored_under(policy, true)?.as_ref())?, &options.outputs, paths)
    }

    /// Returns about how many kernel watches observing this root would take. It lists directories, and reads no source
    /// file.
    pub fn watches_needed(&self) -> Result<u64> {
        let (system, settings) = self.set_up(None, self.stored()?.as_ref())?;
        let mut session = Session::open(&self.root, &system, Settings { reads_files: false, ..settings })?;
        session.scan(&*self.on_progress)?;
        Ok((session.engine.statistics().polled_dirs + session.engine.platform().wanted_outside()) as u64)
    }

    /// Returns the root's stored state, if it has any. A user with no home, or with one that may not be read, has none.
    fn stored(&self) -> Result<Option<(StateFolder, Metadata)>> {
        match self.folder() {
            Ok(folder) => Ok(folder.metadata()?.map(|metadata| (folder, metadata))),
            Err(error) if error.kind() == ErrorKind::UnsafeState => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Returns the stored state, unless a policy other than its own is `given`. If a policy is given and the caller
    /// `can_do_without` state, then state that cannot be read counts as none.
    fn stored_under(&self, given: Option<&Policy>, can_do_without: bool) -> Result<Option<(StateFolder, Metadata)>> {
        let stored = if can_do_without && given.is_some() { self.stored().ok().flatten() } else { self.stored()? };
        Ok(stored.filter(|(_, metadata)| given.is_none_or(|given| metadata.policy == StoredPolicy::of(given))))
    }

    /// Returns the options for a scan: those of the stored state if there is any, and otherwise the caller's own.
    fn set_up(
        &self,
        given: Option<&Policy>,
        stored: Option<&(StateFolder, Metadata)>,
    ) -> Result<(SystemOptions, Settings)> {
        let (policy, git) = match stored {
            Some((_, metadata)) => (metadata.policy.policy()?, metadata.git_variables()),
            None => (given.cloned().unwrap_or_default(), GitVariables::default()),
        };
        Ok((SystemOptions { git, ..SystemOptions::default() }, session::settings(policy, self.home().ok().as_ref())))
    }
}
