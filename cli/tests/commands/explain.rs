//! Tests of `explain`: the rule that it names, and how it finds the paths that it is given.

use serde_json::Value;
use treewake_testkit::Lab;

use crate::support::{Ran, command, run};

#[test]
fn each_rule_is_named() {
    let lab = Lab::repo();
    lab.sh("printf '# why\\n\\n!keep.o\\n' >src/.gitignore; mkdir out; echo x >out/t; git add -f out/t
        git init -q other; mkfifo pipe; ln -s src link");
    let cases = [
        ("src/lib.rs", "src/lib.rs: source  in git's index"),
        ("out/t", "out/t: source  in git's index"),
        ("out/u", "out/u: excluded (ignored)  .gitignore:3:out/, at out; nothing is there now"),
        ("src/keep.o", "src/keep.o: source  src/.gitignore:3:!keep.o; nothing is there now"),
        ("target/", "target: excluded (build)  built-in name target/; nothing is there now"),
        (
            "out/.venv/x",
            "out/.venv/x: excluded (dependencies)  built-in name .venv/, at out/.venv; nothing is there now",
        ),
        ("other", "other: excluded (nested)  another repository"),
        (".git/HEAD", ".git/HEAD: excluded (control)  version control's own, at .git"),
        ("docs/a.md", "docs/a.md: excluded (generated)  --exclude *.md"),
        ("out/dist", "out/dist: source  --force-include out/dist; nothing is there now"),
        ("pipe", "pipe: skipped  not a regular file or a symbolic link"),
        ("link/lib.rs", "link/lib.rs: skipped  beyond a symbolic link or a file, at link"),
        (".", ".: source  no rule excludes it"),
    ];
    let ran = run(
        &lab,
        &[&["explain", "--exclude", "*.md", "--force-include", "out/dist"][..], &cases.map(|(path, _)| path)].concat(),
    );
    assert_eq!((ran.code, ran.out.lines().collect()), (Some(0), cases.map(|(_, line)| line).to_vec()));
}

#[test]
fn paths_are_found_from_anywhere() {
    let lab = Lab::repo();
    lab.sh("ln -s repo ../alias");
    let (root, through_link) = (lab.root.to_str().unwrap(), lab.top.join("work/alias/src/a.o"));
    let calls: [(&str, &[&str]); 4] = [
        ("src/deep", &["../a.o"]),
        ("..", &["--root", root, "src/a.o"]),
        ("..", &["--root", "alias", "repo/src/a.o"]),
        (".", &[through_link.to_str().unwrap()]),
    ];
    for (from, arguments) in calls {
        let answer =
            Ran::of(command(&lab, &[], &["explain", "--json"]).args(arguments).current_dir(lab.root.join(from))).json();
        let fields = ["path", "source", "category", "rule", "file", "line"].map(|key| answer[key].clone());
        assert_eq!(
            Value::from(fields),
            serde_json::json!(["src/a.o", false, "ignored", ".gitignore:2:*.o", ".gitignore", 2])
        );
    }
    let outside = run(&lab, &["explain", "../elsewhere"]);
    assert!(outside.code == Some(2) && outside.err.contains("is outside"), "{}", outside.err);
}
