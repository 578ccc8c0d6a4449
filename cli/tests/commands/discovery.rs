//! Which root is meant, which repository is around it, and whose git configuration counts. Real git is the judge.

use std::path::{Path, PathBuf};

use treewake_testkit::{Lab, limited, skip, source_of, unprivileged};

use crate::helpers::{Site, ops, text};
use crate::support::{BINARY, Ran, Watch, command, manifest, paths, run};

/// Returns the root that a command without one takes after the shell lines `set_up`.
fn root_after(lab: &Lab, set_up: &str) -> PathBuf {
    let status = lab.sh(&format!("{set_up}; '{BINARY}' status --json || :"));
    text(&serde_json::from_slice(&status).expect("a status"), "root").into()
}

/// Checks that after `set_up` the root is git's top, or the current directory where git finds none. Returns the root.
#[track_caller]
fn assert_root_is_gits(lab: &Lab, set_up: &str) -> PathBuf {
    let top = lab.sh(&format!("{set_up}; git rev-parse --show-toplevel || pwd -P"));
    let root = root_after(lab, set_up);
    assert_eq!(root, Path::new(str::from_utf8(top.trim_ascii_end()).expect("a UTF-8 path")), "{set_up}");
    root
}

/// Returns the paths that `manifest` lists after the shell lines `set_up`.
fn listed_after(lab: &Lab, set_up: &str) -> Vec<String> {
    paths(&source_of(
        &serde_json::from_slice(&lab.sh(&format!("{set_up}; '{BINARY}' manifest --json"))).expect("a manifest"),
    ))
}

/// Checks that after `set_up` the manifest has git's paths, and returns them.
#[track_caller]
fn assert_source_is_gits(lab: &Lab, set_up: &str) -> Vec<String> {
    let gits = lab.sh(&format!("{set_up}; git ls-files --cached --others --exclude-standard | LC_ALL=C sort"));
    let listed = listed_after(lab, set_up);
    assert_eq!(listed, str::from_utf8(&gits).expect("UTF-8 paths").lines().collect::<Vec<_>>(), "{set_up}");
    listed
}

#[test]
fn a_git_directory_is_control_under_any_name() {
    let lab = Lab::repo();
    let expected = lab.git_source(&lab.root);
    let mut watch = Watch::start(&lab, &["--force-include", "docs"]);
    for script in ["git init -q --separate-git-dir docs/store", "rm .git; ln -s docs/store .git"] {
        lab.sh(script);
        assert_eq!(manifest(&lab, &[]), expected, "{script}");
        let explained = run(&lab, &["explain", "docs/store/HEAD"]).out;
        assert_eq!(explained, "docs/store/HEAD: excluded (control)  the repository's git directory, at docs/store\n");
    }
    watch.stop();
    assert_eq!(watch.source, expected);
}

