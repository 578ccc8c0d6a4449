//! The eight rules that say what is source. The first that matches decides.
//!
//! A directory's [`Scope`] holds all that its children's verdicts depend on. Working out a scope reads files; a verdict
//! reads nothing and allocates nothing, so it can be given at ingress.

mod builtin;
mod explain;
mod filter;
mod glob;
mod ignore;
mod load;
mod pattern;
mod pattern_list;
mod policy;
mod scope;

use std::collections::BTreeMap;

pub(crate) use self::builtin::BUILD_MANIFESTS;
pub use self::explain::{Explainer, Explanation, RuleSource};
pub use self::filter::Filter;
use self::ignore::IgnoreFile;
use self::pattern::{Pattern, Subject};
use self::pattern_list::PatternList;
pub use self::policy::Policy;
pub use self::scope::is_rules_file;
pub(crate) use self::scope::{IGNORE_FILE, Markers, Scope};
use crate::churn::Category;
use crate::git::{Index, Questions, Repo, with_git_spelling};
use crate::path::{PathBuffer, below};
use crate::platform::{Composer, Git};
use crate::tree::DirId;

/// What a verdict on a directory means for everything below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    #[default]
    Source,
    /// Rule 1: the directory belongs to version control or to treewake.
    Control,
    /// Rule 2: a `--force-include` glob matches.
    Forced,
    /// Rule 3: an `--exclude` glob matches.
    Generated,
    /// Rule 5: the directory is another repository.
    Nested,
    /// Rule 6: the directory has a built-in name.
    Builtin(Category),
    /// Rule 7: git ignores the directory.
    Ignored,
}

impl Class {
    /// Returns the category that this class excludes under, or `None` if it is source.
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
    /// The category of the tree's top directory.
    pub(crate) category: Category,
    /// Whether built-in names in the tree are counted under their own categories.
    names_matter: bool,
}

impl Exclusion {
    /// Returns why a child of the excluded directory is excluded.
    pub(crate) fn of_child(self, name: &[u8], is_dir: bool) -> Self {
        if builtin::is_version_control(name) {
            return Self { category: Category::Control, names_matter: false };
        }
        if !self.names_matter {
            return self;
        }
        let builtin = if is_dir { builtin::directory(name, false) } else { builtin::file(name) };
        builtin.map_or(self, |(category, _)| Self { category, names_matter: false })
    }
}

/// The rule that decided about a path.
#[derive(Clone, Copy)]
enum Verdict<'a> {
    /// The rule that decided about an ancestor covers this path too.
    Inherited(Class),
    VersionControl,
    GitDirectory,
    OwnState,
    ForceInclude(&'a Pattern),
    Exclude(&'a Pattern),
    Tracked,
    Builtin(Category, &'static str),
    /// A line of an ignore file matched. If it is negated, the path is source.
    IgnoreLine(&'a IgnoreFile, &'a Pattern),
    Default,
}

impl Verdict<'_> {
    fn class(self) -> Class {
        match self {
            Self::Inherited(class) => class,
            Self::VersionControl | Self::GitDirectory | Self::OwnState => Class::Control,
            Self::ForceInclude(_) => Class::Forced,
            Self::Exclude(_) => Class::Generated,
            Self::Builtin(category, _) => Class::Builtin(category),
            Self::IgnoreLine(_, pattern) if !pattern.negated => Class::Ignored,
            Self::IgnoreLine(..) | Self::Tracked | Self::Default => Class::Source,
        }
    }
}

/// One path, with the index that is in force there.
#[derive(Clone, Copy)]
struct IndexLookup<'a> {
    index: &'a Index,
    /// The path from the worktree's top, as the disk spells it.
    path: &'a [u8],
    composer: Option<Composer>,
}

impl IndexLookup<'_> {
    fn is_tracked(self) -> bool {
        with_git_spelling(self.composer, self.path, |path| self.index.tracked.contains(path))
    }

    fn is_submodule(self) -> bool {
        self.index.has_submodules()
            && with_git_spelling(self.composer, self.path, |path| self.index.tracked.is_submodule(path))
    }

    fn has_below(self) -> bool {
        with_git_spelling(self.composer, self.path, |path| self.index.tracked.has_below(path))
    }
}

