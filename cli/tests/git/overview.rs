//! The overview in each state that a repository can be in.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use treewake_testkit::Lab;

use crate::helpers::Site;
use crate::oracle::View;
use crate::support::command;
use crate::team::Team;

/// Runs a case without helpers, and with helpers and an earlier answer that must not be served again.
pub(crate) fn both_ways(case: impl Fn(&Team)) {
    both_ways_with("", case);
}

fn both_ways_with(init_flags: &str, case: impl Fn(&Team)) {
    case(&Team::with(init_flags));
    let team = Team::with(init_flags);
    team.start_helpers();
    team.ask("overview", &[]);
    case(&team);
}

pub(crate) fn overlaps(view: &View) -> Value {
    json!(view.overlaps)
}

/// Makes `a` and `b` meet in a file that merges, one that does not, and one that is the same.
fn collide(team: &Team) {
    team.work("a", "sed -i 1s/.*/a/ long; git commit -qam a; echo a >src/lib.rs; echo same >new");
    team.work("b", "sed -i 99s/.*/b/ long; echo b >src/lib.rs; git add src; echo same >new");
    assert_eq!(overlaps(&team.check()), json!({"a b": {"long": false, "src/lib.rs": true}}));
    team.work("repo", "echo m >main; git add main; git commit -qm m");
    team.work("b", "git commit -qam b");
    assert_eq!(team.check().worktrees["b"]["behind"], 1);
}

#[test]
fn committed_staged_unstaged_and_untracked_work_count_together() {
    both_ways(collide);
}

#[test]
fn objects_may_be_named_by_sha_256() {
    both_ways_with("--object-format=sha256", collide);
}

#[test]
fn refs_may_be_in_a_reftable() {
    if Lab::empty().sh("git init -q --ref-format=reftable && echo yes; :").is_empty() {
        // Debian's git is supported and is too old for this, so it does not fail in CI.
        return eprintln!("SKIPPED: this git has no reftable");
    }
    both_ways_with("--ref-format=reftable", collide);
}

