//! The shapes that a repository can have, each changed while it is watched.

use treewake_testkit::{Lab, entries};

use crate::support::{Ran, Watch, backends, command, manifest, paths};

/// Runs `set_up` in a new repository, watches `root`, and checks the stream against git after each of `steps`.
fn on_each_backend(set_up: &str, root: &str, steps: &[&str]) {
    for backend in backends(&Lab::empty()) {
        let lab = Lab::repo();
        lab.sh(set_up);
        let root = lab.root.join(root).canonicalize().expect("the root");
        let mut watch = Watch::start_at(&lab, &root, &[], &["--backend", backend], lab.git_source(&root));
        watch.follow(steps);
        watch.stop();
        watch.converge();
    }
}

#[test]
fn a_linked_worktree_has_its_own_index_and_shared_excludes() {
    let steps = [
        "echo x >mine; echo x >a.o",
        "echo mine >>../repo/.git/info/exclude",
        "git add -f a.o",
        "mv ../repo/.git/info ../info",
        "mv ../info ../repo/.git",
    ];
    on_each_backend("git worktree add -q ../linked", "../linked", &steps);
}

#[test]
fn submodules_have_their_own_rules_and_come_and_go() {
    let set_up =
        "git init -q ../sub; cd ../sub; echo '*.log' >.gitignore; echo x >f; git add -A; git commit -qm s; cd ../repo
        git submodule -q add ../sub libs/one; git submodule -q add -f ../sub out/two; git commit -qm subs";
    let steps = [
        "for d in libs/one out/two; do echo x >$d/a.o; echo x >$d/a.log; done",
        "git -C libs/one add -f a.log",
        "echo a.o >>.git/modules/out/two/info/exclude",
        "git submodule -q deinit -f libs/one; echo x >libs/one/stray",
        "rm libs/one/stray; git submodule -q update --init",
        "git rm -qf --cached libs/one",
        "git -c advice.addEmbeddedRepo=false add libs/one",
    ];
    on_each_backend(set_up, ".", &steps);
}

#[test]
fn nested_repositories_come_and_go() {
    let steps = [
        "mkdir -p n/d; echo x >n/d/f",
        "git init -q n",
        "echo y >n/d/g; rm n/.git/HEAD",
        "echo 'ref: refs/heads/main' >n/.git/HEAD",
        "rm -rf n/.git",
        "git init -q src; echo x >src/new",
        "git rm -rq --cached src",
        "git worktree add -q trees/one; echo k >k",
        "rm -r .git/worktrees/one",
    ];
    on_each_backend(":", ".", &steps);
}

#[test]
fn a_sparse_checkout_obeys_ignore_files_that_are_not_there() {
    for flag in ["--sparse-index", "--no-sparse-index"] {
        let set_up = format!(
            "echo '*.tmp' >docs/.gitignore; echo x >docs/kept.o; git add -f docs; git commit -qm more
            git sparse-checkout set --cone {flag} src"
        );
        let steps = [
            "mkdir docs; for f in a.tmp new kept.o other.o; do echo y >docs/$f; done",
            "git sparse-checkout disable 2>&1",
        ];
        on_each_backend(&set_up, ".", &steps);
    }
}

/// A script that leaves `docs` out of a sparse index, with an ignore file and a tracked but ignored file in it.
const SPARSE_INDEX: &str =
    "echo '*.tmp' >docs/.gitignore; mkdir docs/in; echo x >docs/in/kept.o; git add -f docs; git commit -qm more
    git sparse-checkout set --sparse-index src";

#[test]
fn a_root_inside_a_sparse_directory_has_its_files_and_rules() {
    let lab = Lab::repo();
    lab.sh(&format!("{SPARSE_INDEX}; mkdir -p docs/in; cd docs/in; touch a.tmp new kept.o other.o"));
    assert_eq!(paths(&manifest(&lab, &["docs/in"])), ["kept.o", "new"]);
}

#[test]
fn a_sparse_directory_is_followed_however_it_arrives_and_as_its_tree_changes() {
    let set_up =
        "mkdir -p x/a/{in,off} ../new/a/{in,off}; touch x/a/in/f x/a/off/kept.o ../new/a/{in/f,off/{kept,late}.o}
        git add -f x; git commit -qm first; touch x/a/off/late.o; git add -f x; git commit -qm second; git branch late
        git reset -q --hard HEAD~; git sparse-checkout set --sparse-index x/a/in";
    // With this setting git leaves the directory sparse although its files are there.
    let steps = ["git config sparse.expectFilesOutsideOfPatterns true; mv x ../old; mv ../new x", "git reset -q late"];
    on_each_backend(set_up, ".", &steps);
    let lab = Lab::repo();
    lab.sh(set_up);
    assert_eq!(Ran::of(&mut command(&lab, &[], &["explain", "--json", "x/a/off/kept.o"])).json()["source"], true);
}

#[test]
fn a_sparse_index_is_read_without_a_write_in_gits_directory() {
    let lab = Lab::repo();
    let listing = "find .git -printf '%p %T@\\n' | sort";
    let staged = "echo 1 >src/new; git add -N src/new; echo 2 >src/lib.rs; git add src/lib.rs";
    let before =
        lab.sh(&format!("{SPARSE_INDEX}; {staged}; mkdir -p docs/in; touch docs/in/{{kept,other}}.o; {listing}"));
    let source = manifest(&lab, &[]);
    assert_eq!((lab.sh(listing), source), (before, lab.git_source(&lab.root)));
}