/// The policy, and the repositories that are loaded under one root.
pub(crate) struct Rules {
    force_includes: PatternList,
    excludes: PatternList,
    /// Whether built-in names are excluded (rule 6 in `docs/source.md`).
    builtin: bool,
    /// Whether git's ignore files apply (rule 7).
    gitignore: bool,
    /// The absolute path of treewake's state.
    state_dir: Option<Vec<u8>>,
    /// The repositories, keyed by the directory that loaded each: the root, or the top of a submodule.
    repos: BTreeMap<DirId, Repo>,
    questions: Questions,
    /// The files of rules that count as having these contents, or as absent, whatever is on the disk. The keys are
    /// paths from the root. Only an [`Explainer`] has any.
    assumed: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Rules {
    pub(crate) fn new(policy: Policy, state_dir: Option<Vec<u8>>) -> Self {
        Self {
            force_includes: PatternList::new(policy.force_includes.into()),
            excludes: PatternList::new(policy.excludes.into()),
            builtin: policy.builtin,
            gitignore: policy.gitignore,
            state_dir,
            repos: BTreeMap::new(),
            questions: Questions::default(),
            assumed: BTreeMap::new(),
        }
    }

    /// Returns the exclusion of a tree whose top is excluded under `category`.
    pub(crate) fn exclusion(&self, category: Category) -> Exclusion {
        Exclusion { category, names_matter: category == Category::Ignored && self.builtin }
    }

    /// Takes the output of the git processes that have ended. Returns true if a call that gave [`Error::GitPending`]
    /// should be made again.
    ///
    /// [`Error::GitPending`]: crate::Error::GitPending
    pub(crate) fn collect_git_answers(&mut self, git: &mut impl Git) -> bool {
        self.questions.collect(git)
    }

    /// Starts git for the objects that directories have asked for since the last call. The engine calls this when a
    /// round ends, so that one process serves all the directories of a sweep.
    pub(crate) fn start_git_batches(&mut self, git: &mut impl Git) {
        self.questions.start_batches(git);
    }

    /// Returns whether entering `dir` again would only give [`Error::GitPending`] again.
    ///
    /// [`Error::GitPending`]: crate::Error::GitPending
    pub(crate) fn awaits_git(&self, dir: DirId) -> bool {
        self.questions.is_open(dir)
    }

    /// Returns about how many pattern matches one verdict under `scope` may take.
    pub(crate) fn match_cost(&self, scope: &Scope) -> usize {
        self.force_includes.patterns().len() + self.excludes.match_cost() + scope.ignores.match_cost()
    }

    /// Returns the number of paths in all loaded indexes.
    pub(crate) fn tracked_files(&self) -> usize {
        self.repos.values().map(|repo| repo.index.tracked.count()).sum()
    }

    /// Returns the category that excludes the file at `path`, a child of the directory with `scope`.
    pub(crate) fn file_exclusion(&self, scope: &Scope, path: &PathBuffer) -> Option<Category> {
        self.judge(scope, path, false, true).class().category()
    }

    /// Returns true if rule 4 lets in all these files. That is quicker than a verdict on each, and false says nothing about
    /// them. `dir` is the path of their directory with a slash at its end.
    pub(crate) fn admits_as_tracked<'n>(
        &self,
        scope: &Scope,
        dir: &PathBuffer,
        mut names: impl Iterator<Item = &'n [u8]> + Clone,
    ) -> bool {
        // These, and the names of version control, are all the ways in which an earlier rule can exclude a file.
        let may_exclude = matches!(scope.class, Class::Control | Class::Generated)
            || !self.excludes.patterns().is_empty()
            || scope.repo.as_ref().is_some_and(|repo| !repo.git_dirs.is_empty())
            || self.state_dir.as_ref().is_some_and(|state| state.starts_with(dir.absolute()));
        let lookup = self.index_of(scope, dir).filter(|lookup| !may_exclude && lookup.composer.is_none());
        lookup.is_some_and(|lookup| lookup.index.tracked.contains_all(lookup.path, names.clone()))
            && !names.any(builtin::is_version_control)
    }

    /// Returns the class of the directory at `path`, before its own contents are looked at.
    pub(crate) fn dir_class(&self, scope: &Scope, path: &PathBuffer) -> Class {
        self.judge(scope, path, true, false).class()
    }

    /// Returns the category under which a directory is not entered, or `None` if it is entered. An excluded directory
    /// is still entered on the way to something that is source.
    pub(crate) fn dir_exclusion(&self, scope: &Scope, path: &PathBuffer, class: Class) -> Option<Category> {
        let category = class.category()?;
        let leads_to_source = match class {
            Class::Control => false,
            Class::Generated => self.is_forced_below(path),
            _ => self.is_forced_below(path) || self.is_tracked_below(scope, path),
        };
        if leads_to_source { None } else { Some(category) }
    }

