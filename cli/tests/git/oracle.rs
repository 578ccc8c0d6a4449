//! What the overview must say, found by asking git in the plain way, in a copy of the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use treewake_testkit::{Lab, path_of};

use crate::helpers::text;

/// An overview without what depends on helpers and on order. Worktrees go by the last part of their root.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct View {
    /// Each worktree's figures, or null if it cannot be read.
    pub(crate) worktrees: BTreeMap<String, Value>,
    /// For each pair, as `"a b"`, whether each path conflicts.
    pub(crate) overlaps: BTreeMap<String, BTreeMap<String, Value>>,
}

impl View {
    pub(crate) fn of(answer: &Value) -> Self {
        let list = |value: &Value| value.as_array().unwrap_or_else(|| panic!("no list in {answer}")).clone();
        let by_path = |items: &Value, key: &str| -> BTreeMap<_, _> {
            assert!(list(items).is_sorted_by(|a, b| path_of(a) < path_of(b)), "out of order: {items}");
            list(items).iter().map(|item| (path_of(item).escape_ascii().to_string(), item[key].clone())).collect()
        };
        let mut view = Self::default();
        for tree in list(&answer["worktrees"]) {
            let mut figures = Value::Null;
            if tree["error"].is_null() {
                figures = json!({"files": by_path(&tree["files"], "op")});
                for key in ["branch", "head", "ahead", "behind", "dirty", "insertions", "deletions"] {
                    figures[key] = tree[key].clone();
                }
            }
            assert!(view.worktrees.insert(name_of(text(&tree, "root")), figures).is_none(), "{answer}");
        }
        for pair in list(&answer["overlaps"]) {
            let mut names = [0, 1].map(|side| name_of(pair["roots"][side].as_str().expect("a root")));
            names.sort();
            assert!(view.overlaps.insert(names.join(" "), by_path(&pair["paths"], "conflict")).is_none(), "{answer}");
        }
        view
    }
}

fn name_of(root: &str) -> String {
    root.rsplit('/').next().unwrap_or_default().to_owned()
}

/// Git's own view, and the pairs on which it has no single opinion because they have several merge bases.
pub(crate) struct Expected {
    view: View,
    undecided: Vec<String>,
}

impl Expected {
    /// Returns how `view` differs from git's, if it does.
    pub(crate) fn difference(&self, view: &View) -> Option<String> {
        let mut lines = BTreeSet::new();
        for name in view.worktrees.keys().chain(self.view.worktrees.keys()) {
            let [ours, gits] = [view, &self.view].map(|view| view.worktrees.get(name).map(Value::to_string));
            if ours != gits {
                lines.insert(format!(
                    "{name}:\n  ours {}\n  git's {}\n",
                    ours.unwrap_or_default(),
                    gits.unwrap_or_default()
                ));
            }
        }
        for pair in view.overlaps.keys().chain(self.view.overlaps.keys()) {
            let [ours, gits] = [view, &self.view].map(|view| json!(view.overlaps.get(pair)));
            if ours != gits && !self.undecided.contains(pair) {
                lines.insert(format!("{pair}:\n  ours {ours}\n  git's {gits}\n"));
            }
        }
        (!lines.is_empty()).then(|| lines.into_iter().collect())
    }
}

/// A copy of a repository's git directory, in which git may write.
struct Copy<'a> {
    lab: &'a Lab,
    git_dir: PathBuf,
}

/// All of a worktree's work, as a commit.
struct Work {
    commit: String,
    files: BTreeMap<String, &'static str>,
}