#[test]
fn commits_are_counted_however_a_head_moves() {
    let commit = "git commit -q --allow-empty -m $(git rev-parse HEAD)$(git branch --show-current)";
    let damaged_child = r#"id=$(git commit-tree -p HEAD -m packed HEAD^{tree}); git reset -q $id; git repack -qad
        file=../repo/.git/objects/$(echo $id | sed 's,..,&/,'); mkdir -p ${file%/*}; echo damaged >$file"#;
    both_ways(|team| {
        for (name, script, ahead, behind) in [
            ("a", commit, 1, 0),
            ("a", &format!("{commit}; {commit}"), 3, 0),
            ("a", "git commit -q --allow-empty --amend -m other", 3, 0),
            ("repo", &format!("{commit}; {commit}; {commit}"), 3, 3),
            ("a", commit, 4, 3),
            ("a", "git merge -q -m merge main~2", 5, 2),
            ("a", "git reset -q main~2", 0, 2),
            ("a", "git merge -q main~1", 0, 1),
            ("a", commit, 1, 1),
            ("a", &format!("{commit}; cd ../repo; git merge -q -m merge a"), 0, 2),
            ("a", "git merge -q main", 0, 0),
            ("a", damaged_child, 1, 0),
        ] {
            team.work(name, script);
            let shown = &team.check().worktrees["a"];
            assert_eq!((&shown["ahead"], &shown["behind"]), (&json!(ahead), &json!(behind)), "{script}");
        }
    });
}

#[test]
fn a_rebase_adds_nothing() {
    both_ways(|team| {
        team.work("repo", "echo m | tee main >src/lib.rs; git add -A; git commit -qm m");
        team.work("a", "echo a >a; git add a; git commit -qm a; git rebase -q main");
        team.work("b", "echo b >src/lib.rs; git commit -qam b; ! git rebase -q main");
        let view = team.check();
        assert_eq!((&view.worktrees["a"]["files"], overlaps(&view)), (&json!({"a": "added"}), json!({})));
        team.work("b", "echo both >src/lib.rs; git add -A; GIT_EDITOR=true git rebase --continue");
        assert_eq!(team.check().worktrees["b"]["branch"], "b");
    });
}

#[test]
fn a_merge_in_progress_does_not_count_what_it_brings() {
    both_ways(|team| {
        team.work("repo", "echo m | tee main >src/lib.rs; git add -A; git commit -qm m");
        team.work("a", "echo a >src/lib.rs; git commit -qam a; ! git merge main");
        team.work("b", "echo b >b; git add b; git commit -qm b; git merge --no-commit main");
        let view = team.check();
        assert_eq!(view.worktrees["a"]["files"], json!({"src/lib.rs": "modified"}));
        assert_eq!((&view.worktrees["b"]["files"], overlaps(&view)), (&json!({"b": "added"}), json!({})));
        // This ends the merge, and changes neither source, HEAD nor index.
        team.work("b", "git merge --quit");
        assert_eq!(team.check().worktrees["b"]["files"]["main"], "added");
    });
}

#[test]
fn a_head_may_be_detached() {
    both_ways(|team| {
        team.work("a", "git checkout -q --detach");
        assert_eq!(team.check().worktrees["a"]["branch"], Value::Null);
        team.work("a", "echo a >long; git commit -qam a");
        assert_eq!(team.check().worktrees["a"]["ahead"], 1);
        team.work("repo", "git checkout -q --detach");
        team.check();
    });
}

#[test]
fn a_head_may_be_unborn() {
    both_ways(|team| {
        team.work("a", "git switch -q --orphan fresh; echo a | tee long >new");
        team.work("b", "echo b >long");
        let view = team.check();
        assert_eq!([&view.worktrees["a"]["branch"], &view.worktrees["a"]["head"]], [&json!("fresh"), &Value::Null]);
    });
}

#[test]
fn a_repository_may_have_no_commit() {
    let site = Site(Lab::empty());
    site.sh("git init -q; seq 3 >new");
    let tree = &View::of(&site.ask("overview", &[])).worktrees["repo"];
    assert_eq!(json!([tree["head"], tree["files"], tree["insertions"]]), json!([null, {"new": "added"}, 3]));
}

#[test]
fn a_branch_does_not_overlap_the_one_that_it_is_stacked_on() {
    both_ways(|team| {
        team.work("a", "sed -i 1s/.*/a/ long; git commit -qam a");
        team.work("b", "git reset -q --hard a; sed -i 1s/.*/b/ long; git commit -qam b");
        assert_eq!(overlaps(&team.check()), json!({}));
        team.work("a", "sed -i 1s/.*/again/ long");
        assert_eq!(overlaps(&team.check()), json!({"a b": {"long": true}}));
        assert_eq!(team.check_from("c", "a", &["--against", "a"]).worktrees["b"]["ahead"], 1);
        team.check();
    });
}

#[test]
fn histories_may_be_unrelated() {
    both_ways(|team| {
        team.work("a", "git switch -q --orphan pages; echo a | tee long >page; git add -A; git commit -qm pages");
        team.work("b", "echo b >long");
        assert_eq!(team.check().worktrees["a"]["files"], json!({"long": "added", "page": "added"}));
    });
}

