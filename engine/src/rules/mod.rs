//! The eight rules that say what is source. The first that matches decides.
//!
//! A directory's [`Scope`] holds all that its children's verdicts depend on. Working out a scope reads files; a verdict
//! reads nothing and allocates nothing, so it can be given at ingress.

mod builtin;
mod explain;
mod ignore;
mod pattern;
mod policy;
mod scope;

use std::collections::BTreeMap;

pub(crate) use self::builtin::BUILD_MANIFESTS;
pub use self::explain::{Explainer, Explanation, RuleSource};
use self::ignore::IgnoreFile;
use self::pattern::{Pattern, Subject, deciding};
pub use self::policy::Policy;
pub(crate) use self::scope::{Markers, Scope};
use crate::churn::Category;
use crate::git::{Index, Repo};
use crate::path::{PathBuffer, below};
use crate::tree::DirId;

/// What a verdict on a directory means for everything below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    #[default]
    Source,
    /// Rule 1.
    Control,
    /// Rule 2.
    Forced,
    /// Rule 3.
    Generated,
    /// Rule 5.
    Nested,
    /// Rule 6.
    Builtin(Category),
    /// Rule 7.
    Ignored,
}

impl Class {
    /// `None` for source.
    pub(crate) fn category(self) -> Option<Category> {
        match self {
            Self::Source | Self::Forced => None,
            Self::Control => Some(Category::Control),
            Self::Generated => Some(Category::Generated),
            Self::Nested => Some(Category::Nested),
            Self::Builtin(category) => Some(category),
            Self::Ignored => Some(Category::Ignored),
        }
    }
}

/// Why a whole tree is excluded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exclusion {
    /// The category of its top.
    pub(crate) category: Category,
    /// Built-in names in it come under their own categories.
    names_matter: bool,
}

impl Exclusion {
    /// The same for a name in that tree.
    pub(crate) fn of_child(self, name: &[u8], is_dir: bool) -> Self {
        let builtin = || if is_dir { builtin::directory(name, false) } else { builtin::file(name) };
        let own = builtin::is_version_control(name).then_some(Category::Control);
        let own = own.or_else(|| self.names_matter.then(builtin).flatten().map(|(category, _)| category));
        own.map_or(self, |category| Self { category, names_matter: false })
    }
}

