//! The few git settings that bear on what is source.
//!
//! Git is the authority, since only it knows its system file and its include conditions. The files are also read here,
//! so that git is asked again only when a setting that matters changed, and so that a plain repository works without
//! it.

use std::io::Read;
use std::sync::Arc;

use super::Layout;
use super::config_text::{Setting, is_true, parse};
use super::format::Format;
use super::questions::{Asker, key_of};
use crate::entry::Digest;
use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen, unless_denied};
use crate::limits::MAX_RULE_FILE;
use crate::path::{join, parent};
use crate::platform::{Composer, Fault, Fingerprint, GitEnvironment, Place, Platform};

/// Each answer from git can name more files, which have to be watched before it is asked again. This bounds the rounds.
const MAX_INCLUDE_ROUNDS: usize = 4;
/// The most includes that are followed without git, which ends a cycle of them.
pub(super) const MAX_INCLUDES: usize = 64;

pub(super) const EXCLUDES_FILE: &[u8] = b"core.excludesfile";
pub(super) const SAFE_DIRECTORY: &[u8] = b"safe.directory";
const IGNORE_CASE: &[u8] = b"core.ignorecase";
const PRECOMPOSE: &[u8] = b"core.precomposeunicode";

/// The settings in force in one worktree.
pub(crate) struct Config {
    pub(crate) ignore_case: bool,
    /// How names are composed before git compares them, if they are.
    pub(crate) composer: Option<Composer>,
    /// The absolute path of the user's ignore file.
    pub(crate) excludes_file: Option<Vec<u8>>,
    /// The ignore file that applies while `excludes_file` is missing, if that is marked as optional.
    pub(crate) fallback_excludes_file: Option<Vec<u8>>,
    /// The number of bytes in an object id.
    pub(super) id_len: usize,
    /// The files that bear on the settings, besides the system's, the user's and the repository's own.
    extra_files: Vec<Vec<u8>>,
    /// A digest of the settings that matter in all those files. Git is asked again when it changes.
    digest: Digest,
}

impl Config {
    /// Loads the settings, unless nothing that matters has changed since `previous`.
    pub(super) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        asker: &mut Asker<'_>,
        layout: &Layout,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Error> {
        let environment = tracer.platform.git_environment().clone();
        let mut usual = ConfigFile::read_global(tracer, &environment)?;
        let own_path = join(&layout.common_dir, b"config");
        let own_file = ConfigFile::read(tracer, &own_path, WatchWhen::Always)?;
        let format = Format::of(&own_file.settings, layout);
        usual.push(own_file);

        let mut extra_files = match previous {
            Some(previous) => previous.extra_files.clone(),
            None => Vec::from_iter(format.worktree_config.clone()),
        };
        let mut rounds = 0;
        loop {
            let extra = extra_files.iter().map(|path| ConfigFile::read(tracer, path, WatchWhen::Always));
            let extra = extra.collect::<Result<Vec<_>, _>>()?;
            let files = || usual.iter().chain(&extra);
            let digest = digest_of(files());
            if let Some(previous) = previous.filter(|previous| previous.digest == digest) {
                return Ok(Arc::clone(previous));
            }
            // With the fingerprints, a setting that was changed and changed back while git ran makes its answer stale.
            let fingerprints = files().flat_map(|file| file.fingerprint.map_or(0, |seen| seen.0.get()).to_le_bytes());
            let state = [digest.as_bytes(), &fingerprints.collect::<Vec<_>>()[..]].concat();
            let list: [&[u8]; _] = [b"config", b"--list", b"--show-origin", b"-z"];
            // Whether an included file applies is git's to say, so without git none may hold anything that matters.
            let can_do_without_git = extra.iter().all(|file| !file.needs_git(&format));
            let mut config = match ask(tracer, asker, layout, &own_path, &list, &state) {
                Ok(output) => Self::interpret(&files_in(&output, layout), &format, &environment, digest),
                Err(error)
                    if can_do_without_git && (!layout.is_trusted || matches!(error, Error::GitMissing { .. })) =>
                {
                    Self::interpret(files().chain([&ConfigFile::of(&environment)]), &format, &environment, digest)
                }
                Err(error) => return Err(error),
            };
            // Git may spell the repository's own file in another way, such as without the `..` that leads us there.
            let mut inode_of =
                |path: &[u8]| tracer.platform.stat(Place::Outside(path)).ok().map(|stat| (stat.device, stat.inode));
            let own_inode = inode_of(&own_path);
            config.extra_files.retain(|path| {
                usual.iter().all(|file| file.path != *path) && (own_inode.is_none() || inode_of(path) != own_inode)
            });
            rounds += 1;
            if config.extra_files == extra_files || rounds == MAX_INCLUDE_ROUNDS {
                if let Some(path) = &config.excludes_file {
                    config.excludes_file = Some(expand_path(tracer, asker, layout, &own_path, path)?);
                }
                return Ok(Arc::new(config));
            }
            extra_files = config.extra_files;
        }
    }

