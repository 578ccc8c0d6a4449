//! The few git settings that bear on what is source.
//!
//! Git is the authority, since only it knows its system file and its include conditions. The files are also read here,
//! so that git is asked again only when a setting that matters changed, and so that a plain repository works without it.

use std::sync::Arc;

use super::config_text::{Setting, is_true, parse};
use super::format::Format;
use super::{Layout, ask};
use crate::entry::Digest;
use crate::error::Error;
use crate::inputs::{Tracer, WatchWhen, unless_denied};
use crate::path::{join, parent};
use crate::platform::{GitEnvironment, Place, Platform};

/// Each question to git can name more files, which then have to be watched before it is asked again.
const MAX_INCLUDE_ROUNDS: usize = 4;
const EXCLUDES_FILE: &[u8] = b"core.excludesfile";
const IGNORE_CASE: &[u8] = b"core.ignorecase";

pub(crate) struct Config {
    pub(crate) ignore_case: bool,
    /// Absolute.
    pub(crate) excludes_file: Option<Vec<u8>>,
    /// The one that applies while that is missing, if that is optional.
    pub(crate) fallback_excludes_file: Option<Vec<u8>>,
    /// The bytes in an object id.
    pub(super) id_len: usize,
    /// Files that bear on the settings, besides the usual ones.
    extra_files: Vec<Vec<u8>>,
    /// Stands for all that matters in all the files.
    digest: Digest,
}

/// The settings that matter in one file.
struct Source {
    path: Vec<u8>,
    settings: Vec<Setting>,
}