#[test]
fn a_clone_may_be_shallow_and_be_deepened() {
    let team = Team::new();
    team.work("a", "echo a >src/lib.rs; git commit -qam a");
    team.work("repo", "for n in 1 2; do echo $n >>long; git commit -qam $n; done");
    team.sh("git clone -q --depth 1 --no-single-branch \"file://$PWD\" ../shallow; cd ../shallow
        git worktree add -q ../near; git worktree add -q ../far a; echo near >>../near/long");
    for name in ["shallow", "near", "far"] {
        team.ask_in(name, "start", &[]);
    }
    // The merge base of `far` is cut off, so its work cannot be known.
    let trees = View::of(&team.ask_in("near", "overview", &[])).worktrees;
    assert_eq!(json!([trees["near"]["files"], trees["far"]]), json!([{"long": "modified"}, null]));
    team.work("shallow", "git fetch -q --unshallow");
    assert_eq!(team.check_from("near", "main", &[]).worktrees["far"]["files"], json!({"src/lib.rs": "modified"}));
}

#[test]
fn a_worktree_may_be_locked_deleted_moved_or_pruned() {
    both_ways(|team| {
        team.sh("for w in a b c; do echo $w >../$w/long; done; git worktree lock ../a --reason 'in use'");
        assert_eq!(team.check().overlaps.len(), 3);
        team.sh("rm -rf ../b");
        let view = team.check();
        assert_eq!((&view.worktrees["b"], overlaps(&view)), (&Value::Null, json!({"a c": {"long": true}})));
        team.sh("git worktree prune; git worktree move ../c ../d; git worktree add -q ../b b");
        assert_eq!(overlaps(&team.check()), json!({"a d": {"long": true}}));
    });
}

#[test]
fn a_worktree_with_a_damaged_index_has_an_error_and_the_others_are_shown() {
    both_ways(|team| {
        team.sh("echo b >../b/long; seq 100 >.git/worktrees/a/index");
        let view = View::of(&team.ask("overview", &[]));
        assert_eq!(json!([view.worktrees["a"], view.worktrees["b"]["files"]]), json!([null, {"long": "modified"}]));
    });
}

#[test]
fn a_repository_may_be_bare() {
    let team = Team::new();
    team.sh("git clone -q --bare . ../bare.git; cd ../bare.git
        for w in x y; do git worktree add -q ../$w; echo $w >../$w/long; done; git -C ../x commit -qam x");
    team.ask_in("x", "start", &[]);
    for name in ["bare.git", "x"] {
        assert_eq!(overlaps(&team.check_from(name, "main", &[])), json!({"x y": {"long": true}}));
    }
}

#[test]
fn a_rename_is_a_removal_and_an_addition_and_merges_as_git_merges_it() {
    both_ways(|team| {
        team.work("a", "git mv long moved");
        team.work("b", "sed -i 1s/.*/b/ long");
        team.work("c", "rm long");
        let view = team.check();
        assert_eq!(view.worktrees["a"]["files"], json!({"long": "removed", "moved": "added"}));
        assert_eq!(overlaps(&view), json!({"a b": {"long": false}, "b c": {"long": true}}));
        team.work("a", "sed -i 1s/.*/a/ moved");
        assert_eq!(overlaps(&team.check())["a b"], json!({"long": true}));
    });
}

#[test]
fn a_verdict_on_a_file_that_both_add_is_not_reused_once_it_is_a_rename() {
    both_ways(|team| {
        team.work("a", "sed 1s/.*/a/ long >moved");
        team.work("b", "sed 99s/.*/b/ long >moved");
        assert_eq!(overlaps(&team.check()), json!({"a b": {"moved": true}}));
        team.sh("rm ../a/long ../b/long");
        assert_eq!(overlaps(&team.check()), json!({"a b": {"moved": false}}));
    });
}

#[test]
fn a_conflict_is_found_after_merges_that_cross() {
    both_ways(|team| {
        team.sh("for w in a b; do sed -i 1s/.*/$w/ ../$w/long; git -C ../$w commit -qam $w; git tag first-$w $w; done
            git -C ../a merge -q -s ours -m m first-b; git -C ../b merge -q -s ours -m m first-a");
        assert_eq!(overlaps(&team.check()), json!({"a b": {"long": true}}));
    });
}

#[test]
fn binary_files_modes_links_and_directories_in_a_files_place() {
    both_ways(|team| {
        team.work(
            "a",
            "printf '\\0a' >image; chmod +x long; ln -s a link; rm src/lib.rs; mkdir src/lib.rs; : >src/lib.rs/f",
        );
        team.work("b", "printf '\\0b' >image; echo b | tee -a long >src/lib.rs; ln -s b link");
        let expected = json!({"a b": {"image": true, "link": true, "long": false, "src/lib.rs": true}});
        assert_eq!(overlaps(&team.check()), expected);
    });
}

#[test]
fn line_endings_filters_and_merge_drivers_are_gits() {
    both_ways(|team| {
        team.sh("git config filter.upper.clean 'tr a-z A-Z'; echo WORD >shout; echo start >log
            printf 'long text\\nshout filter=upper\\nlog merge=union\\n' >.gitattributes; git add -A; git commit -qm rules
            for w in a b; do git -C ../$w merge -q main; echo $w >>../$w/log; done");
        team.work("a", "sed -i 's/$/\\r/' long; echo word >shout");
        let view = team.check();
        assert_eq!(view.worktrees["a"]["files"], json!({"log": "modified"}));
        assert_eq!(overlaps(&view), json!({"a b": {"log": false}}));
    });
}

#[test]
fn a_verdict_follows_the_attributes_in_gits_own_directory() {
    both_ways(|team| {
        team.sh("for w in a b; do echo $w >>../$w/long; done");
        assert_eq!(overlaps(&team.check()), json!({"a b": {"long": true}}));
        team.sh("mkdir -p .git/info; echo 'long merge=union' >.git/info/attributes");
        assert_eq!(overlaps(&View::of(&team.ask("overview", &[]))), json!({"a b": {"long": false}}));
    });
}

#[test]
fn the_variables_of_a_git_hook_do_not_change_the_answer() {
    both_ways(|team| {
        team.work("a", "echo a >long; git add long; echo new >new");
        let mut overview = command(team, &[], &["overview", "--json"]);
        overview.env("GIT_INDEX_FILE", team.top.join("another-index")).env("GIT_PREFIX", "src/");
        let answer = serde_json::from_slice(&overview.output().expect("an overview").stdout).expect("JSON");
        assert_eq!(team.expected().difference(&View::of(&answer)), None);
    });
}

#[test]
fn with_helpers_only_an_edited_worktree_starts_git() {
    let team = Team::new();
    team.start_helpers();
    collide(&team);
    team.sh(r#"mkdir ../bin; printf '#!/bin/sh\necho >>"$0.calls"\nexec "%s" "$@"\n' "$(command -v git)" >../bin/git
        chmod +x ../bin/git"#);
    let calls = team.dir("bin").join("git.calls");
    let path = format!("{}:{}", team.dir("bin").display(), std::env::var("PATH").expect("a PATH"));
    let gits_started = || {
        std::fs::write(&calls, "").expect("an empty log");
        assert!(command(&team, &[], &["overview"]).env("PATH", &path).output().expect("an overview").status.success());
        std::fs::read_to_string(&calls).expect("the log").lines().count()
    };
    assert_eq!(gits_started(), 1);
    team.work("a", "mkdir out; echo built >out/binary; touch long");
    assert_eq!(gits_started(), 1);
    team.work("a", "echo more >>long");
    assert!(gits_started() > 1);
    // An edit that needs no merge takes `add` and `diff-index`, and a removal `status` too.
    for edit in ["echo alone >src/only-in-a", "echo more >>src/only-in-a", "sed -i 1d src/other"] {
        team.work("a", edit);
        assert_eq!(gits_started(), 1 + 2, "{edit}");
    }
    team.work("a", "rm src/other");
    assert_eq!(gits_started(), 1 + 3);
    // A commit takes `status` and `diff-tree`, and no walk through the history.
    team.work("c", "git merge -q main; echo c >only-in-c");
    team.check();
    team.work("c", "git add -A; git commit -qm c");
    assert_eq!(gits_started(), 1 + 2);
}

#[test]
fn a_private_index_is_made_anew_if_it_or_its_objects_have_gone() {
    let stores = r#""$TREEWAKE_STATE_DIR"/overview-1/*/worktrees/*"#;
    for loss in [format!("rm -r {stores}/objects/??"), format!("rm {stores}/index"), "git prune".into()] {
        let team = Team::new();
        team.start_helpers();
        // Git stores no private copy of an object that the repository has, even if nothing there keeps it.
        team.work("a", "echo new >new; touch -d '1 min ago' new; git add new; git reset -q");
        team.check();
        team.work("a", "sed -i 1s/.*/a/ long");
        team.check();
        team.work("b", &format!("{loss}; sed -i 60s/.*/b/ long"));
        team.check();
        team.work("a", &format!("{loss}; echo more >>src/other"));
        team.check();
    }
}

#[test]
fn an_intention_that_git_add_passes_over_is_no_file_after_an_edit() {
    let team = Team::new();
    team.start_helpers();
    team.work("a", "echo n >n; git add -N n; git update-index --assume-unchanged n");
    for _ in 0..2 {
        team.work("a", "echo more >>long");
        let answer = team.ask_in("a", "overview", &[]);
        let files = answer["worktrees"].as_array().into_iter().flatten().flat_map(|tree| tree["files"].as_array());
        assert_eq!(files.flatten().collect::<Vec<_>>(), [&json!({"path": "long", "op": "modified"})]);
    }
}

#[test]
fn a_merge_is_of_the_work_as_it_is_after_many_edits_that_needed_none() {
    let team = Team::new();
    team.start_helpers();
    for (name, edit) in
        [("a", "1s/.*/a/"), ("a", "30s/.*/a/"), ("b", "60s/.*/b/"), ("a", "60s/.*/a/"), ("a", "60s/.*/b/")]
    {
        team.work(name, &format!("sed -i '{edit}' long"));
        team.check();
    }
}

#[test]
fn names_may_hold_any_bytes() {
    both_ways(|team| {
        for name in ["a", "b"] {
            let names = r#"$'new\nline' $'\xff\xfe' $'tab\t"q' ' -x' ':(top)*' 'é\' $'\e[2J'"#;
            team.work(name, &format!("for f in {names}; do echo {name} >\"./$f\"; done"));
        }
        assert_eq!(team.check().overlaps["a b"].values().filter(|conflict| **conflict == true).count(), 7);
    });
}

#[test]
fn what_git_sees_counts_even_if_it_is_not_source() {
    let team = Team::new();
    team.ask_in("a", "start", &["--exclude", "src"]);
    team.ask_in("b", "start", &[]);
    team.check();
    for script in ["echo $PWD >src/lib.rs", "mkdir -p node_modules/p", "echo $PWD >node_modules/p/m", "echo 1 >long~"] {
        team.work("a", script);
        team.work("b", script);
        team.check();
    }
}

#[test]
fn submodules_sparse_checkouts_and_nested_repositories() {
    both_ways(|team| {
        team.sh("git init -q ../library; git -C ../library commit -q --allow-empty -m library");
        team.work("a", "git submodule -q add \"$PWD/../library\" mod; git commit -qm mod");
        team.work("b", "git sparse-checkout set docs; echo b >long");
        team.work("c", "git clone -q ../library nested");
        assert_eq!(team.check().worktrees["b"]["files"], json!({"long": "modified"}));
        team.work("a", "git -C mod commit -q --allow-empty -m more");
        assert_eq!(team.check().worktrees["a"]["dirty"], 1);
        // `git add -A` fails on a repository without a commit.
        team.work("c", "git init -q empty; echo c >long");
        assert_eq!(View::of(&team.ask("overview", &[])).worktrees["c"]["files"]["long"], "modified");
    });
}

#[test]
fn an_unknown_ref_and_a_missing_repository_are_refused() {
    let team = Team::new();
    team.run("overview", &["--against", "nowhere"]).assert_error(3, "unknown_revision", &["nowhere"]);
    team.run("overview", &["--against", "HEAD@{9}"]).assert_error(3, "unknown_revision", &["HEAD@{9}"]);
    Site(Lab::empty()).run("overview", &[]).assert_error(3, "no_repository", &[]);
}

#[test]
fn nothing_in_the_repository_is_written() {
    both_ways(|team| {
        team.sh("git config core.untrackedCache true; git config core.splitIndex true; git config rerere.enabled true
            printf '#!/bin/sh\\necho >>%s/ran' \"$PWD\" >.git/hooks/post-index-change; chmod +x .git/hooks/*");
        team.work("a", "echo a >long; git commit -qam a; touch src/*; echo a >new");
        team.work("b", "echo b | tee long >new; git add new; cp src/other copy");
        // Git touches an object that it is asked to write again and a shared index that it reads, so those times may move.
        let listing = "cd ..; find . -type f -exec cksum {} + | sort
            find . ! -path '*/objects/*' ! -name 'sharedindex.*' -printf '%p %T@\\n' | sort";
        let before = String::from_utf8(team.sh(listing)).expect("text");
        assert_eq!(View::of(&team.ask("overview", &[])).overlaps.len(), 1);
        let after = String::from_utf8(team.sh(listing)).expect("text");
        assert!(before == after, "{:?}", after.lines().filter(|line| !before.contains(line)).collect::<Vec<_>>());
    });
}

#[test]
fn commits_never_fail_beside_it() {
    let team = Team::new();
    team.ask_in("a", "start", &[]);
    team.work("c", "echo c >long");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| {
            loop {
                let answer = team.ask("overview", &[]);
                assert!(View::of(&answer).worktrees.values().all(Value::is_object), "{answer}");
                if is_done.load(Ordering::Relaxed) {
                    break;
                }
            }
        });
        let script =
            "for n in $(seq 30); do for w in a b; do echo $w$n >>../$w/long; git -C ../$w commit -qam $n; done; done";
        let commits = team.command("bash").args(["-ec", script]).output().expect("bash");
        is_done.store(true, Ordering::Relaxed);
        assert!(commits.status.success(), "{}", String::from_utf8_lossy(&commits.stderr));
        asking.join().expect("every overview");
    });
    assert_eq!(team.check().worktrees["a"]["ahead"], 30);
}
