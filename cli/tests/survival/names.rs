//! Points whose stored names are damaged, although their digests fit.

use crate::database::Forged::{self, Directory, File, Link};
use crate::helpers::Site;
use crate::points::{files_in, listed};
use crate::support::assert_same;

fn planted<'a>() -> Forged<'a> {
    Directory(vec![("planted", File("planted\n"))])
}

#[test]
fn a_forged_point_with_sound_names_is_restored() {
    let site = Site::with("echo kept >kept");
    site.checkpoint("forged");
    site.forge("forged", &[("dir", planted()), ("link", Link("dir"))]);
    let exported = site.export("forged");
    site.ask("undo", &["--since", "forged"]);
    assert_eq!(site.sh("cat link/planted"), b"planted\n");
    assert_same(&files_in(&site.root), &exported);
}

#[test]
fn nothing_is_written_outside_its_place() {
    for case in 0..9 {
        let site = Site::with("git init -q; echo kept >kept; mkdir ../outside; echo mine >../outside/mine");
        let (work, outside) = (site.top.join("work"), site.top.join("work/outside"));
        let (outside, absolute) = (outside.to_str().unwrap(), format!("{}/planted", outside.display()));
        let children = match case {
            0 => vec![("..", planted())],
            1 => vec![("../outside/planted", File("planted\n"))],
            2 => vec![(&absolute[..], File("planted\n"))],
            3 => vec![(".git", planted())],
            4 => vec![("dir", Directory(vec![(".git", planted())]))],
            5 => vec![("dir", Directory(vec![("..", Directory(vec![("..", planted())]))]))],
            6 => vec![("", planted()), (".", planted())],
            7 => vec![("twice", Link(outside)), ("twice", planted())],
            _ => vec![("twice", Link(".git")), ("twice", planted())],
        };
        site.ask("checkpoint", &["--name", "forged"]);
        site.forge("forged", &children);
        let others = || {
            let mut files = files_in(&work);
            files.retain(|path, _| ![&b"repo/kept"[..], b"repo/twice", b"to/twice"].contains(&&path[..]));
            files
        };
        let before = others();
        let exported = site.run("export", &["--at", "forged", "--to", "../to"]);
        if case < 7 {
            assert_eq!((exported.code, listed(&exported.json(), "missing").len()), (Some(1), 1), "case {case}");
        }
        let undone = site.run("undo", &["--since", "forged"]);
        for ran in [exported, undone] {
            assert!(matches!(ran.code, Some(1 | 3 | 4)), "case {case}: {}{}", ran.out, ran.err);
        }
        assert_same(&others(), &before);
    }
}