#[test]
fn an_ignore_file_that_a_partial_clone_lacks_is_a_problem_until_it_is_fetched() {
    let lab = Lab::repo();
    lab.sh("echo '*.tmp' >docs/.gitignore; git add docs; git commit -qm more; git config uploadpack.allowFilter true
        git clone -q --filter=blob:none --sparse \"file://$PWD\" ../partial");
    let root = lab.root.join("../partial").canonicalize().unwrap();
    let mut watch = Watch::start_at(&lab, &root, &[], &[], lab.git_source(&root));
    lab.sh_in(&root, "mkdir docs; touch docs/a.tmp docs/new");
    watch.until(|watch| watch.problems() == [("docs", "unreadable")]);
    let warning = Ran::of(command(&lab, &[], &["manifest"]).arg(&root)).err;
    lab.sh_in(&root, warning.split('`').nth(1).expect("a remedy"));
    watch.stop();
    assert!(watch.source.contains_key(&b"docs/new"[..]) && watch.source == lab.git_source(&root));
}

#[test]
fn an_ignore_file_that_is_written_under_another_name_takes_effect() {
    let steps =
        ["ln .gitignore .dockerignore", "echo '*.tmp' >.dockerignore", "echo x >b.tmp; echo '*.o' >>.dockerignore"];
    on_each_backend("echo x >a.o", ".", &steps);
    on_each_backend(
        "echo '*' >docs/.gitignore; touch docs/new; ln docs/.gitignore ../outside",
        ".",
        &["echo .gitignore >../outside"],
    );
}

#[test]
fn a_root_below_the_top_follows_the_rules_above_it() {
    let steps = [
        "echo x >a.tmp; echo x >b.o",
        "echo 'src/*.tmp' >>../.gitignore",
        "git add -f b.o",
        "echo src >../.gitignore; echo y >lib.rs",
    ];
    on_each_backend(":", "src", &steps);
}

#[test]
fn configuration_is_followed_through_includes_and_links() {
    let steps = [
        "echo x >one; echo x >two; echo one >~/first; echo two >~/second",
        "git config --global include.path more; git config -f ~/more core.excludesFile '~/first'",
        "git config -f ~/more core.excludesFile '~/link'; ln -s second ~/link",
        "echo one >>~/second",
        "ln -sfn first ~/link",
        "git config extensions.worktreeConfig true; git config --worktree core.excludesFile /dev/null",
    ];
    on_each_backend(":", ".", &steps);
}

#[test]
fn an_include_for_one_branch_follows_checkouts_however_references_are_kept() {
    // A git that has no reftable ignores the variable.
    for storage in ["files", "reftable"] {
        let set_up = format!(
            "GIT_DEFAULT_REF_FORMAT={storage} git init -q ../other; cd ../other; echo x >one; git commit -qm first --allow-empty
            echo one >~/list; git config -f ~/more core.excludesFile '~/list'; git config includeIf.onbranch:b.path '~/more'"
        );
        on_each_backend(&set_up, "../other", &["git switch -qc b", "git switch -qc c"]);
    }
}

#[test]
fn extensions_count_only_in_the_repositorys_own_file() {
    on_each_backend("git config --global extensions.objectFormat sha256", ".", &["echo x >a.o; git add -f a.o"]);
}

#[test]
fn an_optional_excludes_file_gives_way_to_the_default_while_it_is_missing() {
    let lab = Lab::empty();
    lab.sh("git init -q; touch one two; git config core.excludesFile ':(optional)~/list'
        mkdir -p ~/.config/git; echo one >~/.config/git/ignore");
    let only = |name: &str| entries(&lab.root, [name.as_bytes()].into_iter());
    let mut watch = Watch::start_at(&lab, &lab.root, &[], &[], only("two"));
    for (script, left) in [("echo two >~/list", "one"), ("rm ~/list", "two")] {
        lab.sh(script);
        watch.reach(&only(left));
    }
}

#[test]
fn a_symlinked_ignore_file_is_not_read() {
    on_each_backend(
        "echo '*.md' >list; echo x >docs/b.md",
        ".",
        &["ln -s ../list docs/.gitignore", "cp --remove-destination list docs/.gitignore"],
    );
}

#[test]
fn a_directory_can_become_a_repository_and_cease_to_be_one() {
    let lab = Lab::empty();
    lab.sh("echo '*.o' >.gitignore; echo x >a.o; mkdir .git; git init -q n; echo x >n/f");
    let outside = entries(&lab.root, [&b".gitignore"[..], b"n/f"].into_iter());
    let mut watch = Watch::start_at(&lab, &lab.root, &[], &[], outside.clone());
    watch.follow(&["git init -q; git add -f a.o"]);
    lab.sh("rm -rf .git");
    watch.reach(&outside);
}

#[test]
fn an_ignored_root_with_nothing_tracked_is_outside_git() {
    let lab = Lab::repo();
    lab.sh("mkdir out; echo x >out/a.o; echo x >out/b; echo c >out/.gitignore; echo x >out/c");
    assert_eq!(paths(&manifest(&lab, &["out"])), [".gitignore", "a.o", "b"]);
    lab.sh("git add -f out/b");
    assert_eq!(paths(&manifest(&lab, &["out"])), ["b"]);
}

#[test]
fn a_hooks_environment_does_not_mislead() {
    let (lab, other) = (Lab::repo(), Lab::repo());
    lab.sh(
        "echo x >a.o; git add -f a.o; git update-index --split-index; git config core.fsmonitor 'touch ../ran; false'",
    );
    let mut listing = command(&lab, &[], &["manifest"]);
    listing.env("GIT_DIR", other.root.join(".git")).env("GIT_INDEX_FILE", other.root.join(".git/index"));
    assert!(Ran::of(&mut listing).out.contains("  a.o\n") && !lab.root.join("../ran").exists());
}
