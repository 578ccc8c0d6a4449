//! What `diff` shows.

use serde_json::{Value, json};

use crate::support::{Site, list, ops, paths, with_and_without_helper};

/// Returns a patch of git's without the lines that name its objects.
fn without_index_lines(patch: &str) -> String {
    patch.split_inclusive('\n').filter(|line| !line.starts_with("index ")).collect()
}

#[test]
fn the_patch_and_the_stat_are_those_of_git() {
    let site = Site::new();
    site.sh("{ echo 'fn head() {'; seq 40; } >long; printf 'end' >open; ln -s a link; ln -s a was-link; : >was-empty
        printf 'a\\0' >binary; git add -A; git commit -qm more");
    site.mark("a");
    site.sh(r#"sed -i 's/^10$/ten/; s/^16$/sixteen/; /^30$/d' long; echo >>open; ln -sfn b link; rm was-link; echo file >was-link
        chmod +x src/main.rs; mv docs/a.md 'docs/b c.md'; rm src/lib.rs; printf 'a\r\n' >'dos "é".txt'; echo full >was-empty
        echo x >"$(printf 'bad\377\n.')"; echo y >'a space'; : >empty; printf 'b\0' >binary; git add -A"#);
    assert_eq!(site.plain("diff", &[]).exits(0).text(), without_index_lines(&site.show("git diff --cached -M100%")));
    let words = |stat: String| stat.split_whitespace().map(String::from).collect::<Vec<_>>();
    let ours = site.plain("diff", &["--stat", "--glob", "long", "--glob", "*.rs"]).exits(0).text();
    assert_eq!(words(ours), words(site.show("git diff --cached --stat -- long '*.rs'")));
}

#[test]
fn git_applies_moves_that_swap_files_links_and_directories() {
    for edit in [
        "mv docs aside; mkdir docs; mv aside docs/inner",
        "mv docs/a.md aside; rmdir docs; mv aside docs",
        "mv Cargo.toml aside; mkdir Cargo.toml; mv aside Cargo.toml/Cargo.toml",
        "mv link moved; mkdir link; echo new >link/file",
        "mv link aside; mkdir link; mv aside link/link",
        "mv docs moved; ln -s moved docs",
        "rm -r docs; mv link docs",
        "mv src/lib.rs src/tool; chmod +x src/tool",
        "mv src/lib.rs aside; mv src/main.rs src/lib.rs; mv aside src/main.rs",
        "rm link; printf src >link",
    ] {
        let site = Site::new();
        site.sh("ln -s src link");
        let before = site.everything().of_source(&site.source());
        site.mark("a");
        site.sh(edit);
        let patch = site.plain("diff", &[]).exits(0).out;
        before.patched(&site, &patch).assert_same(&site.everything().of_source(&site.source()));
    }
}

#[test]
fn json_counts_lines_and_names_renames() {
    with_and_without_helper(|site| {
        site.mark("a");
        site.sh("printf 'one\\ntwo\\n' >src/lib.rs; mv docs/a.md docs/b.md; printf '\\0' >binary; rm src/main.rs");
        let facts = |change: &Value| {
            Value::from_iter(["path", "insertions", "deletions", "renamed_from"].map(|key| change[key].clone()))
        };
        let answer = site.ask("diff", &[]);
        let expected = json!([
            ["binary", null, null, null],
            ["docs/a.md", 0, 0, null],
            ["docs/b.md", 0, 0, "docs/a.md"],
            ["src/lib.rs", 2, 1, null],
            ["src/main.rs", 0, 1, null]
        ]);
        assert_eq!(Value::from_iter(list(&answer["changes"]).iter().map(facts)), expected);
        assert_eq!(answer["missing"], json!([]));
    });
}

#[test]
fn a_diff_is_from_last_to_now_unless_told() {
    with_and_without_helper(|site| {
        site.mark("a");
        site.sh("echo 1 >one");
        site.mark("b");
        assert_eq!(site.plain("diff", &["--exit-code"]).exits(0).text(), "");
        site.sh("echo 2 >two; echo ignored >x.o; touch src/lib.rs");
        assert_eq!(ops(&site.ask("diff", &[])), ["added two"]);
        assert_eq!(ops(&site.ask("diff", &["--since", "a"])), ["added one", "added two"]);
        assert_eq!(ops(&site.ask("diff", &["--since", "a", "--until", "b"])), ["added one"]);
        assert_eq!(ops(&site.ask("diff", &["--since", "b", "--until", "a"])), ["removed one"]);
        site.plain("diff", &["--exit-code"]).exits(1);
        site.plain("diff", &["--exit-code", "--glob", "one"]).exits(0);
        assert_eq!(site.ids(&[]).len(), 2);
    });
}

#[test]
fn a_filter_shows_its_half_of_a_rename() {
    let site = Site::new();
    site.mark("a");
    site.sh("mv docs/a.md src/a.md");
    let patch = site.plain("diff", &["--glob", "src/"]).exits(0).text();
    assert!(patch.contains("new file mode") && patch.ends_with("+doc\n") && !patch.contains("docs"), "{patch}");
}

#[test]
fn content_that_was_not_kept_is_missing_and_the_rest_is_shown() {
    let mut site = Site::new();
    site.variables.push(("TREEWAKE_HISTORY_MAX_FILE", "1000"));
    site.sh("seq 1000 >big");
    site.mark("a");
    site.sh("echo small >big; echo more >>src/lib.rs");
    assert_eq!(paths(&site.run("diff", &[]).exits(1).json()["missing"]), [b"big"]);
    let plain = site.plain("diff", &[]).exits(1);
    assert!(plain.err.contains("big") && plain.text().ends_with("+more\n"), "{}{}", plain.text(), plain.err);
    site.plain("diff", &["--glob", "*.rs"]).exits(0);
}
