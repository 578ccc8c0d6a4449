//! Saying why a path is source or not, with the very verdicts that a scan gives.

use std::collections::BTreeMap;

use super::scope::kind_at;
use super::{Class, Markers, Policy, Rules, Scope, Verdict};
use crate::churn::Category;
use crate::entry::Mode;
use crate::error::Error;
use crate::inputs::Tracer;
use crate::path::{PathBuffer, file_name, parent};
use crate::platform::{Fault, Kind, Place, Platform};
use crate::time::Now;
use crate::tree::DirId;

/// What decided about a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleSource {
    /// Rule 1: the name is a version control system's own.
    VersionControl,
    /// Rule 1: the path is a repository's git directory, under another name.
    GitDirectory,
    /// Rule 1: the path is treewake's state.
    OwnState,
    /// Rule 2: this `--force-include` glob matches.
    ForceInclude(Vec<u8>),
    /// Rule 3: this `--exclude` glob matches.
    Exclude(Vec<u8>),
    /// Rule 4: the path is in git's index.
    Tracked,
    /// Rule 5: the directory is another repository or worktree.
    NestedRepository,
    /// The directory is a submodule that is not checked out.
    EmptySubmodule,
    /// Rule 6: the path has this built-in name.
    Builtin(&'static str),
    /// Rule 7: a line of an ignore file matches. A negated line makes the path source.
    IgnoreLine {
        /// The ignore file's absolute path.
        file: Vec<u8>,
        /// The line's number, counted from one.
        line: u32,
        /// The line's text.
        pattern: Vec<u8>,
    },
    /// Git ignores the root itself.
    IgnoredRoot,
    /// Rule 8: no other rule applies.
    Default,
    /// The path is a FIFO, a socket or a device.
    SpecialFile,
    /// The path lies beyond a symbolic link or a file.
    NotADirectory,
}

/// Why a path is source or not.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// Whether the path is source or, if nothing is there, would be.
    pub source: bool,
    /// The path's category, if a rule excludes it.
    pub category: Option<Category>,
    /// The rule that decided.
    pub rule: RuleSource,
    /// The path that the rule matched: this one or an ancestor, relative to the root.
    pub matched: Vec<u8>,
    /// Whether anything exists at the path.
    pub exists: bool,
}

impl Explanation {
    fn new(class: Class, rule: RuleSource, matched: &PathBuffer) -> Self {
        let category = class.category();
        Self { source: category.is_none(), category, rule, matched: matched.relative().to_vec(), exists: true }
    }

    fn never_source(rule: RuleSource, matched: &PathBuffer) -> Self {
        Self { source: false, ..Self::new(Class::Source, rule, matched) }
    }

    /// Explains a verdict, or returns `None` if an ancestor's explanation holds.
    fn of(verdict: Verdict<'_>, path: &PathBuffer) -> Option<Self> {
        let rule = match verdict {
            Verdict::Inherited(_) => return None,
            Verdict::VersionControl => RuleSource::VersionControl,
            Verdict::GitDirectory => RuleSource::GitDirectory,
            Verdict::OwnState => RuleSource::OwnState,
            Verdict::ForceInclude(pattern) => RuleSource::ForceInclude(pattern.text.to_vec()),
            Verdict::Exclude(pattern) => RuleSource::Exclude(pattern.text.to_vec()),
            Verdict::Tracked => RuleSource::Tracked,
            Verdict::Builtin(_, name) => RuleSource::Builtin(name),
            Verdict::IgnoreLine(file, pattern) => {
                RuleSource::IgnoreLine { file: file.path.to_vec(), line: pattern.line, pattern: pattern.text.to_vec() }
            }
            Verdict::Default => RuleSource::Default,
        };
        Some(Self::new(verdict.class(), rule, path))
    }
}

/// A directory whose rules have been read.
#[derive(Clone)]
struct Visited {
    scope: Scope,
    why: Explanation,
    /// Whether a directory is there, and is reached through no link. If not, it counts as empty.
    is_on_disk: bool,
}

/// Explains paths under one root. It reads each directory's rules once.
pub struct Explainer<P> {
    platform: P,
    rules: Rules,
    path: PathBuffer,
    visited: BTreeMap<Vec<u8>, Visited>,
}

impl<P: Platform> Explainer<P> {
    /// Creates an explainer. `root` and `state_dir` are absolute. The platform should be one that does not watch.
    pub fn new(platform: P, root: &[u8], policy: Policy, state_dir: Option<Vec<u8>>) -> Self {
        Self { platform, rules: Rules::new(policy, state_dir), path: PathBuffer::new(root), visited: BTreeMap::new() }
    }

    /// Makes the files of rules at these paths from the root count as having the given contents, or as absent.
    #[must_use]
    pub fn assuming(mut self, files: impl IntoIterator<Item = (Vec<u8>, Option<Vec<u8>>)>) -> Self {
        self.rules.assumed.extend(files);
        self
    }

