//! Tests of `manifest`, and of the policy's flags.

use serde_json::Value;
use treewake_testkit::{Lab, digest, entries, skip, source_of};

use crate::helpers::Site;
use crate::support::{BINARY, Ran, command, manifest, paths, run};

#[test]
fn the_rules_apply_in_order() {
    let lab = Lab::empty();
    lab.sh("git init -q; mkdir -p node_modules/p gen/keep out/dist/.svn target other .wg lib/target
        for f in node_modules/p/{i,t}.js gen/{g,keep/k} out/{junk,dist/app,dist/.svn/e} target/b other/f .wg/w lib/target/s 'a~' .a.swp
        do echo x >$f; done
        echo out/ >.git/info/exclude; git add -f node_modules/p/t.js gen/g; git -C other init -q");
    let listed = |flags: &[&str]| paths(&manifest(&lab, flags)).join(" ");
    assert_eq!(listed(&[]), "gen/g gen/keep/k lib/target/s node_modules/p/t.js");
    assert_eq!(
        listed(&["--exclude", "gen", "--exclude", "*.js", "--force-include", "gen/keep"]),
        "gen/keep/k lib/target/s"
    );
    assert_eq!(
        listed(&["--exclude", "/*", "--exclude", "!lib", "--force-include", "o*/**/*p"]),
        "lib/target/s out/dist/app"
    );
    assert_eq!(
        listed(&["--exclude", "/[gln]*", "--force-include", "other", "--no-gitignore"]),
        "other/f out/dist/app out/junk"
    );
    assert_eq!(manifest(&lab, &["--no-builtin"]), lab.git_source(&lab.root));
}

#[test]
fn the_earlier_rules_hold_in_a_directory_whose_files_are_all_tracked() {
    let lab = Lab::empty();
    lab.sh("git init -q; mkdir a b c; touch a/{.hg,f} b/{f,g} c/{f,state}; git add -A");
    let listed = |flags: &[&str]| {
        let mut command = command(&lab, &[], &[&["manifest", "--json"], flags].concat());
        paths(&source_of(&Ran::of(command.env("TREEWAKE_STATE_DIR", "c/state")).json())).join(" ")
    };
    assert_eq!(listed(&["--cold", "--no-builtin"]), "a/f b/f b/g c/f");
    assert_eq!(listed(&["--cold", "--exclude", "g"]), "a/f b/f c/f");
}

#[test]
fn the_default_root_is_the_worktrees_top() {
    let lab = Lab::repo();
    let ran = Ran::of(command(&lab, &[], &["manifest", "--digest"]).current_dir(lab.root.join("src/deep")));
    assert_eq!(ran.out.trim(), digest(&lab.git_source(&lab.root)));
}

#[test]
fn state_inside_the_root_is_not_source_and_nothing_is_written() {
    let lab = Lab::repo();
    let expected = lab.git_source(&lab.root);
    lab.sh("mkdir state; echo x >state/f");
    let listing = || lab.sh("find ../.. -printf '%p %C@\\n' | sort");
    let before = listing();
    let ran = Ran::of(command(&lab, &[], &["manifest", "--digest"]).env("TREEWAKE_STATE_DIR", "docs/../state"));
    assert_eq!((ran.out.trim(), listing()), (&*digest(&expected), before));
}

#[test]
fn b3sum_checks_the_plain_output() {
    let lab = Lab::repo();
    if lab.command("b3sum").arg("--version").output().is_err() {
        return skip("b3sum is not installed");
    }
    lab.sh("for f in - 'back\\slash' $'new\\nline' ' é\x1b'; do echo x >\"./$f\"; done; ln -s src link");
    let checked = lab.sh(&format!("'{BINARY}' manifest >sums; b3sum --check sums | grep -c OK"));
    assert_eq!(checked, b"10\n");
}

#[test]
fn a_digest_alone_can_be_json() {
    let lab = Lab::empty();
    let answer = run(&lab, &["--json", "manifest", "--digest"]).json();
    assert_eq!(answer, serde_json::json!({"digest": digest(&Default::default()), "problems": []}));
}

#[test]
fn a_commands_own_output_is_not_source_with_a_helper_with_state_and_with_neither() {
    let site = Site::new();
    site.sh("mkdir only; ln -s sums link");
    let mut expected = site.git_source(&site.root);
    for set_up in ["status", "prepare", "start"] {
        site.run(set_up, &[]);
        let listed = site.sh(&format!("'{BINARY}' manifest --json >only/sums 2>log; cat only/sums"));
        let listed: Value = serde_json::from_slice(&listed).unwrap();
        assert_eq!((source_of(&listed), &listed["digest"]), (expected.clone(), &digest(&expected).into()), "{set_up}");
        let plain = site.sh(&format!("'{BINARY}' manifest --glob sums --glob log >only/sums 2>log; cat only/sums"));
        assert_eq!(plain, b"", "{set_up}");
    }
    let script = format!("ln only/sums src/twin; '{BINARY}' explain src/twin link >only/sums; cat only/sums");
    let explained = "src/twin: excluded (control)  this command's own output\nlink: source  no rule excludes it\n";
    assert_eq!(site.sh(&script), explained.as_bytes());
    expected.extend(entries(&site.root, [&b"log"[..]].into_iter()));
    let printed = site.sh(&format!("'{BINARY}' manifest --digest >only/sums; cat only/sums"));
    assert_eq!(printed.trim_ascii_end(), digest(&expected).as_bytes());
    assert_eq!(manifest(&site, &[]), site.git_source(&site.root), "for another command they are source");
}
