//! `guard`, as an agent's stop hook runs it.

use std::fs::File;
use std::path::Path;

use crate::helpers::{Site, kill};
use crate::support::{BINARY, Ran, command, run};

/// Runs `guard` in `dir`, with `input` as its standard input.
fn guard(site: &Site, dir: &Path, flags: &[&str], input: &[u8]) -> Ran {
    let path = site.top.join("input");
    std::fs::write(&path, input).expect("the input");
    let input = File::open(path).expect("the input");
    Ran::of(command(site, &[], &["guard"]).args(flags).current_dir(dir).stdin(input))
}

#[test]
fn it_blocks_with_a_command_that_can_be_pasted() {
    let site = Site::new();
    site.sh(&format!("mkdir \"it's \\$HOME\"; ln -s '{BINARY}' ../treewake"));
    let blocked = run(&site, &["guard", "it's $HOME", "--id", "a=b c"]);
    assert_eq!((blocked.code, &*blocked.out), (Some(2), ""));
    site.sh(&format!("PATH=..:$PATH; {}", blocked.err.split('`').nth(1).unwrap()));
    assert_eq!(run(&site, &["guard", "it's $HOME"]).code, Some(0));
    assert_eq!(run(&site, &["guard", "it's $HOME", "--epoch", "9"]).code, Some(2));
    assert_eq!(run(&site, &["guard", "--if-present"]).code, Some(0));
}

#[test]
fn nothing_else_in_the_input_hides_that_the_hook_is_active() {
    let site = Site::new();
    let code = |input: &[u8]| guard(&site, &site.root, &[], input).code;
    let deep = format!(r#""deep":{}{}"#, "[".repeat(1000), "]".repeat(1000));
    let fields: [&[u8]; 8] = [
        br#""last":"cut \ud83d""#,
        br#""\udc00":1"#,
        b"\"raw\":\"\xff\"",
        br#""huge":1e999"#,
        br#""cwd":5"#,
        br#""cwd":"/missing/\ud83d""#,
        br#""inner":{"stop_hook_active":false}"#,
        deep.as_bytes(),
    ];
    for field in fields {
        let shown = field.escape_ascii();
        assert_eq!(code(&[b"{", field, br#","stop_hook_active":true}"#].concat()), Some(0), "{shown}");
        assert_eq!(code(&[b"{", field, br#","stop_hook_active":false}"#].concat()), Some(2), "{shown}");
    }
    for input in [&b""[..], b"[true]", br#"{"a":{"stop_hook_active":true}}"#, br#"{"stop_hook_active":"true"}"#] {
        assert_eq!(code(input), Some(2), "{}", input.escape_ascii());
    }
}

#[test]
fn without_a_root_the_inputs_cwd_stands_for_the_current_directory() {
    let site = Site::new();
    let input = format!(r#"{{"last":"\ud83d","cwd":"{}/src"}}"#, site.root.display());
    let from_elsewhere = |flags: &[&str]| guard(&site, &site.top.join("home"), flags, input.as_bytes()).code;
    let started = site.ask("start", &[]);
    assert_eq!([from_elsewhere(&[]), from_elsewhere(&["."])], [Some(0), Some(2)]);
    kill(&started);
    assert_eq!([from_elsewhere(&["--if-present"]), from_elsewhere(&["--if-present", "."])], [Some(2), Some(0)]);
}

#[test]
fn inside_a_submodule_the_worktree_around_it_is_present() {
    let site = Site::new();
    site.sh(
        "git clone -q . ../inner; git clone -q . ../middle; git -C ../middle submodule -q add \"$PWD/../inner\" inner
        git -C ../middle commit -qm inner; git submodule -q add \"$PWD/../middle\" middle
        git submodule -q update --init --recursive; git init -q nested",
    );
    let inside = |dir: &str| guard(&site, &site.root.join(dir), &["--if-present"], b"");
    assert_eq!(inside("middle/inner/src").code, Some(0));
    let started = site.ask("start", &[]);
    assert_eq!(inside("middle/inner/src").code, Some(0));
    kill(&started);
    let blocked = inside("middle/inner/src");
    assert!(blocked.code == Some(2) && blocked.err.contains("/repo is dead"), "{}", blocked.err);
    assert_eq!(inside("nested").code, Some(0), "a repository that is not a submodule is not that worktree's source");
}