    /// Returns the category that would exclude a file at `path` from the root, if one were made there. Whatever stands
    /// in the place of that file, or of a directory above it, is disregarded.
    pub fn file_exclusion(&mut self, path: &[u8]) -> Result<Option<Category>, Error> {
        self.path.reset(0);
        let mut dir = self.visit(None)?;
        for name in parent(path).into_iter().flat_map(|dirs| dirs.split(|&byte| byte == b'/')) {
            self.path.push(name);
            dir = self.visit(Some(dir))?;
        }
        self.path.push(file_name(path));
        Ok(self.rules.file_exclusion(&dir.scope, &self.path))
    }

    /// Explains the path with these components. If nothing is there, `expect_dir` says what to assume.
    pub fn explain(&mut self, components: &[&[u8]], expect_dir: bool) -> Result<Explanation, Error> {
        self.path.reset(0);
        let mut dir = self.visit(None)?;
        let mut exists = true;
        for (index, name) in components.iter().enumerate() {
            let is_last = index + 1 == components.len();
            self.path.push(name);
            let kind = match self.platform.stat(Place::Inside(self.path.relative())) {
                Ok(stat) => Some(stat.kind),
                Err(Fault::Absent) => None,
                Err(fault) => return Err(Error::unreadable(self.path.absolute(), fault)),
            };
            exists = kind.is_some();
            match kind {
                Some(Kind::File(_) | Kind::Other) if !is_last => {
                    return Ok(Explanation::never_source(RuleSource::NotADirectory, &self.path));
                }
                Some(Kind::Other) => return Ok(Explanation::never_source(RuleSource::SpecialFile, &self.path)),
                Some(Kind::Directory) => dir = self.visit(Some(dir))?,
                None if !is_last || expect_dir => dir = self.visit(Some(dir))?,
                Some(Kind::File(_)) | None => {
                    let verdict = self.rules.judge(&dir.scope, &self.path, false, true);
                    dir.why = Explanation::of(verdict, &self.path).unwrap_or(dir.why);
                }
            }
        }
        Ok(Explanation { exists, ..dir.why })
    }

    /// Returns whether the index in force has a submodule at the path with these components.
    pub fn is_submodule(&mut self, components: &[&[u8]]) -> Result<bool, Error> {
        self.path.reset(0);
        let mut dir = self.visit(None)?;
        let Some((last, parents)) = components.split_last() else { return Ok(false) };
        for name in parents {
            self.path.push(name);
            dir = self.visit(Some(dir))?;
        }
        self.path.push(last);
        Ok(self.rules.is_submodule(&dir.scope, &self.path))
    }

    /// Works out the scope of the directory at the current path. Having no loop to keep going, this waits for git.
    fn enter(&mut self, id: DirId, parent: Option<&Scope>, is_on_disk: bool) -> Result<Scope, Error> {
        loop {
            let markers = Markers::probe_with(&mut self.path, |path| match self.rules.assumed.get(path) {
                Some(content) => Ok(content.as_ref().map(|_| Kind::File(Mode::File))),
                None if is_on_disk => kind_at(&mut self.platform, path),
                None => Ok(None),
            })?;
            let tracer = &mut Tracer::new(&mut self.platform, Now::default());
            match self.rules.enter(tracer, id, &mut self.path, parent, markers) {
                Err(Error::GitPending) => {}
                entered => return Ok(entered?.scope),
            }
            self.rules.start_git_batches(&mut self.platform);
            while self.rules.awaits_git(id) {
                self.platform.wait_for_git();
                self.rules.collect_git_answers(&mut self.platform);
            }
        }
    }

    /// Enters the directory at the current path, unless it has been entered before.
    fn visit(&mut self, parent: Option<Visited>) -> Result<Visited, Error> {
        if let Some(visited) = self.visited.get(self.path.relative()) {
            return Ok(visited.clone());
        }
        let id = DirId(self.visited.len() as u32);
        let is_on_disk = match &parent {
            None => true,
            Some(parent) if parent.is_on_disk => {
                let kind = kind_at(&mut self.platform, self.path.relative());
                kind.map_err(|fault| Error::unreadable(self.path.absolute(), fault))? == Some(Kind::Directory)
            }
            Some(_) => false,
        };
        let scope = self.enter(id, parent.as_ref().map(|dir| &dir.scope), is_on_disk)?;
        let path = &self.path;
        let by_contents = |rule| Explanation::new(scope.class, rule, path);
        let why = match parent {
            None if scope.class == Class::Ignored => by_contents(RuleSource::IgnoredRoot),
            None => by_contents(RuleSource::Default),
            Some(parent) if scope.class == scope.inherited => {
                Explanation::of(self.rules.judge(&parent.scope, path, true, false), path).unwrap_or(parent.why)
            }
            Some(parent) => by_contents(match (self.rules.is_submodule(&parent.scope, path), scope.class) {
                (true, Class::Nested) => RuleSource::EmptySubmodule,
                (true, _) => RuleSource::Tracked,
                (false, _) => RuleSource::NestedRepository,
            }),
        };
        let visited = Visited { scope, why, is_on_disk };
        self.visited.insert(path.relative().to_vec(), visited.clone());
        Ok(visited)
    }
}