impl Copy<'_> {
    /// Runs git, and returns its output if it succeeds.
    fn try_git(&self, git_dir: &Path, dir: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut git = self.lab.command("git");
        git.env("GIT_DIR", git_dir).env("GIT_WORK_TREE", dir).current_dir(dir);
        let output = git.args(["-c", "core.fsmonitor=false"]).args(arguments).output().expect("git");
        output.status.success().then_some(output.stdout)
    }

    /// Asks about objects, which needs no worktree.
    fn ask(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        self.try_git(&self.git_dir, &self.lab.top, arguments)
    }

    fn merge_bases(&self, a: &str, b: &str) -> Vec<String> {
        let bases = self.ask(&["merge-base", "--all", a, b]);
        let bases = bases.or_else(|| self.ask(&["hash-object", "-t", "tree", "/dev/null"])).expect("the empty tree");
        line(&bases).lines().map(String::from).collect()
    }

    fn changed(&self, from: &str, to: &str) -> BTreeMap<String, &'static str> {
        let output = self.ask(&["diff", "--no-renames", "--name-status", "-z", from, to]).expect("a diff");
        let op = |letter: &str| match letter {
            "A" => "added",
            "D" => "removed",
            _ => "modified",
        };
        fields(&output).chunks(2).map(|pair| (pair[1].clone(), op(&pair[0]))).collect()
    }

    /// Commits all that is in the worktree at `root`, and returns its figures.
    fn survey(&self, git_dir: &Path, root: &Path, against: &str) -> (Value, Work) {
        let git = |arguments: &[&str]| self.try_git(git_dir, root, arguments);
        let [head, merged] =
            ["HEAD", "MERGE_HEAD"].map(|name| git(&["rev-parse", "-q", "--verify", name]).map(|id| line(&id)));
        let branch = git(&["symbolic-ref", "--short", "HEAD"]).map(|name| line(&name));
        let dirty = fields(&git(&["status", "--porcelain", "--no-renames", "-z"]).expect("a status")).len();
        git(&["add", "-A", "--sparse"]).expect("an add");
        let tree = line(&git(&["write-tree"]).expect("a tree"));
        let mut arguments = vec!["commit-tree", &tree, "-m", root.to_str().expect("a plain name")];
        arguments.extend(head.iter().chain(&merged).flat_map(|parent| ["-p", parent]));
        let commit = line(&git(&arguments).expect("a commit"));

        let base = self.merge_bases(against, &commit).remove(0);
        let counts = git(&["diff", "--no-renames", "--numstat", &base, &commit]).expect("counts");
        let sum = |column| -> u64 {
            line(&counts).lines().filter_map(|row| row.split('\t').nth(column)?.parse::<u64>().ok()).sum()
        };
        let count = |from: Option<&str>, not: Option<&str>| -> usize {
            let arguments: Vec<_> = ["rev-list"].into_iter().chain(from).chain(["--not"]).chain(not).collect();
            from.map_or(0, |_| line(&self.ask(&arguments).expect("commits")).lines().count())
        };
        let files = self.changed(&base, &commit);
        let figures = json!({
            "branch": branch, "head": head, "dirty": dirty, "files": files, "insertions": sum(0), "deletions": sum(1),
            "ahead": count(head.as_deref(), Some(against)), "behind": count(Some(against), head.as_deref()),
        });
        (figures, Work { commit, files })
    }

    /// Merges two commits in a checkout, and returns the paths that are left unmerged, under their former names too.
    fn conflicts(&self, a: &str, b: &str) -> Vec<String> {
        let script = format!(
            "rm -rf merge; git -C git worktree add -qf --detach ../merge {a}; cd merge
            git merge --no-commit --no-ff --allow-unrelated-histories {b} >&2 || [ $? = 1 ]
            git diff --name-only --diff-filter=U -z"
        );
        let run = |script: &str| fields(&self.lab.sh_in(self.git_dir.parent().expect("its folder"), script));
        // Git moves a file that collides with a directory to `PATH~SIDE`.
        let mut unmerged =
            Vec::from_iter(run(&script).iter().map(|path| path.split('~').next().unwrap_or_default().to_owned()));
        let renames = run(&format!(
            "for range in {a}...{b} {b}...{a}; do git -C git diff -z --name-status --diff-filter=R $range || :; done"
        ));
        for [_, old, new] in renames.as_chunks().0 {
            if unmerged.contains(new) {
                unmerged.push(old.clone());
            }
        }
        unmerged
    }
}

fn line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}

fn fields(output: &[u8]) -> Vec<String> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty()).map(|f| f.escape_ascii().to_string()).collect()
}

/// Works out the overview of the repository at `dir`.
pub(crate) fn expected(lab: &Lab, dir: &Path, against: &str) -> Expected {
    let scratch = tempfile::tempdir_in(&lab.top).expect("a scratch folder");
    let copy = Copy { lab, git_dir: scratch.path().join("git") };
    let script = format!(
        "common=$(git rev-parse --path-format=absolute --git-common-dir); cp -a \"$common\" '{}'
        git rev-parse '{against}^{{commit}}'
        git worktree list --porcelain | sed -n 's/^worktree //p' | while read -r root; do
            [ \"$root\" != \"$common\" ] || continue
            own=$(git -C \"$root\" rev-parse --absolute-git-dir 2>/dev/null) && echo \"$root:.${{own#$common}}\" || echo \"$root:\"
        done",
        copy.git_dir.display()
    );
    let listing = line(&lab.sh_in(dir, &script));
    let mut lines = listing.lines();
    let against = lines.next().expect("a commit");

    let mut expected = Expected { view: View::default(), undecided: Vec::new() };
    let mut works = BTreeMap::new();
    for (root, git_dir) in lines.filter_map(|line| line.rsplit_once(':')) {
        let mut figures = Value::Null;
        if !git_dir.is_empty() {
            let work;
            (figures, work) = copy.survey(&copy.git_dir.join(git_dir), Path::new(root), against);
            works.insert(name_of(root), work);
        }
        expected.view.worktrees.insert(name_of(root), figures);
    }
    for (index, (first, a)) in works.iter().enumerate() {
        for (second, b) in works.iter().skip(index + 1) {
            let pair = format!("{first} {second}");
            let mut paths: Vec<_> = a.files.keys().filter(|path| b.files.contains_key(*path)).collect();
            if paths.is_empty() {
                continue;
            }
            let [base] = &copy.merge_bases(&a.commit, &b.commit)[..] else {
                expected.undecided.push(pair);
                continue;
            };
            for (from, to) in [(base, &a.commit), (base, &b.commit), (&a.commit, &b.commit)] {
                let changed = copy.changed(from, to);
                paths.retain(|path| changed.contains_key(*path));
            }
            if !paths.is_empty() {
                let conflicts = copy.conflicts(&a.commit, &b.commit);
                let paths = paths.into_iter().map(|path| (path.clone(), conflicts.contains(path).into()));
                expected.view.overlaps.insert(pair, paths.collect());
            }
        }
    }
    expected
}
