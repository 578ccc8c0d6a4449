//! Tests of other filesystems, and of mounts that come and go. Each test has a mount namespace of its own.

use treewake_testkit::{Lab, limited, skip};

use crate::support::{BINARY, Ran};

/// Runs a script in which `same` checks a helper's manifest against a cold one, and `field` prints a part of its status.
fn in_namespace(script: &str) -> Option<String> {
    let prefix = limited(&[])?;
    let lab = Lab::repo();
    let script = format!(
        "t='{BINARY}'; start() {{ $t start --owner-pid $$ \"$@\" >/dev/null; }}
        same() {{ test $($t manifest --digest) = $($t manifest --digest --cold ${{1:-}}); }}
        field() {{ $t status --json | grep -o \"\\\"$1\\\":[^,}}]*\"; }}
        {script}; $t stop >/dev/null"
    );
    let ran = Ran::of(lab.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-exc", &script]));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    Some(ran.out)
}

/// A script of everyday edits, which checks the manifest after each.
const EDITS: &str = "echo 1 >>src/lib.rs; same; mkdir -p src/deep/new; echo 2 >src/deep/new/f; same; rm docs/a.md; mv src/deep/new docs; same";

#[test]
fn tmpfs_and_overlayfs_roots_are_watched() {
    let tmpfs = "mount -t tmpfs none ../root; cp -a . ../root";
    let overlay = "mkdir ../layers; mount -t tmpfs none ../layers; mkdir ../layers/{upper,work}; cd ..
        mount -t overlay none -o lowerdir=repo,upperdir=layers/upper,workdir=layers/work,userxattr root; cd repo";
    for mount in [tmpfs, overlay] {
        let script = format!(
            "mkdir ../root; {mount}; cd ../root; start; {EDITS}; field health; field rescans; $t stop >/dev/null; start; same"
        );
        assert!(in_namespace(&script).is_none_or(|out| out == "\"health\":\"healthy\"\n\"rescans\":0\n"));
    }
}

#[test]
fn a_mount_over_a_watched_directory_is_followed() {
    for backend in ["auto", "inotify"] {
        let script = format!(
            "start --backend {backend}; before=$(field watches); mount -t tmpfs none src; same; mkdir src/in; echo 1 >src/in/f; same
            umount src; same; echo 2 >src/deep/x.rs; same; mount --bind docs src/deep; same; echo 3 >docs/a.md; same
            umount src/deep; same; test $before = $(field watches); field health"
        );
        assert!(in_namespace(&script).is_none_or(|out| out == "\"health\":\"healthy\"\n"));
    }
}

#[test]
fn a_mount_replaced_by_an_identical_one_is_followed_and_one_elsewhere_costs_nothing() {
    // In the mount table the second one of each pair has all the numbers of the first.
    let tmpfs = ("mount -t tmpfs none src", "umount src; mount -t tmpfs none src");
    let bind = ("mount --bind ../real src", "umount src; mv ../real ../was; mkdir ../real; mount --bind ../real src");
    for (backend, (mount, swap)) in ["auto", "inotify"].into_iter().flat_map(|name| [(name, tmpfs), (name, bind)]) {
        let script = format!(
            "mkdir ../real ../other; {mount}; echo 1 >src/f; start --backend {backend}; before=$(field watches)
            mount -t tmpfs none ../other; same; field rescans; pid=$(field pid | cut -d: -f2)
            kill -STOP $pid; {swap}; kill -CONT $pid; same; echo 2 >src/g; same; test $before = $(field watches)"
        );
        assert!(in_namespace(&script).is_none_or(|out| out == "\"rescans\":0\n"));
    }
}

#[test]
fn a_file_that_is_a_mount_is_watched_itself() {
    for flags in ["--backend auto", "--backend inotify", "--max-watches 3"] {
        let script = format!(
            "f='deep/a b'; touch \"src/$f\" ../real ../rules; mount --bind ../real \"src/$f\"; start {flags}
            echo 1 >\"src/$f\"; same; echo 22 >../real; same; mv src lib; same; echo 333 >../real; same
            touch a.o; mount --bind ../rules .gitignore; same; echo a.o >../rules; same
            umount \"lib/$f\"; same; echo 4 >\"lib/$f\"; same; field health"
        );
        assert!(in_namespace(&script).is_none_or(|out| out.contains("healthy") == flags.starts_with("--backend")));
    }
}

#[test]
fn counts_are_incomplete_once_an_excluded_mount_is_replaced_by_an_identical_one() {
    let script =
        "mkdir target; mount -t tmpfs none target; start --churn count; field complete; pid=$(field pid | cut -d: -f2)
        kill -STOP $pid; umount target; mount -t tmpfs none target; kill -CONT $pid; same; field complete";
    assert!(in_namespace(script).is_none_or(|out| out == "\"complete\":true\n\"complete\":false\n"));
}

#[test]
fn a_wait_for_a_commit_ends_when_a_mount_takes_its_directory_away() {
    let swap = "kill -STOP \\$PPID; umount src; mount -t tmpfs none src; kill -CONT \\$PPID";
    for backend in ["auto", "inotify"] {
        let script = format!(
            "awaiting() {{ timeout 30 $t await src/f --json --backend {backend} -- sh -c \"$1\" | grep -oE 'root_lost|committed'; }}
            awaiting 'mount -t tmpfs none src'; awaiting \"{swap}\"; awaiting 'umount src'
            awaiting 'mount -t tmpfs none docs; echo 1 >src/f'"
        );
        assert!(in_namespace(&script).is_none_or(|out| out == "root_lost\nroot_lost\nroot_lost\ncommitted\n"));
    }
}

#[test]
fn a_helper_keeps_none_of_its_callers_descriptors_so_their_filesystem_can_be_unmounted() {
    let script = "mkdir ../held; mount -t tmpfs none ../held; start 3>../held/log 200<../held; umount ../held
        cat /proc/$(field pid | cut -d: -f2)/comm; field health";
    if let Some(out) = in_namespace(script) {
        assert_eq!(out, "treewake\n\"health\":\"healthy\"\n");
    }
}

#[test]
fn the_kernels_own_files_are_not_taken_to_give_events() {
    let script = "$t await /proc/sys/kernel/pid_max --json 2>/dev/null | grep -o 'proc filesystems'";
    assert!(in_namespace(script).is_none_or(|out| out == "proc filesystems\n"));
}

#[test]
fn a_fuse_mount_that_is_written_from_behind_is_polled() {
    if std::process::Command::new("bindfs").arg("--version").output().is_err()
        || std::fs::File::options().write(true).open("/dev/fuse").is_err()
    {
        return skip("bindfs is not installed, or FUSE is not available");
    }
    let script = "git rm -q docs/a.md; mkdir ../behind docs; bindfs --no-allow-other -o attr_timeout=3600 ../behind docs; trap 'umount -l ../repo/docs' EXIT
        echo 1 >../behind/f; start --poll-interval 50ms; field health; field polled_dirs; $t status | grep -c FUSE
        echo 22 >../behind/f; $t changes --name-only; token=$($t changes --json | grep -o 't1-[^\"]*')
        mkdir ../behind/d; echo 3 >../behind/d/g; $t changes --since $token --wait=30s --name-only
        $t watch docs --backend inotify --json 2>/dev/null | grep -o backend_unavailable";
    let expected = "\"health\":\"degraded\"\n\"polled_dirs\":1\n1\ndocs/f\ndocs/d/g\nbackend_unavailable\n";
    if let Some(out) = in_namespace(script) {
        assert_eq!(out, expected);
    }
}