    /// Returns whether a `--force-include` glob could match something below `dir`.
    fn is_forced_below(&self, dir: &PathBuffer) -> bool {
        self.force_includes.patterns().iter().any(|pattern| !pattern.negated && pattern.reaches_below(dir.relative()))
    }

    fn is_submodule(&self, scope: &Scope, path: &PathBuffer) -> bool {
        self.index_of(scope, path).is_some_and(IndexLookup::is_submodule)
    }

    /// Returns whether the index has anything below the directory at `path`, or has it as a submodule.
    fn is_tracked_below(&self, scope: &Scope, path: &PathBuffer) -> bool {
        self.index_of(scope, path).is_some_and(|lookup| lookup.has_below() || lookup.is_submodule())
    }

    /// Returns false if git surely passes over the directory at `path`, whatever the policy says about it.
    pub(crate) fn git_looks_into(&self, scope: &Scope, path: &PathBuffer) -> bool {
        let line = || scope.ignores.deciding(path.absolute(), true, scope.matching());
        let is_ignored = match scope.class {
            Class::Ignored => true,
            Class::Source => line().is_some_and(|(_, pattern)| !pattern.negated),
            // The ignore files in such a directory are not read.
            _ => false,
        };
        !is_ignored || self.is_tracked_below(scope, path)
    }

    /// Returns whether a directory has loaded a repository: it is the root, or the top of a submodule.
    pub(crate) fn has_repository(&self, dir: DirId) -> bool {
        self.repos.contains_key(&dir)
    }

    /// Returns whether the index matters to `path`, because something there would be excluded if it were not tracked.
    pub(crate) fn depends_on_index(&self, scope: &Scope, path: &PathBuffer) -> bool {
        [false, true].into_iter().any(|is_dir| self.judge(scope, path, is_dir, false).class().category().is_some())
    }

    /// Prepares to look `path` up in the index in force, if there is one.
    fn index_of<'a>(&'a self, scope: &'a Scope, path: &'a PathBuffer) -> Option<IndexLookup<'a>> {
        let repo = scope.repo.as_ref()?;
        let index = scope.sparse_files.as_ref().unwrap_or(&self.repos.get(&repo.owner?)?.index);
        Some(IndexLookup { index, path: below(path.absolute(), repo.top_len), composer: repo.matching.composer })
    }

    /// Applies the rules in order to a child of the directory with `scope`. Rule 4 is skipped unless `use_index` is
    /// set.
    fn judge<'a>(&'a self, scope: &'a Scope, path: &PathBuffer, is_dir: bool, use_index: bool) -> Verdict<'a> {
        let (name, inherited) = (path.name(), Verdict::Inherited(scope.class));
        let subject = Subject { path: path.relative(), name, is_dir, ignore_case: false };
        let flagged = |list: &'a PatternList| list.deciding(subject).filter(|pattern| !pattern.negated);
        if builtin::is_version_control(name) {
            return Verdict::VersionControl;
        }
        if scope.is_git_dir(path.absolute()) {
            return Verdict::GitDirectory;
        }
        if self.state_dir.as_deref() == Some(path.absolute()) {
            return Verdict::OwnState;
        }
        if matches!(scope.class, Class::Control | Class::Forced) {
            return inherited;
        }
        if let Some(pattern) = flagged(&self.force_includes) {
            return Verdict::ForceInclude(pattern);
        }
        if scope.class == Class::Generated {
            return inherited;
        }
        if let Some(pattern) = flagged(&self.excludes) {
            return Verdict::Exclude(pattern);
        }
        if use_index && self.index_of(scope, path).is_some_and(IndexLookup::is_tracked) {
            return Verdict::Tracked;
        }
        if matches!(scope.class, Class::Nested | Class::Builtin(_)) {
            return inherited;
        }
        let builtin = if is_dir { builtin::directory(name, scope.builds_here) } else { builtin::file(name) };
        if self.builtin
            && let Some((category, rule)) = builtin
        {
            return Verdict::Builtin(category, rule);
        }
        if scope.class == Class::Ignored {
            return inherited;
        }
        let line = scope.ignores.deciding(path.absolute(), is_dir, scope.matching());
        line.map_or(Verdict::Default, |(file, pattern)| Verdict::IgnoreLine(file, pattern))
    }
}