#[test]
fn the_common_directory_and_a_submodules_git_directory_are_control() {
    let lab = Lab::repo();
    lab.sh("git init -q --separate-git-dir a-store sub; cd sub; touch f; git add f; git commit -qm f; cd ..
        git -c advice.addEmbeddedRepo=false add sub; git worktree add -q ../linked");
    assert!(paths(&manifest(&lab, &[])).iter().all(|path| !path.starts_with("a-store")));
    assert_eq!(run(&lab, &["explain", "--json", "a-store/config"]).json()["category"], "control");
    let before = manifest(&lab, &["../linked"]);
    lab.sh("mv .git ../linked/shared; echo 'gitdir: shared/worktrees/linked' >../linked/.git");
    assert_eq!(manifest(&lab, &["../linked"]), before);
}

#[test]
fn a_bare_repository_has_no_worktree_but_its_linked_ones_are_their_own() {
    let lab = Lab::repo();
    lab.sh("mkdir -p ../hub/notes; cd ../hub; git clone -q --bare ../repo .bare; echo 'gitdir: ./.bare' >.git
        touch notes/n; git worktree add -q main; git -C .bare worktree add -q inside -b other");
    assert_eq!(paths(&manifest(&lab, &["../hub"])), ["notes/n"]);
    for dir in ["../hub/notes", "../hub/main/src", "../hub/.bare/refs", "../hub/.bare/inside/src", ".git/refs"] {
        assert_root_is_gits(&lab, &format!("cd {dir}"));
    }
    lab.sh("touch src/a.o; git add -f src/a.o; git config core.bare true");
    assert_eq!(assert_root_is_gits(&lab, "cd src"), lab.root.join("src"));
    assert!(!paths(&manifest(&lab, &[])).contains(&"src/a.o".into()), "no index applies");
}

#[test]
fn core_worktree_leads_to_the_root_and_brings_its_repository() {
    let site = Site::new();
    site.sh("touch kept.o local; git add -f kept.o; echo local >.git/info/exclude
        mkdir ../meta; mv .git ../meta; git -C ../meta config core.worktree ../../repo");
    assert_eq!(assert_root_is_gits(&site, "cd ../meta"), site.root);
    assert_eq!(assert_root_is_gits(&site, "cd ../meta/.git/refs"), site.root);
    let listed = assert_source_is_gits(&site, "cd ../meta");
    assert!(paths(&manifest(&site, &[])).contains(&"local".into()), "from the root itself git finds no repository");
    assert!(run(&site, &["manifest", "../meta"]).err.contains("core.worktree"));
    site.sh(&format!("cd ../meta; '{BINARY}' start; '{BINARY}' stop"));
    assert_eq!((paths(&manifest(&site, &["--cold"])), ops(&site.ask("changes", &[]))), (listed, vec![]));
}

#[test]
fn core_worktree_may_name_a_directory_above_or_below_the_repository() {
    let lab = Lab::repo();
    lab.sh("touch a.o src/b.o; git config core.worktree ../src; git worktree add -q ../linked");
    assert_eq!(assert_root_is_gits(&lab, "cd src/deep"), lab.root.join("src"));
    assert_root_is_gits(&lab, "cd ../linked/src");
    assert!(paths(&manifest(&lab, &["src"])).contains(&"b.o".into()), "the ignore file above the worktree is not its");
    lab.sh("git config extensions.worktreeConfig true; git config --worktree core.worktree ../..");
    assert_eq!(assert_root_is_gits(&lab, ":"), lab.top.join("work"));
}

#[test]
fn the_search_ends_at_a_git_file_that_points_nowhere() {
    let lab = Lab::repo();
    lab.sh("git worktree add -q w; rm -r .git/worktrees/w; touch w/local; echo local >.git/info/exclude");
    for content in [":", "echo nonsense >w/.git"] {
        assert_eq!(root_after(&lab, &format!("{content}; cd w/src")), lab.root.join("w"));
        assert!(paths(&manifest(&lab, &["w"])).contains(&"local".into()), "the checkout above has no say");
    }
    lab.sh("rm w/.git; mkdir w/.git");
    assert_root_is_gits(&lab, "cd w/src");
}

#[test]
fn the_search_stays_below_a_ceiling() {
    let lab = Lab::repo();
    lab.sh("ln -s repo ../alias; touch src/deep/a.o");
    let ceilings = [
        "$PWD",
        "$PWD/",
        "$PWD/src",
        "$PWD/src/deep",
        "$PWD/..",
        "/",
        "src",
        "/none:${PWD%/*}/alias",
        ":${PWD%/*}/alias",
    ];
    for ceiling in ceilings {
        let set_up = format!("export GIT_CEILING_DIRECTORIES={ceiling}; cd src/deep");
        let is_outside_git = assert_root_is_gits(&lab, &set_up) != lab.root;
        assert_eq!(listed_after(&lab, &set_up).iter().any(|path| path.ends_with("a.o")), is_outside_git, "{ceiling}");
    }
}

#[test]
fn another_users_repository_is_climbed_into_only_if_it_is_safe_and_git_never_runs_on_it() {
    let lab = Lab::repo();
    if !rustix::process::geteuid().is_root() {
        return skip("only root can make another user's repository");
    }
    lab.sh("touch kept.o; git add -f kept.o; git config -f ~/more safe.directory \"$PWD\"; chown 12345 .git
        mkdir ../bin; printf '#!/bin/sh\\ntouch \"$0.ran\"; exec %s \"$@\"' $(command -v git) >../bin/git; chmod +x ../bin/git");
    let cases = [
        (":", false),
        ("export SUDO_UID=12345", true),
        ("git config -f .git/config safe.directory '*'", false),
        ("git config --global safe.directory \"$PWD\"", true),
        ("git config --global safe.directory \"$PWD/src\"", false),
        ("git config --global safe.directory \"${PWD%/*}/*\"", true),
        ("git config --global safe.directory '*'; git config --global --add safe.directory ''", false),
        ("git config --global include.path more", true),
        ("export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=safe.directory GIT_CONFIG_VALUE_0='*'", true),
    ];
    for (allow, is_safe) in cases {
        let set_up = format!("unset SUDO_UID; : >~/.gitconfig; {allow}");
        assert_eq!(assert_root_is_gits(&lab, &format!("{set_up}; cd src")) == lab.root, is_safe, "{allow}");
        // The root itself was named, so its index is read either way.
        let listed = listed_after(&lab, &format!("{set_up}; rm -f ../bin/git.ran; PATH=$PWD/../bin:$PATH"));
        assert_eq!(
            (listed.contains(&"kept.o".into()), lab.root.join("../bin/git.ran").exists()),
            (true, is_safe),
            "{allow}"
        );
    }
    lab.sh("git -c safe.directory='*' update-index --split-index");
    Ran::of(command(&lab, &[], &["manifest", "--json"]).env_remove("SUDO_UID")).assert_error(
        4,
        "git_failed",
        &["safe.directory"],
    );
}

#[test]
fn an_include_for_a_directory_applies_when_that_is_reached_through_a_link() {
    let site = Site::new();
    site.sh(
        "ln -s \"${PWD%/*}\" ~/work; touch mine; echo mine >~/list; git config -f ~/more core.excludesFile '~/list'
        git config --global 'includeIf.gitdir:~/work/.path' more",
    );
    let through_link = assert_source_is_gits(&site, "cd ~/work/repo");
    assert_ne!(assert_source_is_gits(&site, "cd -P ."), through_link);
    assert_eq!(listed_after(&site, "cd ~/work/repo/src"), through_link);
    site.ask("start", &[site.top.join("home/work/repo").to_str().unwrap()]);
    site.ask("stop", &[]);
    assert_eq!((paths(&manifest(&site, &[])), ops(&site.ask("changes", &[]))), (through_link, vec![]));
}

#[test]
fn stored_state_goes_by_the_settings_of_whoever_took_the_baseline() {
    let settings = [
        "export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=a.token GIT_CONFIG_VALUE_0=secret GIT_CONFIG_KEY_1=core.excludesFile GIT_CONFIG_VALUE_1=~/list",
        "export GIT_CONFIG_PARAMETERS=\"'a.token'='secret' 'Core.ExcludesFile'='~/list'\"",
    ];
    for (baseline, later) in settings.into_iter().flat_map(|set_up| [(set_up, ":"), (":", set_up)]) {
        let site = Site::new();
        site.sh("touch mine; echo mine >~/list");
        let listed = assert_source_is_gits(&site, baseline);
        site.sh(&format!("{baseline}; '{BINARY}' prepare"));
        assert_eq!(site.sh(&format!("{later}; '{BINARY}' changes --name-only")), b"");
        assert_eq!(listed_after(&site, later), listed);
        assert_eq!(site.sh("grep -rl secret \"$TREEWAKE_STATE_DIR\" || :"), b"");
    }
}

/// Runs `changes` in a mount namespace, after the shell line `hide`.
fn changes_in_sandbox(site: &Site, hide: &str) -> Option<Ran> {
    let mut prefix = limited(&[])?;
    prefix.extend(["bash", "-ec", &format!("{hide}; exec \"$@\""), "bash"].map(String::from));
    Some(Ran::of(&mut command(site, &prefix, &["changes", "--json"])))
}

#[test]
fn a_caller_that_cannot_see_gits_files_records_no_change() {
    let site = Site::new();
    site.sh("touch mine kept.o; git add -f kept.o; mkdir ~/dotfiles ../empty; ln -s dotfiles/list ~/list");
    site.ask("start", &[]);
    // The helper is the only one to see these, and is killed.
    site.sh("echo mine >~/dotfiles/list; git config --global core.excludesFile '~/list'");
    let token = text(&site.ask("changes", &[]), "token").to_owned();
    crate::helpers::kill(&site.status());
    let sandboxes = [
        "mount -t tmpfs none ~",
        "mount --bind ../empty ~/dotfiles",
        "mount --bind /dev/null ~/.gitconfig",
        "mount -t tmpfs none .git",
    ];
    for hide in sandboxes {
        let Some(ran) = changes_in_sandbox(&site, hide) else { return };
        ran.assert_error(4, "unreadable", &["sandbox"]);
    }
    site.sh("chmod 0 ~/dotfiles");
    Ran::of(&mut command(&site, &unprivileged(), &["changes", "--json"])).assert_error(4, "unreadable", &["list"]);
    site.sh("chmod 700 ~/dotfiles");
    assert_eq!(text(&site.ask("changes", &[]), "token"), token);

    site.sh("rm -r ~/dotfiles; git config --global --unset core.excludesFile");
    assert_eq!(ops(&site.ask("changes", &["--since", &token])), ["added mine"], "a real deletion is followed");
    let Some(ran) = changes_in_sandbox(&site, sandboxes[0]) else { return };
    assert_eq!(ran.code, Some(0), "nothing that matters is hidden now: {}", ran.err);
}
