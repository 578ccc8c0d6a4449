//! The overview under git's less common settings and kinds of repository.

use serde_json::{Value, json};

use crate::oracle::View;
use crate::overview::{both_ways, overlaps};
use crate::support::command;
use crate::team::Team;

fn view(team: &Team) -> View {
    View::of(&team.ask("overview", &[]))
}

#[test]
fn an_answer_follows_included_settings_and_the_rule_files_that_they_name() {
    both_ways(|team| {
        team.sh("git config --global include.path more; mkdir -p ~/.config/git");
        team.work("a", "printf 'x\\0' >one; echo 2 >two; echo 3 >three");
        for script in [
            "echo one >~/.config/git/ignore",
            "git config -f ~/more core.excludesFile '~/names'",
            "echo two >~/names",
            "git config -f ~/more core.attributesFile '~/attributes'",
            "echo 'three -diff' >~/attributes",
        ] {
            let before = team.check();
            team.sh(script);
            assert!(before != team.check() || script.contains("attributesFile"), "{script}");
        }
    });
}

#[test]
fn an_answer_follows_replaced_commits() {
    both_ways(|team| {
        team.work("a", "for n in 1 2; do echo $n >$n; git add $n; git commit -qm $n; done");
        assert_eq!(team.check().worktrees["a"]["ahead"], 2);
        team.sh("git replace --graft a main; git pack-refs --all");
        assert_eq!(team.check().worktrees["a"]["ahead"], 1);
        team.sh("git replace -d a");
        assert_eq!(team.check().worktrees["a"]["ahead"], 2);
        // The head moves to its child, which has been given another parent beforehand.
        team.sh("git tag child $(git commit-tree -p a -m child a^{tree}); git replace --graft child main");
        team.check();
        team.work("a", "git reset -q child");
        assert_eq!(team.check().worktrees["a"]["ahead"], 1);
    });
}

#[test]
fn a_new_file_is_read_again_though_git_is_told_to_ignore_stats() {
    both_ways(|team| {
        team.sh("git config core.ignoreStat true");
        for lines in 1..3 {
            team.work("a", "echo line >>new");
            assert_eq!(team.check().worktrees["a"]["insertions"], lines);
        }
    });
}

#[test]
fn an_edit_that_git_is_told_to_overlook_is_no_change() {
    for flag in ["--skip-worktree", "--assume-unchanged"] {
        let team = Team::new();
        team.work("a", &format!("git update-index {flag} long"));
        team.start_helpers();
        let before = view(&team);
        team.work("a", "echo more >>long");
        assert_eq!(view(&team), before, "{flag}");
    }
}