impl Config {
    pub(super) fn load(
        tracer: &mut Tracer<'_, impl Platform>,
        layout: &Layout,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Error> {
        let environment = tracer.platform.git_environment().clone();
        let own_file = join(&layout.common_dir, b"config");
        let usual = environment.system_config.iter().map(|path| (path, WatchWhen::WhilePresent));
        let usual =
            usual.chain(environment.user_configs.iter().chain([&own_file]).map(|path| (path, WatchWhen::Always)));
        let usual = usual.map(|(path, when)| read(tracer, path, when)).collect::<Result<Vec<_>, _>>()?;

        let format = Format::of(usual.last().map_or(&[], |own| &own.settings), layout);
        let mut extra_files = previous.map(|previous| previous.extra_files.clone()).unwrap_or_default();
        let mut questions = 0;
        loop {
            let extra = extra_files.iter().map(|path| read(tracer, path, WatchWhen::Always));
            let extra = extra.collect::<Result<Vec<_>, _>>()?;
            let digest = digest_of(usual.iter().chain(&extra));
            if let Some(previous) = previous.filter(|previous| previous.digest == digest) {
                return Ok(Arc::clone(previous));
            }
            let mut output = Vec::new();
            let list: [&[u8]; _] = [b"config", b"--list", b"--show-origin", b"-z"];
            let asked = ask(tracer.platform, layout, &own_file, &list, &mut |piece| output.extend_from_slice(piece));
            let answered;
            let sources: Vec<_> = match asked {
                Ok(()) => {
                    answered = sources_in(&output, layout);
                    answered.iter().collect()
                }
                // Whether an included file applies is git's to say, so it may not hold anything that matters.
                Err(Error::GitMissing { .. }) if extra.iter().all(|file| !file.needs_git(&format)) => {
                    usual.iter().chain(&extra).collect()
                }
                Err(error) => return Err(error),
            };
            let mut config = Self::interpret(&sources, &format, &environment, digest);
            // Git spells the file that linked worktrees share without the `..` that leads us there.
            let mut inode_of =
                |path: &[u8]| tracer.platform.stat(Place::Outside(path)).ok().map(|stat| (stat.device, stat.inode));
            let own_inode = inode_of(&own_file);
            config.extra_files.retain(|path| {
                usual.iter().all(|source| source.path != *path) && (own_inode.is_none() || inode_of(path) != own_inode)
            });
            questions += 1;
            if config.extra_files == extra_files || questions == MAX_INCLUDE_ROUNDS {
                config.expand_excludes_file(tracer.platform, layout, &own_file)?;
                return Ok(Arc::new(config));
            }
            extra_files = config.extra_files;
        }
    }

    fn interpret(sources: &[&Source], format: &Format, environment: &GitEnvironment, digest: Digest) -> Self {
        let with_home = |path: &[u8]| match (path.strip_prefix(b"~/"), &environment.home) {
            (Some(rest), Some(home)) => [home, &b"/"[..], rest].concat(),
            _ => path.to_vec(),
        };
        let mut config = Self {
            ignore_case: false,
            excludes_file: environment.default_excludes.clone(),
            fallback_excludes_file: None,
            id_len: format.id_len,
            extra_files: Vec::from_iter(format.worktree_config.clone()),
            digest,
        };
        for source in sources {
            config.extra_files.extend((!source.path.is_empty()).then(|| source.path.clone()));
            for (key, value) in &source.settings {
                match (&key[..], value.as_deref()) {
                    (EXCLUDES_FILE, path) => {
                        let optional = path.and_then(|path| path.strip_prefix(b":(optional)"));
                        config.excludes_file = optional.or(path).filter(|path| !path.is_empty()).map(with_home);
                        config.fallback_excludes_file = optional.and(environment.default_excludes.clone());
                    }
                    (IGNORE_CASE, value) => config.ignore_case = is_true(value),
                    (key, Some(path)) if is_include(key) => {
                        config.extra_files.push(join(parent(&source.path).unwrap_or_default(), &with_home(path)));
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

    fn expand_excludes_file(
        &mut self,
        platform: &mut impl Platform,
        layout: &Layout,
        what: &[u8],
    ) -> Result<(), Error> {
        let Some(path) = &mut self.excludes_file else { return Ok(()) };
        // Another user's home, or git's own prefix.
        if path.starts_with(b"~") || path.starts_with(b"%(prefix)/") {
            let setting = [b"treewake.path=", &std::mem::take(path)[..]].concat();
            let get: [&[u8]; _] = [b"-c", &setting, b"config", b"--type=path", b"-z", b"--get", b"treewake.path"];
            ask(platform, layout, what, &get, &mut |piece| path.extend(piece.iter().filter(|&&byte| byte != 0)))?;
        }
        *path = join(&layout.top, path);
        Ok(())
    }
}

impl Source {
    fn needs_git(&self, format: &Format) -> bool {
        let decides = |(key, _): &Setting| key == EXCLUDES_FILE || key == IGNORE_CASE;
        format.worktree_config.as_ref() != Some(&self.path) && self.settings.iter().any(decides)
    }
}

fn is_include(key: &[u8]) -> bool {
    key == b"include.path" || (key.starts_with(b"includeif.") && key.ends_with(b".path"))
}

/// Remotes' addresses count because an include can depend on them. Branches, which agents add all day, do not.
fn matters(key: &[u8]) -> bool {
    let is_address = key.starts_with(b"remote.") && key.ends_with(b".url");
    [EXCLUDES_FILE, IGNORE_CASE].contains(&key) || key.starts_with(b"extensions.") || is_include(key) || is_address
}

fn read(tracer: &mut Tracer<'_, impl Platform>, path: &[u8], when: WatchWhen) -> Result<Source, Error> {
    let text = unless_denied(tracer.read(path, when))?.unwrap_or_default();
    let settings = match parse(&text) {
        Some(settings) => settings.into_iter().filter(|(key, _)| matters(key)).collect(),
        // Any change to a file that is not understood is a reason to ask.
        None => vec![(Vec::new(), Some(text))],
    };
    Ok(Source { path: path.to_vec(), settings })
}

fn digest_of<'a>(sources: impl Iterator<Item = &'a Source>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for source in sources {
        hasher.update(&source.path).update(b"\0");
        for (key, value) in &source.settings {
            hasher.update(key).update(b"\n").update(value.as_deref().unwrap_or(b"true")).update(b"\0");
        }
    }
    Digest::from_bytes(hasher.finalize().into())
}

/// Reads `ORIGIN NUL KEY [LF VALUE] NUL` records.
fn sources_in(output: &[u8], layout: &Layout) -> Vec<Source> {
    let mut fields = output.split(|&byte| byte == 0);
    let records = std::iter::from_fn(|| fields.next().zip(fields.next()));
    let source = |(origin, setting): (&[u8], &[u8])| {
        let mut parts = setting.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
        let path = origin.strip_prefix(b"file:").map(|path| join(&layout.top, path)).unwrap_or_default();
        Source { path, settings: vec![(parts.next().unwrap_or_default(), parts.next())] }
    };
    records.map(source).collect()
}