/// The rule that decided.
#[derive(Clone, Copy)]
enum Verdict<'a> {
    /// The one that decided about an ancestor.
    Inherited(Class),
    VersionControl,
    OwnState,
    ForceInclude(&'a Pattern),
    Exclude(&'a Pattern),
    Tracked,
    Builtin(Category, &'static str),
    /// The pattern may be a negated one.
    IgnoreLine(&'a IgnoreFile, &'a Pattern),
    Default,
}

impl Verdict<'_> {
    fn class(self) -> Class {
        match self {
            Self::Inherited(class) => class,
            Self::VersionControl | Self::OwnState => Class::Control,
            Self::ForceInclude(_) => Class::Forced,
            Self::Exclude(_) => Class::Generated,
            Self::Builtin(category, _) => Class::Builtin(category),
            Self::IgnoreLine(_, pattern) if !pattern.negated => Class::Ignored,
            Self::IgnoreLine(..) | Self::Tracked | Self::Default => Class::Source,
        }
    }
}

pub(crate) struct Rules {
    policy: Policy,
    /// Absolute.
    state_dir: Option<Vec<u8>>,
    /// By the directory that loaded them: the root, and each submodule.
    repos: BTreeMap<DirId, Repo>,
}

impl Rules {
    pub(crate) fn new(policy: Policy, state_dir: Option<Vec<u8>>) -> Self {
        Self { policy, state_dir, repos: BTreeMap::new() }
    }

    pub(crate) fn exclusion(&self, category: Category) -> Exclusion {
        Exclusion { category, names_matter: category == Category::Ignored && self.policy.builtin }
    }

    /// Takes the output of the git processes that have ended. Returns true if a call that gave [`Error::GitPending`]
    /// should be made again.
    ///
    /// [`Error::GitPending`]: crate::Error::GitPending
    pub(crate) fn collect_git_answers(&mut self, _git: &mut impl crate::platform::Git) -> bool {
        false
    }

    /// Starts git for the objects that directories have asked for since the last call. The engine calls this when a
    /// round ends, so that one process serves all the directories of a sweep.
    #[allow(dead_code)]
    pub(crate) fn start_git_batches(&mut self, _git: &mut impl crate::platform::Git) {}

    /// Returns whether entering `dir` again would only give [`Error::GitPending`] again.
    ///
    /// [`Error::GitPending`]: crate::Error::GitPending
    #[allow(dead_code)]
    pub(crate) fn awaits_git(&self, _dir: DirId) -> bool {
        false
    }

    /// Returns about how many pattern matches one verdict under `scope` may take.
    #[allow(dead_code)]
    pub(crate) fn match_cost(&self, scope: &Scope) -> usize {
        self.policy.force_includes.len() + self.policy.excludes.len() + scope.ignores.match_cost()
    }

    pub(crate) fn tracked_files(&self) -> usize {
        self.repos.values().map(|repo| repo.index.tracked.count()).sum()
    }

    /// The category that excludes the file at `path`, a child of the directory with `scope`.
    pub(crate) fn file_exclusion(&self, scope: &Scope, path: &PathBuffer) -> Option<Category> {
        self.judge(scope, path, false, true).class().category()
    }

    /// The standing of the directory at `path`, before its own contents are looked at.
    pub(crate) fn dir_class(&self, scope: &Scope, path: &PathBuffer) -> Class {
        self.judge(scope, path, true, false).class()
    }

    /// The category that keeps us out of a directory. An excluded one is entered on the way to something that is source.
    pub(crate) fn dir_exclusion(&self, scope: &Scope, path: &PathBuffer, class: Class) -> Option<Category> {
        let tracked_below = || {
            let has_files = self.index_of(scope, path).is_some_and(|(index, path)| index.tracked.has_below(path));
            has_files || self.is_submodule(scope, path)
        };
        class.category().filter(|_| match class {
            Class::Control => true,
            Class::Generated => !self.is_forced_below(path),
            _ => !self.is_forced_below(path) && !tracked_below(),
        })
    }

    fn is_forced_below(&self, dir: &PathBuffer) -> bool {
        self.policy.force_includes.iter().any(|pattern| !pattern.negated && pattern.reaches_below(dir.relative()))
    }

    fn is_submodule(&self, scope: &Scope, path: &PathBuffer) -> bool {
        self.index_of(scope, path).is_some_and(|(index, path)| index.tracked.is_submodule(path))
    }

    /// Whether the index has a say about `path`: something there would be excluded if it were not tracked.
    pub(crate) fn depends_on_index(&self, scope: &Scope, path: &PathBuffer) -> bool {
        [false, true].into_iter().any(|is_dir| self.judge(scope, path, is_dir, false).class().category().is_some())
    }

    /// The index in force, and `path` as that spells it.
    fn index_of<'a, 'p>(&'a self, scope: &'a Scope, path: &'p PathBuffer) -> Option<(&'a Index, &'p [u8])> {
        let repo = scope.repo.as_ref()?;
        Some((
            scope.sparse_files.as_ref().unwrap_or(&self.repos.get(&repo.owner)?.index),
            below(path.absolute(), repo.top_len),
        ))
    }

    fn judge<'a>(&'a self, scope: &'a Scope, path: &PathBuffer, is_dir: bool, use_index: bool) -> Verdict<'a> {
        let (name, inherited) = (path.name(), Verdict::Inherited(scope.class));
        let subject = Subject { path: path.relative(), name, is_dir, ignore_case: false };
        let flagged = |patterns| deciding(patterns, subject).filter(|pattern| !pattern.negated);
        if builtin::is_version_control(name) {
            return Verdict::VersionControl;
        }
        if self.state_dir.as_deref() == Some(path.absolute()) {
            return Verdict::OwnState;
        }
        if matches!(scope.class, Class::Control | Class::Forced) {
            return inherited;
        }
        if let Some(pattern) = flagged(&self.policy.force_includes) {
            return Verdict::ForceInclude(pattern);
        }
        if scope.class == Class::Generated {
            return inherited;
        }
        if let Some(pattern) = flagged(&self.policy.excludes) {
            return Verdict::Exclude(pattern);
        }
        if use_index && self.index_of(scope, path).is_some_and(|(index, path)| index.tracked.contains(path)) {
            return Verdict::Tracked;
        }
        if matches!(scope.class, Class::Nested | Class::Builtin(_)) {
            return inherited;
        }
        let builtin = if is_dir { builtin::directory(name, scope.builds_here) } else { builtin::file(name) };
        if let Some((category, rule)) = builtin.filter(|_| self.policy.builtin) {
            return Verdict::Builtin(category, rule);
        }
        if scope.class == Class::Ignored {
            return inherited;
        }
        let line = scope.ignores.deciding(path.absolute(), is_dir, scope.ignore_case());
        line.map_or(Verdict::Default, |(file, pattern)| Verdict::IgnoreLine(file, pattern))
    }
}