    /// Applies the settings of `files` in order.
    fn interpret<'a>(
        files: impl IntoIterator<Item = &'a ConfigFile>,
        format: &Format,
        environment: &GitEnvironment,
        digest: Digest,
    ) -> Self {
        let mut config = Self {
            ignore_case: false,
            composer: None,
            excludes_file: environment.default_excludes.clone(),
            fallback_excludes_file: None,
            id_len: format.id_len,
            extra_files: Vec::from_iter(format.worktree_config.clone()),
            digest,
        };
        for file in files {
            if !file.path.is_empty() {
                config.extra_files.push(file.path.clone());
            }
            for (key, value) in &file.settings {
                match (&key[..], value.as_deref()) {
                    (EXCLUDES_FILE, path) => {
                        let optional = path.and_then(|path| path.strip_prefix(b":(optional)"));
                        let path = optional.or(path).filter(|path| !path.is_empty());
                        config.excludes_file = path.map(|path| with_home(path, environment));
                        config.fallback_excludes_file = optional.and(environment.default_excludes.clone());
                    }
                    (IGNORE_CASE, value) => config.ignore_case = is_true(value),
                    (PRECOMPOSE, value) => config.composer = if is_true(value) { environment.composer } else { None },
                    (key, Some(path)) if is_include(key) => {
                        config.extra_files.push(file.included_path(path, environment));
                        if key.starts_with(b"includeif.onbranch:") {
                            config.extra_files.push(format.branch_file.clone());
                        }
                    }
                    _ => {}
                }
            }
        }
        config.extra_files.sort();
        config.extra_files.dedup();
        config
    }
}

/// One configuration file, or the settings that the environment gives, which have an empty path.
pub(super) struct ConfigFile {
    pub(super) path: Vec<u8>,
    pub(super) settings: Vec<Setting>,
    fingerprint: Option<Fingerprint>,
}

impl ConfigFile {
    /// Watches and reads a file. One that is missing or may not be read has no settings.
    pub(super) fn read_all(
        tracer: &mut Tracer<'_, impl Platform>,
        path: &[u8],
        when: WatchWhen,
    ) -> Result<Self, Error> {
        let stat = unless_denied(tracer.look(path, when))?;
        let mut settings = Vec::new();
        if stat.is_some()
            && let Some(text) = unless_denied(tracer.read_untraced(Place::Outside(path), path))?
        {
            // A file that is not understood becomes one setting without a key, so that any change to it matters.
            settings = parse(&text).unwrap_or_else(|| vec![(Vec::new(), Some(text))]);
        }
        Ok(Self { path: path.to_vec(), settings, fingerprint: stat.map(|stat| stat.fingerprint) })
    }

    /// Watches and reads a file, and keeps only the settings that matter.
    pub(super) fn read(tracer: &mut Tracer<'_, impl Platform>, path: &[u8], when: WatchWhen) -> Result<Self, Error> {
        let mut file = Self::read_all(tracer, path, when)?;
        file.settings.retain(|(key, _)| matters(key));
        Ok(file)
    }

    /// Reads the system's file and the user's, weakest first.
    pub(super) fn read_global(
        tracer: &mut Tracer<'_, impl Platform>,
        environment: &GitEnvironment,
    ) -> Result<Vec<Self>, Error> {
        let mut files = Vec::new();
        if let Some(path) = &environment.system_config {
            files.push(Self::read(tracer, path, WatchWhen::WhilePresent)?);
        }
        for path in &environment.user_configs {
            files.push(Self::read(tracer, path, WatchWhen::Always)?);
        }
        Ok(files)
    }

    /// Returns the settings that the environment gives.
    pub(super) fn of(environment: &GitEnvironment) -> Self {
        let settings = environment.settings.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        Self { path: Vec::new(), settings: settings.collect(), fingerprint: None }
    }

    /// Returns the absolute path of the file that an include in this one names.
    pub(super) fn included_path(&self, named: &[u8], environment: &GitEnvironment) -> Vec<u8> {
        join(parent(&self.path).unwrap_or_default(), &with_home(named, environment))
    }

