//! Writing a point's source into another directory.

use treewake_testkit::digest;

use crate::copy::Files;
use crate::support::{Site, paths, with_and_without_helper};

#[test]
fn an_export_is_exact_even_when_the_root_is_gone() {
    with_and_without_helper(|site| {
        site.sh(
            "echo odd >\"$(printf 'bad\\377')\"; chmod +x src/main.rs; ln -s ../nowhere link; : >empty; echo built >x.o
            head -c 3000000 /dev/urandom >blob",
        );
        let source = site.source();
        let (copy, id) = (site.everything().of_source(&source), site.mark("a"));
        std::fs::remove_dir_all(&site.root).expect("a removal");
        for point in ["a", "last", &id] {
            let answer = site.ask("export", &["--at", point, "--to", &format!("new/{point}")]);
            assert_eq!((&answer["digest"], &answer["files"]), (&digest(&source).into(), &source.len().into()));
            Files::read(&site.top.join("new").join(point)).assert_same(&copy);
        }
        // The root's own place will do.
        site.ask("export", &["--at", "a", "--to", "work/repo"]);
        site.everything().assert_same(&copy);
    });
}

#[test]
fn many_new_contents_are_kept_once_and_go_with_their_last_point() {
    let site = Site::new();
    // The copies in `z` come several transactions after their originals. One more file keeps `z` from being equal to `a`.
    site.mark("before");
    site.sh(
        "mkdir a; head -c 3000000 /dev/urandom | split -b 1000 -a 3 - a/; head -c 3000000 /dev/urandom >a/c; cp -r a z; touch z/more",
    );
    let copy = site.everything().of_source(&site.source());
    site.mark("both");
    let stored = || std::fs::metadata(site.top.join("state/history/store.sqlite")).expect("the store").len();
    assert!(stored() < 9 << 20, "{} bytes", stored());
    site.sh("rm -r a");
    let rest = site.everything().of_source(&site.source());
    site.mark("one");
    for (point, files) in [("both", copy), ("one", rest)] {
        site.ask("export", &["--at", point, "--to", point]);
        Files::read(&site.top.join(point)).assert_same(&files);
        site.ask("forget", &["--point", point]);
    }
    assert!(stored() < 1 << 20, "{} bytes", stored());
}

#[test]
fn the_destination_must_be_new_or_empty() {
    let site = Site::new();
    site.mark("a");
    site.sh_in(&site.top, "mkdir empty full; echo mine | tee full/.hidden >file");
    site.ask("export", &["--at", "a", "--to", "empty"]);
    for taken in ["full", "file", "empty", "work/repo"] {
        let ran = site.run("export", &["--at", "a", "--to", taken]).exits(3);
        assert!(ran.err.contains(taken), "{}", ran.err);
    }
    assert_eq!(site.sh_in(&site.top, "ls -A full; cat file"), b".hidden\nmine\n");
}

#[test]
fn a_filter_narrows_the_files_and_not_the_digest() {
    let site = Site::new();
    site.mark("a");
    let answer = site.ask("export", &["--at", "a", "--to", "out", "--glob", "*.rs", "--glob", "!deep/"]);
    assert_eq!((&answer["digest"], &answer["files"]), (&digest(&site.source()).into(), &2.into()));
    assert_eq!(site.sh_in(&site.top, "find out | sort"), b"out\nout/src\nout/src/lib.rs\nout/src/main.rs\n");
}

#[test]
fn content_that_was_not_kept_is_missing_and_the_rest_is_written() {
    let mut site = Site::new();
    site.variables.push(("TREEWAKE_HISTORY_MAX_FILE", "1000"));
    let small = site.everything().of_source(&site.source());
    site.sh("seq 1000 >big");
    assert!(site.plain("checkpoint", &[]).exits(0).err.contains("big"));
    site.sh("rm big");
    assert_eq!(paths(&site.run("export", &["--at", "last", "--to", "out"]).exits(1).json()["missing"]), [b"big"]);
    Files::read(&site.top.join("out")).assert_same(&small);
}
