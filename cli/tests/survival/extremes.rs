//! Files of extreme sizes and shapes. A diff that took quadratic time would not end.

use std::fmt::Write;

use crate::helpers::Site;
use crate::points::listed;
use crate::support::run;

/// Hashing 10 GB takes too long for every run, so this takes 256 MiB unless `TREEWAKE_HUGE_FILE` is a size such as `10G`.
#[test]
fn a_huge_file_is_skipped_and_never_touched() {
    let site = Site::with("echo one >small");
    site.checkpoint("before");
    site.sh("truncate -s ${TREEWAKE_HUGE_FILE:-256M} huge; echo two >small");
    assert_eq!(listed(&site.ask("checkpoint", &[]), "skipped"), ["huge too_large"]);
    let (exported, written) = site.export_of(&site.root, "last");
    assert_eq!((exported.code, listed(&exported.json(), "missing"), written.len()), (Some(1), vec!["huge".into()], 1));
    let undone = site.run("undo", &["--since", "before"]);
    assert_eq!((undone.code, listed(&undone.json(), "left")), (Some(1), vec!["huge too_large".into()]));
    assert_eq!(site.sh("cat small; ls"), b"one\nhuge\nsmall\n");
    assert!(site.number("PRAGMA page_count") < 100);
}

/// Checks that the patch between two contents turns the one into the other.
fn assert_patch_applies(old: &str, new: &str) -> Site {
    let site = Site::with("");
    site.write("file", old);
    site.ask("checkpoint", &[]);
    site.write("file", new);
    let diff = run(&site, &["diff"]);
    assert_eq!(diff.code, Some(0), "{}", diff.err);
    site.write("../patch", diff.out);
    site.write("../file", old);
    site.sh("cd ..; git apply patch; cmp file repo/file");
    site
}

#[test]
fn one_line_of_30_megabytes_is_compared_and_restored() {
    let old = "0123456789".repeat(3_000_000);
    let site = assert_patch_applies(&old, &format!("{}x{}", &old[..15_000_000], &old[15_000_001..]));
    site.ask("undo", &["--since", "last"]);
    assert!(std::fs::read(site.root.join("file")).unwrap() == old.as_bytes());
}

fn lines(count: usize, mut number: impl FnMut(usize) -> usize) -> String {
    (0..count).fold(String::new(), |mut text, index| {
        writeln!(text, "line {}", number(index)).unwrap();
        text
    })
}

#[test]
fn large_files_with_nothing_in_common_are_compared() {
    assert_patch_applies(&lines(200_000, |index| index), &lines(200_000, |index| index + 200_000));
}

#[test]
fn large_files_with_few_distinct_lines_are_compared() {
    let site = Site::with("");
    let mut random = fastrand::Rng::with_seed(0);
    site.write("file", lines(100_000, |_| random.usize(..4)));
    site.ask("checkpoint", &[]);
    site.write("file", lines(100_007, |_| random.usize(..4)));
    let change = &site.ask("diff", &[])["changes"][0];
    assert_eq!(change["insertions"].as_u64(), change["deletions"].as_u64().map(|count| count + 7), "{change}");
    assert!(change["deletions"].as_u64() > Some(10_000));
}