    /// Returns whether this extra file has a setting that matters, although only git can say whether the file applies.
    fn needs_git(&self, format: &Format) -> bool {
        format.worktree_config.as_ref() != Some(&self.path) && self.settings.iter().any(|(key, _)| decides_source(key))
    }
}

/// Returns whether a setting bears on what is source, directly or through what it includes or allows. The key's first
/// and last parts must be in lower case.
pub fn is_relevant_git_setting(key: &[u8]) -> bool {
    decides_source(key) || is_include(key) || key == SAFE_DIRECTORY
}

fn decides_source(key: &[u8]) -> bool {
    [EXCLUDES_FILE, IGNORE_CASE, PRECOMPOSE].contains(&key)
}

pub(super) fn is_include(key: &[u8]) -> bool {
    key == b"include.path" || (key.starts_with(b"includeif.") && key.ends_with(b".path"))
}

/// Returns whether a change to a setting is a reason to ask git again. Remotes' addresses are, because an include can
/// depend on them. Branches, which agents add all day, are not.
fn matters(key: &[u8]) -> bool {
    let is_address = key.starts_with(b"remote.") && key.ends_with(b".url");
    key.is_empty() || is_relevant_git_setting(key) || key.starts_with(b"extensions.") || is_address
}

/// Replaces a leading `~/` with the user's home.
pub(super) fn with_home(path: &[u8], environment: &GitEnvironment) -> Vec<u8> {
    match (path.strip_prefix(b"~/"), &environment.home) {
        (Some(rest), Some(home)) => [home, &b"/"[..], rest].concat(),
        _ => path.to_vec(),
    }
}

/// Makes a path from the configuration absolute. Git is asked about another user's home, and about its own prefix.
fn expand_path(
    tracer: &mut Tracer<'_, impl Platform>,
    asker: &mut Asker<'_>,
    layout: &Layout,
    subject: &[u8],
    path: &[u8],
) -> Result<Vec<u8>, Error> {
    if !path.starts_with(b"~") && !path.starts_with(b"%(prefix)/") {
        return Ok(join(&layout.top, path));
    }
    let setting = [b"treewake.path=", path].concat();
    let get: [&[u8]; _] = [b"-c", &setting, b"config", b"--type=path", b"-z", b"--get", b"treewake.path"];
    let output = ask(tracer, asker, layout, subject, &get, b"")?;
    Ok(join(&layout.top, output.strip_suffix(b"\0").unwrap_or(&output)))
}

/// Returns git's whole output for `arguments`. `state` stands for the files that the output depends on.
fn ask(
    tracer: &mut Tracer<'_, impl Platform>,
    asker: &mut Asker<'_>,
    layout: &Layout,
    subject: &[u8],
    arguments: &[&[u8]],
    state: &[u8],
) -> Result<Arc<Vec<u8>>, Error> {
    let command = layout.command(subject, arguments)?;
    let key = key_of(&[b"config", &command.arguments.join(&0), state]);
    let path = subject.to_vec();
    asker.run(tracer, key, subject, command, move |output| {
        let mut text = Vec::new();
        let read = output.take(MAX_RULE_FILE + 1).read_to_end(&mut text);
        if read.map_err(|error| Error::unreadable(&path, Fault::from(&error)))? as u64 > MAX_RULE_FILE {
            return Err(Error::rule_file_too_large(&path));
        }
        Ok(text)
    })
}

fn digest_of<'a>(files: impl IntoIterator<Item = &'a ConfigFile>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher.update(&file.path).update(b"\0");
        for (key, value) in &file.settings {
            hasher.update(key).update(b"\n").update(value.as_deref().unwrap_or(b"true")).update(b"\0");
        }
    }
    Digest::from_bytes(hasher.finalize().into())
}

/// Parses the `ORIGIN NUL KEY [LF VALUE] NUL` records of `git config --list`, each as a file of one setting.
fn files_in(output: &[u8], layout: &Layout) -> Vec<ConfigFile> {
    let mut files = Vec::new();
    let mut fields = output.split(|&byte| byte == 0);
    while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
        let mut parts = setting.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
        let path = origin.strip_prefix(b"file:").map(|path| join(&layout.top, path)).unwrap_or_default();
        let settings = vec![(parts.next().unwrap_or_default(), parts.next())];
        files.push(ConfigFile { path, settings, fingerprint: None });
    }
    files
}