#[test]
fn what_git_would_store_does_not_depend_on_the_edits_before() {
    let crlf = r"sed -i 's/$/\r/' long; git commit -qam crlf; echo '* text=auto' >.gitattributes";
    let mode = "chmod +x long; git commit -qam executable; git config core.fileMode false";
    let attributes =
        r"echo 'long text eol=crlf' >.gitattributes; sed -i 's/$/\r/' long; git add -A; git commit -qm eol";
    for (setting, edit) in
        [(crlf, r"sed -i 's/\r//' long"), (mode, "ln -sf src/other long"), (attributes, "rm .gitattributes")]
    {
        for addition in ["", "echo more >>long"] {
            let team = Team::new();
            team.work("a", &format!("{setting}; cp long ../kept; echo dirty >new"));
            team.start_helpers();
            let views = [":", edit, &format!("rm long; cp ../kept long; {addition}")].map(|script| {
                team.work("a", script);
                view(&team)
            });
            team.sh(r#"rm -r "$TREEWAKE_STATE_DIR"/overview-1"#);
            assert_eq!(views[2], view(&team), "{setting}; {addition}");
        }
    }
}

#[test]
fn only_the_paths_of_a_driver_that_lives_in_the_worktree_go_untried() {
    let team = Team::new();
    team.sh("git config merge.script.driver 'sh tools/merge %A'; git config merge.loud.driver 'echo not found >&2'
        mkdir tools; echo : >tools/merge; printf 'long merge=script\\nlib.rs merge=loud\\n' >.gitattributes
        for w in a b; do echo $w | tee ../$w/long ../$w/src/other >../$w/src/lib.rs; done");
    assert_eq!(overlaps(&view(&team)), json!({"a b": {"long": null, "src/lib.rs": false, "src/other": true}}));
}

#[test]
fn a_path_goes_untried_until_its_driver_is_installed() {
    let team = Team::new();
    team.sh("git config merge.later.driver \"$HOME/driver %A\"; echo 'long merge=later' >.gitattributes
        for w in a b; do echo $w | tee ../$w/long >../$w/src/other; done");
    assert_eq!(overlaps(&view(&team)), json!({"a b": {"long": null, "src/other": true}}));
    team.sh("echo 'exit 0' >~/driver; chmod +x ~/driver");
    assert_eq!(overlaps(&view(&team)), json!({"a b": {"long": false, "src/other": true}}));
}

#[test]
fn a_merge_that_ends_git_does_not_cost_the_others_their_verdicts() {
    let team = Team::new();
    team.sh("git config merge.fatal.driver 'kill $PPID'; echo 'long merge=fatal' >.gitattributes
        echo a | tee ../a/long >../a/src/other; echo b | tee ../b/long >../b/src/lib.rs
        echo c | tee ../c/src/other >../c/src/lib.rs");
    let expected = json!({"a b": {"long": null}, "a c": {"src/other": true}, "b c": {"src/lib.rs": true}});
    assert_eq!(overlaps(&view(&team)), expected);
}

#[test]
fn a_filter_runs_in_the_users_locale() {
    let team = Team::new();
    team.sh("git config filter.log.clean 'echo \"$LC_ALL\" >~/locale; cat'; echo 'new filter=log' >.gitattributes; echo 1 >new");
    assert!(command(&team, &[], &["overview"]).env("LC_ALL", "C.UTF-8").output().unwrap().status.success());
    assert_eq!(team.sh("cat ~/locale"), b"C.UTF-8\n");
}

#[test]
fn a_submodule_may_hold_its_git_directory_and_be_moved_on_both_sides() {
    both_ways(|team| {
        team.sh("git init -q mod; git -C mod commit -q --allow-empty -m 1; git submodule -q add ./mod mod; git commit -qm mod");
        assert_eq!(view(team).worktrees["repo"]["dirty"], 0);
        team.sh("git -C mod commit -q --allow-empty -m 2");
        assert_eq!(view(team).worktrees["repo"]["dirty"], 1);
        team.sh("git -C ../a merge -q main; git clone -q mod ../a/mod; git -C ../a/mod commit -q --allow-empty -m 3
            git -C ../a add mod");
        assert_eq!(overlaps(&view(team)), json!({"a repo": {"mod": null}}));
    });
}

#[test]
fn expanding_a_sparse_index_writes_no_object_in_the_repository() {
    let team = Team::new();
    team.sh("mkdir docs; echo 1 >docs/a; git add -A; git commit -qm docs; git sparse-checkout set --sparse-index docs
        echo 2 >docs/a; git add docs; mkdir src; echo stray >src/stray; git config index.sparse true");
    let objects = || team.sh("find .git/objects -type f | sort");
    let before = objects();
    assert_eq!(view(&team).worktrees["repo"]["files"]["docs/a"], "modified");
    assert_eq!(objects(), before);
}

#[test]
fn a_partial_clone_has_files_without_line_counts() {
    let team = Team::new();
    team.sh("git config uploadpack.allowFilter true; echo a >../a/long; git -C ../a commit -qam a
        git clone -q --filter=blob:none --branch a \"file://$PWD\" ../clone");
    let tree = &View::of(&team.ask_in("clone", "overview", &["--against", "origin/main"])).worktrees["clone"];
    assert_eq!(json!([tree["files"], tree["insertions"]]), json!([{"long": "modified"}, null]));
}

#[test]
fn a_worktree_that_is_being_created_in_another_language_is_not_shown_as_emptied() {
    let team = Team::new();
    team.sh("git worktree add -q --no-checkout --lock --reason initialisiere ../new");
    assert_eq!(view(&team).worktrees["new"], Value::Null);
}
